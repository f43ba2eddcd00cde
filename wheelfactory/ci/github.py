"""A GitHub Actions matrix of the missing wheels. Builds that share kernels share a job."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from wheelfactory.errors import InputError
from wheelfactory.planning.plan import Item, in_order
from wheelfactory.process import redact
from wheelfactory.spec.build import Build
from wheelfactory.spec.manifest import Manifest, find_manifest
from wheelfactory.spec.matrix import Request
from wheelfactory.spec.settings import Settings

RUNNERS = {"x86_64": "ubuntu-latest", "aarch64": "ubuntu-24.04-arm"}
MAX_JOBS = 256


def matrix(items: list[Item], settings: Settings, config: Path | None = None) -> dict[str, Any]:
    families: dict[tuple[str, str], list[tuple[Request, Build]]] = {}
    for item in in_order(items):
        assert item.build
        families.setdefault(item.build.family, []).append((item.request, item.build))
    if len(families) > MAX_JOBS:
        raise InputError(
            f"the matrix has {len(families)} jobs, and GitHub runs at most {MAX_JOBS}",
            "Plan a few packages at a time, or build on a cluster with --ray.",
        )
    manifest, seen = find_manifest(settings.manifest, settings.project), Counter[str]()
    jobs = []
    for members in families.values():
        request, build = members[0]
        seen[name := _name(build)] += 1
        pythons = [each.target.python for _, each in members]
        jobs.append(
            {
                "name": name if seen[name] == 1 else f"{name} ({seen[name]})",
                "args": [*_words(request, build, pythons, manifest), *_flag("config", config)],
                "runner": RUNNERS[build.target.machine],
            }
        )
    return {"include": jobs}


def _name(build: Build) -> str:
    """The workflow names a job's cache after it, so it holds neither commit nor Pythons."""
    target = build.target
    options = [f"{key}={value}" for key, value in build.provenance.options.items()]
    words = [build.recipe.name, *build.variants, target.channel, target.machine, *options]
    return redact(" ".join(words))


def _words(
    request: Request, build: Build, pythons: Sequence[str], manifest: Manifest | None
) -> Iterator[str]:
    """With --no-matrix, these alone say what to build: no [[include]] or [[exclude]] interferes."""
    settings, provenance = request.settings, build.provenance
    yield from (redact(request.package), "--no-matrix")
    values = {
        **_source(settings, build, manifest),
        "source": settings.source and redact(settings.source),
        "python": ",".join(pythons),
        **_target(request, build),
        "framework": provenance.variant,
        "revision": settings.revision,
        "debug-info": settings.debug_info,
        "toolchain": settings.toolchain != "conda" and settings.toolchain,
    }
    for key in ("mode", "manifest", "label", "builder", "dirty"):
        values[key] = _given(settings, key) and getattr(settings, key)
    for name, value in values.items():
        yield from _flag(name, value)
    yield from _each("patch", (_patch(spec, settings) for spec in settings.patch))
    yield from _each("option", map("=".join, provenance.options.items()))
    yield from _each("env", map("=".join, provenance.env.items()))
    yield from _each("constraints", settings.constraints * _given(settings, "constraints"))


def _source(settings: Settings, build: Build, manifest: Manifest | None) -> dict[str, object]:
    """Fix what floats, except where a flag would set aside a manifest's entry and its patches."""
    source, recipe = build.provenance.source, build.recipe
    by_flag = settings.githash or settings.ref or settings.version or settings.source
    entry = manifest.source(recipe.name, *recipe.aliases) if manifest and not by_flag else None
    if entry and (entry.patches or entry.live_patches or entry.upstream or entry.sdist):
        return {}
    if settings.version:
        return {"version": settings.version}
    if source.kind == "sdist" and source.location == build.config.sdist:
        return {"version": source.version}
    return {"githash": None if source.dirty else source.commit}


def _target(request: Request, build: Build) -> dict[str, object]:
    """As resolved, since a runner has another active environment. An image speaks for itself."""
    settings, target = request.settings, build.target
    versions: dict[str, str | None] = {each.name: each.version for each in target.frameworks}
    if build.provenance.builder.supplies_framework:
        versions = {"torch": request.torch, "jax": request.jax}
    return {
        **{name: versions.get(name) for name in ("torch", "jax")},
        "cuda": target.cuda,
        "arch": ",".join(target.archs),
        "platform": target.machine,
        "glibc": target.glibc,
        "match": settings.match,
        "base-image": settings.base_image,
    }


def _patch(spec: str, settings: Settings) -> str:
    """wheelfactory.toml names patches from its own folder, and a flag from the current one."""
    path = settings.project / spec
    beside = settings.origins.get("patch") != "command line" and path.is_file()
    return os.path.relpath(path) if beside else redact(spec)


def _given(settings: Settings, key: str) -> bool:
    """Whether a job would lack the setting, since wheelfactory.toml is not where it came from."""
    return settings.origins.get(key, "").startswith(("command line", "WHEELFACTORY_"))


def _flag(name: str, value: object) -> list[str]:
    if not value:
        return []
    return [f"--{name}"] if value is True else [f"--{name}", str(value)]


def _each(name: str, values: Iterable[object]) -> Iterator[str]:
    for value in values:
        yield from _flag(name, value)
