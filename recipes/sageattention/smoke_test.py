"""Quantized attention against PyTorch's exact one."""

import torch
from sageattention import sageattn

torch.manual_seed(0)
query, key, value = torch.randn(3, 2, 4, 256, 128, device="cuda", dtype=torch.float16)
ours = sageattn(query, key, value, tensor_layout="HND")
expected = torch.nn.functional.scaled_dot_product_attention(query, key, value)
torch.testing.assert_close(ours, expected, rtol=0, atol=5e-2)
