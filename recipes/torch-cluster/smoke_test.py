"""Nearest neighbours and a search by radius, against all pairwise distances."""

import torch
from torch_cluster import knn, radius

torch.manual_seed(0)
points = torch.rand(500, 3, device="cuda", dtype=torch.float64)
queries = torch.rand(50, 3, device="cuda", dtype=torch.float64)
distances = torch.cdist(queries, points)

_, nearest = knn(points, queries, k=4)
torch.testing.assert_close(nearest.view(50, 4), distances.topk(4, largest=False).indices)

pairs = radius(points, queries, r=0.2, max_num_neighbors=500)
torch.testing.assert_close(pairs.T, (distances < 0.2).nonzero())
