"""A catalog of format 1 opens whole, and loses nothing when it becomes format 2."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.publishing import built, index_at, on_page
from wheelfactory import api

STORED = Path(__file__).parent / "catalog-32971c8"
"""An index's catalog as commit 32971c8 wrote it, with its `details` table. Never edit it."""


@pytest.fixture
def index(tmp_path):
    return shutil.copytree(STORED, tmp_path / "index")


def assert_nothing_is_lost(index):
    stored = json.loads((STORED / "catalog/toy.json").read_text())
    read = {file.sha256: file._asdict() for file in index_at(index).all_files("toy")}
    for entry in stored["files"]:
        del entry["added"]
        assert (entry | stored["details"][entry["sha256"]]).items() <= read[entry["sha256"]].items()


def test_it_opens_whole_and_reading_changes_nothing(index):
    assert_nothing_is_lost(index)
    failed, stable = index_at(index).all_files("toy")
    assert (failed.failed, failed.published_by) == (["smoke-test"], "alice")
    assert stable.stable_abi and stable.signers
    assert [event.reason for event in api.history(to=index).events] == ["wrong sums"]
    assert (index / "catalog/toy.json").read_bytes() == (STORED / "catalog/toy.json").read_bytes()


def test_a_publish_rewrites_it_as_format_2(index, tmp_path, cache):
    assert api.publish(built(tmp_path, day=2), to=index, cache_dir=cache.root).ok
    record = json.loads((index / "catalog/toy.json").read_text())
    assert record["format"] == 2 and "details" not in record
    assert_nothing_is_lost(index)
    assert len(on_page(index)) == 3
