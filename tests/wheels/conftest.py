import itertools
import os

import pytest

from tests.wheels import toys
from wheelfactory.environments.confinement.sandbox import Executor
from wheelfactory.spec.targets.target import PartialTarget
from wheelfactory.wheels.attestation.report import Report
from wheelfactory.wheels.reading.archive import read_wheel
from wheelfactory.wheels.reading.infer import Hints
from wheelfactory.wheels.verification.subject import examine
from wheelfactory.wheels.verification.verify import CleanEnvironments, load_checks

OBJECTS = {}


@pytest.fixture(scope="session")
def toy_packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    toys.fill_index(folder)
    return folder


@pytest.fixture
def toy_index(toy_packages, tmp_path, monkeypatch):
    """Requirements resolve to the toy packages, and to nothing else."""
    (tmp_path / "empty-index").mkdir()
    monkeypatch.setenv("UV_INDEX_URL", (tmp_path / "empty-index").as_uri())
    monkeypatch.setenv("UV_EXTRA_INDEX_URL", (tmp_path / "empty-index").as_uri())
    monkeypatch.setenv("WHEELFACTORY_TORCH_INDEX", (tmp_path / "empty-index").as_uri())
    monkeypatch.setenv("UV_FIND_LINKS", str(toy_packages))
    for name in ("UV_DEFAULT_INDEX", "UV_INDEX", "VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    return toy_packages


@pytest.fixture
def subject(tmp_path):
    """For the checks that run none of a wheel's code."""
    numbers = itertools.count()

    def make(path, **target):
        hints = Hints(target=PartialTarget(**target))
        return examine(read_wheel(path), tmp_path / f"binaries{next(numbers)}", hints)

    return make


@pytest.fixture
def load(subject, cache):
    """The symbols and import checks alone, which is a second quicker than all of them."""

    def run(path, sandbox=True, **target):
        environments = CleanEnvironments(cache, Executor(sandbox=sandbox))
        checks = load_checks(subject(path, **target), environments)
        return Report(wheel=path.name, sha256="", checks=checks)

    return run


@pytest.fixture
def gpus(tmp_path, monkeypatch):
    """Make nvidia-smi report these compute capabilities, such as "9.0", or none."""
    program = tmp_path / "driver/nvidia-smi"
    program.parent.mkdir()
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")

    def install(*capabilities):
        program.write_text("#!/bin/sh\n" + "".join(f"echo {each}\n" for each in capabilities))
        program.chmod(0o755)

    install()
    return install


@pytest.fixture
def kernel(nvcc, tmp_path_factory):
    """An object file with one kernel, compiled once for the session."""

    def make(*flags):
        if flags not in OBJECTS:
            source = tmp_path_factory.mktemp("kernel") / "kernel.cu"
            source.write_text(
                "static __global__ void fill(float *x) { *x = 1; }\n"
                "static void *keep __attribute__((used)) = (void *)fill;"
            )
            nvcc("-c", source, "-o", source.with_suffix(".o"), *flags)
            OBJECTS[flags] = str(source.with_suffix(".o"))
        return OBJECTS[flags]

    return make
