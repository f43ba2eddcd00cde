"""Damage in the cache, remotes that stall, and archives that would fill the memory."""

import gzip
import socket
import tarfile

import pytest

from tests.sources.conftest import TEXT
from tests.support.git import commit
from tests.support.sources import link, make_sdist
from wheelfactory import network
from wheelfactory.errors import InputError, Stalled, Unreachable
from wheelfactory.files import remove
from wheelfactory.sources import git, sdist, unpack
from wheelfactory.sources.mirror import Mirror
from wheelfactory.sources.resolve import read_file, resolve_git, resolve_sdist
from wheelfactory.sources.tree import source_tree

DAMAGE = {
    "gone": remove,
    "cut": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
}


@pytest.fixture(params=DAMAGE)
def damage(request):
    def apply(path):
        path.chmod(0o644)
        DAMAGE[request.param](path)

    return apply


@pytest.mark.parametrize("name", ["source/kernel.cu", "made.json"])
def test_a_damaged_tree_is_made_again(repo, cache, damage, name):
    record = resolve_git(repo.as_uri(), cache)
    damage(source_tree(record, cache)[0].parent / name)
    assert (source_tree(record, cache)[0] / "kernel.cu").read_text() == TEXT


@pytest.mark.parametrize("pattern", ["objects/pack/*.pack", "HEAD"])
def test_a_damaged_mirror_is_fetched_again(repo, cache, damage, pattern):
    old = resolve_git(repo.as_uri(), cache)
    for path in Mirror(repo.as_uri(), cache).path.glob(pattern):
        damage(path)
    assert (source_tree(old, cache)[0] / "kernel.cu").read_text() == TEXT
    assert commit(repo, {"a": "1"}) == resolve_git(repo.as_uri(), cache).commit


def test_a_damaged_sdist_or_look_up_is_made_again(tmp_path, cache, damage):
    original = make_sdist(tmp_path, files={"kernel.cu": TEXT})
    record = resolve_sdist(str(original), None, cache)
    assert read_file(record, "kernel.cu", cache) == TEXT
    for path in [sdist.archive(record, cache), *cache.folder("lookups").iterdir()]:
        damage(path)
    assert sdist.archive(record, cache).read_bytes() == original.read_bytes()
    assert read_file(record, "kernel.cu", cache) == TEXT


@pytest.fixture
def silent_port():
    """It takes connections, and says nothing."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


@pytest.mark.parametrize("scheme", ["git", "http", "ssh"])
def test_a_git_remote_that_stalls_is_given_up(cache, silent_port, monkeypatch, scheme):
    monkeypatch.setattr(git, "STALL_SECONDS", 0.5)
    monkeypatch.setenv("GIT_SSH_COMMAND", "sleep 600; :")
    url = f"{scheme}://127.0.0.1:{silent_port}/repo"
    with pytest.raises(Stalled, match=f"cannot fetch {url}: git stalled"):
        resolve_git(url, cache)


def test_a_download_that_stalls_is_given_up(cache, silent_port, monkeypatch):
    monkeypatch.setattr(network, "STALL_SECONDS", 0.1)
    monkeypatch.setattr(network, "FIRST_PAUSE", 0.001)
    with pytest.raises(Unreachable, match="stalled"):
        resolve_sdist(f"http://127.0.0.1:{silent_port}/toy-1.0.tar.gz", None, cache)


@pytest.mark.parametrize("kind", [tarfile.GNUTYPE_LONGNAME, tarfile.XHDTYPE])
def test_a_name_of_gigabytes_is_refused_unread(tmp_path, kind):
    header = tarfile.TarInfo("././@LongLink")
    header.type, header.size = kind, 5 * 2**30
    (path := tmp_path / "toy.tar.gz").write_bytes(gzip.compress(header.tobuf() + bytes(10240)))
    with pytest.raises(InputError, match="limit of 64 KiB"):
        unpack.unpack(path, tmp_path / "tree", "toy")


def test_a_link_that_is_too_long_is_refused_briefly(tmp_path):
    path = make_sdist(tmp_path, extra=[link("toy-1.0/a", "x" * 50_000)])
    with pytest.raises(InputError, match="too long") as error:
        unpack.unpack(path, tmp_path / "tree", "toy")
    assert len(str(error.value)) < 200
