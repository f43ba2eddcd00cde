"""A matrix product on ggml's CUDA backend, against NumPy."""

import ctypes
from ctypes import c_bool, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import llama_cpp
import numpy

ggml = ctypes.CDLL(str(Path(llama_cpp.__file__).with_name("lib") / "libggml-cuda.so"))
FLOAT32 = c_int(0)


class Arena(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("buffer", c_void_p), ("no_alloc", c_bool))


def call(name, *arguments):
    function = getattr(ggml, name)
    function.restype = c_void_p
    return c_void_p(function(*arguments))


def memory_of(array):
    return c_void_p(array.ctypes.data), c_size_t(0), c_size_t(array.nbytes)


left, right = numpy.random.default_rng(0).standard_normal((2, 32, 64), dtype=numpy.float32)
backend = call("ggml_backend_cuda_init", c_int(0))
assert backend, "the CUDA backend found no GPU"
context = call("ggml_init", Arena(1 << 24, None, True))
inputs = [call("ggml_new_tensor_2d", context, FLOAT32, c_int64(64), c_int64(32)) for _ in "ab"]
product = call("ggml_mul_mat", context, *inputs)
graph = call("ggml_new_graph", context)
call("ggml_build_forward_expand", graph, product)
call("ggml_backend_alloc_ctx_tensors", context, backend)

call("ggml_backend_tensor_set", inputs[0], *memory_of(left))
call("ggml_backend_tensor_set", inputs[1], *memory_of(right))
call("ggml_backend_graph_compute", backend, graph)
ours = numpy.zeros((32, 32), dtype=numpy.float32)
call("ggml_backend_tensor_get", product, *memory_of(ours))
numpy.testing.assert_allclose(ours, right @ left.T, atol=5e-2)
