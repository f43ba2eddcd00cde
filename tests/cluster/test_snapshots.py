import shutil
import time

import pytest

from tests.support.git import write_files
from wheelfactory.cluster import snapshots
from wheelfactory.environments.sandbox import Executor, Sandbox


@pytest.fixture
def boxes(tmp_path, cache):
    """A pristine tree, the build's copy and another node's."""
    write_files(tmp_path / "tree", {"a.cu": "a", "old.h": "old", "same.h": "same"})
    for name in ("build", "node"):
        shutil.copytree(tmp_path / "tree", tmp_path / name / "src")
    return [
        Sandbox(Executor(engine="podman"), cache, tmp_path / name) for name in ("build", "node")
    ]


def test_only_changed_sources_travel(tmp_path, boxes):
    build, node = (sandbox.folder for sandbox in boxes)
    watcher = snapshots.Watcher(tmp_path / "tree", build)
    assert watcher.changes() == {}
    made = {"src/a.cu": "edited", "src/gen/new.h": "new", "tmp/cmake/config.h": "config"}
    write_files(build, {**made, "src/build/a.o": "object", "tmp/scratch.s": "loose"})
    (build / "src/old.h").unlink()
    (build / "src/link").symlink_to("gen")
    assert watcher.changes().keys() == {*made, "src/old.h", "src/link"}

    snapshots.apply(watcher.changes(), node)
    assert {name: (node / name).read_text() for name in made} == made
    assert (node / "src/link/new.h").exists() and not (node / "src/old.h").exists()


def test_a_link_does_not_lead_a_change_out_of_the_folder(tmp_path, boxes):
    snapshots.apply({"src/out": str(tmp_path), "src/out/escaped.h": b"x"}, boxes[1].folder)
    assert not (tmp_path / "escaped.h").exists()


def test_a_compile_that_read_another_header_is_told_apart(boxes):
    depfile = "a.o: a.cu \\\n /wheelfactory/src/two\\ words.h /usr/include/stdio.h\n"
    for sandbox in boxes:
        (sandbox.folder / "src/two words.h").write_text("1")
    here, there = (snapshots.inputs(depfile, "/wheelfactory/src", sandbox) for sandbox in boxes)
    assert [path.name for path in here] == ["a.cu", "two words.h"]
    assert snapshots.fingerprint(here) == snapshots.fingerprint(there, time.time() + 1)
    assert snapshots.fingerprint(there, time.time() - 600) is None  # Written while it compiled.
    here[1].write_text("2")
    assert snapshots.fingerprint(here) != snapshots.fingerprint(there)
