"""A program that was written against the first release works with this one."""

import json

import pytest

from tests.promises.conftest import RELEASED
from tests.promises.interface import flags_of, key_paths, parameters_of
from tests.support.git import make_repo
from wheelfactory.spec.settings import KEYS, load_settings

INTERFACE = json.loads((RELEASED / "interface.json").read_text())
"""A trailing = marks a flag that takes a value, or a parameter that has a default."""


@pytest.mark.parametrize("command", INTERFACE["flags"])
def test_each_flag_is_still_there(command):
    released = {
        word.rstrip("="): word.endswith("=") for word in INTERFACE["flags"][command].split()
    }
    assert released.items() <= flags_of(command).items()


def test_each_setting_is_still_a_key_and_a_variable(monkeypatch, tmp_path):
    assert set(INTERFACE["settings"].split()) <= set(KEYS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WHEELFACTORY_BASE_IMAGE", "base:1")
    assert load_settings().base_image == "base:1"


@pytest.mark.parametrize("name", INTERFACE["python"])
def test_each_python_name_takes_the_same_calls(name):
    released = {w.rstrip("="): not w.endswith("=") for w in INTERFACE["python"][name].split()}
    now = parameters_of(name)
    positional = [each for each in released if not each.startswith("*")]
    assert list(now)[: len(positional)] == positional
    assert released.keys() <= now.keys()
    assert all(released.get(each) for each, required in now.items() if required)


def assert_same_keys(command, done):
    assert set(INTERFACE["json"][command].split()) <= key_paths(json.loads(done.stdout))


@pytest.mark.slow
def test_json_of_the_commands_that_read(cli, wheel):
    assert_same_keys("list", cli("list", "--json"))
    assert_same_keys("inspect", cli("inspect", wheel, "--json"))
    assert_same_keys("publish", cli("publish", "--json"))
    assert_same_keys("cache", cli("cache", "--json"))
    listed = key_paths(json.loads(cli("recipes", "--json").stdout))
    assert set(INTERFACE["json"]["recipes"].split()) <= listed


@pytest.fixture
def source(project, monkeypatch):
    """The commit that the released wheel was built from, under the URL that its recipe names."""
    for variable in ("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"):
        monkeypatch.setenv(variable, "2026-01-14T09:30:00Z")
    setup = 'from setuptools import setup\nsetup(name="toy", version="1.0", py_modules=["toy"])\n'
    files = {"setup.py": setup, "toy.py": '__version__ = "1.0"\nANSWER = 41\n'}
    repo = make_repo(project / "source", files)
    git_settings = project / "gitconfig"
    git_settings.write_text(f'[url "{repo.as_uri()}"]\ninsteadOf = https://example.invalid/toy.git')
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(git_settings))
    return repo


def test_the_same_inputs_find_the_released_wheel(cli, source, wheel):
    done = cli("plan", "--format", "json")
    assert_same_keys("plan", done)
    [row] = json.loads(done.stdout)["builds"]
    assert (row["status"], row["wheel"]) == ("in wheelhouse", f"wheelhouse/{wheel.name}")


@pytest.mark.slow
def test_json_of_the_commands_that_build_and_verify(cli, source, wheel):
    assert_same_keys("verify", cli("verify", wheel, "--json"))
    assert_same_keys("build", cli("build", "--revision", "3", "--publish", "--json"))


def test_exit_codes(cli, wheel):
    assert "no command" in cli("biuld", code=2).stderr
    assert "--jobs" in cli("build", "--jobs", code=2).stderr
    assert "toy" in cli("pin", "toy==7", code=1).stderr
    wheel.write_bytes(wheel.read_bytes()[:100])
    assert wheel.name in cli("verify", wheel, code=2).stderr
