"""Start a recipe's folder from a project, with all that its builds have taught us."""

import contextlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from wheelfactory import files
from wheelfactory.compiler import attempts
from wheelfactory.errors import InputError
from wheelfactory.planning.guessing import guesses
from wheelfactory.planning.guessing.drafts import draft_to_keep, name_from
from wheelfactory.planning.packages import find_package
from wheelfactory.planning.source import SourceFinder, with_choices_of
from wheelfactory.sources.git import is_url
from wheelfactory.sources.tree import source_tree
from wheelfactory.spec.builds.provenance import Additions, Provenance, SourceRecord
from wheelfactory.spec.matrix import Request
from wheelfactory.spec.options import BuildOptions, RunOptions
from wheelfactory.spec.recipes.recipe import BuildConfig
from wheelfactory.wheels.reading.archive import read_wheel

HEADER = """\
# Drafted by `wheelfactory recipes new`. Still to add: `imports`, the modules that must load, and
# `smoke-test`, a script that compares a kernel with a reference on a GPU.
"""


def write_recipe(
    target: str,
    name: str | None,
    ref: str | None,
    options: BuildOptions,
    run_options: RunOptions,
) -> Path:
    """Draft a recipe for a TARGET of `build`, and return its path. None is ever replaced."""
    # The matrix's source and mode are about other packages.
    options = replace(options, githash=None, ref=ref, version=None, source=None, mode=None)
    package = find_package(target, run_options.project, None)
    if package.recipe and not package.location:
        sdist = package.distribution or package.recipe.sdist or package.name
        package = replace(package, distribution=sdist)
    package = replace(package, recipe=None)
    finder = SourceFinder(package, with_choices_of(package, options), run_options)
    source = finder.find(BuildConfig())
    tree = source_tree(source, run_options.cache)[0] / package.subdirectory

    request = Request(options, target, named=(target,))
    known = guesses.hints_for(request, source, package.subdirectory, run_options.cache)
    last = _last_build(source, package.subdirectory, run_options.out)
    if last:
        seen = [each.name for each in last.target.frameworks]
        if last.target.cuda:
            seen.append("cuda")
        asked = (*known.asked, "cuda") if last.expect.gpu_code else known.asked
        known = replace(known, seen=(*known.seen, *seen), asked=asked)
    is_git = source.kind != "sdist"
    keys = draft_to_keep(tree, source.location, source.location if is_git else None, known)
    if not is_git:
        keys["sdist"] = keys["name"] if package.location is None else source.location
    if package.subdirectory:
        keys["subdirectory"] = package.subdirectory
        if "version-file" in keys:
            keys["version-file"] = f"{package.subdirectory}/{keys['version-file']}"
    if last:
        _add_lessons(keys, last, attempts.recall(last, run_options.cache))

    if name:
        keys["name"] = name_from(name)
    path: Path = run_options.project / "recipes" / keys["name"] / "recipe.toml"
    if path.exists():
        raise InputError(f"{path} is already there", "Edit it, or choose another with --name.")
    if is_git and not is_url(source.location):
        keys["git"] = os.path.relpath(source.location, path.parent)
    files.write(path, HEADER + guesses.recipe_text(keys))
    return path


def _last_build(source: SourceRecord, subdirectory: str, wheelhouse: Path) -> Provenance | None:
    """Return the provenance of the newest wheel of this very source."""
    for path in sorted(wheelhouse.glob("*.whl"), key=os.path.getmtime, reverse=True):
        with contextlib.suppress(InputError):
            made = read_wheel(path).provenance
            if not made or made.subdirectory != subdirectory:
                continue
            if (made.source.commit, made.source.sha256) == (source.commit, source.sha256):
                return made
    return None


def _add_lessons(keys: dict[str, Any], last: Provenance, supplied: Additions) -> None:
    """Add to a draft what the user's flags added to that build, and what we supplied."""
    packages = last.added.plus(supplied)
    # NVIDIA's packages have other names and versions with another CUDA.
    of_cuda = [line for line in packages.requires if line.startswith(("nvidia-", "cuda-"))]
    lists = {
        "requires": [line for line in packages.requires if line not in of_cuda],
        "conda-packages": list(packages.conda),
        "run-requires": [line for line in last.expect.requires if line in last.added.requires],
    }
    for key, more in lists.items():
        if more:
            keys[key] = list(dict.fromkeys([*keys.get(key, []), *more]))
    if last.downloads:
        keys["allow-download"] = [each.url.partition("?")[0] for each in last.downloads]
    # A recipe's setting has one value.
    if settings := {k: v for k, v in last.config_settings.items() if isinstance(v, str)}:
        keys["config-settings"] = {**keys.get("config-settings", {}), **settings}
    if last.env:
        keys["env"] = {**keys.get("env", {}), **last.env}
    if of_cuda and last.target.cuda:
        rule = {"when": {"cuda": f"=={last.target.cuda}"}, "requires": of_cuda}
        keys["rules"] = [*keys.get("rules", []), rule]
