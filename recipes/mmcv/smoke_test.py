"""Box overlaps, NMS and the focal loss against their formulas. An op that was left out raises."""

import torch
from mmcv import _ext

torch.manual_seed(0)
corners = torch.rand(50, 2, device="cuda")
boxes = torch.cat([corners, corners + 0.1 + torch.rand_like(corners)], dim=1)
low = torch.maximum(boxes[:, None, :2], boxes[:, :2])
high = torch.minimum(boxes[:, None, 2:], boxes[:, 2:])
shared = (high - low).clamp(min=0).prod(-1)
area = (boxes[:, 2:] - boxes[:, :2]).prod(-1)
overlaps = shared / (area[:, None] + area - shared)


def bbox_overlaps():
    ours = boxes.new_zeros(50, 50)
    _ext.bbox_overlaps(boxes, boxes, ours, mode=0, aligned=False, offset=0)
    torch.testing.assert_close(ours, overlaps)


def nms():
    scores = torch.rand(50, device="cuda")
    kept = []
    for box in scores.argsort(descending=True).tolist():
        if not (overlaps[box, kept] > 0.5).any():
            kept.append(box)
    assert _ext.nms(boxes, scores, iou_threshold=0.5, offset=0).tolist() == kept


def focal_loss():
    logits, classes = torch.randn(50, 4, device="cuda"), torch.randint(4, (50,), device="cuda")
    ours = torch.zeros_like(logits)
    _ext.sigmoid_focal_loss_forward(logits, classes, logits[:0, 0], ours, gamma=2.0, alpha=0.5)
    right = (logits * (2 * torch.nn.functional.one_hot(classes, 4) - 1)).sigmoid()
    torch.testing.assert_close(ours, -0.5 * (1 - right) ** 2 * right.log())


agreed = []
for op in (bbox_overlaps, nms, focal_loss):
    try:
        op()
        agreed.append(op.__name__)
    except RuntimeError as error:
        if "left out the kernel" not in str(error):
            raise
if not agreed:
    print("the wheel has none of the ops that this test knows")
    raise SystemExit(77)  # Not run.
print("agree with their formulas:", *agreed)
