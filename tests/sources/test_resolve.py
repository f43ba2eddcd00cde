import hashlib
import itertools
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.sources.conftest import TEXT
from tests.support.git import add_submodule, commit, commit_on, git, head, make_repo, write_files
from tests.support.sources import snapshot
from wheelfactory.errors import BuildError, InputError
from wheelfactory.sources.mirror import Mirror
from wheelfactory.sources.resolve import latest_release_tag, read_file, resolve_git
from wheelfactory.sources.tree import source_tree


def commits_like(repo):
    """Endless commits of HEAD's files that differ in their message, as (hash, content)."""
    tree, person = head(repo, "HEAD^{tree}"), "t <t@example.invalid> 1700000000 +0000"
    for number in itertools.count():
        content = f"tree {tree}\nauthor {person}\ncommitter {person}\n\n{number}\n".encode()
        yield hashlib.sha1(b"commit %d\0" % len(content) + content).hexdigest(), content


def store(repo, content, branch):
    argv = ["git", "hash-object", "-w", "-t", "commit", "--stdin"]
    made = subprocess.check_output(argv, cwd=repo, input=content).decode().strip()
    git(repo, "branch", branch, made)
    return made


@pytest.fixture(params=["remote", "clone"])
def location(request, repo):
    return repo.as_uri() if request.param == "remote" else str(repo)


def test_a_short_hash_a_tag_and_a_branch_resolve_to_the_full_hash(repo, location, cache):
    first = head(repo)
    git(repo, "tag", "--annotate", "v1.0", "-m", "Release")
    second = commit(repo, {"a": "1"}, date="2026-02-01T02:00:00+02:00")
    assert resolve_git(location, cache, githash=first[:7].upper()).commit == first
    assert resolve_git(location, cache, githash=first).ref is None
    tagged = resolve_git(location, cache, githash="v1.0")
    assert (tagged.commit, tagged.ref) == (first, "v1.0")
    assert resolve_git(location, cache, ref="main").commit == second
    assert resolve_git(location, cache).commit_time == 1769904000


def test_a_hash_of_digits_keeps_its_leading_zero_and_outranks_a_branch(repo, location, cache):
    content = next(c for h, c in commits_like(repo) if h[0] == "0" and h[:7].isdigit())
    made = store(repo, content, "digits")
    git(repo, "branch", made[:7], "main")
    assert resolve_git(location, cache, githash=made[:7]).commit == made
    assert resolve_git(location, cache, ref=made[:7]).commit == head(repo)


def test_an_ambiguous_hash_lists_the_candidates(repo, location, cache):
    seen = {}
    prefix, content = next(
        (h[:4], c) for h, c in commits_like(repo) if seen.setdefault(h[:4], c) != c
    )
    both = [store(repo, seen[prefix], "one"), store(repo, content, "other")]
    with pytest.raises(InputError, match="ambiguous") as error:
        resolve_git(location, cache, githash=prefix)
    assert all(each in error.value.cause for each in both)


@pytest.mark.parametrize("length", [7, 40])
@pytest.mark.parametrize("protocol", [0, 2])
def test_a_hash_only_on_a_pull_request_is_found(repo, cache, git_settings, length, protocol):
    git_settings.write_text(f"[protocol]\nversion = {protocol}\n")
    inner = commit_on(repo, "refs/pull/7/head", {"a": "1"})
    commit_on(repo, "refs/pull/7/head", {"a": "2"}, start=inner)
    assert resolve_git(repo.as_uri(), cache, githash=inner[:length]).commit == inner


def test_a_hash_only_on_a_fork_needs_the_fork_which_finds_pull_requests_upstream(repo, cache):
    git(repo.parent, "clone", "--quiet", repo.as_uri(), "fork")
    fork = repo.parent / "fork"
    own, pull = commit(fork, {"a": "1"}), commit_on(repo, "refs/pull/7/head", {"b": "1"})
    with pytest.raises(InputError, match="--source"):
        resolve_git(repo.as_uri(), cache, githash=own[:7])
    assert resolve_git(fork.as_uri(), cache, githash=own[:7]).commit == own
    found = resolve_git(fork.as_uri(), cache, ref="pull/7/head", upstream=repo.as_uri())
    assert (found.commit, found.location) == (pull, repo.as_uri())


def test_a_ref_is_looked_up_anew_and_offline_is_where_it_was_last(repo, cache, offline):
    resolve_git(repo.as_uri(), cache, ref="main")
    moved = commit(repo, {"a": "1"})
    assert resolve_git(repo.as_uri(), cache, ref="main").commit == moved
    shutil.rmtree(repo)
    record = resolve_git(repo.as_uri(), offline, ref="main")
    assert resolve_git(repo.as_uri(), offline, githash=moved[:8]).commit == record.commit == moved
    assert (source_tree(record, offline)[0] / "a").read_text() == "1"
    with pytest.raises(InputError, match="--offline"):
        resolve_git(repo.as_uri(), offline, ref="other")


def test_a_hash_that_was_seen_runs_no_git_and_imports_nothing_heavy(repo, cache):
    record = resolve_git(repo.as_uri(), cache, githash=head(repo)[:7])
    assert read_file(record, "kernel.cu", cache) == TEXT
    script = (
        "import json, pathlib, sys; from wheelfactory.cache import Cache;"
        "from wheelfactory.planning import modes; from wheelfactory.sources import resolve, tree;"
        "cache = Cache(pathlib.Path(sys.argv[1]));"
        "record = resolve.resolve_git(sys.argv[2], cache, githash=sys.argv[3]);"
        "print(json.dumps([resolve.read_file(record, 'kernel.cu', cache), list(sys.modules)]))"
    )
    argv = [sys.executable, "-c", script, cache.root, repo.as_uri(), head(repo)[:7]]
    text, modules = json.loads(subprocess.check_output(argv, env={**os.environ, "PATH": ""}))
    assert text == TEXT
    assert not {"requests", "httpx", "pypi_simple", "tomlkit", "filelock"} & set(modules)


