"""What users stored with the first release opens, whole, in this one."""

import json
import subprocess
import sys
import tomllib
import zipfile

import pytest

from wheelfactory import api
from wheelfactory.indexes import open_index
from wheelfactory.spec.builds.build import Build
from wheelfactory.spec.manifest import find_manifest
from wheelfactory.spec.recipes.recipe import find_recipe
from wheelfactory.spec.settings import load_settings
from wheelfactory.wheels.attestation.statement import read_statement
from wheelfactory.wheels.reading.archive import read_wheel


def assert_holds(read, stored, where=""):
    """Every stored value is in what was read, which may have gained keys."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert key in read, f"{where}.{key} is lost"
            assert_holds(read[key], value, f"{where}.{key}")
    elif isinstance(stored, list):
        for read_item, stored_item in zip(read, stored, strict=True):
            assert_holds(read_item, stored_item, where)
    else:
        assert read == stored, where


def test_settings(project):
    stored = tomllib.loads((project / "wheelfactory.toml").read_text())
    stored |= {"memory": 4 * 2**30, "cache-size": 10 * 2**30, "exclude": [{"python": ["3.12"]}]}
    assert_holds(load_settings().model_dump(mode="json"), stored)


def test_a_recipe(project):
    stored = tomllib.loads((project / "recipes/toy/recipe.toml").read_text())
    stored["version-file"] = [stored["version-file"]]
    assert_holds(find_recipe("plaything", project).model_dump(mode="json"), stored)


def test_a_manifest(project):
    stored = tomllib.loads((project / "manifest.toml").read_text())
    stored["conda-date"] = stored["conda-date"].isoformat()
    stored["sources"]["toy"]["patches"] = [{"file": "patches/answer.patch"}]
    assert_holds(find_manifest(None, project).model_dump(mode="json"), stored)


def test_a_wheels_provenance_still_gives_its_name(wheel):
    with zipfile.ZipFile(wheel) as archive:
        [name] = [each for each in archive.namelist() if each.endswith("/wheelfactory.json")]
        stored = json.loads(archive.read(name))
    provenance = read_wheel(wheel).provenance
    assert_holds(provenance.model_dump(mode="json"), stored)

    build = Build.from_provenance(provenance)
    assert build.is_made_by(wheel) and build.config.imports == ("toy",)


def test_a_statement(wheel):
    stored = json.loads(wheel.with_name(f"{wheel.name}.intoto.json").read_text())
    assert_holds(read_statement(wheel).model_dump(mode="json"), stored["predicate"])


def test_an_index_lists_its_wheel_and_takes_it_again(project, wheel, cache):
    [listed] = open_index(None, load_settings().index_options).files("toy", "cpu")
    assert (listed.filename, listed.revision) == (wheel.name, 2)
    assert listed.options == {"sizes": "small"}

    [result] = api.publish(wheel, cache_dir=cache.root).wheels
    assert result.status == "already there"


@pytest.mark.slow
def test_pip_installs_from_an_old_index_after_a_change_to_it(cli, project, wheel):
    cli("yank", wheel.name, "--reason", "a trial")
    cli("yank", wheel.name, "--undo")
    pip = [sys.executable, "-m", "pip", "install", "--isolated", "--target", project / "site"]
    subprocess.run([*pip, "--index-url", (project / "index/simple").as_uri(), "toy"], check=True)
    assert "ANSWER = 42" in (project / "site/toy.py").read_text()
