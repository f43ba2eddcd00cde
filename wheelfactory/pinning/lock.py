"""constraints/pinned.txt: one version of every package that pinned builds and images install."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from wheelfactory.cache import Cache
from wheelfactory.environments.packages import uv_environment, write_inputs
from wheelfactory.errors import InputError
from wheelfactory.pinning.draft import Change
from wheelfactory.planning.source import drafted_recipe, source_version
from wheelfactory.process import redact, run
from wheelfactory.sources.resolve import read_file
from wheelfactory.spec.build import parse_recipe
from wheelfactory.spec.manifest import Manifest, canonical
from wheelfactory.spec.provenance import SourceRecord
from wheelfactory.spec.pyproject import parse_pyproject
from wheelfactory.spec.recipe import BuildConfig, Facts, Recipe, all_recipes
from wheelfactory.spec.requirements import as_constraint, read_constraints, read_requirements
from wheelfactory.spec.settings import Settings
from wheelfactory.spec.target import FRAMEWORK_PACKAGES

HEADER = "# format = 1. Written by `wheelfactory bump`; state what you need in manifest.toml.\n"
# What drives every build, and what backends ask for once they run.
BASE = ("build", "setuptools", "wheel", "ninja", "packaging")
Built = tuple[Recipe | None, SourceRecord]


def resolve_lock(
    manifest: Manifest, built: Sequence[Built], settings: Settings, previous: str | None
) -> str:
    """Versions in `previous` are kept where they still fit."""
    lines = read_requirements(manifest.folder / path for path in manifest.requirement_files)
    named = [line for line in lines if line.requirement]
    pins = [entry.requirement(name) for name, entry in manifest.dependencies.items()]
    wanted = [*map(_checked, manifest.requirements), *pins]
    wanted += [str(line.requirement) for line in named if not line.constraint]
    wanted += _build_requirements(built, settings)
    bounds = [as_constraint(line) for line in named if line.constraint]
    inputs = {
        "": wanted,
        "--constraints": [*bounds, *read_constraints(settings.constraints)],
        "--overrides": pins,
        "--excludes": sorted(_left_out(manifest, settings)),
    }
    pythons = settings.python or (f"3.{sys.version_info.minor}",)
    found = _compile(inputs, min(pythons, key=Version), previous, settings.cache) if wanted else []
    return HEADER + "".join(f"{line}\n" for line in found if not Requirement(line).url)


def merge_lock(previous: str | None, pins: Iterable[str]) -> str:
    """`previous`, with these `name==version` lines in place of those for the same packages."""
    new = {_name(pin): pin for pin in pins}
    kept = [line for line in _lines(previous) if _name(line) not in new]
    return HEADER + "".join(f"{line}\n" for line in sorted([*kept, *new.values()], key=_name))


def lock_changes(before: str | None, after: str | None) -> Iterator[Change]:
    old, new = _versions(before), _versions(after)
    for name in sorted(old.keys() | new.keys()):
        if old.get(name) != new.get(name):
            summary = f"{old.get(name, 'not pinned')} -> {new.get(name, 'removed')}"
            yield Change("requirement", name, old.get(name), new.get(name), summary)


def _lines(lock: str | None) -> list[str]:
    lines = (line.partition("#")[0].strip() for line in (lock or "").splitlines())
    return [line for line in lines if "==" in line]


def _name(line: str) -> str:
    return canonical(line.partition("==")[0])


def _versions(lock: str | None) -> dict[str, str]:
    found: dict[str, list[str]] = {}
    for line in _lines(lock):
        found.setdefault(_name(line), []).append(line.partition("==")[2].partition(";")[0].strip())
    return {name: ", ".join(versions) for name, versions in found.items()}


def _checked(line: str) -> str:
    try:
        return str(Requirement(line))
    except InvalidRequirement:
        fix = "Write it like name==1.0. Files go under `requirement-files`."
        raise InputError(redact(f"{line!r} in the manifest is not a requirement"), fix) from None


def _left_out(manifest: Manifest, settings: Settings) -> set[str]:
    """What we compile, whose setup.py uv must not run, and a framework of several versions."""
    names = set(manifest.sources)
    for recipe in all_recipes(settings.project):
        names |= {
            name for each in recipe.layers for name in (each.distribution, each.sdist) if name
        }
    for framework in ("torch", "jax"):
        if len(_asked(settings, framework)) > 1:
            names |= {framework, FRAMEWORK_PACKAGES[framework]}
    return {*map(canonical, names)} - {*map(canonical, manifest.dependencies)}


def _asked(settings: Settings, key: str) -> set[str]:
    selections = (settings, *settings.include)
    return {value for each in selections for value in getattr(each, key, ())}


def _build_requirements(built: Sequence[Built], settings: Settings) -> Iterator[str]:
    used = []
    for given, record in built:
        if recipe := given or _drafted(record, settings.cache):
            used.append(config := _steps(recipe, record, settings))
            yield from (*BASE, *recipe.all_requirements())
            if config.project_requires:
                yield from _project_requirements(record, config.subdirectory, settings.cache)
    for name in sorted({name for config in used for name in config.frameworks}):
        yield _framework(name, [config for config in used if name in config.frameworks], settings)


def _steps(recipe: Recipe, record: SourceRecord, settings: Settings) -> BuildConfig:
    facts = Facts(variants=_variants(recipe, record, settings), source=record.kind)
    version = source_version(record, recipe.config(facts), settings.cache)
    return recipe.config(replace(facts, versions={"version": version}))


def _variants(recipe: Recipe, record: SourceRecord, settings: Settings) -> tuple[str, ...]:
    """Those that the settings name, else that of this sdist or of their frameworks, else one."""
    words, variants = _asked(settings, "framework"), recipe.variants.items()
    return (
        tuple(name for name, each in variants if words & {name, *each.aliases})
        or tuple(name for name, each in variants if canonical(each.sdist or "") == record.location)
        or tuple(n for n, each in variants if any(_asked(settings, f) for f in each.frameworks))
        or tuple(recipe.variants)[:1]
    )


def _framework(name: str, users: Sequence[BuildConfig], settings: Settings) -> str:
    """At the settings' version, else at the newest that a recipe defaults to."""
    defaults = filter(None, (config.default_versions.get(name) for config in users))
    version = max(_asked(settings, name) or defaults, key=Version, default=None)
    cudas = [settings.cuda[0] if settings.cuda else s.default_cuda for s in users if s.uses_cuda]
    jax = f"jax[cuda{cudas[0][:2]}]" if cudas else "jax"
    return (jax if name == "jax" else FRAMEWORK_PACKAGES[name]) + (
        _exactly(version) if version else ""
    )


