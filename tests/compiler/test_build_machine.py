"""A build sees the CPU and the GPU of its target, and the user hears of what is only a guess."""

import pytest

from tests.support.git import make_repo
from tests.support.projects import built, cuda_files, host_files
from tests.support.restricted import NO_NAMESPACES
from wheelfactory.compiler.inside.arguments import cpu_flags
from wheelfactory.compiler.inside.options import parse

READS_THE_CPU = """
import subprocess
assert "sse2" in open("/proc/cpuinfo").read()
found = not subprocess.call(["grep", "-qw", "sse4_2", "/proc/cpuinfo"])
print("it has sse4_2:", found, "sse4_2" in subprocess.getoutput("lscpu"))
FLAGS = ["-msse4.2"] if found else []
"""


@pytest.mark.slow
@pytest.mark.parametrize("machine", ["usual", "no namespaces", "container"])
def test_a_build_sees_the_oldest_cpu_unless_the_user_names_a_level(cli, tmp_path, machine, request):
    repo = make_repo(tmp_path / "toy", host_files(READS_THE_CPU, more="extra_compile_args=FLAGS"))
    words, under = [repo], NO_NAMESPACES if machine == "no namespaces" else []
    if machine == "container":
        words += ["--builder", "podman", "--base-image", request.getfixturevalue("base_image")]
    for level, has_it in ([], False), (["--env", "CFLAGS=-march=x86-64-v2"], True):
        [row] = built(cli, *words, *level, under=under)
        assert f"it has sse4_2: {has_it} {has_it}" in (tmp_path / row["log"]).read_text()
        assert "warning" not in row["stderr"]


@pytest.mark.slow
def test_flags_for_a_newer_cpu_are_named_however_the_project_chose_them(cli, tmp_path):
    repo = make_repo(tmp_path / "toy", host_files(more="extra_compile_args=['-msse4.2']"))
    [row] = built(cli, repo)
    assert "compiled answer.cpp and 1 more with -msse4.2" in row["stderr"]


@pytest.mark.parametrize(
    ("line", "found"),
    [
        ("cc -mavx2 -mfma -mno-avx512f -msse2 -m64 -mtune=haswell", ["-mavx2", "-mfma"]),
        ("cc -march=x86-64 -march=nocona -march=armv8-a -DFLAG=-mavx2", []),
        ("cc -march=x86-64-v3 -march=armv8-a+sve", ["-march=x86-64-v3", "-march=armv8-a+sve"]),
        ("nvcc -Xcompiler -O2,-mavx512f -maxrregcount 64", ["-mavx512f"]),
    ],
)
def test_which_flags_need_a_newer_cpu(line, found):
    tool, *words = line.split()
    assert cpu_flags(parse(tool, words)) == found


@pytest.mark.slow
@pytest.mark.parametrize(
    ("field", "answer", "warning"),
    [("memory.total", "15360 81559", "GPU's memory size"), ("compute_cap", "7.5 9.0", None)],
)
def test_a_figure_that_the_architecture_does_not_settle_is_warned_of(
    cli, tmp_path, field, answer, warning
):
    query = f"nvidia-smi --query-gpu={field} --format=csv,noheader,nounits"
    source = cuda_files([])
    asks = f"import subprocess\nprint('told', *subprocess.getoutput({query!r}).split())\n"
    repo = make_repo(tmp_path / "toy", {**source, "setup.py": asks + source["setup.py"]})
    [row] = built(cli, repo, "--arch", "75,90")
    assert f"told {answer}\n" in (tmp_path / row["log"]).read_text()
    assert (warning in row["stderr"]) if warning else ("warning" not in row["stderr"])
