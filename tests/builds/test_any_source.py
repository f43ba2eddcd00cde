"""Projects that take a well-equipped machine, or an older CUDA, for granted."""

import logging
import subprocess
import sys
import zipfile

import pytest

from tests.support.downstream import PYTHON
from tests.support.git import make_repo, write_files
from tests.support.projects import KERNEL, SHARED, answer_of, cuda_files, host_files
from tests.support.wheels import make_wheel
from wheelfactory import api
from wheelfactory.planning.needs.forgotten import forgotten_requirements
from wheelfactory.planning.resolve import BuildResolver
from wheelfactory.spec.matrix import Request
from wheelfactory.spec.options import BuildOptions, RunOptions
from wheelfactory.wheels.attestation.statement import read_statement
from wheelfactory.wheels.reading.archive import read_wheel

pytestmark = pytest.mark.slow

OLD_KERNEL = """
#include <cuda.h>
#include <cub/thread/thread_operators.cuh>
__global__ void clear(float *x) { *x = FLT_MAX; }
int never(float *x, CUcontext *context) {
  cudaDeviceProp properties;
  cudaGetDeviceProperties(&properties, 0);
  cudaMemPrefetchAsync(x, 4, cudaCpuDeviceId);
  return cudaThreadSynchronize() + properties.clockRate;
}
int answer() { return cub::Sum()(cub::Max()(40, 7), cub::Min()(2, 9)); }
"""
# It passes CMake none of CMAKE_ARGS.
CMAKE_SETUP = """
import os, subprocess, sys
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

class Build(build_ext):
    def build_extension(self, ext):
        prefix = os.path.dirname(os.path.abspath(self.get_ext_fullpath(ext.name)))
        subprocess.check_call(["cmake", "-S.", "-Bbuild", f"-DPython_EXECUTABLE={sys.executable}"])
        subprocess.check_call(["cmake", "--build", "build"])
        subprocess.check_call(["cmake", "--install", "build", "--prefix", prefix])

setup(name="toy", version="1.0", cmdclass={"build_ext": Build},
      ext_modules=[Extension("toy_ext", [])])
"""
CMAKE = """
cmake_minimum_required(VERSION 3.24)
project(toy CXX)
option(TOY_USE_GPU "Build the kernels" OFF)
find_package(Python COMPONENTS Interpreter Development.Module REQUIRED)
find_package(Helper REQUIRED)
python_add_library(toy_ext MODULE WITH_SOABI module.cpp)
if(TOY_USE_GPU)
  set(CMAKE_CUDA_ARCHITECTURES native)
  enable_language(CUDA)
  set_target_properties(toy_ext PROPERTIES CUDA_ARCHITECTURES native)
  find_package(CUDAToolkit REQUIRED)
  find_path(FATBIN nvFatbin.h PATHS $ENV{CUDA_HOME}/include NO_DEFAULT_PATH REQUIRED)
  try_run(code compiled SOURCES ${CMAKE_SOURCE_DIR}/probe.cpp NO_CACHE
          LINK_LIBRARIES CUDA::cudart CUDA::cuda_driver CUDA::nvfatbin)
  if(NOT code EQUAL 13)
    message(FATAL_ERROR "the probe gave ${code}")
  endif()
  target_sources(toy_ext PRIVATE kernel.cu)
  target_link_libraries(toy_ext PRIVATE CUDA::cudart)
endif()
target_include_directories(toy_ext PRIVATE include)
target_link_directories(toy_ext PRIVATE ${Python_SITEARCH}/helper)
install(TARGETS toy_ext DESTINATION .)
"""
PROBE = """
#include <cuda.h>
#include <nvFatbin.h>
int main() { unsigned major, minor; nvFatbinVersion(&major, &minor); return cuInit(0) ? major : 0; }
"""
MESON = """
project('toy', 'cpp', 'fortran', version: '1.0')
assert(meson.get_compiler('fortran').run('print *, 1; end').returncode() == 0)
python = import('python').find_installation(pure: false)
zlib = dependency('zlib')
python.extension_module('toy_ext', 'module.cpp', 'answer.cpp', 'half.f90', dependencies: zlib,
                        install: true)
"""
FORTRAN = """
integer(4) function half() bind(c)
  character(2) :: text = '21'
  read (text, *) half
end function
"""
USES_BOTH = """
#include <zlib.h>
extern "C" int half();
int answer() { return half() * 2 + crc32(0, nullptr, 0); }
"""
MESON_PROJECT = """
project = { name = "toy", version = "1.0" }
build-system = { requires = ["meson-python"], build-backend = "mesonpy" }
"""