def _drafted(record: SourceRecord, cache: Cache) -> Recipe | None:
    """The recipe that a build would draft. None for a repository that is no Python project."""
    if all(read_file(record, name, cache) is None for name in ("pyproject.toml", "setup.py")):
        return None
    return parse_recipe(drafted_recipe(record, cache), "project")


def _exactly(version: str) -> str:
    """A series takes its newest release. A local variant has the requirements of its release."""
    parsed = Version(version)
    return f"=={parsed.public}{'.*' * (len(parsed.release) < 3 and not parsed.is_prerelease)}"


def _project_requirements(record: SourceRecord, subdirectory: str, cache: Cache) -> list[str]:
    text = read_file(record, os.path.join(subdirectory, "pyproject.toml"), cache)
    with contextlib.suppress(InputError):  # A patch may mend it; if none does, the build says so.
        return list(map(str, parse_pyproject(text or "").requires))
    return []


def _compile(
    inputs: Mapping[str, Sequence[str]], python: str, previous: str | None, cache: Cache
) -> list[str]:
    from uv import find_uv_bin

    argv = [find_uv_bin(), "pip", "compile", "--universal", "--python-version", python, "--quiet"]
    argv += ["--python", sys.executable, "--no-header", "--no-annotate", "--output-file=lock.txt"]
    argv += ["--offline" if cache.offline else "--refresh"]
    with cache.scratch() as folder:
        (folder / "lock.txt").write_text("\n".join(_lines(previous)))
        argv += write_inputs(inputs, folder)
        done = run(argv, cwd=folder, env=uv_environment(cache), check=False)
        if done.returncode:
            raise InputError(
                f"the requirements cannot be locked:\n{redact(done.stderr.strip())}",
                "Loosen them in the manifest, or leave the lock as it is with --no-lock.",
            )
        found = (folder / "lock.txt").read_text().splitlines()
    return [line for line in found if line and not line.startswith(("#", "-"))]
