"""The recipe that a project without one is built by: drafted, cached, and corrected by builds."""

import contextlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from wheelfactory import files
from wheelfactory.cache import Cache
from wheelfactory.errors import InputError
from wheelfactory.planning import drafts
from wheelfactory.planning.drafts import Knowledge
from wheelfactory.spec.build import Build
from wheelfactory.spec.matrix import Request
from wheelfactory.spec.provenance import SourceRecord

FLAGS = {"torch": ("torch",), "jax": ("jax",), "cuda": ("cuda", "arch")}


def drafted_recipe(
    source: SourceRecord,
    cache: Cache,
    subdirectory: str = "",
    known: Knowledge | None = None,
) -> str:
    """The text of a recipe.toml."""
    knowledge = known or Knowledge(seen=seen_in_use(source, subdirectory, cache))

    def make() -> str:
        from wheelfactory.sources.tree import source_tree  # Only a first plan needs the tree.

        project = source_tree(source, cache)[0] / subdirectory
        if not project.is_dir():
            raise InputError(f"{source.location} has no folder {subdirectory}", "Check the name.")
        if source.kind == "sdist" and (absent := drafts.absent_sources(project)):
            raise InputError(
                f"the sdist of {source.location} is incomplete: it lacks {', '.join(absent[:3])}",
                "Build it from its repository: NAME @ git+URL@TAG",
            )
        return recipe_text(drafts.draft(project, source.location, knowledge))

    key = [*_identity(source, subdirectory), asdict(knowledge), drafts.REVISION]
    return Cache(cache.root).remember("a drafted recipe", key, make)


def recipe_text(keys: dict[str, Any]) -> str:
    import tomlkit  # Slow to import.

    return tomlkit.dumps(keys)


def knowledge_of(request: Request, source: SourceRecord, subdirectory: str) -> Knowledge:
    settings = request.settings
    return Knowledge(
        asked=asked_by_flags(request),
        seen=seen_in_use(source, subdirectory, settings.cache),
        given_variables=tuple(sorted(settings.env)),
    )


def asked_by_flags(request: Request) -> tuple[str, ...]:
    """A flag speaks of the package that it is given with. A matrix, of those that it fits."""
    settings = request.settings
    if request.package not in settings.packages:
        return ()
    asked = []
    for name, keys in FLAGS.items():
        is_given = any(settings.is_flag(key) for key in keys)
        # Beside several packages, --torch is the version for those that use torch.
        if is_given and (name == "cuda" or len(settings.packages) == 1):
            asked.append(name)
    return tuple(asked)


def seen_in_use(source: SourceRecord, subdirectory: str, cache: Cache) -> tuple[str, ...]:
    with contextlib.suppress(OSError, ValueError):
        return tuple(json.loads(_notes(source, subdirectory, cache).read_text()))
    return ()


def learn(build: Build, uses: str, cache: Cache) -> None:
    """Note what a build showed its guess to lack, so that the next plan has it."""
    source, subdirectory = build.provenance.source, build.provenance.subdirectory
    seen = sorted({*seen_in_use(source, subdirectory, cache), uses})
    files.write(_notes(source, subdirectory, cache), json.dumps(seen))


def _notes(source: SourceRecord, subdirectory: str, cache: Cache) -> Path:
    return cache.folder("lookups") / f"uses-{files.digest(_identity(source, subdirectory))[:20]}"


def _identity(source: SourceRecord, subdirectory: str) -> list[object]:
    return [source.commit, source.sha256, [patch.sha256 for patch in source.patches], subdirectory]


def describe(build: Build) -> str:
    """The guess, in one line."""
    return f"{build.recipe.name} has no recipe; {summary(build)}"


def summary(build: Build) -> str:
    config = build.config
    words: list[str] = list(config.frameworks)
    if config.gpu_code:
        words.append("CUDA kernels")
    else:
        words.append("CUDA, with no kernels" if config.uses_cuda else "no CUDA")
    words += [f"{name}={value}" for name, value in config.env.items()]
    return f"guessed: {', '.join(words)}"


def unused_flags(request: Request, build: Build) -> list[str]:
    """Those that were given for this package alone, of whose subject its source has no trace."""
    settings = request.settings
    used: set[str] = set(build.config.frameworks)
    if build.config.uses_cuda:
        used.add("cuda")
    unused = [name for name in asked_by_flags(request) if name not in used]
    keys = [key for name in unused for key in FLAGS[name] if key in settings.origins]
    return [f"--{key}" for key in keys] if len(settings.packages) == 1 else []
