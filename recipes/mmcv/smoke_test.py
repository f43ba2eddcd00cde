"""The overlaps of boxes against the formula."""

import torch
from mmcv import _ext

torch.manual_seed(0)
corners = torch.rand(50, 2, device="cuda")
boxes = torch.cat([corners, corners + 0.1 + torch.rand_like(corners)], dim=1)

ours = boxes.new_zeros(50, 50)
_ext.bbox_overlaps(boxes, boxes, ours, mode=0, aligned=False, offset=0)

low = torch.maximum(boxes[:, None, :2], boxes[:, :2])
high = torch.minimum(boxes[:, None, 2:], boxes[:, 2:])
shared = (high - low).clamp(min=0).prod(-1)
area = (boxes[:, 2:] - boxes[:, :2]).prod(-1)
torch.testing.assert_close(ours, shared / (area[:, None] + area - shared))
