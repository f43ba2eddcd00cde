"""Layer normalisation, forward and backward, against each framework that the wheel is for."""

import importlib.util
import os
from pathlib import Path

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Both may share the GPU.
SHAPE, EPSILON = (128, 1024), 1e-5


def with_torch():
    import torch
    import transformer_engine.pytorch as te

    torch.manual_seed(0)
    x = torch.randn(SHAPE, device="cuda", requires_grad=True)
    upstream = torch.randn_like(x)
    ours = te.LayerNorm(SHAPE[1], eps=EPSILON)(x)
    reference = torch.nn.functional.layer_norm(x, SHAPE[1:], eps=EPSILON)
    torch.testing.assert_close(
        (ours, *torch.autograd.grad(ours, x, upstream)),
        (reference, *torch.autograd.grad(reference, x, upstream)),
        rtol=1e-3,
        atol=1e-3,
    )


def with_jax():
    import jax
    import numpy

    assert jax.devices()[0].platform == "gpu"  # This also loads NCCL, which the core links.
    from transformer_engine.jax.layernorm import layernorm
    from transformer_engine.jax.sharding import MeshResource, global_shard_guard

    x, upstream = jax.random.normal(jax.random.key(0), (2, *SHAPE))
    gamma, beta = jax.numpy.ones(SHAPE[1]), jax.numpy.zeros(SHAPE[1])
    with global_shard_guard(MeshResource()):
        ours, pullback = jax.vjp(
            lambda x: layernorm(x, gamma, beta, "layernorm", epsilon=EPSILON), x
        )
        gradient = pullback(upstream)
    reference, pullback = jax.vjp(lambda x: jax.nn.standardize(x, epsilon=EPSILON), x)
    numpy.testing.assert_allclose(ours, reference, rtol=1e-3, atol=1e-3)
    numpy.testing.assert_allclose(gradient, pullback(upstream), rtol=1e-3, atol=1e-3)


def has_extension(framework):
    """Found without an import, since that would load the core ahead of its libraries."""
    [folder] = importlib.util.find_spec("transformer_engine").submodule_search_locations
    return any(Path(folder).rglob(f"transformer_engine_{framework}*.so"))


tests = [test for name, test in (("torch", with_torch), ("jax", with_jax)) if has_extension(name)]
assert tests, "no framework extension is installed"
for test in tests:
    test()
