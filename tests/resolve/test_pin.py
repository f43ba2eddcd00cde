"""Whatever `pin` prints is given to stock pip and uv."""

import shlex
import sys
from types import SimpleNamespace

import pytest

from tests.support.downstream import (
    PYTHON,
    built,
    installed,
    make_venv,
    plain_index,
    public_only,
    published,
    served,
    sh,
    toy_torch,
    version_of,
    web_server,
)
from tests.support.git import head
from tests.support.projects import host_project, write_recipe
from tests.support.wheels import make_wheel
from wheelfactory.api import installing
from wheelfactory.files import sha256

pytestmark = pytest.mark.slow
PIP = [sys.executable, "-m", "pip", "--python"]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """Our index has 1.0, with and without a label. A public one has 1.0 and 2.0 of both."""
    root = tmp_path_factory.mktemp("world")
    needs = ["helper", "optional ; extra == 'more'"]
    ours = {
        "toy": built(root, "toy", torch="2.11.0", requires=needs),
        "bare": built(root, "bare", torch="2.11.0", label=""),
    }
    decoys = [built(root, "toy", torch="2.12.0"), built(root, "bare", torch="2.12.0", label="")]
    published(root / "index", *ours.values(), *decoys, built(root, "helper", "9.0", cuda=None))
    names = [(n, v) for n in ours for v in ("1.0", "2.0")] + [
        ("helper", "1.0"),
        ("optional", "1.0"),
    ]
    torch = toy_torch(root)
    plain_index(root / "public", torch, *(make_wheel(root / "plain", *each) for each in names))
    with web_server(root / "public") as (public, _), served(root / "index") as url:
        yield SimpleNamespace(
            root=root, ours=ours, torch=torch, url=url, env=public_only(f"{public}simple/")
        )


@pytest.fixture
def venv(tmp_path, world):
    return make_venv(tmp_path / ".venv", world.torch)


def assert_holds_ours(venv, world):
    for name, wheel in world.ours.items():
        code = sh(venv / "bin/python", "-c", f"import {name}; print({name}.INPUTS)").stdout
        assert f"x{code[:6]}" in wheel.name


@pytest.mark.parametrize("tool", ["pip", "uv"])
@pytest.mark.parametrize("kind", ["pip", "constraints", "requirements"])
def test_the_pin_gets_our_wheels_although_a_public_index_has_newer(
    cli, tmp_path, world, venv, kind, tool
):
    done = cli(
        "pin",
        "toy[more]",
        "bare",
        "--index",
        world.url,
        "--format",
        kind,
        env={"VIRTUAL_ENV": str(venv)},
    )
    (tmp_path / "pins.txt").write_text(done.stdout)
    words = {
        "pip": shlex.split(done.stdout)[2:],
        "constraints": ["-c", "pins.txt", "toy", "bare"],
        "requirements": ["-r", "pins.txt"],
    }[kind]
    install = [*PIP, venv, "install"] if tool == "pip" else ["uv", "pip", "install", "-p", venv]
    sh(*install, *words, env=world.env, cwd=tmp_path)
    assert_holds_ours(venv, world)
    assert ("optional" in installed(venv)) == (kind != "constraints")
    assert sha256(world.ours["bare"]) in done.stdout and sha256(world.ours["toy"]) in done.stderr


def test_the_uv_tables_bind_only_our_packages_to_our_index(cli, tmp_path, world, venv):
    tables = cli(
        "pin", "toy", "bare", "--index", world.url, "--match", venv, "--format", "uv"
    ).stdout
    head = f'[project]\nname = "app"\nversion = "1"\nrequires-python = "=={PYTHON}.*"\n'
    (tmp_path / "pyproject.toml").write_text(tables.replace("[project]\n", head))
    sh("uv", "sync", env={**world.env, "VIRTUAL_ENV": ""}, cwd=tmp_path)
    assert_holds_ours(venv, world)
    assert installed(venv)["helper"] == "1.0"  # Our index has a 9.0, which was not asked for.


def test_the_pin_fails_rather_than_take_the_public_wheel(cli, world, venv):
    line = cli("pin", "toy", "--index", world.url, "--match", venv).stdout
    words = shlex.split(line.replace(world.url, f"{world.url}gone/"))[2:]
    sh(*PIP, venv, "install", *words, env=world.env, code=1)
    sh("uv", "pip", "install", "-p", venv, *words, env=world.env, code=1)
    assert "toy" not in installed(venv)


