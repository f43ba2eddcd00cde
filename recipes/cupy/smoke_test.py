"""Thrust's sort and cuBLAS's product against NumPy."""

import cupy
import numpy

matrix = numpy.random.default_rng(0).standard_normal((64, 64))
on_gpu = cupy.asarray(matrix)

numpy.testing.assert_array_equal(cupy.sort(on_gpu.ravel()).get(), numpy.sort(matrix.ravel()))
numpy.testing.assert_allclose((on_gpu @ on_gpu).get(), matrix @ matrix, atol=1e-10)
