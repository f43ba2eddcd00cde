import json
import os
import subprocess

import pytest
import yaml

from tests.support.git import write_files
from tests.support.sources import snapshot
from wheelfactory.environments import conda
from wheelfactory.scaffold import workflow
from wheelfactory.spec.manifest import load_manifest
from wheelfactory.spec.settings import load_settings

COMMIT = "0" * 39 + "1"


@pytest.fixture
def folder(tmp_path):
    recipe = 'git = "https://host.invalid/toy.git"\naliases = ["toy_kernels"]\n'
    write_files(tmp_path / "project", {"recipes/toy/recipe.toml": recipe})
    return tmp_path / "project"


def test_init_writes_settings_and_a_manifest_that_load(cli, folder):
    flags = ["--python", "cp310,3.12", "--cuda", "cu130", "--arch", "h100", "--manifest"]
    cli("init", "Toy-Kernels", "https://host.invalid/Other.git", *flags, cwd=folder)
    settings = load_settings(path=folder / "wheelfactory.toml")
    assert (settings.python, settings.cuda, settings.arch) == (("3.10", "3.12"), ("13.0",), ("90",))
    assert settings.indexes["main"].url == "index"
    manifest = load_manifest(folder / "manifest.toml")
    assert [manifest.source(name).url for name in settings.packages] == [
        "https://host.invalid/toy.git",
        "https://host.invalid/Other.git",
    ]


def test_init_adds_to_a_project_and_replaces_nothing(cli, folder):
    cli("init", "toy", cwd=folder)
    before = snapshot(folder)
    for words in ([], ["--python", "3.12", "--manifest"]):
        assert "wheelfactory.toml" in cli("init", *words, cwd=folder, code=2).stderr
    assert snapshot(folder) == before
    cli("init", "--manifest", cwd=folder)
    assert snapshot(folder).items() > before.items()
    assert list(load_manifest(folder / "manifest.toml").sources) == ["toy"]


def test_artifact_registry_gets_its_table_and_commands(cli, folder):
    place = "projects/acme/locations/us-central1/repositories/wheels"
    done = cli("init", "--index", place, "--public", cwd=folder)
    assert "repositories create wheels --project=acme" in done.stdout and "allUsers" in done.stdout
    assert load_settings(path=folder / "wheelfactory.toml").indexes["main"].project == "acme"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["tyo"], "Did you mean 'toy'"),
        (["--cuda", "new"], "not a CUDA version"),
        (["--index", "https://me:s3cret@host.invalid/"], "holds a login"),
        (["--workflow", "github", "--requirement", "git+https://s3cret@host.invalid/w"], "a login"),
        (
            ["--workflow", "github", "--requirement", "https://h.invalid/${{github.token}}"],
            "is not",
        ),
    ],
)
def test_bad_flags_write_nothing(cli, folder, words, message):
    before = snapshot(folder)
    said = cli("init", *words, cwd=folder, code=2).stderr
    assert message in said and "s3cret" not in said and snapshot(folder) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    "words", [[], ["--manifest", "--requirement", "git+https://h.invalid/w@v1"]]
)
def test_the_workflow_passes_actionlint_and_shellcheck(cli, folder, cache, words):
    cli("init", "--workflow", "github", *words, cwd=folder)
    programs = conda.tool("actionlint shellcheck", cache) / "bin"
    argv = [programs / "actionlint", f"-shellcheck={programs / 'shellcheck'}", workflow.PATH]
    done = subprocess.run(argv, cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
    jobs = yaml.safe_load((folder / workflow.PATH).read_text())["jobs"]
    assert ("bump" in jobs) == bool(words)
    assert not any("${{" in step.get("run", "") for job in jobs.values() for step in job["steps"])
    for name in {"build", "bump"} & jobs.keys():
        assert "permissions" not in jobs[name] and "secrets." not in json.dumps(jobs[name])


@pytest.mark.slow
def test_the_build_step_passes_a_matrixs_words_as_they_are(tmp_path, cache):
    steps = yaml.safe_load(workflow.workflow_text(None, "main", True))["jobs"]["build"]["steps"]
    script = next(step["run"] for step in steps if step.get("name") == "Build and verify")
    (tmp_path / "wheelfactory").write_text('#!/bin/sh\nprintf "%s\\0" "$@"\n')
    (tmp_path / "wheelfactory").chmod(0o755)
    words = ["toy", "--arch", "8.0;9.0", "--env", "A=$(touch ran) 'b'\n*", ""]
    path = f"{tmp_path}:{conda.tool('jq', cache)}/bin:{os.environ['PATH']}"
    env = {"PATH": path, "ARGS": json.dumps(words, indent=2)}
    seen = subprocess.check_output(["bash", "-eo", "pipefail", "-c", script], env=env, cwd=tmp_path)
    assert seen.decode().split("\0")[:-1] == ["build", *words, "--out", "wheelhouse"]


def test_the_workflow_installs_from_where_this_copy_came(tmp_path, monkeypatch):
    origin = {"url": "https://me:pw@host.invalid/w.git", "vcs_info": {"commit_id": COMMIT}}
    files = {"METADATA": "Name: wheelfactory\n", "direct_url.json": json.dumps(origin)}
    write_files(tmp_path / "wheelfactory-1.dist-info", files)
    monkeypatch.syspath_prepend(tmp_path)
    installs = yaml.safe_load(workflow.workflow_text(None, "main", False))["env"]["REQUIREMENT"]
    assert installs == f"wheelfactory @ git+https://host.invalid/w.git@{COMMIT}"
