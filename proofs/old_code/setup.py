"""A toy that uses what torch and CUDA have removed. `check.py` says how to run it."""

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

FLAGS = {"cxx": ["-std=c++14"], "nvcc": ["-std=c++14"]}
SOURCES = ["old_torch.cpp", "old_cuda.cu"]

setup(
    name="old-code",
    version="1.0",
    ext_modules=[CUDAExtension("old_code", SOURCES, extra_compile_args=FLAGS, libraries=["cuda"])],
    cmdclass={"build_ext": BuildExtension},
)
