"""The build backends other than setuptools, each on a project with no recipe."""

import hashlib
import json
import subprocess

import pytest
from elftools.elf.constants import P_FLAGS
from elftools.elf.elffile import ELFFile

from tests.support.git import make_repo
from tests.support.projects import KERNEL, SHARED, extract
from tests.support.sources import Files, make_sdist, serve
from wheelfactory.wheels.attestation.statement import read_statement
from wheelfactory.wheels.reading.archive import read_wheel

pytestmark = pytest.mark.slow

CMAKE = """
cmake_minimum_required(VERSION 3.24)
project(toy CXX)
option(TOY_CUDA "Build the kernels" OFF)
find_package(Python COMPONENTS Interpreter Development.Module REQUIRED)
if(TOY_CUDA)
  enable_language(CUDA)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
  set(KERNELS kernel.cu)
endif()
python_add_library(toy_ext MODULE WITH_SOABI module.cpp ${KERNELS})
target_include_directories(toy_ext PRIVATE include)
if(TOY_CUDA)
  set_target_properties(toy_ext PROPERTIES LINKER_LANGUAGE CUDA)
  target_link_options(toy_ext PRIVATE "LINKER:-z,execstack")
endif()
install(TARGETS toy_ext DESTINATION .)
"""
MESON = """
project('toy', 'cpp', 'cuda', version: '1.0')
python = import('python').find_installation(pure: false)
kernels = shared_library('kernels', 'kernel.cu', include_directories: 'include', install: true)
python.extension_module('toy_ext', 'module.cpp', link_with: kernels, install: true)
"""
CARGO = '[package]\nname = "{name}"\nversion = "1.0.0"\nedition = "2021"\n'
CARGO_LOCK = """version = 3

[[package]]
name = "answer"
version = "1.0.0"
source = "registry+https://github.com/rust-lang/crates.io-index"
checksum = "{checksum}"

[[package]]
name = "toy"
version = "1.0.0"
dependencies = ["answer"]
"""


def pyproject(requirement, backend):
    return f"""
[project]
name = "toy"
version = "1.0"
[build-system]
requires = ["{requirement}"]
build-backend = "{backend}"
"""


def test_scikit_build_core(made, tmp_path):
    """Its kernels are behind an option that is off, and it links the shared CUDA runtime."""
    files = {**SHARED, "kernel.cu": KERNEL, "CMakeLists.txt": CMAKE}
    files["pyproject.toml"] = pyproject("scikit-build-core", "scikit_build_core.build")
    wheel = made(make_repo(tmp_path / "toy", files), arch="90").wheel
    assert "90" in read_statement(wheel).check("gpu-code").summary
    assert [each.name for each in read_wheel(wheel).requirements] == ["nvidia-cuda-runtime"]
    # Only a link that went through the compiler wrapper loses its executable stack.
    with extract(wheel, "*.so", tmp_path / "site").open("rb") as library:
        [stack] = ELFFile(library).iter_segments("PT_GNU_STACK")
    assert not stack["p_flags"] & P_FLAGS.PF_X


@pytest.mark.parametrize("has_namespaces", [True, False])
def test_meson_python(made, tmp_path, monkeypatch, has_namespaces):
    if not has_namespaces:  # meson finds Python's headers by the paths in Python's own settings.
        monkeypatch.setattr(
            "wheelfactory.environments.confinement.isolation.bubblewrap", lambda cache: ()
        )
    files = {**SHARED, "kernel.cu": KERNEL, "meson.build": MESON}
    files["pyproject.toml"] = pyproject("meson-python", "mesonpy")
    wheel = made(make_repo(tmp_path / "toy", files), arch="90").wheel
    assert "90" in read_statement(wheel).check("gpu-code").summary
    assert ".toy.mesonpy.libs/libkernels.so" in read_wheel(wheel).members


@pytest.fixture
def crate_checksum(tmp_path, monkeypatch):
    """Of the one crate of a loopback registry, which the user's cargo has as its only mirror."""
    registry = tmp_path / "registry"
    files = {"Cargo.toml": CARGO.format(name="answer"), "src/lib.rs": "pub const IT: i32 = 42;"}
    crate = make_sdist(registry, "1.0.0", files, name="answer")
    checksum = hashlib.sha256(crate.read_bytes()).hexdigest()
    entry = {"name": "answer", "vers": "1.0.0", "deps": [], "features": {}, "cksum": checksum}
    (registry / "an/sw").mkdir(parents=True)
    (registry / "an/sw/answer").write_text(json.dumps(entry))
    with serve(Files, registry) as url:
        (registry / "config.json").write_text(json.dumps({"dl": url + "/{crate}-{version}.tar.gz"}))
        (home := tmp_path / "cargo").mkdir()
        mirror = f'[source.mirror]\nregistry = "sparse+{url}/"\n'
        (home / "config.toml").write_text(f'[source.crates-io]\nreplace-with = "mirror"\n{mirror}')
        monkeypatch.setenv("CARGO_HOME", str(home))
        yield checksum


def test_maturin(made, tmp_path, crate_checksum):
    files = {
        "pyproject.toml": pyproject("maturin", "maturin") + '[tool.maturin]\nbindings = "bin"\n',
        "Cargo.toml": CARGO.format(name="toy") + '[dependencies]\nanswer = "1"\n',
        "Cargo.lock": CARGO_LOCK.format(checksum=crate_checksum),
        "src/main.rs": 'fn main() { print!("{}", answer::IT); }',
    }
    program = extract(made(make_repo(tmp_path / "toy", files)).wheel, "scripts/toy", tmp_path / "x")
    program.chmod(0o755)
    assert subprocess.check_output([program]) == b"42"

    files["Cargo.lock"] = CARGO_LOCK.format(checksum="0" * 64)
    assert "checksum" in made(make_repo(tmp_path / "other", files), "failed").reason
