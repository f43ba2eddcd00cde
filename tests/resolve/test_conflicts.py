"""A toy `engine`, which has split packages and accepts `attention` up to a version."""

import pytest

from tests.support.downstream import built, installed, make_venv, published, version_of
from tests.support.git import write_files
from tests.support.wheels import make_wheel
from wheelfactory.resolve.choice.conflicts import problems

RECIPE = """
conflicts = ["engine_cu13", "Engine-Torch"]
pairings = [
  { versions = ">=2.10,<2.15", package = "attention", accepts = ">=2.1.1,<=2.8.3", labels = false },
  { versions = ">=2.15", package = "attention", accepts = ">=2.1.1,<=2.8.3" },
]
"""


@pytest.fixture(autouse=True)
def recipe(tmp_path):
    write_files(tmp_path, {"recipes/engine/recipe.toml": RECIPE})


@pytest.mark.parametrize(
    ("engine", "attention", "fix"),
    [
        ("2.12.0", "2.8.3+cu130.x3f9a71", "--label none"),
        ("2.10.0.dev0+gabc1234", "2.8.3+cu130.x3f9a71", "--label none"),
        ("2.15.0", "2.8.3.post1", "a version in that range"),
        ("2.12.0", "2.8.3", None),
        ("2.12.0", "2.8.1+cu130.x3f9a71", None),
        ("2.15.0", "2.8.3+cu130.x3f9a71", None),
        ("2.12.0", "not a version", None),
    ],
)
def test_a_pairing_that_fails_is_noticed(tmp_path, engine, attention, fix):
    found = problems({"Engine": engine, "attention": attention}, tmp_path)
    assert [fix in each for each in found] == ([True] if fix else [])


@pytest.mark.slow
def test_a_label_above_the_maximum_is_noticed_and_the_bare_wheel_is_the_route(cli, tmp_path):
    venv = make_venv(tmp_path / "venv", make_wheel(tmp_path, "engine", "2.12.0"))
    published(tmp_path / "index", labelled := built(tmp_path, "attention", "2.8.3"))
    done = cli("pin", "attention", "--match", venv)
    assert version_of(labelled) in done.stdout and "--label none" in done.stderr

    published(tmp_path / "index", built(tmp_path, "attention", "2.8.3", label=""))
    assert "warning" not in cli("install", "attention", "--match", venv).stderr
    assert installed(venv)["attention"] == "2.8.3"


@pytest.mark.slow
def test_the_single_wheel_is_not_installed_over_leftover_split_packages(cli, tmp_path):
    split = [make_wheel(tmp_path, n, "2.12.0") for n in ("engine", "engine-cu13", "engine-torch")]
    before = installed(venv := make_venv(tmp_path / "venv", *split))
    assert not problems(before, tmp_path)
    assert "engine-cu13 2.12.0" in problems({**before, "engine": "2.12.0+cu130"}, tmp_path)[0]

    published(tmp_path / "index", built(tmp_path, "engine", "2.12.0", label=""))
    said = cli("install", "engine", "--match", venv, code=2).stderr
    assert "pip uninstall engine engine-cu13 engine-torch" in said
    assert installed(venv) == before
