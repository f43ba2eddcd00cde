"""A sparse product and its gradient, against the dense ones."""

import torch
from torch_sparse import SparseTensor

torch.manual_seed(0)
matrix = torch.randn(60, 40, device="cuda", dtype=torch.float64)
matrix[matrix.abs() < 1] = 0
features = torch.randn(40, 8, device="cuda", dtype=torch.float64, requires_grad=True)

ours, expected = SparseTensor.from_dense(matrix) @ features, matrix @ features
torch.testing.assert_close(ours, expected)
torch.testing.assert_close(
    torch.autograd.grad(ours.square().sum(), features),
    torch.autograd.grad(expected.square().sum(), features),
)
