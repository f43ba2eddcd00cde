"""Hold the shims against the old meaning, on a GPU.

wheelfactory build proofs/old_code --torch 2.11 --arch 90
pip install wheelhouse/old_code-*.whl && python proofs/old_code/check.py
"""

import torch


def raises(message, function, *arguments):
    try:
        function(*arguments)
    except RuntimeError as error:
        return message in str(error)
    return False


def main():
    import old_code  # It needs torch's libraries loaded.

    assert old_code.element_size(torch.zeros(2, dtype=torch.double)) == 8
    assert raises("one dimension", old_code.element_size, torch.zeros(2, 2))
    assert raises("1 is too short", old_code.element_size, torch.zeros(1))

    for device in ("cpu", "cuda"):
        for rows, columns, inner in ((5, 7, 3), (1, 4, 3), (4, 1, 1)):
            a, b = torch.randn(inner, rows).to(device), torch.randn(inner, columns).to(device)
            c = torch.randn(rows, columns).to(device)
            expected = 2 * a.T @ b + 3 * c
            old_code.gemm(a, b, c)
            torch.testing.assert_close(c, expected)

            x, y = torch.randn(rows).to(device), torch.randn(inner).to(device)
            expected = 2 * a @ x + 3 * y
            old_code.gemv(a, x, y)
            torch.testing.assert_close(y, expected)

    with torch.cuda.stream(stream := torch.cuda.Stream()):
        assert old_code.stream_after_allocating() == stream.cuda_stream
    assert old_code.old_cuda() == [31, 385, 0, 0, 0, 0, 15]
    print("every shim has its old meaning")


if __name__ == "__main__":
    main()