def test_files_are_read_from_the_record_alone(repo, cache, empty_cache):
    (repo / "VERSION").symlink_to("docs/version.txt")
    commit(repo, {"docs/version.txt": " 2.0\n\n"})
    record = resolve_git(repo.as_uri(), cache)
    assert read_file(record, "VERSION", empty_cache) == " 2.0\n\n"
    assert read_file(record, "docs", empty_cache) is read_file(record, "x y", empty_cache) is None


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"ref": "mian"}, "Did you mean 'main'"),
        ({"ref": "--upload-pack=x"}, "not a branch"),
        ({"ref": "main:main"}, "not a branch"),
        ({"githash": "f" * 40}, "has no commit"),
        ({"githash": "abcd", "ref": "main"}, "--githash or --ref"),
    ],
)
def test_a_bad_name_is_explained(location, cache, given, message):
    with pytest.raises(InputError, match=message):
        resolve_git(location, cache, **given)


def test_a_missing_repository_is_explained(tmp_path, cache):
    with pytest.raises(BuildError, match="Check the URL"):
        resolve_git((tmp_path / "absent").as_uri(), cache)
    with pytest.raises(InputError, match="there is no"):
        resolve_git(str(tmp_path / "absent"), cache)


def test_the_latest_release_is_the_highest_final_version(repo, cache):
    with pytest.raises(InputError, match="no release tag"):
        latest_release_tag(repo.as_uri(), cache)
    for tag in ("v2.9", "v2.10", "v2.11rc1", "v2.2.1", "tool-v9.0", "20260101", "nightly"):
        git(repo, "tag", tag)
    assert latest_release_tag(repo.as_uri(), cache) == "v2.10"


def test_runs_share_a_mirror_and_carry_on_after_a_killed_fetch(repo, cache):
    with ThreadPoolExecutor() as pool:
        records = pool.map(lambda _: resolve_git(repo.as_uri(), cache), range(3))
        assert len(set(pool.map(lambda each: source_tree(each, cache)[0], records))) == 1
    for ref in (Mirror(repo.as_uri(), cache).path / "refs/seen").iterdir():
        ref.with_suffix(".lock").touch()
    assert commit(repo, {"a": "1"}) == resolve_git(repo.as_uri(), cache).commit


def test_uncommitted_changes_need_a_hash_or_dirty_and_the_clone_is_untouched(repo, cache, tmp_path):
    add_submodule(repo, make_repo(tmp_path / "library", {"a.h": "old"}), "lib")
    commit(repo, {"gone": "x", ".gitignore": "*.o\n"})
    edits = {"kernel.cu": "new", "added.cu": "x", "gone": None, "lib/a.h": "new", "junk.o": ""}
    write_files(repo, edits)
    before = snapshot(repo)
    with pytest.raises(InputError, match=r"added.cu, gone, kernel.cu, lib/a.h\n.*--dirty"):
        resolve_git(str(repo), cache)
    clean, _ = source_tree(resolve_git(str(repo), cache, githash=head(repo)), cache)
    record = resolve_git(str(repo), cache, dirty=True)
    tree, _ = source_tree(record, cache)
    assert snapshot(repo) == before
    assert (clean / "kernel.cu").read_text() == TEXT
    assert (tree / "kernel.cu").read_text() == (tree / "lib/a.h").read_text() == "new"
    assert [name for name in ("added.cu", "gone", "junk.o") if (tree / name).exists()] == [
        "added.cu"
    ]
    write_files(repo, {"lib/a.h": "newer"})
    assert record.dirty and resolve_git(str(repo), cache, dirty=True).sha256 != record.sha256


def test_our_own_output_does_not_make_a_clone_dirty(repo, cache):
    write_files(
        repo, {"wheelhouse/a.whl": "", "index/simple/index.html": "", "out/.gitignore": "*"}
    )
    assert not resolve_git(str(repo), cache, dirty=True).dirty


def test_a_shallow_clone_as_ci_makes_is_a_source(repo, cache):
    commit(repo, {"a": "1"})
    git(repo.parent, "clone", "--quiet", "--depth=1", repo.as_uri(), "shallow")
    tree, _ = source_tree(resolve_git(str(repo.parent / "shallow"), cache), cache)
    assert head(tree) == head(repo)


def test_a_folder_is_named_by_its_content(tmp_path, cache):
    folder = tmp_path / "project"
    write_files(folder, {"setup.py": "1", "build/rules.py": ""})
    record = resolve_git(str(folder), cache)
    write_files(folder, {"wheelhouse/a.whl": "", "build/lib/old.so": "", ".venv/pyvenv.cfg": ""})
    assert record.kind == "folder" and resolve_git(str(folder), cache) == record
    tree, _ = source_tree(record, cache)
    assert sorted(path.name for path in snapshot(tree)) == ["rules.py", "setup.py"]
    (folder / "setup.py").chmod(0o755)
    planned = resolve_git(str(folder), cache)
    assert planned.sha256 != record.sha256
    write_files(folder, {"setup.py": "2"})
    with pytest.raises(InputError, match="have changed since"):
        source_tree(planned, cache)
