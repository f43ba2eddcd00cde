"""Attention over a window of five, and its gradients, against PyTorch's attention with a mask.

A backend that the wheel's options left out must raise an error.
"""

from functools import partial

import torch
from natten import na1d
from natten.backends.reference import na1d_reference

torch.manual_seed(0)
length, window = 64, 5
shape = (2, length, 4, 32)
inputs = [torch.randn(shape, device="cuda", dtype=torch.float16, requires_grad=True) for _ in "qkv"]
upstream = torch.randn_like(inputs[0])

# At the ends the window moves inwards, and keeps its size.
place = torch.arange(length, device="cuda")
first = (place - window // 2).clamp(0, length - window)[:, None]
mask = (place >= first) & (place < first + window)
by_head = [each.float().transpose(1, 2) for each in inputs]
attended = torch.nn.functional.scaled_dot_product_attention(*by_head, attn_mask=mask)
expected = attended.transpose(1, 2)
expected_gradients = torch.autograd.grad(expected, inputs, upstream.float())

backends = {
    "its default": na1d,
    "fna": partial(na1d, backend="cutlass-fna"),
    "reference": na1d_reference,
}
agreed = []
for name, attend in backends.items():
    try:
        output = attend(*inputs, kernel_size=window)
    except RuntimeError as error:
        if "left out the kernel" not in str(error):
            raise
        continue
    torch.testing.assert_close(output.float(), expected, rtol=1e-2, atol=1e-2)
    gradients = torch.autograd.grad(output, inputs, upstream)
    torch.testing.assert_close(gradients, expected_gradients, rtol=2e-2, atol=2e-2)
    agreed.append(name)
assert agreed, "the wheel has no backend for neighbourhood attention on this GPU"
print("agree with PyTorch:", ", ".join(agreed))
