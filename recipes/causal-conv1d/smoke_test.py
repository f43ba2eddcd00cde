"""The forward and backward kernels against PyTorch's own convolution."""

import torch
from causal_conv1d import causal_conv1d_fn

torch.manual_seed(0)
batch, channels, length, width = 2, 64, 257, 4
x = torch.randn(batch, channels, length, device="cuda", requires_grad=True)
weight = torch.randn(channels, width, device="cuda", requires_grad=True)
bias = torch.randn(channels, device="cuda", requires_grad=True)
upstream = torch.randn_like(x)

torch.backends.cudnn.allow_tf32 = False
ours = causal_conv1d_fn(x, weight, bias)
padded = torch.nn.functional.conv1d(x, weight[:, None], bias, padding=width - 1, groups=channels)
reference = padded[..., :length]

torch.testing.assert_close(ours, reference, rtol=1e-4, atol=1e-4)
torch.testing.assert_close(
    torch.autograd.grad(ours, (x, weight, bias), upstream),
    torch.autograd.grad(reference, (x, weight, bias), upstream),
    rtol=1e-3,
    atol=1e-3,
)
