"""What setup.sh needs to know for one mode, device and CUDA version: pins, bounds and the index."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelfactory import files
from wheelfactory.downstream.choose import Choice, Chooser
from wheelfactory.downstream.consumer import Consumer, series_limits
from wheelfactory.downstream.images.components import Components
from wheelfactory.downstream.images.git import GitPins
from wheelfactory.downstream.images.request import DEFAULT_PYTHON, Request, Variant
from wheelfactory.downstream.wishes import Wish, parse_wishes
from wheelfactory.environments.probe import Probe
from wheelfactory.errors import InputError
from wheelfactory.indexes.install_lines import Access, requirement, root_for
from wheelfactory.process import redact
from wheelfactory.sources.patches import resolve_patches
from wheelfactory.spec.manifest import RUN_BUMP, Manifest, Source
from wheelfactory.spec.provenance import SourceRecord
from wheelfactory.spec.requirements import as_constraint, read_constraints
from wheelfactory.spec.target import FRAMEWORK_PACKAGES, Framework

FORMAT = 1
FRAMEWORK_FAMILIES = {
    "torch": r"torch(vision|audio)?",
    "jax": r"jax(lib|-cuda.*)?",
    "paddle": r"paddlepaddle-gpu",
}


@dataclass(frozen=True)
class Base:
    """The base image. `facts` is None if it has no Python, or cannot be run here."""

    reference: str
    facts: Probe | None = None


@dataclass
class Planner:
    request: Request
    components: Components
    manifest: Manifest
    chooser: Chooser | None  # None: no index is in use.
    project: Path
    torch_index: str | None = None

    def plan(self, mode: str, variant: Variant, base: Base) -> dict[str, Any]:
        git = self.git.urls(mode)
        constraints = [line for line in self._constraints(mode, variant) if _name(line) not in git]
        consumer = self._consumer(variant, base, constraints)
        wishes = [self._in_mode(wish, mode, consumer) for wish in self._wishes]
        left_out = [] if variant.cuda else [wish for wish in wishes if self._needs_cuda(wish)]
        wishes = [wish for wish in wishes if wish not in left_out]
        choices = self.chooser.choose(wishes, consumer) if self.chooser else []
        if mode != "stable":  # In stable mode a bare name means the release, not the repository.
            ours = {choice.wheel.name for choice in choices}
            constraints += [f"{name} @ {url}" for name, url in git.items() if name not in ours]
        return {
            "format": FORMAT,
            "mode": mode,
            "device": variant.device,
            "cuda": variant.cuda,
            "base-image": base.reference,
            "index-flags": self._index_flags(choices),
            "wheels": [line for choice in choices for line in _lines(choice, consumer)],
            "excludes": [project for wish in left_out for project in wish.projects],
            "git": git,
            "constraints": constraints + list(map(str, series_limits(self.request.frameworks))),
            "from-base": _supplied(consumer.frameworks, base),
            "base-sites": list(
                map(str, base.facts.sites if base.facts and consumer.frameworks else ())
            ),
            "torch-backend": next(filter(None, (choice.torch_backend for choice in choices)), None),
            "torch-index": self.torch_index and redact(self.torch_index),
        }

    @cached_property
    def git(self) -> GitPins:
        by_url = {each.name for each in self.components.requirements if each.url}
        return GitPins(self.manifest, by_url, self.request.vendor)

    def _constraints(self, mode: str, variant: Variant) -> list[str]:
        paths = list(self.request.constraints)
        if mode == "stable":
            shipped = files.data_file("constraints", f"{variant.device}.txt", self.project)
            paths += [shipped] if shipped else []
        elif mode == "pinned" and self.manifest.lock.is_file():
            paths.append(self.manifest.lock)
        return sorted({*read_constraints(paths), *map(as_constraint, self.components.constraints)})

    def _consumer(self, variant: Variant, base: Base, constraints: Sequence[str]) -> Consumer:
        facts, direct = base.facts, self.components.requirements
        python = facts.python if facts else self.request.python or DEFAULT_PYTHON
        markers = {"python_version": python, "python_full_version": f"{python}.0"}
        markers |= {"platform_machine": variant.machine, "extra": ""}
        limits = [*direct, *map(Requirement, constraints)]
        consumer = Consumer(
            python=python,
            machine=variant.machine,
            glibc=facts.glibc if facts else None,
            cuda=variant.cuda,
            no_cuda=not variant.cuda,
            limits=tuple(
                each for each in limits if not each.marker or each.marker.evaluate(markers)
            ),
            preferred=tuple(each.name for each in direct if each.name in FRAMEWORK_PACKAGES),
        ).wanting(self.request.frameworks)
        if not facts or facts.cuda not in (variant.cuda, _same_major(facts, variant)):
            return consumer
        usable = (
            f for f in facts.frameworks if consumer.allowed(f).contains(f.version, prereleases=True)
        )
        return replace(consumer, frameworks=tuple(usable))

    @cached_property
    def _wishes(self) -> list[Wish]:
        """The names that were given, and the requirements that the index has our wheels for."""
        if not (chooser := self.chooser):
            return []
        named = parse_wishes(self.request.names, chooser.recipes)
        taken = {project for wish in named for project in wish.projects}
        plain = (each.name for each in self.components.requirements if not each.url)
        names = [name for name in dict.fromkeys(plain) if name not in taken]
        with ThreadPoolExecutor(8) as pool:
            listed = dict(zip(names, pool.map(chooser.catalog.wheels, names), strict=True))
        ours = [name for name in names if any(wheel.is_ours for wheel in listed[name])]
        found = parse_wishes(ours, chooser.recipes)
        return named + [replace(w, projects=(name,)) for w, name in zip(found, ours, strict=True)]

    def _in_mode(self, wish: Wish, mode: str, consumer: Consumer) -> Wish:
        if mode != "pinned":
            return replace(wish, releases_first=mode == "stable")
        source = self.manifest.source(wish.name, *wish.projects)
        if source and not source.floating:
            exact = wish.specifier & (f"=={source.version}" if source.sdist else "")
            return replace(
                wish, githash=source.commit, specifier=exact, source=self._record(source)
            )
        limits = [str(each) for each in consumer.limits if each.name in wish.projects]
        if re.search(r"\+|#sha256=", " ".join([str(wish.specifier), *limits])):  # A full pin.
            return wish
        raise InputError(
            f"pinned mode, but nothing pins {wish.name} to one source",
            f"Add [sources.{wish.name}] to manifest.toml. {RUN_BUMP}",
        )

    def _record(self, source: Source) -> SourceRecord:
        assert self.chooser
        record = SourceRecord(
            kind="sdist" if source.sdist else "git",
            location=redact(str(source.sdist or source.url)),
            commit=source.commit,
            sha256=source.sha256,
        )
        cache, folder = self.chooser.catalog.cache, self.manifest.folder
        patches = resolve_patches(source.patches, record, cache, base=folder)
        return record.model_copy(update={"patches": patches})

    def _needs_cuda(self, wish: Wish) -> bool:
        assert self.chooser
        wheels = [wheel for name in wish.projects for wheel in self.chooser.catalog.wheels(name)]
        if not wheels:
            return any(r.uses_cuda for r in self.chooser.recipes if r.name == wish.name)
        return all(wheel.cuda for wheel in wheels)

    def _index_flags(self, choices: Sequence[Choice]) -> list[str]:
        if not choices or not self.chooser:
            return []
        index, chosen = self.chooser.catalog.index, [choice.wheel.file for choice in choices]
        if index.simple_url().startswith("file:"):
            raise InputError(
                f"the index {index} is a folder, which is out of a container's reach",
                "Run `wheelfactory serve`, and give its URL to --index with --network host.",
            )
        pairs = dict.fromkeys(
            tuple(index.source_flags(f.project, root_for(index, f))) for f in chosen
        )
        return [word for pair in pairs for word in pair]


def _name(line: str) -> str:
    return canonicalize_name(Requirement(line).name)


def _lines(choice: Choice, consumer: Consumer) -> list[str]:
    pin = requirement(choice.wheel.file, Access())
    return [pin, *choice.framework_pins(consumer), *choice.companions]


def _same_major(facts: Probe, variant: Variant) -> str | None:
    """The base's CUDA, if its jax serves this variant. torch's must be the very same."""
    close = facts.cuda and variant.cuda and facts.cuda[:2] == variant.cuda[:2]
    return facts.cuda if close and "torch" not in facts.distributions else variant.cuda


def _supplied(frameworks: Sequence[Framework], base: Base) -> list[str]:
    """The base image's own framework packages, which must not be installed over."""
    names = base.facts.distributions if base.facts else ()
    patterns = [FRAMEWORK_FAMILIES[framework.name] for framework in frameworks]
    return sorted(name for name in names if any(re.fullmatch(each, name) for each in patterns))
