"""Which errors call for which rows of the table of old code."""

import pytest

from wheelfactory.compiler.outcome.logs import Log
from wheelfactory.compiler.setup import shim_headers
from wheelfactory.compiler.shims import table
from wheelfactory.errors import InputError
from wheelfactory.spec.builds.build import Build, parse_recipe
from wheelfactory.spec.builds.provenance import Provenance, Shim, SourceRecord
from wheelfactory.spec.targets.target import Framework, Target

GCC = "a.cpp:4:23: error: "
NVCC = "a.cu(4): error: "


def build_for(cuda="13.0", torch=None, shims=()):
    frameworks = (Framework(name="torch", version=torch),) if torch else ()
    provenance = Provenance(
        package="toy",
        digest="a" * 64,
        label_template="{digest}",
        source=SourceRecord(kind="folder", location="toy"),
        target=Target(python="3.12", cuda=cuda, frameworks=frameworks),
        shims=shims,
    )
    return Build(provenance, parse_recipe("", "toy"), "1.0")


def rows_for(line, **target):
    return [row.name for row in table.called_for(Log.of(line), build_for(**target))]


@pytest.mark.parametrize(
    ("line", "row"),
    [
        (f"{GCC}\u2018AT_CHECK\u2019 was not declared in this scope", "AT_CHECK"),
        (f"{GCC}there are no arguments to 'AT_CHECK' that depend on a template", "AT_CHECK"),
        (f'{NVCC}identifier "CHECK_EQ" is undefined', "CHECK_EQ"),
        ("a.cu:1:10: fatal error: THC/THC.h: No such file or directory", "THC"),
        (f"{GCC}\u2018THCudaTensor\u2019 does not name a type", "THC tensors"),
        (
            f"{GCC}cannot convert \u2018const at::DeprecatedTypeProperties\u2019 to "
            "\u2018c10::ScalarType\u2019",
            "dispatch on type()",
        ),
        (f'{NVCC}namespace "cub" has no member "Sum"', "CUB's operators"),
        (f'{NVCC}namespace "cub" has no member "BlockSpinner"', "CCCL"),
        (f'{NVCC}namespace "thrust" has no member "sort"', "#include <thrust/sort.h>"),
        (f"{GCC}'numeric_limits' is not a member of 'std'", "#include <limits>"),
        (f"\x1b[01;31m\x1b[K{GCC}\x1b[m'uint32_t' does not name a type", "#include <cstdint>"),
        (f"{GCC}'struct cudaDeviceProp' has no member named 'clockRate'", "cudaDeviceProp"),
        (f"{NVCC}too few arguments in function call\n  cuCtxCreate_v4(&c, 0, 0);", "cuCtxCreate"),
        (f"{NVCC}texture is not a template", "texture references"),
        (f'{NVCC}identifier "__shfl_down" is undefined', "shuffles without a mask"),
    ],
)
def test_an_error_calls_for_its_row_alone(line, row):
    assert rows_for(line) == [row]


@pytest.mark.parametrize(
    "line",
    [
        f'{NVCC}identifier "AT_CHECKED" is undefined',
        "a.cpp:4:2: warning: 'AT_CHECK' was not declared",
        "    AT_CHECK(x.is_cuda());",
    ],
)
def test_other_lines_call_for_none(line):
    assert rows_for(line) == []


def test_a_row_depends_on_the_target():
    line = f'{NVCC}class "cudaDeviceProp" has no member "clockRate"'
    assert rows_for(line, torch="2.11.0") == ["cudaDeviceProp beside torch"]
    assert rows_for(f'{NVCC}namespace "cub" has no member "BlockSpinner"', cuda="12.8") == []


def test_errors_that_follow_from_an_old_standard_call_for_no_row():
    lines = "a.h:5:2: error: #error You need C++17 to compile PyTorch\n"
    lines += f"{GCC}'optional' is not a member of 'std'"
    assert rows_for(lines) == ["c++17"]


def test_a_row_that_did_not_help_is_not_tried_again():
    line = f'{NVCC}identifier "AT_CHECK" is undefined'
    assert rows_for(line, shims=(Shim(name="AT_CHECK"),)) == []


def test_each_row_restores_or_refuses_and_each_header_is_used():
    for row in table.rows():
        restores = any(row.shim().model_dump(exclude={"name"}).values())
        assert restores != bool(row.fix), row.name
    used = {file for row in table.rows() for file in row.headers.values()}
    assert used == {path.name for path in (table.FOLDER / "headers").iterdir()}


def test_what_a_build_found_is_in_the_name_and_a_plan_finds_it_still():
    planned = build_for()
    one = planned.with_found([Shim(name="a", prelude="1")], [])
    other = planned.with_found([Shim(name="a", prelude="2")], [])
    assert len({each.label for each in (planned, one, other)}) == 3
    name = f"toy-1.0+{one.label.local}-py3-none-any.whl"
    assert planned.is_made_by(name) and one.is_made_by(name)
    assert not other.is_made_by(name)


def test_a_recorded_header_stays_in_its_folder(tmp_path):
    with pytest.raises(InputError, match="outside its folder"):
        shim_headers.write([Shim(name="a", headers={"../a.h": ""})], tmp_path / "shims", tmp_path)
    assert not (tmp_path / "a.h").exists()
