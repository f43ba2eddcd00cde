"""Small projects with the shape of those that we ship recipes for, and what they require."""

import subprocess

from tests.support.git import add_submodule, make_repo
from tests.support.projects import MODULE
from tests.support.wheels import make_wheel

TORCH = "2.14.99"
NVIDIA_LIBRARIES = {  # Distribution: folder under nvidia/, name, major version.
    "nvidia-cublas": ("cu13", "cublas", 13),
    "nvidia-cuda-nvrtc": ("cu13", "nvrtc", 13),
    "nvidia-curand": ("cu13", "curand", 10),
    "nvidia-cudnn-cu13": ("cudnn", "cudnn", 9),
    "nvidia-nccl-cu13": ("nccl", "nccl", 2),
}


def offer_stand_ins(folder):
    """Tiny wheels laid out like NVIDIA's and torch's. Returns the variables that offer them."""
    for distribution, (home, name, major) in NVIDIA_LIBRARIES.items():
        soname, declaration = f"lib{name}.so.{major}", f'extern "C" int {name}_major()'
        subprocess.run(
            [
                "g++",
                "-shared",
                "-fPIC",
                "-xc++",
                "-",
                f"-Wl,-soname,{soname}",
                "-o",
                folder / "lib",
            ],
            input=f"{declaration} {{ return {major}; }}",
            text=True,
            check=True,
        )
        files = {
            f"nvidia/{home}/lib/{soname}": (folder / "lib").read_bytes(),
            f"nvidia/{home}/include/{name}.h": f"{declaration};\n",
        }
        make_wheel(folder, distribution, "99", files, verified=False)
    for name in ("nvidia-cudnn-frontend", "apache-tvm-ffi"):
        make_wheel(folder, name, "99", verified=False)
    header = "#if __cplusplus < 202002L\n#error This torch needs C++20\n#endif\n"
    files = {"torch/__init__.py": "", "torch/include/ATen/ATen.h": header}
    requires = ["nvidia-cuda-runtime==13.0.*", *NVIDIA_LIBRARIES]
    make_wheel(folder, "torch", TORCH, files, requires=requires, verified=False)
    return {"UV_FIND_LINKS": str(folder)}


ENGINE_SETUP = """
import os, shutil, subprocess, sys, tempfile
from pathlib import Path
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

frameworks = set(os.environ["NVTE_FRAMEWORK"].split(",")) - {"none"}
assert frameworks <= {"pytorch", "jax"}
assert not int(os.getenv("NVTE_WITH_NCCL_EP", "1")), "that needs a newer NCCL"
version = Path("build_tools/VERSION.txt").read_text().strip()
version += "" if int(os.getenv("NVTE_NO_LOCAL_VERSION", "0")) else "+0000000"

class Build(build_ext):
    def build_extension(self, ext):
        package = Path(self.build_lib, "transformer_engine").resolve()
        if ext.sources:
            return super().build_extension(ext)
        from cmake import CMAKE_BIN_DIR
        cmake = os.path.join(CMAKE_BIN_DIR, "cmake")
        folder = os.getenv("NVTE_CMAKE_BUILD_DIR") or tempfile.mkdtemp()
        subprocess.check_call([
            cmake, "-S", "transformer_engine/common", "-B", folder, "-GNinja",
            "-DCMAKE_BUILD_TYPE=Release", f"-DCMAKE_INSTALL_PREFIX={package}",
            f"-DPython_EXECUTABLE={sys.executable}",
            "-DCMAKE_CUDA_COMPILER=" + os.path.realpath(os.environ["CUDA_HOME"] + "/bin/nvcc"),
            "-DCMAKE_CUDA_ARCHITECTURES=" + os.getenv("NVTE_CUDA_ARCHS", "75;80;89;90;100;120"),
        ])
        subprocess.check_call([cmake, "--build", folder, "--verbose", "--parallel"])
        subprocess.check_call([cmake, "--install", folder])

extensions = [Extension("core", [])]
if "pytorch" in frameworks:
    source = "transformer_engine/pytorch/csrc/module.cpp"
    extensions += [Extension("transformer_engine.transformer_engine_torch", [source])]
setup(name="transformer_engine", version=version, packages=find_packages(),
      ext_modules=extensions, cmdclass={"build_ext": Build})
"""

