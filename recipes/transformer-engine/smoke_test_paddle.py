"""Layer normalisation against Paddle's own."""

import numpy
import paddle
import transformer_engine.paddle as te

paddle.seed(0)
x = paddle.randn([128, 1024])
assert x.place.is_gpu_place()
ours = te.LayerNorm(1024, eps=1e-5)(x)
reference = paddle.nn.functional.layer_norm(x, [1024], epsilon=1e-5)
numpy.testing.assert_allclose(ours.numpy(), reference.numpy(), rtol=1e-3, atol=1e-3)
