"""The answer of `resolve`: for each package a file with its hash, or the build that makes one."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from packaging.requirements import Requirement
from packaging.version import Version

from wheelfactory.errors import NothingFitsError
from wheelfactory.resolve.choice.wheel_source import Candidate
from wheelfactory.resolve.environment import Environment
from wheelfactory.resolve.packages import File, Package
from wheelfactory.resolve.project import Project
from wheelfactory.spec.builds.provenance import SourceRecord
from wheelfactory.spec.options import BuildOptions
from wheelfactory.spec.targets.target import Target

DEFAULT_GLIBC = Version("2.28")  # What a build aims at, unless it is told otherwise.


class WheelOrigin(StrEnum):
    PUBLIC = "public"  # Another index, or a URL.
    OURS = "ours"
    BUILD = "build"
    LOCAL = "local"  # An editable folder, which stays the installer's job.


@dataclass(frozen=True)
class NamedBuild:
    """The arguments of `wheelfactory build` for a package that was named, or is in the manifest."""

    package: str
    githash: str | None = None
    version: str | None = None
    patches: tuple[str, ...] = ()
    mode: Literal["pinned", "nightly"] | None = None
    options: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class LockedPackage:
    package: Package
    origin: WheelOrigin
    why: str
    wheel: Candidate | None = None  # Ours.
    requires: tuple[Requirement, ...] = ()  # What that wheel needs on this target.
    manifest_source: SourceRecord | None = None  # It takes the place of the package's own.
    build: NamedBuild | None = None  # None: a build of the package's source, with its project.
    nearest: tuple[tuple[str, str], ...] = ()  # Wheels that do not fit: each name, and why not.

    @property
    def name(self) -> str:
        return self.package.name

    @property
    def version(self) -> str:
        """The version, with the label if the wheel is ours."""
        return self.wheel.file.version if self.wheel else self.package.version

    @property
    def file(self) -> File | None:
        """The wheel that is installed, if there is one."""
        if self.wheel:
            return File(self.wheel.file.filename, self.wheel.file.url, self.wheel.file.sha256)
        return self.package.wheels[0] if self.origin is WheelOrigin.PUBLIC else None


@dataclass(frozen=True)
class Lock:
    project: Project  # As it was resolved: for this target, with the manifest's sources.
    target: Target  # With the frameworks and the CUDA of the project's own packages.
    environment: Environment  # As it will be, also with those that our wheels bring.
    packages: tuple[LockedPackage, ...]
    build_options: BuildOptions
    index: str = ""  # Ours.
    to: str | None = None  # What --to must say to reach that index.
    left_to_installer: tuple[str, ...] = ()  # Requirements: frameworks and extras of named wheels.
    notices: tuple[str, ...] = ()

    def of(self, origin: WheelOrigin) -> list[LockedPackage]:
        return [each for each in self.packages if each.origin is origin]

    @property
    def missing(self) -> list[LockedPackage]:
        """Those that would have to be compiled."""
        return self.of(WheelOrigin.BUILD)

    @property
    def versions(self) -> dict[str, str]:
        return {each.name: each.version for each in self.packages if each.version}

    def require_wheels(self, among: Iterable[LockedPackage] | None = None) -> None:
        """Raise NothingFitsError, with the build command, if a package has no wheel."""
        missing = self.missing if among is None else list(among)
        if not missing:
            return
        lines = [f"{self.index} has no wheel of these packages for {self.environment.describe()}:"]
        for each in missing:
            lines.append(f"  {each.name} {each.version}".rstrip() + f": {each.why}")
            lines += [f"    nearest: {filename}: {why}" for filename, why in each.nearest]

        commands = dict.fromkeys(filter(None, map(self._build_command, missing)))
        fix = "Check the name, or build and publish it."
        if commands:
            fix = "Make it with: " + " && ".join(commands)
        raise NothingFitsError("\n".join(lines), fix)

    def _build_command(self, locked: LockedPackage) -> str | None:
        build, target = locked.build, self.environment.target
        if build:
            words = [build.package]
            flags = [("--githash", build.githash), ("--version", build.version)]
            flags += [("--mode", build.mode), *(("--patch", each) for each in build.patches)]
        elif self.project.files.paths:
            words = self.project.files.flags
            flags = [("--for-model", str(path)) for path in self.build_options.for_model]
        elif locked.package.has_source:
            words, flags = [locked.package.requirement], []
        else:
            return None

        flags += [
            ("--python", target.python),
            ("--platform", target.machine),
            ("--glibc", old_glibc(target)),
            ("--cuda", target.cuda),
            ("--torch", self.environment.framework_version("torch")),
            ("--jax", self.environment.framework_version("jax")),
            ("--arch", ",".join(map(str, self.environment.gpus))),
        ]
        options = build.options if build else self.build_options.option
        flags += [("--option", f"{key}={value}") for key, value in options.items()]
        for flag, value in flags:
            if value:
                words += [flag, value]

        words.append("--publish")
        if self.to:
            words += ["--to", self.to]
        return shlex.join(["wheelfactory", "build", *words])


def old_glibc(target: Target) -> str | None:
    """The target's glibc, if a build must be told of it."""
    return target.glibc if target.glibc and Version(target.glibc) < DEFAULT_GLIBC else None
