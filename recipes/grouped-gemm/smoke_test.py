"""A grouped product and its gradients against one product for each group."""

import torch
from grouped_gemm.ops import gmm

torch.manual_seed(0)
sizes = [40, 128, 8, 80]
tokens, weights, upstream = (
    torch.randn(shape, device="cuda", dtype=torch.bfloat16) / 4
    for shape in ((sum(sizes), 128), (len(sizes), 128, 64), (sum(sizes), 64))
)
inputs = [tokens.requires_grad_(), weights.requires_grad_()]

ours = gmm(tokens, weights, torch.tensor(sizes))
groups = tokens.float().split(sizes)
expected = torch.cat([group @ weights[index].float() for index, group in enumerate(groups)])

torch.testing.assert_close(ours.float(), expected, rtol=2e-2, atol=2e-2)
torch.testing.assert_close(
    torch.autograd.grad(ours, inputs, upstream),
    torch.autograd.grad(expected, inputs, upstream.float()),
    rtol=2e-2,
    atol=2e-2,
)