ENGINE_CMAKE = """
cmake_minimum_required(VERSION 3.21)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_FLAGS "${CMAKE_CUDA_FLAGS} -Wl,--version-script=${CMAKE_SOURCE_DIR}/exports")
project(engine LANGUAGES CUDA CXX)
find_package(CUDAToolkit REQUIRED)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_path(CUDNN_HEADERS cudnn.h REQUIRED)
find_library(CUDNN cudnn REQUIRED)
find_library(NCCL nccl REQUIRED)

list(GET CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES 0 headers)
file(READ ${headers}/cuda_runtime.h unused)
file(WRITE ${CMAKE_BINARY_DIR}/made/made.h "#define MADE 0\\n")

set(by_hand ${CMAKE_CUDA_ARCHITECTURES})
file(STRINGS ../../build_tools/VERSION.txt version)
if(version VERSION_LESS 2.15)  # These leave all before Blackwell to CMake.
  list(FILTER by_hand INCLUDE REGEX "^1")
  list(FILTER CMAKE_CUDA_ARCHITECTURES EXCLUDE REGEX "^1")
else()
  set(CMAKE_CUDA_ARCHITECTURES OFF)
endif()
list(TRANSFORM by_hand REPLACE ".+" "--generate-code=arch=compute_\\\\0,code=sm_\\\\0")
set_property(SOURCE everywhere.cu PROPERTY COMPILE_OPTIONS ${by_hand})

add_library(transformer_engine SHARED everywhere.cu hopper.cu libraries.cpp)
target_include_directories(transformer_engine PRIVATE
    ../../3rdparty/cutlass/include ${CMAKE_BINARY_DIR}/made ${CUDNN_HEADERS})
target_link_libraries(transformer_engine CUDA::cublas CUDA::cudart ${CUDNN} ${NCCL})

set_property(SOURCE hopper.cu PROPERTY
    COMPILE_OPTIONS "--generate-code=arch=compute_90a,code=sm_90a;-g0;-dopt=on")
set(CMAKE_CUDA_FLAGS "${CMAKE_CUDA_FLAGS} --expt-relaxed-constexpr --threads 1")
install(TARGETS transformer_engine DESTINATION .)
"""

ENGINE_CORE = {
    "CMakeLists.txt": ENGINE_CMAKE,
    "exports": "{ global: *answer*; nvte_*; local: *; };\n",
    "everywhere.cu": """
#include <made.h>
#include <tile.h>
__global__ void scale(float *x) { x[threadIdx.x] *= TILE + MADE; }
extern "C" void nvte_scale(float *x) { scale<<<1, TILE>>>(x); }
""",
    "hopper.cu": """
__global__ void fence() { asm volatile("wgmma.fence.sync.aligned;"); }  // Only sm_90a has it.
extern "C" void nvte_fence() { fence<<<1, 128>>>(); }
""",
    "libraries.cpp": """
#include <cublas.h>
#include <cudnn.h>
#include <curand.h>
#include <nccl.h>
#include <nvml.h>
#include <nvrtc.h>
#include <nvtx3/nvToolsExt.h>
int answer() { return cublas_major() + cudnn_major() + nccl_major(); }
""",
    "__init__.py": """
import ctypes, pathlib
ctypes.CDLL(str(pathlib.Path(__file__).parents[1] / "libtransformer_engine.so"), ctypes.RTLD_GLOBAL)
""",
}


