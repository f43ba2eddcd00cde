"""A product in bfloat16 against PyTorch's."""

import torch

# isort: split
import deep_gemm

torch.manual_seed(0)
left, right = torch.randn(2, 256, 512, device="cuda", dtype=torch.bfloat16) / 8
ours = torch.empty(256, 256, device="cuda", dtype=torch.bfloat16)
deep_gemm.bf16_gemm_nt(left, right, ours)
torch.testing.assert_close(ours, left @ right.T, rtol=2e-2, atol=2e-2)
