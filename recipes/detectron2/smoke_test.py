"""The overlap of a square with itself turned by 45 degrees, which is a regular octagon."""

import torch
from detectron2.layers.rotated_boxes import pairwise_iou_rotated

square = torch.tensor([[0.0, 0, 2, 2, 0]], device="cuda")
turned = torch.tensor([[0.0, 0, 2, 2, 45]], device="cuda")
expected = torch.tensor([[0.5**0.5]], device="cuda")
torch.testing.assert_close(pairwise_iou_rotated(square, turned), expected, rtol=1e-4, atol=1e-4)