def engine_project(folder, version="2.21.0.dev0"):
    """Like Transformer Engine: a CMake core, a header in a submodule, a framework's extension."""
    files = {f"transformer_engine/common/{name}": text for name, text in ENGINE_CORE.items()}
    module = MODULE.replace("toy_ext", "transformer_engine_torch")
    files |= {
        "setup.py": ENGINE_SETUP,
        "pyproject.toml": '[build-system]\nrequires = ["setuptools", "torch>=2.1", "jax"]\n',
        "build_tools/VERSION.txt": f"{version}\n",
        "transformer_engine/__init__.py": "from . import common\n",
        "transformer_engine/jax/csrc/extensions.h": "#error This one is for JAX\n",
        "transformer_engine/pytorch/csrc/extensions.h": "#pragma once\n#include <Python.h>\n",
        "transformer_engine/pytorch/csrc/module.cpp": f'#include "extensions.h"\n{module}',
        "transformer_engine/pytorch/__init__.py": (
            "from ..transformer_engine_torch import answer\nassert answer() == 13 + 9 + 2\n"
        ),
    }
    repo = make_repo(folder / "engine", files)
    cutlass = make_repo(folder / "cutlass", {"include/tile.h": "#define TILE 32\n"})
    add_submodule(repo, cutlass, "3rdparty/cutlass")
    return repo


ATTENTION_SETUP = """
import os, subprocess, torch
from glob import glob
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

assert os.getenv("FLASH_ATTENTION_FORCE_BUILD") == "TRUE", "it would fetch a release wheel"
flags = ["-std=c++17", f"-I{torch.__path__[0]}/include"]

class Build(build_ext):
    def build_extension(self, ext):
        for source in sorted(glob("csrc/*.cu")):
            subprocess.check_call(["nvcc", "-c", source, "-o", f"{source}.o", "-Xcompiler", "-fPIC",
                                   "-gencode", "arch=compute_80,code=sm_80", *flags])
            ext.extra_objects.append(f"{source}.o")
        super().build_extension(ext)

setup(name="flash_attn", version="2.8.3", packages=["flash_attn"], cmdclass={"build_ext": Build},
      ext_modules=[Extension("flash_attn_2_cuda", ["csrc/api.cpp"], extra_compile_args=flags,
                             libraries=["cudart_static", "rt", "dl"])])
"""

ATTENTION_HEADER = """
#include <ATen/ATen.h>
namespace flash {
struct fp16; struct bf16;
template <typename T, int Size> int run_mha_fwd_();
template <typename T, int Size> int run_mha_bwd_();
}
"""

ATTENTION_KERNEL = """
#include "flash.h"
static __global__ void attend(float *x) { *x = 1; }
void launch(float *x) { attend<<<1, 1>>>(x); }
template <> int flash::run_mha_fwd_<flash::bf16, 64>() { return 64; }
"""

ATTENTION_API = """
#include <cstdlib>
#include "flash.h"
using namespace flash;
int answer() {
  int (*kernels[])() = {run_mha_fwd_<bf16, 64>, run_mha_fwd_<bf16, 128>, run_mha_fwd_<fp16, 64>,
                        run_mha_bwd_<bf16, 64>};
  return kernels[std::atoi(std::getenv("KERNEL"))]();
}
"""


def attention_project(folder):
    """Like FlashAttention: a file for each kernel. All but the first would fail to compile."""
    others = ("fwd_hdim128_bf16", "fwd_hdim64_fp16", "bwd_hdim64_bf16")
    files = {f"csrc/flash_{name}_sm80.cu": "#error This was to be left out\n" for name in others}
    files |= {
        "setup.py": ATTENTION_SETUP,
        "flash_attn/__init__.py": '__version__ = "2.8.3"\n',
        "csrc/flash.h": ATTENTION_HEADER,
        "csrc/flash_fwd_hdim64_bf16_sm80.cu": ATTENTION_KERNEL,
        "csrc/api.cpp": MODULE.replace("toy_ext", "flash_attn_2_cuda") + ATTENTION_API,
    }
    return make_repo(folder / "attention", files)
