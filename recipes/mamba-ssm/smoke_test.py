"""The selective scan, forward and backward, against the recurrence that defines it."""

import torch
from mamba_ssm.ops.selective_scan_interface import selective_scan_fn


def reference(u, delta, a, b, c):
    state, outputs = u.new_zeros(len(u), *a.shape), []
    for step in range(u.shape[-1]):
        size = delta[:, :, step, None]
        state = torch.exp(size * a) * state + size * u[:, :, step, None] * b[:, None, :, step]
        outputs.append((state * c[:, None, :, step]).sum(-1))
    return torch.stack(outputs, -1)


torch.manual_seed(0)
batch, channels, states, length = 2, 16, 8, 150
with torch.device("cuda"):
    inputs = [
        torch.randn(batch, channels, length),
        0.5 * torch.rand(batch, channels, length),
        -0.1 - torch.rand(channels, states),
        torch.randn(batch, states, length),
        torch.randn(batch, states, length),
    ]
    upstream = torch.randn(batch, channels, length)
inputs = [each.requires_grad_() for each in inputs]
ours, expected = selective_scan_fn(*inputs), reference(*inputs)

torch.testing.assert_close(ours, expected, rtol=1e-3, atol=2e-3)
torch.testing.assert_close(
    torch.autograd.grad(ours, inputs, upstream),
    torch.autograd.grad(expected, inputs, upstream),
    rtol=5e-3,
    atol=2e-2,
)
