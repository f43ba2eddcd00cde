"""A linear spline, which must equal plain interpolation between two neighbouring weights."""

import torch
from torch_spline_conv import spline_basis, spline_weighting

torch.manual_seed(0)
edges, knots = 100, 5
position = torch.rand(edges, 1, device="cuda", dtype=torch.float64)
features = torch.randn(edges, 4, device="cuda", dtype=torch.float64)
weight = torch.randn(knots, 4, 6, device="cuda", dtype=torch.float64)

size = torch.tensor([knots], device="cuda")
is_open = torch.tensor([1], device="cuda", dtype=torch.uint8)
ours = spline_weighting(features, weight, *spline_basis(position, size, is_open, 1))

scaled = position[:, 0] * (knots - 1)
below = scaled.long()
mixed = torch.lerp(weight[below], weight[below + 1], scaled.frac()[:, None, None])
torch.testing.assert_close(ours, torch.einsum("ei,eio->eo", features, mixed))
