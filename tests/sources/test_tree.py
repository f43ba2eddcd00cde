import os
import shutil
import subprocess

import pytest

from tests.sources.conftest import TEXT
from tests.support.git import add_submodule, commit, git, head, make_repo
from tests.support.sources import PASSWORD, USER, Git, serve, snapshot, with_login
from wheelfactory.errors import BuildError
from wheelfactory.sources.resolve import resolve_git
from wheelfactory.sources.submodules import join_url
from wheelfactory.sources.tree import source_tree


@pytest.fixture
def library(tmp_path, repo):
    """A submodule of `repo` by a relative URL, which has a submodule of its own."""
    folder = make_repo(tmp_path / "library", {"include/tile.h": "tile"})
    add_submodule(folder, make_repo(tmp_path / "inner", {"inner.h": "inner"}), "deps", "../inner")
    add_submodule(repo, folder, "third party/library", "../library")
    return folder


def test_a_header_in_a_submodule_is_there_from_the_record_alone(repo, library, cache, empty_cache):
    record, pinned = resolve_git(repo.as_uri(), cache), head(library)
    commit(library, {"include/tile.h": "later"})
    tree, record = source_tree(record, empty_cache)
    assert (tree / "third party/library/include/tile.h").read_text() == "tile"
    assert (tree / "third party/library/deps/inner.h").read_text() == "inner"
    inner = head(library.parent / "inner")
    assert record.submodules == {"third party/library": pinned, "third party/library/deps": inner}
    assert source_tree(record, empty_cache) == (tree, record)


def test_a_submodule_whose_commit_is_gone_is_named(repo, library, cache):
    git(repo, "update-index", "--cacheinfo", f"160000,{'1' * 40},third party/library")
    git(repo, "commit", "--quiet", "-m", "Move the submodule")
    with pytest.raises(BuildError, match=f"submodule third party/library is at commit {'1' * 40}"):
        source_tree(resolve_git(repo.as_uri(), cache), cache)


def test_a_copy_answers_git_with_no_cache_and_no_remote(repo, library, cache, tmp_path):
    add_submodule(repo, make_repo(tmp_path / "rocm", {"big.h": ""}), "csrc/rocm")
    shutil.rmtree(tmp_path / "rocm")
    tree, record = source_tree(resolve_git(repo.as_uri(), cache), cache, skip_submodules=["*/rocm"])
    copy = shutil.copytree(tree, tmp_path / "elsewhere/source", symlinks=True)
    for folder in (cache.root, repo, library, tmp_path / "inner"):
        shutil.rmtree(folder)
    git(copy, "submodule", "update", "--init", "--recursive")
    git(copy, "submodule", "update", "--init", "csrc/rocm")
    git(copy, "fsck")
    assert head(copy) == record.commit and "csrc/rocm" not in record.submodules
    assert git(copy, "rev-list", "--count", "HEAD") == "1"
    assert git(copy, "status", "--porcelain") == ""
    assert not any(str(cache.root).encode() in data for data, _ in snapshot(copy).values())


def test_submodules_come_from_a_server_that_serves_only_refs(repo, library, cache, git_settings):
    git_settings.write_text("[protocol]\nversion = 0\n")
    commit(library, {"include/tile.h": "later"})
    tree, _ = source_tree(resolve_git(repo.as_uri(), cache), cache)
    assert (tree / "third party/library/include/tile.h").read_text() == "tile"


def test_a_later_commit_gets_its_submodules_offline(repo, library, cache, offline):
    source_tree(resolve_git(repo.as_uri(), cache), cache)
    commit(repo, {"a": "1"})
    record = resolve_git(repo.as_uri(), cache)
    shutil.rmtree(library)
    assert len(source_tree(record, offline)[1].submodules) == 2


def test_a_clone_supplies_a_submodule_commit_that_was_never_pushed(repo, library, cache):
    commit(repo / "third party/library", {"include/tile.h": "mine"})
    commit(repo)
    tree, _ = source_tree(resolve_git(str(repo), cache), cache)
    assert (tree / "third party/library/include/tile.h").read_text() == "mine"


