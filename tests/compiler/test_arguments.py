import subprocess

import pytest

from wheelfactory.compiler.inside import arguments
from wheelfactory.compiler.logs import first_error

THEIRS = "-gencode arch=compute_53,code=sm_53 -gencode=arch=compute_80,code=sm_80 -O3"
HOPPER = "--generate-code=arch=compute_90a,code=[sm_90a] -O3"


def gencode(*pairs):
    return " ".join(f"-gencode=arch=compute_{arch},code={code}" for arch, code in pairs)


@pytest.mark.parametrize(
    ("given", "wanted", "mode", "expected"),
    [
        (THEIRS, ["86"], "replace", "-O3 " + gencode((86, "sm_86"))),
        ("-arch sm_53", ["90+PTX"], "replace", gencode((90, "sm_90"), (90, "compute_90"))),
        (HOPPER, ["90"], "replace", "-O3 " + gencode(("90a", "sm_90a"))),
        (THEIRS, ["80", "90"], "filter", "-O3 " + gencode((80, "sm_80"))),
        (HOPPER, ["80", "90"], "filter", "-O3 " + gencode(("90a", "sm_90a"))),
        (HOPPER, ["80"], "filter", HOPPER),
        (THEIRS, ["90+PTX"], "project", THEIRS),
        (THEIRS, ["53", "80+PTX"], "project", f"{THEIRS} " + gencode((80, "compute_80"))),
        (THEIRS, [], "replace", THEIRS),
        ("-Xptxas -arch=sm_1", ["90"], "replace", "-Xptxas -arch=sm_1 " + gencode((90, "sm_90"))),
    ],
)
def test_the_architecture_list(given, wanted, mode, expected):
    assert " ".join(arguments.set_archs(given.split(), wanted, mode)) == expected


def test_outputs_are_taken_apart_from_flags():
    job = arguments.as_compile(
        ["-MMD", "-MT", "t", "-MF", "a.d", "-c", "a.cu", "-o", "x/a.o", "-O3"]
    )
    assert (job.args, job.output, job.depfile, job.target) == (
        ["-c", "a.cu", "-O3"],
        "x/a.o",
        "a.d",
        "t",
    )


@pytest.mark.parametrize("line", ["a.cu -o a.so", "-c a.c b.c", "-E -c a.c", "--version"])
def test_what_is_not_one_compile(line):
    assert arguments.as_compile(line.split()) is None


@pytest.mark.parametrize(
    "error",
    [
        "/src/a.cu(12): error: identifier x is undefined",
        'At end of source: error: expected a ")"',
        "<command-line>: fatal error: b.h: No such file or directory",
        "a.cpp:3:10: fatal error: b.h: No such file or directory",
        "nvcc fatal   : Unsupported gpu architecture 'compute_53'",
    ],
)
def test_the_first_real_error_is_found(tmp_path, error):
    noise = "c++ -Werror=format -c error.cpp\na.cpp:1:1: warning: unused error_code"
    (tmp_path / "log").write_text(
        f"{noise}\n{error}\nb.cpp:9:1: error: later\nRuntimeError: ninja\n"
    )
    assert first_error(tmp_path / "log") == error


def test_a_depfile_gives_back_names_that_make_needs_escaped(tmp_path):
    headers = ["a b.h", "c#d.h", "e$f.h", "long" * 30 + ".h"]
    for name in headers:
        (tmp_path / name).touch()
    (tmp_path / "main.c").write_text("".join(f'#include "{name}"\n' for name in headers))
    text = subprocess.check_output(["gcc", "-MM", "main.c"], cwd=tmp_path, text=True)
    assert arguments.dependencies(text) == ["main.c", *headers]
    assert arguments.depfile("main.o", ["main.c", *headers]).split() == [
        word for word in text.split() if word != "\\"
    ]
