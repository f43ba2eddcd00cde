"""Train one layer with the fused layer norm and Adam, and its twin with PyTorch's."""

import torch
from apex.normalization import FusedLayerNorm
from apex.optimizers import FusedAdam


def train(layer, optimiser_class):
    torch.manual_seed(0)
    x, wanted = torch.randn(2, 64, 512, device="cuda")
    optimiser = optimiser_class(layer.parameters(), lr=0.01, weight_decay=0.1)
    for _ in range(3):
        optimiser.zero_grad()
        (layer(x) - wanted).square().sum().backward()
        optimiser.step()
    return layer(x), layer.weight.data, layer.bias.data


torch.testing.assert_close(
    train(FusedLayerNorm(512).cuda(), FusedAdam),
    train(torch.nn.LayerNorm(512).cuda(), torch.optim.AdamW),
    rtol=1e-3,
    atol=1e-3,
)
