"""Start a recipe's folder from a project."""

import os
from collections.abc import Callable
from pathlib import Path

import tomlkit

from wheelfactory import files
from wheelfactory.errors import InputError
from wheelfactory.planning.drafts import draft_to_keep, name_from
from wheelfactory.sources.git import is_url
from wheelfactory.sources.resolve import resolve_git
from wheelfactory.sources.tree import source_tree
from wheelfactory.spec.settings import Settings

HEADER = """\
# Drafted by `wheelfactory recipes new`. Still to add: `imports`, the modules that must load, and
# `smoke-test`, a script that compares a kernel with a reference on a GPU.
"""


def write_recipe(
    location: str, name: str | None, ref: str | None, settings: Settings, say: Callable[[str], None]
) -> Path:
    """Returns the new recipe.toml. One that is there is never replaced."""
    source = resolve_git(location, settings.cache, ref=ref)
    tree, _ = source_tree(source, settings.cache, say)
    keys = draft_to_keep(tree, source.location, git=source.location)
    keys["name"] = name_from(name) if name else keys["name"]
    path: Path = settings.project / "recipes" / keys["name"] / "recipe.toml"
    if path.exists():
        raise InputError(f"{path} is already there", "Edit it, or choose another with --name.")
    if not is_url(source.location):
        keys["git"] = os.path.relpath(source.location, path.parent)
    files.write(path, HEADER + tomlkit.dumps(keys))
    return path
