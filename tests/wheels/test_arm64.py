"""Every check on an arm64 wheel, under emulation where this machine is not one."""

import functools
import subprocess

import pytest

from tests.support.machine import need
from tests.support.wheels import make_wheel
from tests.wheels import toys
from tests.wheels.toys import calls, defines, errors
from wheelfactory.environments.confinement import emulation
from wheelfactory.spec.targets.label import Label
from wheelfactory.wheels.attestation.statement import read_statement, write_statement
from wheelfactory.wheels.finishing.finish import finish
from wheelfactory.wheels.verification.verify import verify

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("toy_index", "gpus")]
EXTENSION = "toy/_ext.cpython-312-aarch64-linux-gnu.so"


@pytest.fixture
def gcc(cache):
    need(toys.MACHINE == "x86_64", "an x86-64 machine")
    return emulation.binutil("gcc", cache)


@pytest.fixture
def finished(tmp_path, cache):
    def make(files, **expect):
        stated = toys.provenance(**expect)
        target = stated.target.model_copy(update={"machine": "aarch64"})
        stated = stated.model_copy(update={"target": target})
        raw = make_wheel(tmp_path, files=files, tag="cp312-cp312-linux_aarch64")
        out = tmp_path / "out"
        return finish(raw, out, Label("x"), stated, library_path=[tmp_path], cache=cache)

    return make


def test_a_sound_wheel_is_repaired_and_passes_and_its_statement_says_emulated(
    tmp_path, cache, gcc, finished, gpus
):
    gpus("9.0")
    named = functools.partial(toys.named, compiler=gcc)
    own, other = named("libown.so", defines("own")), named("libother.so.1", defines("other"))
    (tmp_path / other[0]).write_bytes(other[1])
    source = calls("own") + calls("other") + calls("cuInit")
    links = (own, other, named("libcuda.so.1"))
    files = {
        "toy/__init__.py": "import platform\nassert platform.machine() == 'aarch64'",
        EXTENSION: toys.extension(source, "-g", links=links, compiler=gcc),
        "toy/lib/libown.so": own[1],
        "toy-1.0.data/scripts/tool": toys.program(links=(own,), compiler=gcc),
    }
    path = finished(files, cuda="13.0", smoke_test="pass")
    report = write_statement(path, verify(path, cache))
    assert report.passed, report.failures
    assert read_statement(path).emulated
    assert report.check("smoke-test").status == "not run"


def test_faults_are_found_as_on_this_machine(cache, gcc, finished):
    crtfastmath = subprocess.check_output([gcc, "-print-file-name=crtfastmath.o"], text=True)
    tool = toys.program(links=(toys.named("libgone.so", compiler=gcc),), compiler=gcc)
    files = {
        "toy/__init__.py": "",
        EXTENSION: toys.extension(calls("never_defined"), compiler=gcc),
        "toy/libfast.so": toys.library("", f"-Wl,{crtfastmath.strip()}", "-s", compiler=gcc),
        "toy/tool": tool,
    }
    report = verify(finished(files), cache)
    assert f"{EXTENSION} has undefined symbols: never_defined" in errors(report, "symbols")
    assert "toy/tool needs libgone.so" in errors(report, "symbols")
    assert "loading toy/libfast.so makes the whole process flush" in errors(report, "platform")
