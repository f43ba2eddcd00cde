"""Throw-away git repositories, assembled from what the package index has of a project."""

import subprocess
from pathlib import Path

import pypi_simple

from wheelfactory import network
from wheelfactory.environments.uv.package_indexes import index_url
from wheelfactory.sources.resolve import resolve_sdist
from wheelfactory.sources.tree import source_tree
from wheelfactory.spec.settings import load_settings


def files_of(name: str) -> list[pypi_simple.DistributionPackage]:
    index = (index_url() or pypi_simple.PYPI_SIMPLE_ENDPOINT).rstrip("/")
    reply = network.get(f"{index}/{name}/")
    return pypi_simple.ProjectPage.from_html(name, reply.text, str(reply.url)).packages


def downloaded_wheel(name: str, version: str, folder: Path) -> Path:
    """The one for x86-64, or for any machine."""
    wheels = [each for each in files_of(name) if each.package_type == "wheel"]
    ends = ("x86_64.whl", "any.whl")
    wheel = next(
        each for each in wheels if each.version == version and each.filename.endswith(ends)
    )
    network.download(wheel.url, folder / wheel.filename)
    return folder / wheel.filename


def unpacked_sdist(name: str, version: str) -> Path:
    """Its folder in the cache. None of its code is run."""
    cache = load_settings().cache
    tree, _ = source_tree(resolve_sdist(name, version, cache), cache)
    return tree


def commit_all(folder: Path) -> str:
    """Make the folder a repository of one commit, and return its hash."""
    git = ["git", "-C", str(folder), "-c", "user.name=proof", "-c", "user.email=proof@invalid"]
    subprocess.run([*git, "init", "--quiet"], check=True)
    subprocess.run([*git, "add", "--all", "--force"], check=True)
    subprocess.run([*git, "commit", "--quiet", "--message", "Assemble"], check=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
