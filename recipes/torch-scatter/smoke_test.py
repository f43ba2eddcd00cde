"""Each of the three kinds of kernel, and a gradient, against PyTorch's `scatter_reduce`."""

import torch
from torch_scatter import scatter_max, segment_coo, segment_csr

torch.manual_seed(0)
groups = 20
values = torch.randn(1000, device="cuda", requires_grad=True)
index = (torch.arange(1000, device="cuda") % groups).sort().values
starts = torch.searchsorted(index, torch.arange(groups + 1, device="cuda"))

empty = torch.zeros(groups, device="cuda")
expected = empty.scatter_reduce(0, index, values, "amax", include_self=False)
[gradient] = torch.autograd.grad(expected.sum(), values)

for ours in (
    scatter_max(values, index)[0],
    segment_coo(values, index, reduce="max"),
    segment_csr(values, starts, reduce="max"),
):
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(torch.autograd.grad(ours.sum(), values)[0], gradient)
