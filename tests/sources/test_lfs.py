import hashlib
import os
import shutil

import pytest

from tests.support.git import add_submodule, commit, git, make_repo, write_files
from wheelfactory.errors import BuildError, InputError
from wheelfactory.sources.resolve import resolve_git
from wheelfactory.sources.tree import source_tree

CONTENT = bytes(range(256)) * 20
OID = hashlib.sha256(CONTENT).hexdigest()
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{OID}\nsize {len(CONTENT)}\n"
NAME = "data/look-up, table.bin"


def add_lfs_file(repo):
    commit(repo, {NAME: POINTER, ".gitattributes": "*.bin filter=lfs -text\n"})
    write_files(repo, {f".git/lfs/objects/{OID[:2]}/{OID[2:4]}/{OID}": CONTENT})


@pytest.mark.parametrize("way", ["URL", "clone", "clone without the content", "submodule"])
def test_the_content_is_fetched_and_the_tree_is_clean(repo, cache, tmp_path, way):
    location, name = repo.as_uri(), NAME
    if way == "submodule":
        add_lfs_file(library := make_repo(tmp_path / "library"))
        add_submodule(repo, library, "lib")
        name = f"lib/{NAME}"
    else:
        add_lfs_file(repo)
    if way == "clone":
        location = str(repo)
    elif way == "clone without the content":
        git(tmp_path, "clone", "--quiet", repo.as_uri(), "clone")
        location = str(tmp_path / "clone")
    tree, _ = source_tree(resolve_git(location, cache), cache)
    assert (tree / name).read_bytes() == CONTENT
    assert git(tree, "status", "--porcelain") == ""


def test_content_that_is_gone_is_named_and_can_be_skipped(repo, cache):
    add_lfs_file(repo)
    shutil.rmtree(repo / ".git/lfs")
    record = resolve_git(repo.as_uri(), cache)
    with pytest.raises(BuildError, match=f"Git LFS content of {NAME}"):
        source_tree(record, cache)
    tree, _ = source_tree(record, cache, skip_submodules=["data"])
    assert (tree / NAME).read_text() == POINTER


def test_without_git_lfs_the_file_is_named(repo, cache, tmp_path, monkeypatch):
    add_lfs_file(repo)
    (programs := tmp_path / "bin").mkdir()
    for name in ("git", "git-upload-pack", "sh"):
        (programs / name).symlink_to(shutil.which(name))
    monkeypatch.setitem(os.environ, "PATH", str(programs))
    with pytest.raises(InputError, match=f"{NAME}\nInstall git-lfs"):
        source_tree(resolve_git(repo.as_uri(), cache), cache)


def test_a_folder_with_a_pointer_is_refused(tmp_path, cache):
    write_files(tmp_path / "download", {NAME: POINTER})
    with pytest.raises(InputError, match=f"pointers in place of files: {NAME}"):
        source_tree(resolve_git(str(tmp_path / "download"), cache), cache)
