"""wheelfactory.api, and the command line's output around it."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.support.projects import host_project
from wheelfactory import api, errors

PROGRAM = """
    from wheelfactory import api

    steps = set()
    def watch(builds):
        steps.update(each.step for each in builds)

    [planned] = api.plan("./toy", builder="local")
    [built] = api.build("./toy", builder="local", progress=watch)
    [again] = api.build("./toy", builder="local")
    assert (planned.status, built.status, again.status) == ("to build", "built", "in wheelhouse")
    assert steps >= {"source", "compile", "verify"}
    assert api.publish(built.wheel, to="./index").ok
    assert [each.name for each in api.pin("toy", to="./index").wheels] == ["toy"]
"""


@pytest.mark.slow
def test_a_program_builds_publishes_and_pins_and_nothing_is_printed(tmp_path, cache, monkeypatch):
    host_project(tmp_path / "toy")
    monkeypatch.setenv("WHEELFACTORY_CACHE_DIR", str(cache.root))
    command = [sys.executable, "-c", textwrap.dedent(PROGRAM)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.stderr, done.stdout, done.returncode) == ("", "", 0)


@pytest.mark.parametrize(
    ("keywords", "said"),
    [
        ({"pyhton": "3.12"}, "Did you mean 'python'"),
        ({"python": "2.7"}, "not a Python"),
        ({"arch": ["90", "volt"]}, "not a GPU architecture"),
        ({"config": Path("nowhere.toml")}, "nowhere.toml"),
    ],
)
def test_bad_input_raises(tmp_path, monkeypatch, keywords, said):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(errors.InputError, match=said):
        api.build("causal-conv1d", **keywords)


def test_every_public_name_exists_and_is_in_the_reference():
    reference = (Path(__file__).parents[1] / "docs/reference/library.md").read_text()
    for name in api.__all__:
        assert getattr(api, name).__doc__
        assert f"`{name}" in reference


def test_settings_take_one_line_unless_more_or_less_is_asked_for(cli, tmp_path):
    (tmp_path / "wheelfactory.toml").write_text('python = "3.12"\narch = 90\n')
    [line] = cli("recipes", env={"WHEELFACTORY_JOBS": "3"}).stderr.splitlines()
    assert "python, arch from wheelfactory.toml; jobs from WHEELFACTORY_JOBS" in line
    assert "arch = 90  (wheelfactory.toml)" in cli("recipes", "-v").stderr
    assert cli("recipes", "-q").stderr == ""
    assert "error:" in cli("recipes", "show", "nothing", "-q", code=2).stderr


def test_bash_completes_commands_and_flags(cli, tmp_path):
    (tmp_path / "completion").write_text(cli("completion", "bash").stdout)

    def offered(*words):
        script = 'source completion; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); '
        script += '_shtab_wheelfactory; echo "${COMPREPLY[@]}"'
        command = ["bash", "-c", script, "bash", "wheelfactory", *words]
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()

    assert offered("pub") == ["publish"]
    assert offered("build", "--gith") == ["--githash"]


def test_a_word_that_cannot_be_parsed_is_quoted_without_its_password(cli):
    said = cli("plan", "--bogus=https://me:hunter2@127.0.0.1/simple", code=2).stderr
    assert "--bogus" in said and "hunter2" not in said
