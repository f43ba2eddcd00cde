"""Five steps of the fused Adam against PyTorch's AdamW."""

import torch
from deepspeed.git_version_info import installed_ops
from deepspeed.ops.adam import FusedAdam

assert installed_ops["fused_adam"], "the op would be compiled now, not loaded from the wheel"

torch.manual_seed(0)
start = torch.randn(1000, device="cuda")
results = []
for kind in (FusedAdam, torch.optim.AdamW):
    weight = start.clone().requires_grad_()
    optimizer = kind([weight], lr=0.01, weight_decay=0.1)
    for _ in range(5):
        optimizer.zero_grad()
        weight.sin().sum().backward()
        optimizer.step()
    results.append(weight.detach())

torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
