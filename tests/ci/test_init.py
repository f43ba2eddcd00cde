import json

import pytest
import yaml

from tests.support.git import write_files
from tests.support.sources import snapshot
from wheelfactory.errors import InputError
from wheelfactory.scaffold import workflow
from wheelfactory.scaffold.plan import InitOptions, scaffold
from wheelfactory.spec.manifest import load_manifest
from wheelfactory.spec.settings import Settings, load_settings

COMMIT = "0" * 39 + "1"
WORKFLOW = ["--workflow=github", "--index=https://wheels.invalid/"]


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
        ([*WORKFLOW, "--requirement", "git+https://s3cret@host.invalid/w"], "a login"),
        ([*WORKFLOW, "--requirement", "https://h.invalid/${{github.token}}"], "is not"),
        ([*WORKFLOW, "--runner", "big' || secrets.X || '"], "not a runner's label"),
        (["--workflow=github"], "a runner throws away"),
        (["--workflow=github", "--index=file:///srv/wheels"], "a runner throws away"),
    ],
)
def test_bad_flags_write_nothing(cli, folder, words, message):
    before = snapshot(folder)
    said = cli("init", *words, cwd=folder, code=2).stderr
    assert message in said and "s3cret" not in said and snapshot(folder) == before


def test_the_workflow_installs_from_where_this_copy_came(tmp_path, monkeypatch):
    origin = {"url": "https://me:pw@host.invalid/w.git", "vcs_info": {"commit_id": COMMIT}}
    files = {"METADATA": "Name: wheelfactory\n", "direct_url.json": json.dumps(origin)}
    write_files(tmp_path / "wheelfactory-1.dist-info", files)
    monkeypatch.syspath_prepend(tmp_path)
    text = workflow.workflow_text(Settings(to="s3://wheels"), None, "main", False)
    installs = yaml.safe_load(text)["env"]["REQUIREMENT"]
    assert installs == f"wheelfactory[s3] @ git+https://host.invalid/w.git@{COMMIT}"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('to = "./wheels"\n[indexes.a]\nurl = "gs://a"', "throws away"),
        ('[indexes.a]\nurl = "https://a.invalid/"\nprovenance = "proofs"', "folder proofs"),
        ('[indexes.a]\nurl = "gs://a"\n[indexes.b]\nurl = "gs://b"', "cannot choose"),
    ],
)
def test_a_workflow_is_refused_for_settings_that_would_lose_wheels(tmp_path, settings, message):
    (tmp_path / "wheelfactory.toml").write_text(settings)
    with pytest.raises(InputError, match=message):
        scaffold(tmp_path, InitOptions({}, workflow=True))
