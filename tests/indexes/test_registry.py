"""Uploads to the stand-in for Artifact Registry."""

import itertools
import json
import os
import subprocess
import sys
import time

import pytest

from tests.support.publishing import built, index_at, publish
from wheelfactory import files
from wheelfactory.errors import InputError, PublishError
from wheelfactory.wheels.attestation.statement import read_statement

pytestmark = pytest.mark.usefixtures("logged_in")
CHANNEL = "cu130-torch2.11"


@pytest.fixture
def send(registry, cache):
    def run(wheel, **table):
        [result] = publish([wheel], index_at(registry.url, **table), cache)
        return result

    return run


def heavy(folder, megabytes, name="toy"):
    return built(folder, name, files={f"{name}/data": os.urandom(megabytes * 2**20)})


@pytest.mark.parametrize(
    "behaviour",
    [
        {},
        {"plus_in_links": "+"},
        {"hashes_in_links": False},
        {"download_redirect": 302},
        {"download_redirect": None},
        {"listing_delay": 3},
    ],
)
def test_a_wheel_goes_up_once_and_comes_back(registry, send, tmp_path, behaviour):
    vars(registry).update(behaviour)
    wheel = built(tmp_path)
    assert [send(wheel).status, send(wheel).status] == ["published", "already there"]
    assert registry.upload_count == 1
    index = index_at(registry.url)
    assert index.download(*index.files("toy"), tmp_path / "back").read_bytes() == wheel.read_bytes()


def test_the_form_is_the_one_that_twine_sends(registry, send, tmp_path):
    metadata = (
        "Summary: Café\nClassifier: Topic :: Utilities\nProject-URL: Home, http://a.invalid\n"
    )
    wheel = built(tmp_path, requires=["a>=1", "b"], metadata=f"{metadata}\nLong text, naïve\n")
    send(wheel)
    twine = [sys.executable, "-m", "twine", "upload", "--non-interactive", "--repository-url"]
    subprocess.run([*twine, registry.url.replace("main", "cu130"), wheel], check=True)
    ours, theirs = registry.forms
    del theirs["blake2_256_digest"]
    assert ours == theirs and registry.names() == registry.names("cu130")


def test_a_400_for_a_duplicate_with_the_same_bytes_is_success(registry, send, tmp_path):
    wheel = built(tmp_path)
    registry.listing_delay = 2  # Another publisher's upload, which our look-ups just miss.
    registry.store(wheel.name, wheel.read_bytes())
    assert not send(wheel).error and registry.upload_count == 1


@pytest.mark.parametrize("hashes", [True, False])
def test_a_400_for_a_duplicate_with_other_bytes_is_a_conflict(registry, send, tmp_path, hashes):
    wheel = built(tmp_path)
    registry.listing_delay, registry.hashes_in_links = 2, hashes
    registry.store(wheel.name, b"other bytes")
    assert "conflict" in send(wheel).error and registry.upload_count == 1
    assert files.sha256(wheel) not in registry.files.values()


def test_a_409_is_a_duplicate_only_if_the_page_agrees(registry, send, tmp_path):
    wheel = built(tmp_path)
    registry.faults = [(409, "Publishing is blocked by the package's origin controls")]
    assert "origin controls" in send(wheel).error
    registry.faults, registry.listing_delay = [(409, "The feed contains this file")], 2
    registry.store(wheel.name, wheel.read_bytes())
    assert not send(wheel).error and registry.upload_count == 2


def test_an_unrelated_400_shows_the_body_and_is_not_retried(registry, cli, tmp_path):
    registry.accepts_labels = False
    done = cli("publish", built(tmp_path), "--to", registry.url, code=1)
    assert "400 Bad Request: Local versions are not allowed" in done.stderr
    assert registry.upload_count == 1 and "pip install" not in done.stdout


@pytest.mark.parametrize("faults", [[429, 429], [500, 502, 503], ["drop"], [503, "drop", 429]])
def test_a_busy_index_is_tried_again(registry, send, tmp_path, faults):
    registry.faults, registry.page_faults = list(faults), list(faults)
    assert send(built(tmp_path)).status == "published"
    assert registry.upload_count == len(faults) + 1


@pytest.mark.parametrize("lag", [0, 3])
def test_a_lost_reply_is_settled_by_the_hash_and_not_sent_again(registry, send, tmp_path, lag):
    registry.faults, registry.half_stored = ["lose reply"], lag
    assert send(built(tmp_path)).status == "published" and registry.upload_count == 1


def test_an_upload_that_keeps_failing_leaves_the_wheel_for_the_next_run(registry, send, tmp_path):
    registry.faults = [503] * 6
    wheel = built(tmp_path)
    assert "503" in send(wheel).error and read_statement(wheel).passed
    assert send(wheel).status == "published"


def test_an_upload_that_never_gets_listed_is_a_failure(registry, send, tmp_path):
    registry.listing_delay = 100
    assert "does not list it" in send(built(tmp_path)).error


def test_413_gives_the_size_and_is_not_retried(registry, send, tmp_path):
    registry.size_limit = 2**20
    wheel = heavy(tmp_path, 12)
    assert f"{wheel.stat().st_size:,} bytes" in send(wheel).error and registry.upload_count == 1


