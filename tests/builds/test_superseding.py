"""Wheels that release 0.1 may have compiled wrongly are built again, and all others still count."""

import itertools
import logging

import pytest

from tests.support.projects import host_project, write_recipe
from tests.support.registry import USER, stand_in
from tests.support.wheels import make_wheel, passing_report
from wheelfactory import api
from wheelfactory.spec.builds.digest import former_digest
from wheelfactory.spec.targets.label import DEFAULT_TEMPLATE
from wheelfactory.spec.targets.target import host_machine
from wheelfactory.wheels.attestation.statement import write_statement

PLAIN = "uses-cuda = false\n"
PRECOMPILE = 'precompile = "{source}/include/value.h"\n'
NOT_FOR_THIS_BUILD = f'[[rules]]\nwhen = {{ source = "sdist" }}\n{PRECOMPILE}'
FIRST, SECOND, THIS = "first release", "second release", "this release"


@pytest.fixture
def recipe(tmp_path):
    repo = host_project(tmp_path / "project")
    return lambda text="": write_recipe(tmp_path, repo, PLAIN + text)


def made_by(release, build, folder, *, ref=None, pure=False, content=b"\x7fELF"):
    """A wheel of that build, with the provenance and the statement that the release writes."""
    provenance = build.provenance.for_wheel()
    if release != THIS:
        source = provenance.source.model_copy(update={"ref": ref})
        provenance = provenance.model_copy(update={"format": 1, "source": source})
    if release == FIRST:
        provenance = provenance.model_copy(update={"digest": former_digest(build)})
    label = build.updated(digest=provenance.digest).label
    python = build.target.python_tag
    wheel = make_wheel(
        folder,
        version=f"1.0+{label.local}".rstrip("+"),
        files={"toy.py": "", "toy.bin": b"" if pure else content},
        provenance=provenance,
        verified=False,
        tag="py3-none-any" if pure else f"{python}-{python}-manylinux_2_28_{host_machine()}",
        build_tag=label.build_tag,
    )
    report = passing_report(wheel)
    if content != b"\x7fELF":
        none = report.check("symbols").model_copy(update={"status": "not applicable"})
        others = [check for check in report.checks if check.name != "symbols"]
        report = report.model_copy(update={"checks": (*others, none)})
    write_statement(wheel, report, None if release == FIRST else {"seconds": 1})
    write_statement(wheel, report)  # As a later `verify` does.
    return wheel


@pytest.mark.parametrize("where", ["in wheelhouse", "on index"])
@pytest.mark.parametrize(
    ("release", "text", "more", "why"),
    [
        (FIRST, "", {}, "first release"),
        (FIRST, "abi3 = false\n", {"ref": "HEAD"}, "first release"),  # It had another digest.
        (FIRST, "", {"content": b"!<arch>\n"}, "first release"),
        (SECOND, PRECOMPILE, {}, "`precompile`"),
        (SECOND, "", {}, None),
        (SECOND, NOT_FOR_THIS_BUILD, {}, None),
        (FIRST, PRECOMPILE, {"pure": True}, None),
        (FIRST, PRECOMPILE, {"content": b"data"}, None),
        (THIS, PRECOMPILE, {}, None),
    ],
)
def test_only_a_wheel_that_may_be_wrong_is_superseded(
    planned, recipe, tmp_path, cache, where, release, text, more, why
):
    def add(release, build, **more):
        folder = tmp_path / ("wheelhouse" if where == "in wheelhouse" else "other")
        wheel = made_by(release, build, folder, **more)
        if where == "on index":
            api.publish(wheel, to=str(tmp_path / "index"), cache_dir=cache.root)
        return wheel

    recipe(text)
    wheel = add(release, planned("toy").build, **more)
    item = planned("toy")
    if why:
        assert (item.status, item.build.provenance.revision) == ("to build", 1)
        assert why in item.reason and item.supersedes == wheel.name
        wheel = add(THIS, item.build)
        item = planned("toy")
    assert (item.status, item.wheel.name) == (where, wheel.name)


def test_it_is_the_recipe_of_that_build_that_counts(planned, recipe, tmp_path):
    recipe(PRECOMPILE)
    made_by(SECOND, planned("toy").build, tmp_path / "wheelhouse")
    recipe()
    assert "`precompile`" in planned("toy").reason


def test_a_name_that_the_first_release_did_not_give_needs_no_other_proof(planned, recipe, tmp_path):
    recipe("abi3 = false\n")
    wheel = made_by(SECOND, planned("toy").build, tmp_path / "wheelhouse")
    wheel.with_name(f"{wheel.name}.intoto.json").unlink()
    write_statement(wheel, passing_report(wheel))
    assert planned("toy").status == "in wheelhouse"


@pytest.fixture
def index(request, tmp_path, monkeypatch):
    monkeypatch.setenv("TWINE_USERNAME", USER)
    monkeypatch.setenv("TWINE_PASSWORD", "s3cret-token")
    if request.param == "folder":
        yield str(tmp_path / "index")
        return
    with stand_in(tmp_path / "registry") as registry:
        yield registry.url


LABELS = [DEFAULT_TEMPLATE, "{commit}.{digest}", "{revision}.{time}.{digest}"]


@pytest.mark.parametrize(
    ("index", "label"),
    [*itertools.product(["folder", "bare registry"], LABELS), ("folder", "none")],
    indirect=["index"],
)
def test_pin_warns_of_the_old_wheel_until_it_can_take_the_new(
    planned, recipe, tmp_path, cache, caplog, index, label
):
    def publish_and_pin(wheel):
        api.publish(wheel, to=index, cache_dir=cache.root)
        caplog.clear()
        with caplog.at_level(logging.WARNING, "wheelfactory"):
            [pinned] = api.pin("toy", to=index, cache_dir=cache.root).wheels
        return pinned.filename

    recipe("abi3 = false\n")
    old = made_by(FIRST, planned("toy", label=label).build, tmp_path / "other")
    assert publish_and_pin(old) == old.name and "first release" in caplog.text

    # Whichever way the two digests happen to sort.
    for revision in (1, 2, 3):
        item = planned("toy", label=label, to=index, revision=0 if revision == 1 else revision)
        assert (item.status, item.build.provenance.revision) == ("to build", revision)
        new = made_by(THIS, item.build, tmp_path / "other")
        assert publish_and_pin(new) == new.name and not caplog.text
    assert planned("toy", label=label, to=index).status == "on index"
