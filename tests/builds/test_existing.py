"""One name, one wheel: what counts as built already, and what gives another name."""

import pytest

from tests.support.git import head, make_repo
from tests.support.projects import host_project, pure, write_recipe
from tests.support.wheels import make_wheel
from wheelfactory import api
from wheelfactory.errors import WheelfactoryError
from wheelfactory.indexes.static.index import StaticIndex
from wheelfactory.progress import Task
from wheelfactory.runner import local_pipeline
from wheelfactory.spec.builds.build import Build
from wheelfactory.spec.builds.digest import former_digest
from wheelfactory.spec.settings import load_settings
from wheelfactory.wheels.attestation.statement import (
    read_statement,
    statement_path,
    write_statement,
)
from wheelfactory.wheels.reading.archive import read_wheel

OPTION = """uses-cuda = false
[options.sizes]
values = ["32", "64"]
default = ["32"]
leaves-out = ["*_{value}.cpp"]
"""


@pytest.fixture
def recipe(tmp_path):
    return write_recipe(tmp_path, host_project(tmp_path / "project"), "uses-cuda = false\n")


def wheel_of(build, folder, requirements=(), version="1.0"):
    builder = build.provenance.builder.model_copy(update={"requirements": requirements})
    provenance = build.updated(builder=builder).provenance
    return make_wheel(folder, "toy", f"{version}+{build.label.local}", provenance=provenance)


def test_only_a_whole_wheel_that_passed_counts(planned, recipe, tmp_path):
    wheel = wheel_of(planned("toy").build, tmp_path / "wheelhouse")
    whole, statement = wheel.read_bytes(), read_statement(wheel)
    assert planned("toy").status == "in wheelhouse"
    assert planned("toy", plain=True).status == "to build"

    wheel.write_bytes(whole[: len(whole) // 2])
    assert planned("toy").status == "to build"

    wheel.write_bytes(whole)
    failed = [check.model_copy(update={"status": "failed"}) for check in statement.checks]
    statement_path(wheel).unlink()
    write_statement(wheel, statement.model_copy(update={"checks": tuple(failed)}))
    assert planned("toy").status == "to build"


def test_a_wheel_of_another_version_is_not_the_one_asked_for(planned, recipe, tmp_path):
    wheel_of(planned("toy").build, tmp_path / "wheelhouse")
    assert planned("toy>=1").status == "in wheelhouse"
    assert planned("toy>=2").status == "to build"


def test_a_blank_line_after_a_patch_is_no_input(planned, recipe, tmp_path):
    patch, names = tmp_path / "a.patch", []
    for text in ("+pass\n", "+pass\n\n", "+other\n"):
        patch.write_text(f"--- /dev/null\n+++ b/new.py\n@@ -0,0 +1 @@\n{text}")
        names.append(planned("toy", patch=[str(patch)]).build.slug)
    assert names[0] == names[1] != names[2]


@pytest.mark.slow
def test_a_commit_gives_the_same_bytes_however_it_was_named(made, tmp_path):
    repo = make_repo(tmp_path / "toy", pure("toy"))
    by_branch = made(repo.as_uri(), out="one").wheel
    by_hash = made(repo.as_uri(), out="two", githash=head(repo)[:9]).wheel
    assert (by_branch.name, by_branch.read_bytes()) == (by_hash.name, by_hash.read_bytes())

    by_hash.write_bytes(by_branch.read_bytes()[:300])
    assert made(repo.as_uri(), out="two").wheel.read_bytes() == by_branch.read_bytes()


@pytest.mark.slow
def test_the_rebuild_of_a_wheel_that_records_its_ref_records_it_too(planned, tmp_path, cache):
    """As those of the first release do."""
    recorded = planned(make_repo(tmp_path / "toy", pure("toy")).as_uri(), ref="HEAD").build
    pipeline = local_pipeline(load_settings({"cache_dir": cache.root}).run_options)
    original = recorded.updated(format=1).provenance
    wheel = pipeline.run(Build.from_provenance(original, "local"), Task("toy"))
    rebuilt = read_wheel(wheel).provenance
    assert (rebuilt.format, rebuilt.source.ref) == (1, "HEAD")


def test_the_projects_own_bounds_are_an_input(planned, recipe, tmp_path):
    names = {planned("toy").build.slug}
    (tmp_path / "constraints").mkdir()
    for line in ("pybind11<3", "pybind11>=3"):
        (tmp_path / "constraints/build.txt").write_text(line)
        names.add(planned("toy").build.slug)
    assert len(names) == 3


@pytest.mark.parametrize("setting", ["CPATH={}", "CPATH=/nowhere/x:{}", "CFLAGS=-O2 -I{}"])
def test_the_files_that_a_variable_names_are_an_input(planned, recipe, tmp_path, setting):
    header = tmp_path / "sdk/include/deep/value.h"
    header.parent.mkdir(parents=True)
    names = []
    for value in (1, 2, 1):
        header.write_text(f"#define VALUE {value}\n")
        names.append(planned("toy", env=[setting.format(tmp_path / "sdk/include")]).build.slug)
    assert names[0] == names[2] != names[1]


@pytest.mark.parametrize("where", ["in wheelhouse", "on index"])
def test_a_wheel_under_its_first_name_counts_if_its_inputs_are_the_same(
    planned, recipe, tmp_path, cache, where
):
    text = recipe.read_text().replace("uses-cuda = false\n", f"abi3 = false\n{OPTION}")
    recipe.write_text(text)
    build = planned("toy").build
    former = build.updated(digest=former_digest(build))
    wheel = wheel_of(former, tmp_path / ("wheelhouse" if where == "in wheelhouse" else "other"))
    if where == "on index":
        api.publish(wheel, to=str(tmp_path / "index"), cache_dir=cache.root)
    item = planned("toy")
    assert former.slug != build.slug and (item.status, item.wheel.name) == (where, wheel.name)

    recipe.write_text(text.replace('default = ["32"]', 'default = ["64"]'))
    assert planned("toy").status == "to build"


def test_a_wheel_that_breaks_the_modes_constraints_is_superseded(planned, recipe, tmp_path):
    nightly = planned("toy", mode="nightly").build
    wheel_of(nightly, tmp_path / "wheelhouse", requirements=("setuptools==999",))
    assert planned("toy", mode="nightly").status == "in wheelhouse"
    item = planned("toy")
    assert (item.status, item.build.provenance.revision) == ("to build", 1)
    assert "built with setuptools 999" in item.reason

    wheel_of(item.build, tmp_path / "wheelhouse", requirements=("setuptools==80",))
    assert planned("toy").status == "in wheelhouse"


def test_an_index_is_asked_once_for_a_whole_matrix(recipe, tmp_path, cache, monkeypatch):
    asked = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(StaticIndex, "files", lambda *words: asked.append(words) or [])
    assert len(api.plan("toy", python=["3.11", "3.12", "3.13"], cache_dir=cache.root)) == 3
    assert len(asked) == 1


def test_an_index_that_does_not_answer_stops_the_plan(recipe, tmp_path, cache, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("wheelfactory.network.FIRST_PAUSE", 0)
    with pytest.raises(WheelfactoryError, match=r"127\.0\.0\.1:9"):
        api.plan("toy", python=["3.11", "3.12"], to="http://127.0.0.1:9/", cache_dir=cache.root)
