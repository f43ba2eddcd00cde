"""2:4 sparsity, which keeps the two largest of each four values, against PyTorch's topk."""

import torch
import xformers.ops  # noqa: F401

torch.manual_seed(0)
# No two values of a row are equal, so there is one right answer.
values = torch.rand(128, 256, device="cuda").argsort().bfloat16() + 1
ours = torch.ops.xformers.sparseNM_dense(values, "largest", N=2, M=4)

fours = values.view(-1, 4)
largest = fours.topk(2)
expected = torch.zeros_like(fours).scatter(1, largest.indices, largest.values)
torch.testing.assert_close(ours, expected.view_as(values))
