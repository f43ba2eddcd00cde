"""The shipped recipes, building small projects that have their packages' shape."""

import os
import re
import subprocess
import sys

import pytest

from tests.support import look_alikes
from tests.support.git import commit, head
from tests.support.projects import built, extract
from wheelfactory.wheels.attestation.statement import read_statement
from wheelfactory.wheels.reading.archive import read_wheel

pytestmark = pytest.mark.slow
CORE = "transformer_engine/libtransformer_engine.so"
CORE_ONLY = ("--framework", "core")
THIS_PYTHON = "{}.{}".format(*sys.version_info)


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    return look_alikes.offer_stand_ins(tmp_path_factory.mktemp("stand-ins"))


@pytest.fixture
def build(cli, tmp_path, stand_ins):
    """Returns the wheel, which has passed verification, and the compiler cache's counts."""

    def run(recipe, repo, *words):
        [row] = built(cli, recipe, "--source", repo.as_uri(), *words, env=stand_ins)
        return read_wheel(tmp_path / row["wheel"]), row["compiler_cache"]

    return run


def machine_code(wheel):
    summary = read_statement(wheel.path).check("gpu-code").summary
    return set(re.findall(r"\d+a?", summary.partition("PTX")[0]))


def test_transformer_engine_core_finds_nvidias_libraries_without_a_framework(build, tmp_path):
    repo = look_alikes.engine_project(tmp_path)
    wheel, _ = build("te", repo, "--githash", head(repo), *CORE_ONLY, "--arch", "80,89+PTX")
    assert wheel.version.public == "2.21.0.dev0"
    assert wheel.version.local.startswith(f"cu130.20260114093000.g{head(repo)[:7]}.")
    assert [name for name in wheel.members if name.endswith(".so")] == [CORE]
    assert machine_code(wheel) == {"80", "89", "90a"}  # The project's choice for each file stands.
    # An older cuBLAS than the one that was linked may lack what the core calls.
    cublas = [each.specifier for each in wheel.requirements if each.name == "nvidia-cublas"]
    assert any("99" in each and "13.0" not in each for each in cublas)


@pytest.mark.parametrize("version", ["2.14.1", "2.15.0"])
def test_transformer_engine_builds_for_blackwell_alone(build, tmp_path, version):
    repo = look_alikes.engine_project(tmp_path, version)
    target = ["--arch", "b200", "--cuda", "13.0"]
    wheel, _ = build("te", repo, "--githash", head(repo), *CORE_ONLY, *target)
    assert machine_code(wheel) == {"90a", "100"}


def test_transformer_engine_compiles_no_kernel_again_for_another_python_and_commit(build, tmp_path):
    repo = look_alikes.engine_project(tmp_path)
    first, second = head(repo), commit(repo, {"transformer_engine/recipe.py": "MARGIN = 0\n"})
    target = ["--framework", "pytorch", "--torch", look_alikes.TORCH, "--arch", "90"]

    wheel, counts = build("te", repo, "--githash", first, *target, "--python", "3.12")
    assert wheel.version.local.startswith("cu130.torch2.14.")
    assert CORE in wheel.members and "transformer_engine/recipe.py" not in wheel.members
    assert (counts["cuda_compiled"], counts["cuda_hits"]) == (2, 0)

    wheel, counts = build("te", repo, "--githash", second, *target, "--python", "3.11")
    assert "transformer_engine/recipe.py" in wheel.members and "cp311" in wheel.path.name
    assert (counts["cuda_compiled"], counts["cuda_hits"]) == (0, 2)
    assert counts["misses"] == 1  # The extension, which includes Python.h.


def test_transformer_engines_loader_is_tried_before_anything_compiles(cli, tmp_path, stand_ins):
    repo = look_alikes.engine_project(tmp_path)
    loader = "import ctypes\nctypes.CDLL('libnvrtc.so.99')\n"
    commit(repo, {"transformer_engine/common/__init__.py": loader})
    [row] = built(cli, "te", "--source", repo.as_uri(), *CORE_ONLY, env=stand_ins, code=1)
    assert "would not import" in row["reason"] and "libnvrtc.so.99" in row["reason"]
    assert "--base-image" in row["reason"] and not row["log"]


def test_flash_attention_leaves_kernels_out_and_follows_torch_to_cxx20(build, tmp_path):
    repo = look_alikes.attention_project(tmp_path)
    options = [f"--option={each}" for each in ("head-dims=64", "dtypes=bf16", "passes=fwd")]
    target = ["--torch", look_alikes.TORCH, "--python", THIS_PYTHON, "--arch", "86,89"]
    wheel, counts = build("flash-attn", repo, *options, *target)
    assert machine_code(wheel) == {"86", "89"}  # Its setup.py knows neither.
    assert counts["cuda_compiled"] == 1 and wheel.provenance.reduced
    site = extract(wheel.path, "*.so", tmp_path / "site").parent

    def call(kernel):
        code = "import flash_attn_2_cuda; print(flash_attn_2_cuda.answer())"
        env = {**os.environ, "KERNEL": str(kernel)}
        done = subprocess.run(
            [sys.executable, "-c", code], cwd=site, env=env, capture_output=True, text=True
        )
        return (done.stdout + done.stderr).splitlines()[-1]

    assert call(0) == "64"
    for kernel, name in enumerate(("fwd_<flash::bf16, 128>", "fwd_<flash::fp16, 64>", "bwd_"), 1):
        said = call(kernel)
        assert said.startswith("RuntimeError: this flash-attention wheel was built with --option")
        assert f"left out the kernel flash::run_mha_{name}" in said
