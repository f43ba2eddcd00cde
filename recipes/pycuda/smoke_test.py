"""A kernel, given as PTX so that no compiler is needed, against NumPy."""

import numpy
import pycuda.autoinit  # noqa: F401
from pycuda import driver

SQUARE = b"""
.version 7.0
.target sm_70
.address_size 64
.visible .entry square(.param .u64 values) {
    .reg .u32 thread;
    .reg .u64 base, address;
    .reg .f32 value;
    ld.param.u64 base, [values];
    mov.u32 thread, %tid.x;
    mad.wide.u32 address, thread, 4, base;
    ld.f32 value, [address];
    mul.f32 value, value, value;
    st.f32 [address], value;
    ret;
}
"""

values = numpy.linspace(-1, 1, 256, dtype=numpy.float32)
expected = values * values
module = driver.module_from_buffer(SQUARE)
module.get_function("square")(driver.InOut(values), block=(256, 1, 1))
numpy.testing.assert_array_equal(values, expected)
