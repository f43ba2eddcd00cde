"""The routing kernels against PyTorch's own sort, count and running sum."""

import torch

# isort: split
import megablocks_ops  # It finds torch's libraries only once they are loaded.

torch.manual_seed(0)
experts = torch.randint(0, 16, (4096,), device="cuda", dtype=torch.int32)

counts = megablocks_ops.histogram(experts, 16)
torch.testing.assert_close(counts, torch.bincount(experts, minlength=16).int())

ends = torch.empty_like(counts[None])
megablocks_ops.inclusive_cumsum(counts[None], 1, ends)
torch.testing.assert_close(ends[0], counts.cumsum(0).int())

ordered, order = torch.empty_like(experts), torch.empty_like(experts)
megablocks_ops.sort(experts, 4, ordered, order)
expected = experts.sort(stable=True)
torch.testing.assert_close(ordered, expected.values)
torch.testing.assert_close(order, expected.indices.int())