def test_old_cuda_code_is_built_with_shims_that_its_name_and_record_hold(
    made, tmp_path, cache, caplog
):
    caplog.set_level(logging.INFO)
    repo = make_repo(tmp_path / "toy", {**cuda_files([]), "kernel.cu": OLD_KERNEL})
    item = made(repo, arch="90", cuda="13.0")
    assert answer_of(item.wheel) == 42
    provenance = read_wheel(item.wheel).provenance
    names = {shim.name for shim in provenance.shims} - {"#include <cfloat>"}
    assert names == {
        *("CUB's operators", "cudaDeviceProp", "cudaMemPrefetchAsync", "cudaThreadSynchronize")
    }
    assert "built with shims for old code: " in caplog.text
    planned, found = provenance.digest.split("+")
    assert f".x{planned[:6]}y{found[:6]}-" in item.wheel.name

    # A colleague's machine has never seen it fail.
    for notes in cache.folder("lookups").glob("supplied-*.json"):
        if "cudaDeviceProp" in notes.read_text():
            notes.unlink()
    assert made(repo, "in wheelhouse", arch="90", cuda="13.0").wheel.name == item.wheel.name
    again = api.rebuild(item.wheel, reuse_objects=True, cache_dir=cache.root, builder="local")
    assert again.differences == ()


def test_what_cannot_be_restored_names_the_newest_cuda_that_has_it(made, tmp_path):
    files = {**cuda_files([]), "kernel.cu": "texture<float, 1> image;\n"}
    reason = made(make_repo(tmp_path / "toy", files), "failed", arch="90", cuda="13.0").reason
    assert "texture is not a template" in reason and "CUDA 11.8 is the newest" in reason


def test_cmake_finds_packages_a_whole_toolkit_and_a_gpu_and_runs_its_probe(
    made, tmp_path, monkeypatch
):
    config = {"helper/share/cmake/Helper/HelperConfig.cmake": ""}
    make_wheel(tmp_path / "links", "wheelfactory-toy-helper", "1.0", config, verified=False)
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path / "links"))
    files = {**SHARED, "setup.py": CMAKE_SETUP, "CMakeLists.txt": CMAKE}
    files |= {"kernel.cu": KERNEL, "probe.cpp": PROBE}
    more = ["wheelfactory-toy-helper", "cuda-toolkit[nvfatbin]"]
    item = made(make_repo(tmp_path / "toy", files), arch="90", cuda="13.0", with_=more)
    assert item.build.config.env == {"CMAKE_ARGS": "-DTOY_USE_GPU=ON"}
    assert "90" in read_statement(item.wheel).check("gpu-code").summary


def test_fortran_and_a_usual_library_are_supplied(made, tmp_path):
    files = {"module.cpp": SHARED["module.cpp"], "answer.cpp": USES_BOTH, "half.f90": FORTRAN}
    files |= {"meson.build": MESON, "pyproject.toml": MESON_PROJECT}
    wheel = made(make_repo(tmp_path / "toy", files)).wheel
    assert any("libgfortran" in member for member in read_wheel(wheel).members)
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    code = "import toy_ext; print(toy_ext.answer())"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path / "site") == b"42\n"


@pytest.mark.quick
@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ("torch\r\nDM_Tree==0.1.6  # For nests.\r\n\r\npyzmq\r\n", ["dm-tree", "pyzmq"]),
        ("dm-tree\ntree\n", ["tree"]),
        ("dm-tree\ntree-sitter\nstreet\n", []),
        ("tree @ git+https://example.invalid/tree\n", []),
        ("--extra-index-url https://example.invalid\ndm-tree\n", []),
        ("-r indexes.txt\ndm-tree\n", []),
        ("--constraint=indexes.txt\ndm-tree\n", []),
        ("", []),
    ],
)
def test_a_modules_package_is_taken_only_from_the_projects_own_list(
    listed, expected, tmp_path, cache
):
    write_files(tmp_path / "toy", {**host_files(), "requirements.txt": listed})
    request = Request(BuildOptions(), str(tmp_path / "toy"), python=PYTHON)
    [build] = BuildResolver(request.options, RunOptions(cache, project=tmp_path)).builds(request)
    assert forgotten_requirements(build, ["tree", "zmq"], cache) == expected


def test_a_forgotten_requirement_is_added_and_imports_that_cannot_work_here_warn(
    made, tmp_path, caplog
):
    needs = "import six\nraise RuntimeError('Found no NVIDIA driver on your system')\n"
    files = {**host_files(), "toy.py": needs, "layers/__init__.py": "from ..ops import x"}
    files["setup.py"] = files["setup.py"].replace("py_modules", 'packages=["layers"], py_modules')
    item = made(make_repo(tmp_path / "toy", files))
    wheel = read_wheel(item.wheel)
    assert [each.name for each in wheel.requirements] == ["six"]
    assert wheel.provenance.digest != item.build.provenance.digest
    assert "it uses a GPU as it is imported" in caplog.text
    assert "works only inside its repository" in caplog.text