def test_the_users_git_settings_change_no_byte(repo, cache, git_settings, tmp_path, monkeypatch):
    git_settings.write_text("[core]\nautocrlf = true\n[init]\ndefaultObjectFormat = sha256\n")
    bystander = make_repo(tmp_path / "bystander")
    before = snapshot(bystander), git_settings.read_text()
    monkeypatch.setenv("GIT_DIR", str(bystander / ".git"))  # As in a hook.
    tree, _ = source_tree(resolve_git(repo.as_uri(), cache), cache)
    assert (tree / "kernel.cu").read_bytes() == TEXT.encode()
    assert (snapshot(bystander), git_settings.read_text()) == before


def test_a_clone_that_another_user_owns_is_a_source(repo, cache, git_settings, monkeypatch):
    wanted = head(repo)
    if os.geteuid() == 0:
        subprocess.run(["chown", "-R", "12345", repo], check=True)
    else:
        monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    assert subprocess.run(["git", "-C", repo, "status"], capture_output=True).returncode
    tree, _ = source_tree(resolve_git(str(repo), cache), cache)
    monkeypatch.delenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", raising=False)
    assert head(tree) == wanted and git_settings.read_text() == ""


@pytest.mark.parametrize(
    ("parent", "url", "joined"),
    [
        ("https://host.invalid/a/b.git/", "../../c/d.git", "https://host.invalid/c/d.git"),
        ("git@host.invalid:a/b.git", "../c.git", "git@host.invalid:a/c.git"),
        ("git@host.invalid:a/b.git", "../../c/d.git", "git@host.invalid:c/d.git"),
        ("/srv/a", "./b", "/srv/a/b"),
    ],
)
def test_relative_submodule_urls(parent, url, joined):
    assert join_url(parent, url) == joined


@pytest.mark.slow
@pytest.mark.parametrize("way", ["credential helper", "URL"])
def test_a_private_repository_works_and_its_token_is_kept_nowhere(
    repo, library, cache, git_settings, tmp_path, monkeypatch, caplog, way
):
    caplog.set_level("DEBUG")
    store = tmp_path / "credentials"
    git_settings.write_text(f"[credential]\nhelper = store --file {store}\n")
    monkeypatch.setenv("GIT_TRACE", str(trace := tmp_path / "trace"))  # Every argv.
    with serve(Git, tmp_path, private=True) as server:
        url = f"{server}/upstream"
        with pytest.raises(BuildError, match="credential helper"):
            resolve_git(url, cache)
        if way == "credential helper":
            store.write_text(with_login(server) + "\n")
        record = resolve_git(with_login(url) if way == "URL" else url, cache)
        _, record = source_tree(record, cache)
        with pytest.raises(BuildError) as wrong:
            resolve_git(url.replace("://", f"://{USER}:wrong-{PASSWORD}@"), cache)
    assert record.location == url and len(record.submodules) == 2
    assert PASSWORD not in f"{record}{caplog.text}{wrong.value}{trace.read_text()}"
    assert not any(PASSWORD.encode() in data for data, _ in snapshot(cache.root).values())
    assert store.exists() == (way == "credential helper")


@pytest.mark.slow
def test_a_remote_repository_cannot_take_a_submodule_from_this_machine(repo, cache, tmp_path):
    add_submodule(repo, make_repo(tmp_path / "private", {"key": ""}), "lib")
    with serve(Git, tmp_path) as server, pytest.raises(BuildError, match="points at this machine"):
        source_tree(resolve_git(f"{server}/upstream", cache), cache)


def test_a_project_that_takes_its_version_from_git_gets_its_tag(repo, cache, empty_cache):
    git(repo, "tag", "--annotate", "v1.2", "-m", "Release")
    assert resolve_git(repo.as_uri(), cache).tag is None
    commit(repo, {"pyproject.toml": "[tool.setuptools_scm]\n"})
    commit(repo, {"a": "1"})
    record, described = resolve_git(repo.as_uri(), cache), git(repo, "describe")
    git(repo, "tag", "--annotate", "v1.3", "-m", "Made after the build")
    assert git(source_tree(record, empty_cache)[0], "describe") == described
