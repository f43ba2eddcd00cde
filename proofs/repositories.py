"""Throw-away git repositories, assembled from what the package index has of a project."""

import subprocess
from pathlib import Path

from wheelfactory.sources.resolve import resolve_sdist
from wheelfactory.sources.tree import source_tree
from wheelfactory.spec.settings import load_settings


def unpacked_sdist(name: str, version: str) -> Path:
    """Its folder in the cache. None of its code is run."""
    cache = load_settings().cache
    tree, _ = source_tree(resolve_sdist(name, version, cache), cache, print)
    return tree


def commit_all(folder: Path) -> str:
    """Make the folder a repository of one commit, and return its hash."""
    git = ["git", "-C", str(folder), "-c", "user.name=proof", "-c", "user.email=proof@invalid"]
    subprocess.run([*git, "init", "--quiet"], check=True)
    subprocess.run([*git, "add", "--all", "--force"], check=True)
    subprocess.run([*git, "commit", "--quiet", "--message", "Assemble"], check=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
