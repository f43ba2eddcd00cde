"""Forward and backward against PyTorch's attention, for the 16-bit kernels that the wheel holds."""

import itertools
import re

import torch
from flash_attn_interface import flash_attn_func

SWITCHED_OFF = r"build does not support|only supports head dimension"


def reference(q, k, v, causal):
    heads_first = [each.float().transpose(1, 2) for each in (q, k, v)]
    attention = torch.nn.functional.scaled_dot_product_attention
    return attention(*heads_first, is_causal=causal).transpose(1, 2)


def compare(size, dtype, causal):
    """Yields once for each pass that agrees."""
    q, k, v, upstream = torch.randn(4, 2, 300, 4, size, device="cuda", dtype=dtype)
    inputs = [each.requires_grad_() for each in (q, k, v)]
    ours, expected = flash_attn_func(*inputs, causal=causal), reference(*inputs, causal)
    ours = ours[0] if isinstance(ours, tuple) else ours  # Older commits add the log-sum-exp.
    torch.testing.assert_close(ours.float(), expected, rtol=2e-2, atol=2e-2)
    yield
    gradients = torch.autograd.grad(ours, inputs, upstream)
    wanted = torch.autograd.grad(expected, inputs, upstream.float())
    torch.testing.assert_close(gradients, wanted, rtol=3e-2, atol=3e-2)
    yield


torch.manual_seed(0)
compared = 0
sizes, types = (64, 96, 128, 192, 256), (torch.bfloat16, torch.float16)
for case in itertools.product(sizes, types, (False, True)):
    try:
        for _ in compare(*case):
            compared += 1
    except RuntimeError as error:
        if not re.search(SWITCHED_OFF, str(error)):
            raise
assert compared, "the wheel holds no kernel"
print(f"{compared} results agree with PyTorch")
