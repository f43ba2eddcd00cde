import random
import shlex
import subprocess

import pytest

from wheelfactory.compiler.inside import architectures, arguments, options
from wheelfactory.compiler.inside.options import parse, words_of
from wheelfactory.compiler.outcome.logs import Log

THEIRS = "-gencode arch=compute_53,code=sm_53 -gencode=arch=compute_80,code=sm_80 -O3"
HOPPER = "--generate-code=arch=compute_90a,code=[sm_90a] -O3"
CONFIG = {
    "paths": [],
    "drop_flags": ["/conda/include"],
    "replace_flags": {"-std=c++17": "-std=c++20", "-Wold": ""},
    "replace_torch_flags": {"-std=c++14": "-std=c++20"},
    "debug_info": False,
    "tools": {"c++": "g++"},
}


def gencode(*pairs):
    return " ".join(f"-gencode=arch=compute_{arch},code={code}" for arch, code in pairs)


def rewritten(tool, args, wanted=(), mode="replace"):
    result = arguments.for_any_cpu(tool, arguments.normalise(tool, args, CONFIG))
    if tool == "nvcc":
        result = architectures.retarget(options.without(result, "-ccbin"), wanted, mode)
    return words_of(result)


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
        # torch is told 10.0, since it refuses 10.0f.
        *(
            (gencode((100, "sm_100")), ["100f"], mode, gencode(("100f", "sm_100f")))
            for mode in ("replace", "filter", "project")
        ),
        ("-ptx -arch=compute_75", ["80", "90"], "replace", "-ptx -arch=compute_75"),
        ("-M -arch=sm_61", ["80", "90"], "replace", "-M -arch=sm_80"),
        ("--cubin -arch sm_75", ["80", "90"], "replace", "--cubin -arch sm_75"),
        ("-cubin -arch=native", ["80", "90"], "replace", "-cubin -arch=sm_80"),
        ("-fatbin a.cubin -arch=sm_75", ["80", "90"], "replace", "-fatbin a.cubin -arch=sm_75"),
        ("-arch=native", ["90"], "project", gencode((90, "sm_90"))),
        ("-fatbin -arch=sm_75", ["90"], "replace", "-fatbin " + gencode((90, "sm_90"))),
        ("-c a.cu -arch=sm_75 -dlto", ["90"], "replace", "-c a.cu -dlto -arch=sm_90"),
        (gencode((75, "[lto_75]")), ["90"], "replace", gencode((90, "lto_90"))),
    ],
)
def test_the_architecture_list(given, wanted, mode, expected):
    assert " ".join(rewritten("nvcc", given.split(), wanted, mode)) == expected


@pytest.mark.parametrize(
    ("tool", "given", "expected"),
    [
        ("nvcc", "-Xptxas -g -g --ptxas-options -g", "-Xptxas -g --ptxas-options -g"),
        ("nvcc", "-Xcompiler -g -G --threads 4 -t8 -t=2 -ccbin=/usr/bin", "-G"),
        ("nvcc", "-Xcompiler -O3,-march=native,-fPIC", "-Xcompiler -O3,-fPIC"),
        ("nvcc", "--compiler-options \"'-march=native'\" -Xcompiler=-mtune=native", ""),
        ("nvcc", "-Xcompiler -Wold -std=c++17", "-std=c++20"),
        ("c++", "-std=c++14 -DTORCH_EXTENSION_NAME=a", "-std=c++20 -DTORCH_EXTENSION_NAME=a"),
        ("c++", "-std=c++14", "-std=c++14"),
        ("cc", "-g3 -Xlinker -g -o -g -isystem /conda/include", "-Xlinker -g -o -g"),
        ("cc", "-mcpu=native -march=znver2 -DA=-march=native", "-march=znver2 -DA=-march=native"),
    ],
)  # fmt: skip
def test_a_value_is_not_taken_for_a_flag(tool, given, expected):
    assert rewritten(tool, shlex.split(given)) == expected.split()


@pytest.mark.parametrize("tool", ["cc", "nvcc"])
def test_any_command_line_is_read_without_loss_and_keeps_what_is_not_ours(tool):
    rng = random.Random(13)
    valued = sorted(options.NVCC_VALUED if tool == "nvcc" else options.GCC_VALUED)
    odd = ["", "-", "--", "=", "-g", "-c", "a.cu", "-arch=sm_75", "-dlto", "-t4", "@", "é \n", "-o"]
    not_ours = sorted({*valued} - {"-ccbin", "-t", "-Xcompiler", *architectures.TARGETS})
    for _ in range(1000):
        args = rng.choices([*valued, *odd * 5], k=rng.randrange(9))
        assert words_of(parse(tool, args)) == args
        arguments.as_compile(parse(tool, rewritten(tool, args, ["80", "90"])))

        pairs = [word for name in rng.choices(not_ours, k=3) for word in (name, rng.choice(odd))]
        pairs.insert(rng.choice([0, 2, 4, 6]), "--an-option-of-next-year=-g")
        assert rewritten(tool, pairs, ["90"])[:7] == pairs


def test_response_files_are_read_from_the_calls_folder(tmp_path):
    (tmp_path / "a.rsp").write_text('-DA="two words" @loop.rsp')
    (tmp_path / "loop.rsp").write_text("@loop.rsp")
    expected = ["-DA=two words", "@loop.rsp", "@missing"]
    for tool, first in (("cc", ["@a.rsp"]), ("nvcc", ["--options-file", "a.rsp"])):
        assert options.expand_files(tool, [*first, "@missing"], str(tmp_path)) == expected


def test_outputs_are_taken_apart_from_flags():
    line = "-MMD -MT t -MF a.d -c a.c -ox/a.o -O3 -include b.c"
    found = arguments.as_compile(parse("cc", line.split()))
    assert words_of(found.flags) == ["-c", "a.c", "-O3", "-include", "b.c"]
    assert (found.output, found.depfile, found.targets) == ("x/a.o", "a.d", ["t"])


@pytest.mark.parametrize(
    "line",
    ["a.cu -o a.so", "-c a.c b.c", "-E -c a.c", "--version", "-c a.cu -odir x", "-c -new 1 a.cu"],
)
def test_what_is_not_one_compile(line):
    assert arguments.as_compile(parse("nvcc", line.split())) is None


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
    assert Log.read(tmp_path / "log").first_error() == error


def test_a_depfile_gives_back_names_that_make_needs_escaped(tmp_path):
    headers = ["a b.h", "c#d.h", "e$f.h", "long" * 30 + ".h"]
    for name in headers:
        (tmp_path / name).touch()
    (tmp_path / "main.c").write_text("".join(f'#include "{name}"\n' for name in headers))
    text = subprocess.check_output(["gcc", "-MM", "main.c"], cwd=tmp_path, text=True)
    assert arguments.dependencies(text) == ["main.c", *headers]
    assert arguments.depfile(["main.o"], ["main.c", *headers]).split() == [
        word for word in text.split() if word != "\\"
    ]
