"""python proofs/first_result.py: the time to FlashInfer's first prefill and decode for a Llama.

Run it on a GPU with flashinfer-jit-cache installed, and with no nvcc. With `--compile`, it needs
nvcc and no GPU: it times what FlashInfer must compile for those two calls without that wheel.
"""

import os
import shutil
import sys
import tempfile
import time

STARTED = time.monotonic()
os.environ["FLASHINFER_WORKSPACE_BASE"] = tempfile.mkdtemp()  # So that nothing is cached.
os.environ["FLASHINFER_CUDA_ARCH_LIST"] = "9.0a"

import flashinfer  # noqa: E402
import torch  # noqa: E402

DTYPE, HEAD_SIZE, QUERY_HEADS, KV_HEADS, PAGE = torch.bfloat16, 128, 32, 8, 16


def first_results() -> None:
    assert not shutil.which("nvcc") and not os.path.exists("/usr/local/cuda/bin/nvcc")
    workspace = torch.zeros(128 * 2**20, dtype=torch.uint8, device="cuda")
    cache = torch.randn(1, 2, PAGE, KV_HEADS, HEAD_SIZE, dtype=DTYPE, device="cuda")
    queries = torch.randn(PAGE, QUERY_HEADS, HEAD_SIZE, dtype=DTYPE, device="cuda")
    tokens, *pages = (
        torch.tensor(each, dtype=torch.int32, device="cuda")
        for each in ([0, PAGE], [0, 1], [0], [PAGE])
    )
    shape = QUERY_HEADS, KV_HEADS, HEAD_SIZE, PAGE

    prefill = flashinfer.BatchPrefillWithPagedKVCacheWrapper(workspace)
    prefill.plan(tokens, *pages, *shape, causal=True, q_data_type=DTYPE)
    decode = flashinfer.BatchDecodeWithPagedKVCacheWrapper(workspace)
    decode.plan(*pages, *shape, q_data_type=DTYPE)
    last = prefill.run(queries, cache)[-1:]
    torch.testing.assert_close(decode.run(queries[-1:], cache), last, rtol=0.02, atol=0.02)


def compile_as_at_first_use() -> None:
    from flashinfer import aot

    [prefill] = aot.gen_fa3(DTYPE, DTYPE, DTYPE, HEAD_SIZE, HEAD_SIZE, False, False)
    _, decode = aot.gen_fa2(DTYPE, DTYPE, HEAD_SIZE, HEAD_SIZE, False, False)
    prefill.build()
    decode.build()


imported = time.monotonic()
if "--compile" in sys.argv:
    compile_as_at_first_use()
else:
    first_results()
print(f"{imported - STARTED:.1f} s to import, and then {time.monotonic() - imported:.2f} s")
