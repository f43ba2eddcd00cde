"""Toy projects that build in seconds with the real compilers."""

import json
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from tests.support.git import make_repo
from tests.support.wheels import make_wheel

MODULE = """
#include <Python.h>
#include <exception>
int answer();
static PyObject *call(PyObject *, PyObject *) {
  try { return PyLong_FromLong(answer()); }
  catch (const std::exception &e) { PyErr_SetString(PyExc_RuntimeError, e.what()); return nullptr; }
}
static PyMethodDef methods[] = {{"answer", call, METH_NOARGS, nullptr}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "toy_ext", nullptr, -1, methods};
PyMODINIT_FUNC PyInit_toy_ext() { return PyModule_Create(&module); }
"""

KERNEL = """
#include "value.h"
namespace { __global__ void scale(float *x) { x[threadIdx.x] *= VALUE; } }
void launch(float *x) { scale<<<1, 32>>>(x); }
int answer() { return VALUE; }
"""

HOST_SETUP = """
from glob import glob
from setuptools import Extension, setup
{before}
setup(name="toy", version="1.0", py_modules=["toy"],
      ext_modules=[Extension("toy_ext", sorted(glob("*.cpp")), include_dirs=["include"], {more})])
"""

# Bare nvcc, one file after another, with paths that name the Python version.
CUDA_SETUP = """
import os, subprocess, sysconfig
from glob import glob
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

class Build(build_ext):
    def build_extension(self, ext):
        os.makedirs(self.build_temp, exist_ok=True)
        for source in sorted(glob("*.cu")):
            made = os.path.join(self.build_temp, source + ".o")
            paths = [f"-I{{sysconfig.get_paths()[name]}}" for name in ("include", "purelib")]
            subprocess.check_call(["nvcc", "-c", source, "-o", made, "-Xcompiler", "-fPIC",
                                   "-Iearly", "-Iinclude", *paths, *{flags}])
            ext.extra_objects.append(made)
        super().build_extension(ext)

setup(name="toy", version="1.0", py_modules=["toy"], cmdclass={{"build_ext": Build}},
      ext_modules=[Extension("toy_ext", ["module.cpp"], libraries=["cudart_static", "rt", "dl"])])
"""
UPSTREAM_FLAGS = ["-gencode", "arch=compute_53,code=sm_53", "-lineinfo", "--threads", "4"]
SHARED = {
    "toy.py": "from toy_ext import answer\n",
    "module.cpp": MODULE,
    "include/value.h": "#define VALUE 42\n",
}


def host_files(before="", more=""):
    answer = '#include "value.h"\nint answer() { return VALUE; }\n'
    return {**SHARED, "answer.cpp": answer, "setup.py": HOST_SETUP.format(before=before, more=more)}


def cuda_files(flags=UPSTREAM_FLAGS):
    return {**SHARED, "kernel.cu": KERNEL, "setup.py": CUDA_SETUP.format(flags=flags)}


def pure(name, *requires, builds_with=()):
    """The files of a project with no binary."""
    text = f"""
[project]
name = "{name}"
version = "1"
description = "A toy"
dependencies = {json.dumps(requires)}
[build-system]
requires = {json.dumps(["flit_core", *builds_with])}
build-backend = "flit_core.buildapi"
"""
    return {"pyproject.toml": text, f"{name}.py": ""}


def host_project(folder, **files):
    return make_repo(folder, {**host_files(), **files})


def cuda_project(folder, **files):
    return make_repo(folder, {**cuda_files(), **files})


def write_recipe(folder, repo, text="", name="toy"):
    path = folder / "recipes" / name / "recipe.toml"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'git = "{repo.as_uri()}"\nrequires = ["setuptools"]\n{text}')
    return path


def built(cli, *words, code=0, **options):
    """Build with the local builder unless told otherwise, and return the result's rows."""
    builder = [] if "--builder" in words else ["--builder", "local"]
    done = cli("build", *words, *builder, "--json", code=code, **options)
    rows = json.loads(done.stdout)["builds"]
    return [{**row, "stderr": done.stderr} for row in rows]


def extract(wheel, pattern, folder):
    """The one member of a wheel whose name matches."""
    with zipfile.ZipFile(wheel) as archive:
        [name] = [name for name in archive.namelist() if Path(name).match(pattern)]
        return Path(archive.extract(name, folder))


def answer_of(wheel):
    """Call the toy's compiled function, in this Python."""
    with tempfile.TemporaryDirectory() as folder:
        extract(wheel, "toy_ext*.so", folder)
        code = "import toy_ext; print(toy_ext.answer())"
        return int(subprocess.check_output([sys.executable, "-c", code], cwd=folder))


def toy_torch(folder, *versions, requires=()):
    """Offer small stand-ins for torch to uv. Returns the variables that do so."""
    for version in versions:
        source = {"torch/__init__.py": f"__version__ = {version!r}\n"}
        make_wheel(folder, "torch", version, source, verified=False, requires=requires)
    return {"UV_FIND_LINKS": str(folder)}
