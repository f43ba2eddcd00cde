"""Attention over a window of five and over all, with gradients, against PyTorch's attention.

A backend that the wheel's options left out must raise an error.
"""

from functools import partial

import torch
from natten import na1d
from natten.backends.fmha import cutlass_fmha
from natten.backends.hopper_fmha import cutlass_hopper_fmha
from natten.backends.reference import na1d_reference

torch.manual_seed(0)
length, window = 64, 5
shape = (2, length, 4, 32)
inputs = [torch.randn(shape, device="cuda", dtype=torch.float16, requires_grad=True) for _ in "qkv"]
upstream = torch.randn_like(inputs[0])

# At the ends the window moves inwards, and keeps its size.
place = torch.arange(length, device="cuda")
first = (place - window // 2).clamp(0, length - window)[:, None]
near = (place >= first) & (place < first + window)

backends = {
    "its default": (partial(na1d, kernel_size=window), near),
    "fna": (partial(na1d, kernel_size=window, backend="cutlass-fna"), near),
    "reference": (partial(na1d_reference, kernel_size=window), near),
    "fmha": (cutlass_fmha, None),
}
if torch.cuda.get_device_capability() == (9, 0):
    backends["hopper_fmha"] = (cutlass_hopper_fmha, None)

agreed = []
for name, (attend, mask) in backends.items():
    try:
        output = attend(*inputs)
    except RuntimeError as error:
        if "left out the kernel" not in str(error):
            raise
        continue
    by_head = [each.float().transpose(1, 2) for each in inputs]
    attended = torch.nn.functional.scaled_dot_product_attention(*by_head, attn_mask=mask)
    expected = attended.transpose(1, 2)
    torch.testing.assert_close(output.float(), expected, rtol=1e-2, atol=1e-2)
    gradients = torch.autograd.grad(output, inputs, upstream)
    expected_gradients = torch.autograd.grad(expected, inputs, upstream.float())
    torch.testing.assert_close(gradients, expected_gradients, rtol=2e-2, atol=2e-2)
    agreed.append(name)
if not agreed:
    print("the wheel has none of the backends that this test knows")
    raise SystemExit(77)  # Not run.
print("agree with PyTorch:", ", ".join(agreed))