def test_files_for_an_index_with_a_login_work_and_hold_no_secret(cli, tmp_path, world, venv):
    env = {**world.env, "TWINE_USERNAME": "ci", "TWINE_PASSWORD": "hunter2"}
    with served(world.root / "index", "hunter2") as url:
        flags = ["toy", "bare", "--index", url, "--match", venv]
        for kind, install in [
            ("requirements", [*PIP, venv, "install", "-r", "pins.txt"]),
            ("constraints", ["uv", "pip", "install", "-p", venv, "-c", "pins.txt", "toy", "bare"]),
        ]:
            done = cli("pin", *flags, "--format", kind, env=env)
            assert "hunter2" not in done.stdout + done.stderr
            (tmp_path / "pins.txt").write_text(done.stdout)
            sh(*install, env=env, cwd=tmp_path)
            assert_holds_ours(venv, world)
            sh("uv", "pip", "uninstall", "-p", venv, "toy", "bare")
        assert "access refused" in cli("install", *flags, code=1).stderr
        cli("install", *flags, env=env)
    assert_holds_ours(venv, world)


def test_flags_describe_another_machine(cli, world, venv):
    flags = ["pin", "toy", "--to", world.root / "index", "--match", venv]
    assert "+cu130.torch2.12." in cli(*flags, "--torch", "2.12", "--arch", "h100").stdout
    said = cli(*flags, "--python", "cp39", "--arch", "b200", code=1).stderr
    assert "not Python 3.9" in said and "none runs on sm_100" in said
    assert "wheelfactory build https://example.invalid/toy.git --python 3.9" in said


def test_the_library_pins_and_installs_and_ignores_the_matrix(tmp_path, cache, world, venv, capfd):
    (tmp_path / "wheelfactory.toml").write_text('torch = ["2.12", "2.13"]\narch = "100"\n')
    keywords = {"to": world.url, "match": str(venv), "cache_dir": cache.root}
    keywords["config"] = tmp_path / "wheelfactory.toml"
    result = installing.pin("bare", format="requirements", **keywords)
    [wheel] = result.wheels
    assert (wheel.filename, wheel.sha256) == (world.ours["bare"].name, sha256(world.ours["bare"]))
    assert result.text == f"bare @ {wheel.url}#sha256={wheel.sha256}"
    assert installing.install("bare", **keywords).wheels == (wheel,)
    assert installed(venv)["bare"] == "1.0"
    assert capfd.readouterr() == ("", "")


def test_install_keeps_the_framework_and_leaves_a_pin_that_freezes(cli, world, venv):
    done = cli("install", "toy[more]", "bare", "--index", world.url, "--match", venv, env=world.env)
    assert_holds_ours(venv, world)
    frozen = sh("uv", "pip", "freeze", "-p", venv).stdout
    assert f"toy=={version_of(world.ours['toy'])}" in set(frozen.split()) & set(done.stdout.split())
    assert installed(venv).items() >= {"torch": "2.11.0", "optional": "1.0"}.items()


def test_install_brings_the_framework_to_an_empty_environment(cli, tmp_path, world):
    venv = make_venv(tmp_path / "empty")
    flags = ["install", "toy", "bare", "--index", world.url, "--match", venv, "--torch", "2.11"]
    cli(*flags, "--dry-run", env=world.env)
    assert not installed(venv)
    cli(*flags, env=world.env)
    assert_holds_ours(venv, world)


def test_install_refuses_bytes_that_are_not_the_listed_ones(cli, tmp_path):
    published(tmp_path / "index", wheel := built(tmp_path))
    other = built(tmp_path / "other", files={"toy.py": "changed = True"})
    next((tmp_path / "index").rglob(wheel.name)).write_bytes(other.read_bytes())
    venv = make_venv(tmp_path / "venv")
    assert "hash" in cli("install", "toy", "--match", venv, code=1).stderr
    assert not installed(venv)


def test_install_builds_what_is_missing(cli, tmp_path):
    repo = host_project(tmp_path / "source")
    write_recipe(tmp_path, repo, "uses-cuda = false\ngpu-code = false")
    matrix = 'ref = "other"\npatch = "missing.patch"\npython = "3.9"\nrevision = 7\n'
    (tmp_path / "wheelfactory.toml").write_text(matrix)  # None of it may reach this build.
    flags = ["install", "toy", "--githash", head(repo), "--match", make_venv(tmp_path / "venv")]
    assert f"wheelfactory build toy --githash {head(repo)}" in cli(*flags, code=1).stderr
    done = cli(*flags, "--build-missing", env={"WHEELFACTORY_BUILDER": "local"})
    assert f"g{head(repo)[:7]}.x" in done.stdout
    assert (
        sh(tmp_path / "venv/bin/python", "-c", "import toy; print(toy.answer())").stdout == "42\n"
    )


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["pin", "a b"], "is not a package"),
        (["pin", "toy", "--githash", "main"], "is not a git hash"),
        (["pin", "toy", "--torch", "2.11,2.12"], "--torch has several values"),
        (["pin", "toy", "--option", "dims"], "NAME=VALUE"),
        (["install", "toy", "--match", "nowhere"], "is not a virtual environment"),
    ],
)
def test_bad_input(cli, words, said):
    assert said in cli(*words, code=2).stderr
