"""One round Gaussian, rendered, against its formula."""

import torch
from gsplat import rasterization

torch.set_default_device("cuda")
size, focal, depth, scale, opacity = 32, 100.0, 5.0, 0.2, 0.8
colour = torch.tensor([[1.0, 0.5, 0.25]])

image, _, _ = rasterization(
    means=torch.tensor([[0.0, 0.0, depth]]),
    quats=torch.tensor([[1.0, 0.0, 0.0, 0.0]]),
    scales=torch.full((1, 3), scale),
    opacities=torch.tensor([opacity]),
    colors=colour,
    viewmats=torch.eye(4)[None],
    Ks=torch.tensor([[[focal, 0, size / 2], [0, focal, size / 2], [0, 0, 1]]]),
    width=size,
    height=size,
)

offsets = torch.arange(size) + 0.5 - size / 2
variance = (focal * scale / depth) ** 2 + 0.3  # gsplat blurs by 0.3 square pixels.
alpha = opacity * torch.exp(-(offsets[:, None] ** 2 + offsets**2) / (2 * variance))
# It skips an alpha below 1/255.
torch.testing.assert_close(image[0], alpha[..., None] * colour, rtol=1e-3, atol=1 / 255)
