"""A wheel under examination, with what it is held to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelfactory.cache import Cache
from wheelfactory.environments.packages import Installer
from wheelfactory.environments.probe import cuda_of
from wheelfactory.environments.sandbox import Executor
from wheelfactory.spec.provenance import Expectations
from wheelfactory.spec.target import Framework, Target, cuda_tag
from wheelfactory.wheels.archive import Wheel, installed_path
from wheelfactory.wheels.binaries import Binary, unpack_binaries
from wheelfactory.wheels.infer import Hints, infer_expectations, infer_target, stated_cuda
from wheelfactory.wheels.loading import Loader, Loading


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
    def modules(self) -> list[str]:
        """Those that must import: as stated, else its extensions, else its top-level packages."""
        extensions = [binary.module for binary in self.binaries if binary.module]
        return list(self.expect.imports or extensions or self._top_level())

    @property
    def conflicts(self) -> list[Requirement]:
        """Its requirements that the target's framework does not satisfy."""
        versions = {each.package: each.version for each in self.target.frameworks}
        return [
            each
            for each in self.active_requirements
            if (version := versions.get(canonicalize_name(each.name)))
            and not each.specifier.contains(version, prereleases=True)
        ]

    @property
    def active_requirements(self) -> list[Requirement]:
        return self.wheel.requirements_on(self.target.python, self.target.machine)

    def load(self, loader: Loader, run_its_code: bool = True) -> Loading:
        needed = {name for binary in self.binaries for name in binary.needed}
        roots_first = sorted(self.binaries, key=lambda binary: binary.name in needed)
        return loader.load(
            binaries={
                str(binary.installed or binary.member): binary.is_program
                for binary in roots_first
                if (binary.needed or not binary.is_program)
                and binary.machine == self.target.machine
            },
            needed=sorted(needed),
            frameworks=[framework.name for framework in self.target.frameworks],
            imports=[*self.expect.preload, *self.modules] if run_its_code else [],
        )

    def _top_level(self) -> list[str]:
        paths = [str(path) for path in map(installed_path, self.wheel.members) if path]
        names = (
            p.removesuffix("/__init__.py").removesuffix(".py") for p in paths if p[-3:] == ".py"
        )
        return sorted(set(filter(str.isidentifier, names)) - {"setup", "test", "tests"})


def with_exact_frameworks(
    subject: Subject, hints: Hints, cache: Cache, executor: Executor
) -> Subject:
    """Look up the build that a flag, a label or a requirement names only loosely."""
    wheel, target = subject.wheel, subject.target
    recorded = wheel.provenance.target.frameworks if wheel.provenance else ()
    labelled = None if wheel.provenance else stated_cuda(wheel, subject.binaries)
    found, cuda = [], target.cuda
    for framework in target.frameworks:
        if not (executor.supplies_framework or framework in recorded or "+" in framework.version):
            installer = Installer(target.model_copy(update={"frameworks": ()}), cache)
            framework, cuda = _look_up(installer, framework, hints.cuda or labelled or "")
        found.append(framework)
    return replace(
        subject, target=target.model_copy(update={"frameworks": tuple(found), "cuda": cuda})
    )


def _look_up(installer: Installer, loose: Framework, asked: str) -> tuple[Framework, str | None]:
    """With the CUDA that it brings. torch is PyPI's if that has a CUDA that fits."""
    series = ".*" * (loose.version.count(".") < 2)
    locked = dict(
        line.split("==") for line in installer.lock([f"{loose.package}=={loose.version}{series}"])
    )
    version, own, cuda = locked[loose.package], cuda_of(locked), installer.target.cuda
    if loose.name != "torch" or not own or not cuda or "+" in version:
        return Framework(name=loose.name, version=version), cuda
    fits = own == asked if "." in asked else own[:2] == cuda[:2]
    exact = version if fits else f"{version}+{cuda_tag(cuda)}"
    return Framework(name=loose.name, version=exact), own if fits else cuda


def examine(wheel: Wheel, folder: Path, hints: Hints) -> Subject:
    """Unpack the binaries into `folder`, and settle the target."""
    binaries = unpack_binaries(wheel, folder)
    target = infer_target(wheel, binaries, hints)
    return Subject(wheel, binaries, target, infer_expectations(wheel, binaries, hints))
