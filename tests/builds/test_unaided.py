"""Projects with no recipe: what their builds are given, and what a user is told."""

import logging
import subprocess
import tomllib
from pathlib import Path

import pytest

from tests.support.git import make_repo
from tests.support.projects import KERNEL, cuda_files, host_files
from tests.support.sources import make_sdist
from tests.support.wheels import make_wheel
from wheelfactory import runner
from wheelfactory.planning.new_recipe import write_recipe
from wheelfactory.progress import Task
from wheelfactory.spec.options import BuildOptions, RunOptions
from wheelfactory.spec.settings import load_settings
from wheelfactory.wheels.attestation.statement import read_statement
from wheelfactory.wheels.reading.archive import read_wheel

pytestmark = pytest.mark.slow

# Nothing in this text names the framework, and it has kernels only on a machine with a GPU.
ASKS_FOR_A_GPU = """
import importlib, os, re, subprocess
framework = importlib.import_module("hcrot"[::-1])
if not framework.cuda.is_available():
    raise SystemExit("no GPU")
assert framework.cuda.get_device_capability() == (10, 0)
query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
assert subprocess.check_output(query, text=True) == "10.0\\n"
assert re.fullmatch(r"\\d+\\.\\da?", os.environ["TORCH_CUDA_ARCH_LIST"]), "torch would refuse it"
LIBRARIES = [os.path.dirname(framework.__file__) + "/lib"]
"""
USES_LIBRARIES = """
#include <nvFatbin.h>
extern "C" int c10_answer();
int both() { unsigned major, minor; return nvFatbinVersion(&major, &minor) + c10_answer(); }
"""
NO_HOOK_BACKEND = """
import zipfile
def build_wheel(folder, *_, **__):
    name = "toy-2.0-py3-none-any.whl"
    with zipfile.ZipFile(f"{folder}/{name}", "w") as wheel:
        info = "toy-2.0.dist-info"
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\\nName: toy\\nVersion: 2.0\\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nTag: py3-none-any\\n")
        wheel.writestr(f"{info}/RECORD", "")
    return name
"""


@pytest.fixture
def torch_without_a_gpu(tmp_path, monkeypatch):
    """A small torch, with a real libc10.so."""
    library, links = tmp_path / "libc10.so", tmp_path / "links"
    command = ["gcc", "-shared", "-fPIC", "-Wl,-soname,libc10.so", "-xc", "-", "-o", library]
    subprocess.run(command, input=b"int c10_answer(void) { return 1; }", check=True)
    load = "ctypes.CDLL(__path__[0] + '/lib/libc10.so', ctypes.RTLD_GLOBAL)"
    files = {
        "torch/__init__.py": f"import ctypes\nfrom . import cuda\n__version__ = '2.99.0'\n{load}\n",
        "torch/cuda/__init__.py": "def is_available():\n    return False\n",
        "torch/lib/libc10.so": library.read_bytes(),
    }
    requires = ["nvidia-cuda-runtime==13.0.*"]
    make_wheel(links, "torch", "2.99.0", files, verified=False, requires=requires)
    monkeypatch.setenv("UV_FIND_LINKS", str(links))


def test_a_build_corrects_the_guess_finds_a_gpu_and_gets_its_library(
    made, planned, tmp_path, torch_without_a_gpu, caplog
):
    caplog.set_level(logging.INFO)
    files = cuda_files([])
    linked = 'library_dirs=LIBRARIES, libraries=["c10", "nvfatbin", '
    files["setup.py"] = ASKS_FOR_A_GPU + files["setup.py"].replace("libraries=[", linked)
    files["module.cpp"] += USES_LIBRARIES
    files["optional/extra.cu"] = ""
    repo = make_repo(tmp_path / "toy", files)
    assert planned(repo, arch="100f").build.target.channel == "cu130"

    path = made(repo, arch="100f").wheel
    wheel = read_wheel(path)
    assert "+cu130.torch2.99." in path.name
    assert {"torch", "nvidia-nvfatbin"} <= {each.name for each in wheel.requirements}
    assert any("nvfatbin==" in line for line in wheel.provenance.builder.requirements)
    assert "100f" in read_statement(path).check("gpu-code").summary
    assert "the build lacks nvFatbin.h; adding" in caplog.text
    assert "kernel files were not compiled: optional/extra.cu" in caplog.text
    assert planned(repo, arch="100f").status == "in wheelhouse"


