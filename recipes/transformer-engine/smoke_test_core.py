"""ReLU through the core's C interface, against Python's max. It needs no framework."""

import ctypes
from ctypes import byref, c_float, c_int, c_size_t, c_void_p
from pathlib import Path

import transformer_engine.common

ROWS, COLUMNS = 64, 128
FLOAT32, ROWWISE_DATA, NO_BLOCK_SCALING, ATTACH_GLOBAL = 4, 0, 0, 1


class Data(ctypes.Structure):
    _fields_ = (("start", c_void_p), ("type", c_int), ("shape", c_size_t * 15), ("rank", c_size_t))


[path] = Path(transformer_engine.__file__).parent.rglob("libtransformer_engine.so")
core = ctypes.CDLL(str(path))  # Its handle also reaches the CUDA runtime, which it links.
core.nvte_create_tensor.restype = c_void_p


def tensor():
    """A handle, and its numbers in memory that the CPU and the GPU share."""
    start, numbers = c_void_p(), c_float * (ROWS * COLUMNS)
    assert (
        core.cudaMallocManaged(byref(start), c_size_t(ctypes.sizeof(numbers)), ATTACH_GLOBAL) == 0
    )
    handle = c_void_p(core.nvte_create_tensor(NO_BLOCK_SCALING))
    data = Data(start, FLOAT32, (ROWS, COLUMNS), 2)
    core.nvte_set_tensor_param(byref(handle), ROWWISE_DATA, byref(data))
    return handle, numbers.from_address(start.value)


(source, given), (result, ours) = tensor(), tensor()
given[:] = [index % 17 - 8.0 for index in range(len(given))]
core.nvte_relu(source, result, None)
assert core.cudaDeviceSynchronize() == 0
assert list(ours) == [max(number, 0.0) for number in given]
