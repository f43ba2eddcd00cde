"""A wheel under examination, with what it is held to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelfactory.cache import Cache
from wheelfactory.environments.confinement.sandbox import Executor
from wheelfactory.environments.uv.frameworks import FrameworkFinder
from wheelfactory.spec.builds.provenance import Expectations
from wheelfactory.spec.targets.target import Target
from wheelfactory.wheels.reading import layout
from wheelfactory.wheels.reading.archive import Wheel
from wheelfactory.wheels.reading.binaries import Binary, unpack_binaries
from wheelfactory.wheels.reading.infer import Hints, infer_expectations, infer_target, stated_cuda
from wheelfactory.wheels.verification.loading import Loader, Loading


@dataclass(frozen=True)
class Subject:
    wheel: Wheel
    binaries: Sequence[Binary]
    target: Target
    expect: Expectations

    @property
    def built_by_us(self) -> bool:
        return bool(self.wheel.provenance and not self.wheel.provenance.adopted)

    @property
    def extensions(self) -> list[str]:
        return list(dict.fromkeys(binary.module for binary in self.binaries if binary.module))

    @property
    def modules(self) -> list[str]:
        """The modules that must import: as stated, else its packages and extensions."""
        if self.expect.imports:
            return list(self.expect.imports)
        packages = layout.packages(self.wheel, self.extensions)
        return list(dict.fromkeys([*packages, *self.extensions]))

    @property
    def conflicts(self) -> list[Requirement]:
        """The wheel's requirements that the target's framework does not satisfy."""
        versions = {each.package: each.version for each in self.target.frameworks}
        return [
            each
            for each in self.active_requirements
            if (version := versions.get(canonicalize_name(each.name)))
            and not each.specifier.contains(version, prereleases=True)
        ]

    @property
    def active_requirements(self) -> list[Requirement]:
        return self.wheel.requirements_on(self.target)

    @property
    def needed(self) -> list[str]:
        """The sonames that its binaries link."""
        return sorted({name for binary in self.binaries for name in binary.needed})

    def load(self, loader: Loader, run_its_code: bool = True) -> Loading:
        needed = self.needed
        roots_first = sorted(self.binaries, key=lambda binary: binary.name in needed)
        loadable = [
            binary
            for binary in roots_first
            if binary.machine == self.target.machine and (binary.needed or not binary.is_program)
        ]
        return loader.load(
            binaries={binary.member: binary.is_program for binary in loadable},
            needed=needed,
            frameworks=[framework.name for framework in self.target.frameworks],
            imports=[*self.expect.preload, *self.modules] if run_its_code else [],
            commands=list(layout.commands(self.wheel).values()) if run_its_code else [],
        )


def with_exact_frameworks(
    subject: Subject, hints: Hints, cache: Cache, executor: Executor
) -> Subject:
    """Look up the build that a flag, a label or a requirement names only loosely."""
    wheel, target = subject.wheel, subject.target
    recorded = wheel.provenance.target.frameworks if wheel.provenance else ()
    loose = [each for each in target.frameworks if each not in recorded and "+" not in each.version]
    if not loose or executor.supplies_framework:
        return subject
    asked = hints.target.cuda
    if not asked and not wheel.provenance:
        asked = stated_cuda(wheel, subject.binaries)
    exact = FrameworkFinder(cache, executor.torch_index).exact(
        target.model_copy(update={"frameworks": tuple(loose)}), any_minor="." not in (asked or "")
    )
    return replace(subject, target=target.updated(exact))


def examine(wheel: Wheel, folder: Path, hints: Hints) -> Subject:
    """Unpack the binaries into `folder`, and settle the target."""
    binaries = unpack_binaries(wheel, folder)
    target = infer_target(wheel, binaries, hints)
    return Subject(wheel, binaries, target, infer_expectations(wheel, binaries, hints))