@pytest.mark.slow
def test_a_slow_server_is_waited_for_with_progress(registry, tmp_path, cache):
    wheel, sent = heavy(tmp_path, 32), []
    registry.bytes_per_second = 10 * 2**20  # So it takes longer than the timeout, but moves.
    index = index_at(registry.url, timeout=2.5)
    [result] = publish([wheel], index, cache, progress=lambda _, count: sent.append(count))
    assert result.status == "published" and registry.upload_count == 1
    assert sent[-1] == wheel.stat().st_size
    assert max(b - a for a, b in itertools.pairwise(sent)) <= 2**20


@pytest.mark.slow
def test_a_server_that_stops_reading_times_out(registry, send, tmp_path):
    registry.faults = ["stall"] * 6
    assert "stalled" in send(heavy(tmp_path, 12), timeout=1).error and registry.upload_count == 2


def test_several_wheels_go_at_once_and_one_failure_stops_no_other(registry, tmp_path, cache):
    registry.bytes_per_second, registry.faults = 2 * 2**20, [(400, "Bad classifier")]
    wheels = [heavy(tmp_path, 1, name) for name in "abcd"]
    statuses = sorted(each.status for each in publish(wheels, index_at(registry.url), cache))
    assert statuses == ["failed", "published", "published", "published"]
    assert registry.uploads_at_once > 1


@pytest.mark.parametrize("status", [403, 404])
def test_a_missing_repository_is_found_before_any_upload(registry, status):
    registry.missing_repository_status = status
    with pytest.raises(PublishError, match=str(status)):
        index_at(registry.url.replace("main", "typo")).check_upload_access()


def test_a_target_can_have_a_repository_of_its_own(registry, send, tmp_path):
    bare, other = built(tmp_path, template=""), built(tmp_path, cuda="12.8")
    with pytest.raises(InputError, match="channels ="):
        send(bare)
    table = {"channels": {CHANNEL: "cu130"}}
    assert not send(bare, **table).error and not send(other, **table).error
    assert (registry.names(), registry.names("cu130")) == ([other.name], [bare.name])
    with pytest.raises(PublishError, match="different inputs"):
        send(built(tmp_path, template="", archs=("80",)), **table)
    found = index_at(registry.url, **table).all_files("toy")
    assert [(each.filename, each.channel) for each in found] == [
        (other.name, None),
        (bare.name, CHANNEL),
    ]


def test_a_stable_abi_wheel_goes_to_the_repositories_of_later_torches(registry, send, tmp_path):
    wheel = built(tmp_path, torch="2.10.0", requires=["torch>=2.10"])
    table = {"channels": {CHANNEL: "cu130"}}
    assert [send(wheel, **table).status for _ in range(2)] == ["published", "already there"]
    assert registry.names() == registry.names("cu130") == [wheel.name]
    assert len(index_at(registry.url, **table).all_files("toy")) == 1


def test_a_companion_folder_holds_what_a_registry_cannot(registry, send, tmp_path, cli):
    wheel, table = built(tmp_path, options={"backward": "false"}), {"provenance": f"{tmp_path}/p"}
    send(wheel)
    assert index_at(registry.url).files("toy")[0].reduced is None
    assert "Name the packages" in cli("list", "--index", registry.url, code=2).stderr
    assert send(wheel, **table).status == "already there"
    index = index_at(registry.url, **table)
    [file] = index.files("toy")
    assert file.reduced and file.url.startswith(registry.url) and index.projects() == ["toy"]
    assert index.provenance(file).options == {"backward": "false"}
    assert read_statement(index.download(file, tmp_path / "back")).passed
    assert not list((tmp_path / "p").rglob("*.whl"))
    assert json.loads((tmp_path / "p/catalog/toy.json").read_text())["format"] == 2


def test_a_closed_port_is_named(tmp_path):
    with pytest.raises(PublishError, match=r"cannot reach http://127\.0\.0\.1:9/"):
        index_at("http://me:hunter2@127.0.0.1:9/").files("toy")


def test_a_redirect_to_another_host_is_never_followed(registry):
    index = index_at(registry.url)
    registry.page_faults = [{"Location": "http://127.0.0.1:9/simple/toy/"}]
    assert index.files("toy") == []
    registry.page_faults = [{"Location": "http://127.0.0.1:9/sign-in?state=1"}]
    with pytest.raises(PublishError, match="sign-in page"):
        index.files("toy")


@pytest.mark.slow
def test_ctrl_c_ends_a_stalled_upload_and_the_same_command_carries_on(registry, cli, tmp_path):
    registry.faults = ["stall"]
    words = ["publish", built(tmp_path), "--to", registry.url]
    with subprocess.Popen([sys.executable, "-m", "wheelfactory", *words]) as publisher:
        deadline = time.monotonic() + 100
        while not registry.upload_count:
            assert publisher.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)
        publisher.terminate()
        assert publisher.wait(100) == 130  # The stall itself would be noticed after 120 s.
    assert "published: " in cli(*words).stderr
