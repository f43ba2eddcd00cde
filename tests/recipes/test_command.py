"""`wheelfactory recipes`."""

import json
import re
import tomllib

import pytest

from tests.support.git import commit, git, head, make_repo
from tests.support.projects import built, host_project
from wheelfactory.planning.guessing.drafts import draft_to_keep
from wheelfactory.spec.recipes.recipe import Facts, find_recipe

TORCH_SETUP = """
import os, torch
from setuptools import setup
from torch.utils.cpp_extension import CUDAExtension
FORCE = os.getenv("FAST_OP_FORCE_BUILD", "FALSE") == "TRUE"
extension = CUDAExtension(name="fast_op._C", sources=["op.cu"], extra_compile_args=["-std=c++17"])
NAME = "fast_op"
setup(name=NAME, version=read_version(), ext_modules=[extension])
"""


def test_the_list_shows_each_recipe_with_its_frameworks(cli):
    assert re.search(r"(?m)^transformer-engine +pytorch, jax, paddle, core ", cli("recipes").stdout)
    listed = {each["name"]: each for each in json.loads(cli("recipes", "--json").stdout)}
    assert listed["flash-attention"]["frameworks"] == ["torch"]
    assert listed["flash-attention"]["options"]["dtypes"] == ["fp16", "bf16"]


def test_show_prints_the_whole_recipe(cli):
    shown = tomllib.loads(cli("recipes", "show", "flash_attn").stdout)
    assert shown["name"] == "flash-attention" and shown["rules"]
    as_json = json.loads(cli("recipes", "show", "flash_attn", "--json").stdout)
    assert as_json["env"] == shown["env"] and len(as_json["rules"]) == len(shown["rules"])


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["show", "flash-atention"], "Did you mean 'flash-attention'"),
        (["show"], "recipes show NAME"),
        (["new", "./nowhere"], "nowhere"),
    ],
)
def test_bad_input_names_the_fix(cli, tmp_path, words, said):
    assert said in cli("recipes", *words, code=2).stderr
    assert not (tmp_path / "recipes").exists()


@pytest.mark.slow
def test_a_draft_builds_and_is_never_replaced(cli, tmp_path):
    host_project(tmp_path / "project")
    cli("recipes", "new", "./project")
    path = tmp_path / "recipes/toy/recipe.toml"
    assert tomllib.loads(path.read_text())["binaries"] == ["toy_ext.*so"]
    [row] = built(cli, "toy")
    assert row["status"] == "built" and row["expected"].startswith("toy-1.0+")

    path.write_text("# Mine\n")
    assert "--name" in cli("recipes", "new", "./project", code=2).stderr
    assert path.read_text() == "# Mine\n"


def test_a_draft_of_a_torch_extension_knows_the_usual_traps(cli, tmp_path):
    files = {"setup.py": TORCH_SETUP, "op.cu": "", "fast_op/__init__.py": '__version__ = "0.3"\n'}
    repo = make_repo(tmp_path / "project", files)
    commit(repo, {"setup.py": None})
    assert "no pyproject.toml or setup.py" in cli("recipes", "new", repo.as_uri(), code=2).stderr

    cli("recipes", "new", repo.as_uri(), "--ref", head(repo, "HEAD~"), "--name", "Fast Op 2")
    recipe = find_recipe("fast-op-2", tmp_path)
    assert (recipe.git, recipe.frameworks) == (repo.as_uri(), ("torch",))
    assert (recipe.version_file, recipe.binaries) == (("fast_op/__init__.py",), ("fast_op/_C.*so",))
    assert recipe.env == {"FAST_OP_FORCE_BUILD": "TRUE"}
    assert recipe.config(Facts(versions={"torch": "2.14.0"})).replace_flags


@pytest.mark.parametrize(
    "setup",
    [
        'setup(name="a", version="1.0" + suffix, ext_modules=[Extension(name, [])])',
        'setup(name="a", version=VERSION, ext_modules=[Extension("b", []), Extension("c", [])])',
    ],
)
def test_a_draft_does_not_guess_at_what_is_computed_or_optional(tmp_path, setup):
    (tmp_path / "setup.py").write_text(setup)
    assert not {"version-file", "binaries"} & draft_to_keep(tmp_path, "a", "a").keys()


def test_the_list_shows_each_ones_proof_and_licence(cli):
    assert re.search(r"(?m)^detectron2 .* only read +Apache-2.0 ", cli("recipes").stdout)
    listed = {each["name"]: each for each in json.loads(cli("recipes", "--json").stdout)}
    assert (listed["causal-conv1d"]["proof"], listed["apex"]["proof"]) == ("gpu", "read")


@pytest.mark.slow
def test_check_tries_the_newest_release_of_each_of_the_projects_recipes(cli, tmp_path):
    sound = host_project(tmp_path / "sound")
    rotten = host_project(tmp_path / "rotten")
    git(rotten, "tag", "v0.9")
    commit(rotten, {"include/value.h": "#error the new release moved this\n", "module.cpp": None})
    git(rotten, "tag", "v1.0")
    bodies = {
        "sound": f'git = "{sound.as_uri()}"',
        "rotten": f'git = "{rotten.as_uri()}"',
        "given-up": f'git = "{sound.as_uri()}"\nrefuse = "use the public wheel"',
    }
    for name, body in bodies.items():
        (tmp_path / "recipes" / name).mkdir(parents=True)
        (tmp_path / "recipes" / name / "recipe.toml").write_text(f"uses-cuda = false\n{body}")
    (tmp_path / "wheelfactory.toml").write_text('packages = ["other"]\npython = ["3.9", "3.10"]')

    results = json.loads(cli("recipes", "check", "--json", code=1).stdout)

    found = {each["recipe"]: each for each in results}
    statuses = {name: each["status"] for name, each in found.items()}
    assert statuses == {"sound": "ok", "rotten": "broken", "given-up": "refused"}
    assert found["sound"]["detail"].endswith(".cpp")
    assert "the new release moved this" in found["rotten"]["detail"]
    assert not list(tmp_path.glob("wheelhouse/*.whl"))
    assert "use the public wheel" in cli("recipes", "check", "given-up").stdout
