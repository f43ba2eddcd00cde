"""Forward and backward against PyTorch's attention, for every kernel that the wheel holds."""

import itertools

import torch
from flash_attn import flash_attn_func


def reference(q, k, v, causal):
    q, k, v = (each.float().transpose(1, 2) for each in (q, k, v))
    out = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)
    return out.transpose(1, 2)


torch.manual_seed(0)
compared = 0
sizes, types = (32, 64, 96, 128, 160, 192, 224, 256), (torch.float16, torch.bfloat16)
batches = (2, 32)  # A batch that cannot fill the GPU goes to the split kernels.
for size, dtype, causal, batch in itertools.product(sizes, types, (False, True), batches):
    shape = (batch, 300, 4, size)
    inputs = [torch.randn(shape, device="cuda", dtype=dtype, requires_grad=True) for _ in "qkv"]
    try:
        ours, expected = flash_attn_func(*inputs, causal=causal), reference(*inputs, causal)
        torch.testing.assert_close(ours.float(), expected, rtol=2e-2, atol=2e-2)
        compared += 1
        upstream = torch.randn_like(ours)
        torch.testing.assert_close(
            torch.autograd.grad(ours, inputs, upstream),
            torch.autograd.grad(expected, inputs, upstream.float()),
            rtol=3e-2,
            atol=3e-2,
        )
        compared += 1
    except RuntimeError as error:
        if "left out the kernel" not in str(error):
            raise
assert compared, "the wheel holds no forward kernel"
print(f"{compared} results agree with PyTorch")