def test_kernels_that_are_skipped_stop_the_build_before_its_other_files(made, tmp_path):
    """The likely switch is tried first, and is not the one."""
    before = "import os\nos.getenv('TOY_USE_GPU')\nif os.getenv('TOY_TURBO'): more = ['kernel.cu']"
    files = {**host_files(before), "kernel.cu": KERNEL}
    # The first file to be compiled never ends, so only a rehearsal can tell.
    files["answer.cpp"] = "constexpr long spin() { while (true) {} }\nconstexpr long x = spin();"
    flags = "CXXFLAGS=-fconstexpr-ops-limit=999999999999 -fconstexpr-loop-limit=2147483647"
    item = made(make_repo(tmp_path / "toy", files), "failed", arch="90", env=[flags])
    assert "nvcc is not being called" in item.reason and "TOY_TURBO" in item.reason
    assert item.build.config.env == {"TOY_USE_GPU": "1"}


def test_an_optional_extension_that_does_not_compile_fails_and_names_the_flag(made, tmp_path):
    files = host_files(more="optional=True")
    files["answer.cpp"] = "#include <mpi.h>\n"
    reason = made(make_repo(tmp_path / "toy", files), "failed").reason
    assert "toy_ext did not compile" in reason and "fatal error: mpi.h" in reason
    assert "add: --conda mpich" in reason


def test_flags_add_packages_and_a_new_recipe_keeps_them(
    made, planned, tmp_path, cache, monkeypatch
):
    make_wheel(tmp_path / "links", "toy-helper", verified=False)
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path / "links"))
    files = host_files("import toy_helper", more="libraries=['bz2']")
    files["setup.py"] = files["setup.py"].replace("setup(", "setup(python_requires='>=3.6', ")
    files["PKG-INFO"] = "Name: toy\nVersion: 1.0\nRequires-Python: >=3.6.*\n"
    files["toy.py"] += "import toy_helper\n"
    files["answer.cpp"] = "#include <bzlib.h>\nint answer() { return *BZ2_bzlibVersion(); }\n"
    make_sdist(page := tmp_path / "sdists", files=files)
    sdist = page / "toy-1.0.tar.gz"
    assert "add: --with toy-helper" in made(sdist, "failed").reason

    wheel = read_wheel(made(sdist, with_=["toy-helper"], conda=["bzip2"]).wheel)
    assert [each.name for each in wheel.requirements] == ["toy-helper"]
    assert any("libbz2" in member for member in wheel.members)

    path = write_recipe(
        str(sdist), None, None, BuildOptions(), RunOptions(cache, project=Path.cwd())
    )
    keys = tomllib.loads(path.read_text())
    assert (keys["conda-packages"], keys["run-requires"]) == (["bzip2"], ["toy-helper"])
    assert "toy-helper" in planned("toy").build.config.requires


def test_metadata_that_comes_only_with_the_wheel_is_checked_there(made, tmp_path):
    system = '[build-system]\nrequires = []\nbuild-backend = "own"\nbackend-path = ["."]\n'
    sdist = make_sdist(tmp_path, "1.0", {"pyproject.toml": system, "own.py": NO_HOOK_BACKEND})
    assert "builds version 2.0, not 1.0" in made(sdist, "failed").reason


def test_a_build_can_stop_at_its_first_kernel(planned, tmp_path, cache):
    files = {**cuda_files([]), "module.cpp": "#error This is compiled after the kernel."}
    build = planned(make_repo(tmp_path / "toy", files), arch="90").build
    settings = load_settings({"cache_dir": cache.root, "builder": "local"})
    assert (
        runner.local_pipeline(settings.run_options).first_object(build, Task("toy")) == "kernel.cu"
    )
    assert not list(tmp_path.glob("wheelhouse/**/*.whl"))
