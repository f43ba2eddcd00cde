"""Versions, LFS content, passwords and limits, from the real command to the wheel and the index."""

import os
import resource
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.sources.test_lfs import CONTENT, NAME, add_lfs_file
from tests.sources.test_versions import release_and_schema
from tests.support.git import git, make_repo, write_files
from tests.support.projects import built, pure
from tests.support.sources import PASSWORD, Git, serve, with_login

pytestmark = pytest.mark.slow

SCM_PROJECT = """
project = { name = "toy", dynamic = ["version"] }
build-system.requires = ["setuptools", "setuptools-scm"]
build-system.build-backend = "setuptools.build_meta"
[tool]
setuptools = { packages = ["data"], package-data.data = ["*.bin"] }
setuptools_scm.git_describe_command = "git describe --dirty --tags --long --match v*"
"""


def test_a_clone_gives_its_own_version_and_lfs_content_once_it_has_its_history(cli, repo, tmp_path):
    add_lfs_file(repo)
    release_and_schema(repo, {"pyproject.toml": SCM_PROJECT, "data/__init__.py": ""})
    git(tmp_path, "clone", "--quiet", "--depth=1", repo.as_uri(), "clone")
    assert "git fetch --unshallow" in cli("build", "./clone", code=2).stderr

    git(tmp_path / "clone", "fetch", "--quiet", "--unshallow", "--tags")
    [row] = built(cli, "./clone")
    assert Path(row["wheel"]).name.startswith("toy-2.4.1.dev2+")
    assert zipfile.ZipFile(tmp_path / row["wheel"]).read(NAME) == CONTENT


def test_a_recipes_password_reaches_nothing_and_the_version_is_held_against_the_wheel(
    cli, cache, tmp_path
):
    repo = make_repo(tmp_path / "served/toy", pure("toy"))
    for tag in ("v1", "v2"):
        git(repo, "tag", tag)
    work, argv = tmp_path / "work", tmp_path / "work/git-argv.txt"
    spy = f'#!/bin/sh\necho "$@" >> {argv}\nexec {shutil.which("git")} "$@"\n'
    write_files(tmp_path, {"bin/git": spy})
    (tmp_path / "bin/git").chmod(0o755)
    work.mkdir()
    how = {"cwd": work, "env": {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}}
    with serve(Git, repo.parent, private=True) as server:
        url = with_login(server).replace("http", "HTTP")
        write_files(tmp_path, {"toy/recipe.TOML": f'git = "{url}/toy"\nuses-cuda = false\n'})
        [good] = built(cli, "../toy/recipe.TOML", "--version", "1", "--publish", "-v", **how)
        [bad] = built(cli, "../toy/recipe.TOML", "--version", "2", "--revision=1", code=2, **how)
    assert "builds version 1, not 2" in bad["reason"]

    assert "fetch" in argv.read_text() and list((work / "index").rglob("*.whl"))
    contents = {"output": f"{good} {bad}".encode()}
    kept = [each for each in cache.root.iterdir() if each.name != "toolchains"]
    for path in (path for top in (work, *kept) for path in top.rglob("*") if path.is_file()):
        contents[path] = path.read_bytes()
        if path.suffix == ".whl":
            with zipfile.ZipFile(path) as wheel:
                contents[path] += b"".join(map(wheel.read, wheel.namelist()))
    assert [name for name, data in contents.items() if PASSWORD.encode() in data] == []


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("wheelfactory.toml", None, "limit of 1 MiB"),
        ("manifest.toml", "a" + ".a" * 40_000 + " = 1", "64 levels"),
        ("recipes/toy/recipe.toml", f"uses-cuda = '{'x' * 900_000}'", "uses-cuda = "),
    ],
    ids=["settings", "manifest", "recipe"],
)
def test_a_file_past_a_limit_is_refused_briefly_under_a_memory_cap(tmp_path, name, text, said):
    write_files(tmp_path, {name: text or ""})
    if not text:
        os.truncate(tmp_path / name, 6 * 2**30)
    done = subprocess.run(
        [sys.executable, "-m", "wheelfactory", "plan", "toy", "--offline", "--cache-dir=cache"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29)),
    )
    assert done.returncode == 2 and name in done.stderr and said in done.stderr
    assert len(done.stderr) < 1000
