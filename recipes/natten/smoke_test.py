"""Attention over a window of five, against PyTorch's attention with a mask."""

import torch
from natten import na1d

torch.manual_seed(0)
length, window = 64, 5
query, key, value = torch.randn(3, 2, length, 4, 32, device="cuda", dtype=torch.float16)
ours = na1d(query, key, value, kernel_size=window)

# At the ends the window moves inwards, and keeps its size.
place = torch.arange(length, device="cuda")
first = (place - window // 2).clamp(0, length - window)[:, None]
mask = (place >= first) & (place < first + window)
by_head = [each.float().transpose(1, 2) for each in (query, key, value)]
expected = torch.nn.functional.scaled_dot_product_attention(*by_head, attn_mask=mask)
torch.testing.assert_close(ours.float(), expected.transpose(1, 2), rtol=1e-2, atol=1e-2)
