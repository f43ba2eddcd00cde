"""Stands in for upstream's root setup.py, which no file on the package index holds.

The work is done by the release's real build_tools.
"""

import os
from pathlib import Path

import setuptools
from build_tools import jax
from build_tools.build_ext import CMakeExtension, get_build_ext
from build_tools.te_version import te_version
from build_tools.utils import cuda_archs, get_frameworks
from pybind11.setup_helpers import build_ext

os.environ["NVTE_PROJECT_BUILDING"] = "1"
assert get_frameworks() == ["jax"]
package = Path(__file__).resolve().parent / "transformer_engine"

core = CMakeExtension(
    "transformer_engine", package / "common", [f"-DCMAKE_CUDA_ARCHITECTURES={cuda_archs()}"]
)
extension = jax.setup_jax_extension("transformer_engine/jax/csrc", package / "jax/csrc", package)

setuptools.setup(
    name="transformer_engine",
    version=te_version(),
    packages=setuptools.find_packages(include=["transformer_engine*"]),
    install_requires=["pydantic", "importlib-metadata", "packaging", *jax.install_requirements()],
    ext_modules=[core, extension],
    cmdclass={"build_ext": get_build_ext(build_ext)},
)
