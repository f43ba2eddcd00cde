"""Nearest neighbours against the full table of distances."""

import torch
from pytorch3d.ops import knn_points

torch.manual_seed(0)
queries, points = torch.rand(2, 1, 200, 3, device="cuda")
expected = (queries[:, :, None] - points[:, None]).square().sum(-1).topk(4, largest=False)
torch.testing.assert_close(knn_points(queries, points, K=4).dists, expected.values)
