"""Publishes that are killed, run out of disk or meet a failing server, two at a time."""

import collections
import multiprocessing
import os
import random
import signal
import socket

import pytest

from tests.support.publishing import built, index_at, publish, whole_pages
from tests.support.saboteur import PRELOAD, publish_until
from wheelfactory import files
from wheelfactory.errors import PublishError

pytestmark = pytest.mark.slow
CHANNEL = "cu130-torch2.11"
SERVER_FAULTS = [None, None, 429, 500, 503, "drop", "lose reply"]


def storm(wheels, url, table, cache, count, steps, before=lambda chance: None):
    """Yield, after each pair of publishes, the wheels that a publish has reported as done."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([*PRELOAD, "boto3", "obstore"])
    chance, done, exits = random.Random(5), set(), collections.Counter()
    for number in range(0, count, 2):
        before(chance)
        children = []
        for _ in range(2):
            # Mostly new wheels, and now and then one that an earlier run may have left half done.
            chosen = chance.sample(wheels[: 3 + number * len(wheels) // count][-6:], 2)
            harm = chance.choice(["kill", "kill", "full disk", None])
            step = chance.randrange(steps if harm == "kill" else 30)
            arguments = (chosen, url, table, cache, dict(os.environ), harm, step)
            children.append((context.Process(target=publish_until, args=arguments), chosen))
            children[-1][0].start()
        for child, chosen in children:
            child.join(120)
            exits[child.exitcode] += 1
            done |= {wheel.name for wheel in chosen if child.exitcode == 0}
        yield done
    assert set(exits) <= {0, 1, -signal.SIGKILL}
    assert min(exits[0], exits[-signal.SIGKILL]) >= count // 10, exits
    print(exits)


@pytest.mark.parametrize(("kind", "count"), [("folder", 100), ("bucket", 20)])
def test_a_static_index_stays_whole(request, tmp_path, cache, kind, count):
    url = request.getfixturevalue("bucket") if kind == "bucket" else str(tmp_path / "index")
    wheels = [built(tmp_path, day=day) for day in range(count // 3)]
    index = index_at(url)
    for done in storm(wheels, url, {}, cache, count, steps=100):
        known = {file.filename for file in index.all_files("toy")}
        for root in ("", CHANNEL):
            assert all(done <= known <= page for page in whole_pages(index.store.read, "toy", root))
    assert not any(result.error for result in publish(wheels, index, cache))
    for root in ("", CHANNEL):
        assert whole_pages(index.store.read, "toy", root) == [{each.name for each in wheels}] * 2
    assert index.projects() == ["toy"]


def test_a_bucket_that_stops_answering_is_given_up_on(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        store = index_at("s3://wheels/index", timeout=0.3).store
        for request in (store.read, store.delete):
            with pytest.raises(PublishError, match=r"stalled: nothing moved for 0\.3 s"):
                request("catalog.json")


def test_a_registry_and_its_companion_stay_whole(registry, logged_in, tmp_path, cache):
    wheels = [built(tmp_path, day=day) for day in range(33)]
    hashes = {wheel.name: files.sha256(wheel) for wheel in wheels}
    table = {"provenance": str(tmp_path / "companion")}
    index = index_at(registry.url, **table)

    def spoil(chance):
        registry.faults = chance.choices(SERVER_FAULTS, k=3)
        registry.page_faults = chance.choices(SERVER_FAULTS, k=3)

    for done in storm(wheels, registry.url, table, cache, 100, steps=100, before=spoil):
        listed = index.files("toy")
        assert done <= {file.filename for file in listed}
        assert all(file.sha256 == hashes[file.filename] and file.commit for file in listed)
    assert not any(result.error for result in publish(wheels, index, cache))
    assert {file.filename: file.sha256 for file in index.files("toy")} == hashes
