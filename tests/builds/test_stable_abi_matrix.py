"""A package on torch's stable ABI is built once for a matrix of torches."""

import pytest

from tests.support.git import make_repo
from tests.support.projects import built, host_files, write_recipe
from tests.wheels.toys import torch_wheel
from wheelfactory.wheels.attestation.statement import read_statement
from wheelfactory.wheels.reading.archive import read_wheel

pytestmark = pytest.mark.slow
LINK_TORCH = "libraries=['c10'], library_dirs=[torch.__path__[0] + '/lib']"
STABLE = """
extern "C" void aoti_torch_get_dim();
int answer() { aoti_torch_get_dim(); return 42; }
"""


def test_it_is_built_once_and_verified_beside_each_torch(cli, tmp_path):
    for version in ("9.1.0", "9.2.0", "9.3.0"):
        torch_wheel(tmp_path / "torches", version, "check")
    env = {"UV_FIND_LINKS": str(tmp_path / "torches")}
    source = {**host_files("import torch", LINK_TORCH), "answer.cpp": STABLE}
    recipe = 'frameworks = "torch"\nuses-cuda = false'
    write_recipe(tmp_path, make_repo(tmp_path / "toy", source), recipe)
    words = ["toy", "--python=3.12", "--to=index"]

    rows = built(cli, *words, "--torch=9.2,9.1", "--publish", env=env)
    assert [row["status"] for row in rows] == ["in wheelhouse", "built"]
    [wheel] = tmp_path.glob("wheelhouse/*.whl")
    assert list(map(str, read_wheel(wheel).requirements)) == ["torch>=9.1"]
    assert [each.channel for each in read_statement(wheel).also_verified] == ["cpu-torch9.2"]
    assert wheel.name in (tmp_path / "index/cpu-torch9.2/simple/toy/index.html").read_text()

    # On another machine, once a further torch is out.
    words += ["--torch=9.1,9.2,9.3"]
    planned = built(cli, *words, "--dry-run", "--out=elsewhere", env=env)
    assert [row["status"] for row in planned] == ["on index", "on index", "to build"]
    rows = built(cli, *words, "--publish", "--out=elsewhere", env=env)
    assert (rows[2]["wheel"], rows[2]["compiler_cache"]) == (f"elsewhere/{wheel.name}", None)
    planned = built(cli, *words, "--dry-run", "--out=empty", env=env)
    assert [row["status"] for row in planned] == ["on index"] * 3


def test_a_layout_from_torchs_headers_gives_each_torch_its_own_wheel(cli, tmp_path):
    for version in ("9.1.0", "9.2.0"):
        torch_wheel(tmp_path / "torches", version, "check")
    include = "extra_compile_args=['-I' + torch.__path__[0] + '/include']"
    source = host_files("import torch", f"{LINK_TORCH}, {include}")
    source["answer.cpp"] = "#include <ATen/Tensor.h>" + STABLE.replace("42", "sizeof(Tensor)")
    recipe = 'frameworks = "torch"\nuses-cuda = false'
    write_recipe(tmp_path, make_repo(tmp_path / "toy", source), recipe)

    env = {"UV_FIND_LINKS": str(tmp_path / "torches")}
    rows = built(cli, "toy", "--python=3.12", "--torch=9.1,9.2", env=env)
    required = [str(read_wheel(tmp_path / row["wheel"]).requirements[0]) for row in rows]
    assert required == ["torch==9.1.*", "torch==9.2.*"]
    assert "it was compiled with ATen/Tensor.h" in rows[0]["stderr"]
