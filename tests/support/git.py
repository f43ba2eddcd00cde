"""Small real git repositories. `repo.as_uri()` is a remote; the path itself is a local clone."""

import os
import subprocess
from pathlib import Path

DATE = "2026-01-14T09:30:00Z"


def git(repo, *words, date=DATE):
    """Run git in `repo`, free of the machine's settings, and return what it printed."""
    done = subprocess.run(
        ["git", "-c", "protocol.file.allow=always", *map(str, words)],
        cwd=repo,
        env={
            **os.environ,
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            **dict.fromkeys(["GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"], "test"),
            **dict.fromkeys(["GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL"], "test@example.invalid"),
            "GIT_AUTHOR_DATE": date,
            "GIT_COMMITTER_DATE": date,
        },
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def write_files(folder, files):
    """`files` maps a path to its text or bytes, or to None, which deletes it."""
    for name, content in files.items():
        path = Path(folder, name)
        if content is None:
            path.unlink()
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())


def commit(repo, files=None, message="Change", date=DATE):
    """Write `files`, commit everything, and return the full hash."""
    write_files(repo, files or {})
    git(repo, "add", "--all", "--force")
    git(repo, "commit", "--quiet", "--allow-empty", "-m", message, date=date)
    return head(repo)


def make_repo(folder, files=None):
    """A repository on branch `main`, with one commit of `files` and whatever `folder` holds."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "--quiet", "--initial-branch=main")
    commit(folder, files, "Start")
    return folder


def head(repo, ref="HEAD"):
    return git(repo, "rev-parse", ref)


def commit_on(repo, ref, files, start="main"):
    """Point `ref`, such as refs/heads/fix or refs/pull/7/head, at a new commit over `start`."""
    git(repo, "checkout", "--quiet", "--detach", start)
    made = commit(repo, files, f"Change {ref}")
    git(repo, "update-ref", ref, made)
    git(repo, "checkout", "--quiet", "main")
    return made


def add_submodule(repo, submodule, path, url=None):
    """Commit the repository `submodule` at `path`. `url` is what .gitmodules says of it."""
    git(repo, "submodule", "--quiet", "add", Path(submodule).as_uri(), path)
    if url:
        git(repo, "config", "--file", ".gitmodules", f"submodule.{path}.url", url)
    return commit(repo, message=f"Add {path}")
