"""arm64 wheels from an x86-64 machine, and wheels for a free-threaded Python."""

import subprocess
import sys

import pytest

from benchmarks import device_code
from tests.support.git import make_repo
from tests.support.machine import need
from tests.support.projects import built, cuda_files, cuda_project, host_files, write_recipe
from wheelfactory.environments import conda
from wheelfactory.spec.targets.target import Target, host_machine
from wheelfactory.wheels.attestation.statement import read_statement
from wheelfactory.wheels.reading.archive import read_wheel

pytestmark = pytest.mark.slow
ARM64 = ("--platform", "linux/arm64")

# Each build system must name the target, and run a program that it compiled for it.
OTHER_BUILD_SYSTEMS = {
    "signedness.c": "int main(void) { return (char)-1 < 0; }\n",
    "CMakeLists.txt": """
cmake_minimum_required(VERSION 3.25)
project(toy C)
try_run(signed compiled SOURCES ${CMAKE_SOURCE_DIR}/signedness.c)
message("cmake sees ${CMAKE_SYSTEM_PROCESSOR}, signed ${signed}")
""",
    "meson.build": """
project('toy', 'c')
signed = meson.get_compiler('c').run(files('signedness.c')).returncode()
message('meson sees @0@, signed @1@'.format(host_machine.cpu_family(), signed))
""",
}
RUN_THEM = """
        subprocess.check_call(["cmake", "-GNinja", "-Bbuild/cmake"])
        subprocess.check_call(["meson", "setup", "build/meson"])
        super().build_extension(ext)"""


@pytest.fixture
def x86_64():
    need(host_machine() == "x86_64", "an x86-64 machine")


def chosen_by(installer, index, machine, folder):
    """The tag of the wheel that an installer takes for a machine."""
    platform = "--platform=manylinux_2_28_{}"
    if installer == "uv":
        platform = "--python-platform={}-manylinux_2_28"
    argv = ["uv", "pip"] if installer == "uv" else [sys.executable, "-m", "pip", "--isolated"]
    argv += ["install", "toy", "--only-binary=:all:", "--python-version=3.12"]
    argv += [platform.format(machine), "--index-url", (index / "simple").as_uri()]
    subprocess.run([*argv, "--target", folder], check=True)
    [wheel_file] = folder.glob("toy-*.dist-info/WHEEL")
    return wheel_file.read_text().partition("Tag: ")[2].split()[0]


@pytest.mark.usefixtures("x86_64")
def test_one_command_builds_both_platforms_and_installers_choose(cli, tmp_path):
    repo = cuda_project(tmp_path / "toy")
    words = ["--python=3.12", "--arch=90", "--platform=linux/amd64,linux/arm64"]
    rows = built(cli, repo, *words, "--publish", "--to", tmp_path / "index")
    x86, arm = (tmp_path / row["wheel"] for row in rows)
    assert arm.name == x86.name.replace("x86_64", "aarch64")
    assert "toy_ext.cpython-312-aarch64-linux-gnu.so" in read_wheel(arm).members
    assert [read_statement(each).emulated for each in (x86, arm)] == [False, True]
    assert device_code.compare(x86, arm) == (1, [])
    # cicc runs for each platform, since the text differs. Its PTX is equal, so ptxas runs once.
    assert sum(row["compiler_cache"]["device_steps"] for row in rows) == 3
    for installer in ("pip", "uv"):
        for machine in ("x86_64", "aarch64"):
            tag = chosen_by(installer, tmp_path / "index", machine, tmp_path / installer / machine)
            assert tag == f"cp312-cp312-manylinux_2_28_{machine}"


@pytest.mark.xdist_group("podman")
@pytest.mark.usefixtures("x86_64")
def test_cmake_and_meson_see_the_target_in_a_container(cli, tmp_path, base_image):
    source = {**cuda_files(), **OTHER_BUILD_SYSTEMS}
    source["setup.py"] = source["setup.py"].replace(
        "\n        super().build_extension(ext)", RUN_THEM
    )
    source["pyproject.toml"] = '[build-system]\nrequires = ["setuptools", "cmake", "meson"]\n'
    words = [
        *ARM64,
        "--python=3.12",
        "--arch=90",
        "--builder",
        "podman",
        "--base-image",
        base_image,
    ]
    [row] = built(cli, make_repo(tmp_path / "toy", source), *words)
    log = (tmp_path / row["log"]).read_text()
    assert "cmake sees aarch64, signed 0" in log
    assert "meson sees aarch64, signed 0" in log
    assert row["wheel"].endswith("manylinux_2_28_aarch64.whl")


@pytest.mark.usefixtures("x86_64")
@pytest.mark.parametrize(
    ("recipe", "flags", "cause"),
    [
        ("", ["--toolchain=system"], "the compilers of this machine cannot build for aarch64"),
        ('conda-packages = ["gfortran"]', [], "gfortran cannot be used in a cross build"),
    ],
)
def test_what_cannot_be_crossed_is_refused_before_any_compile(cli, tmp_path, recipe, flags, cause):
    write_recipe(
        tmp_path, make_repo(tmp_path / "toy", host_files()), f"uses-cuda = false\n{recipe}"
    )
    [row] = built(cli, "toy", *ARM64, *flags, code=2)
    assert cause in row["reason"]
    assert "machine or Ray node" in row["reason"]


def test_a_free_threaded_python_shares_kernels_and_gets_its_own_wheel(cli, cache, tmp_path):
    repo, index = cuda_project(tmp_path / "toy"), tmp_path / "index"
    publish = ["--arch=90", "--publish", "--to", index]
    built(cli, repo, "--python=3.12", *publish)
    free = conda.python(conda.python_specs(Target(python="3.14t")), host_machine(), cache)
    subprocess.run(["uv", "venv", "-q", "-p", free.path / "bin/python", "env"], cwd=tmp_path)
    active = {"VIRTUAL_ENV": str(tmp_path / "env")}

    [row] = built(cli, repo, *publish, env=active)
    assert "-cp314-cp314t-" in row["wheel"]
    assert row["compiler_cache"]["cuda_hits"] == 1
    assert "import toy turns the GIL back on" in row["stderr"]
    assert "toy==1.0+cu130" in cli("pin", "toy", "--to", index, "--python=cp314t").stdout
    cli("install", "toy", "--to", index, env=active)
    ask = [tmp_path / "env/bin/python", "-c", "import toy; print(toy.answer())"]
    assert subprocess.check_output(ask, cwd=index, text=True) == "42\n"
