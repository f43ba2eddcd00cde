"""uv.lock. uv says what it holds, with `uv export`; only the lock's header is read here."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from packaging.specifiers import SpecifierSet

from wheelfactory import files, urls
from wheelfactory.cache import Cache
from wheelfactory.environments import uv
from wheelfactory.environments.uv.frameworks import Impossible
from wheelfactory.errors import InputError
from wheelfactory.resolve.packages import Package
from wheelfactory.resolve.project import Project, ProjectFiles
from wheelfactory.resolve.readers import pylock
from wheelfactory.resolve.readers.common import MAX_LOCK_BYTES, Name, Table, reading
from wheelfactory.resolve.readers.pyproject_tables import FILE_NAME, PyprojectFile
from wheelfactory.resolve.readers.uv_output import dependencies_in
from wheelfactory.resolve.readers.uv_settings import read_uv_settings
from wheelfactory.spec import documents
from wheelfactory.spec.targets.markers import applies, marker_values
from wheelfactory.spec.targets.target import Target

_PACKAGE = "\n[[package]]\n"
_IS_LOCAL = re.compile(r"(?m)^source = \{ (editable|virtual|directory) ")
_WITHOUT_HASH = re.compile(
    r'(?m)^((?:sdist = |wheels = \[| +)\{ )(?=(?:url|path) = )(?!.*hash = ")'
)
_NO_HASH = "0" * 64
_OLD_REVISION = re.compile(r"(?m)^(version = 1\n)(?:revision = [0-4]\n|(?!revision))")


class Declared(Table):
    """The extras and groups of a local project, also those that add no package."""

    provides_extras: tuple[Name, ...] = ()
    requires_dev: dict[Name, object] = {}


class LocalProject(Table):
    name: Name
    version: str = ""
    source: dict[str, str]
    default_groups: Literal["all"] | tuple[Name, ...] | None = None
    optional_dependencies: dict[Name, object] = {}
    metadata: Declared = Declared()


class Override(Table):
    name: Name


class LockManifest(Table):
    members: tuple[Name, ...] = ()
    overrides: tuple[Override, ...] = ()
    dependency_groups: dict[Name, object] = {}  # Of a root that is no package.


class Header(Table):
    version: int = 1
    requires_python: str = ""
    supported_markers: tuple[str, ...] = ()
    manifest: LockManifest = LockManifest()
    package: tuple[LocalProject, ...] = ()


def read(path: Path, selected: ProjectFiles) -> Project:
    header = _read_header(path)
    roots = _roots(header, selected.member)
    extras = {name for root in roots for name in root.metadata.provides_extras}
    extras.update(name for root in roots for name in root.optional_dependencies)
    groups = {name for root in roots for name in root.metadata.requires_dev}
    groups.update(header.manifest.dependency_groups)

    defaults = roots[0].default_groups if len(roots) == 1 else None
    default_groups: Sequence[str] | None = list(groups) if defaults == "all" else defaults
    settings = Project()
    if (beside := path.with_name(FILE_NAME)).is_file():
        # The lock does not record the names of its indexes, or how to build.
        settings = read_uv_settings(beside).project()
        pyproject = PyprojectFile.load(beside)
        if selected.member:
            pyproject = pyproject.members().get(selected.member, pyproject)
        default_groups = pyproject.default_groups  # An older uv recorded none in the lock.

    flags = ["--no-emit-project", "--no-default-groups"]
    flags += [f"--extra={name}" for name in selected.extras_among(extras)]
    flags += [f"--group={name}" for name in selected.groups_among(groups, default_groups)]
    if any(root.name == selected.member for root in roots):
        flags.append(f"--package={selected.member}")

    with reading(path):
        project = Project(
            locks=(UvLock(path, header, tuple(flags)),),
            overridden=tuple(each.name for each in header.manifest.overrides),
            requires_python=SpecifierSet(header.requires_python),
            extras=frozenset(extras),
            groups=frozenset(groups),
            members=frozenset([*header.manifest.members, *(root.name for root in roots)]),
        )
    return project.merged(settings)


def _read_header(path: Path) -> Header:
    """The top of the lock and its local projects. Parsing the rest would take most of a second."""
    top, *packages = files.read_text(path, MAX_LOCK_BYTES).split(_PACKAGE)
    text = _PACKAGE.join([top, *filter(_IS_LOCAL.search, packages)])
    header = documents.validate(Header, documents.parse_toml(text, path), path)
    if header.version != 1:
        raise InputError(f"{path} has version {header.version}", "Upgrade wheelfactory to read it.")
    return header


def _roots(header: Header, member: str | None) -> list[LocalProject]:
    """The member that was asked for, else the project beside the lock, else every member."""
    members = [each for each in header.package if each.name in header.manifest.members]
    asked = [each for each in members if each.name == member]
    beside = [each for each in header.package if "." in each.source.values()]
    return asked or beside or members


@dataclass(frozen=True)
class UvLock:
    path: Path
    header: Header
    flags: tuple[str, ...]  # For `uv export`.
    _exported: list[pylock.Pylock] = field(default_factory=list)  # One export serves all targets.
    _needs: dict[str, list[str]] = field(default_factory=dict)

    def packages(self, target: Target, cache: Cache) -> list[Package]:
        with reading(self.path):
            values = marker_values(target, SpecifierSet(self.header.requires_python))
            supported = self.header.supported_markers
            if supported and not any(applies(each, values) for each in supported):
                cause = f"{self.path} is not for Python {target.python} on {target.machine}"
                raise Impossible(cause, f"It is for: {'; '.join(supported)}")

        if not self._exported:
            text, annotated = self._export(cache)
            document = pylock.parse(documents.parse_toml(text, self.path), self.path)
            self._exported.append(pylock.Pylock(self.path, document, ProjectFiles()))
            self._needs.update(dependencies_in(annotated))

        packages = self._exported[0].packages(target, cache)
        names = {each.name for each in packages}
        local_versions = {each.name: each.version for each in self.header.package}
        return [
            replace(
                each,
                version=each.version or local_versions.get(each.name, ""),
                needs=tuple(sorted(names.intersection(self._needs.get(each.name, ())))),
            )
            for each in packages
        ]

    def _export(self, cache: Cache) -> tuple[str, str]:
        """Export as pylock.toml, and as requirements, which alone say which package needs which."""
        # The user's variables and uv.toml could add groups, or ask for another version of uv.
        variables = {k: v for k, v in uv.environment(cache).items() if not k.startswith("UV_")}
        arguments = ["export", "--frozen", "--offline", "--no-config", "--no-cache", "--no-header"]
        arguments += [f"--python={sys.executable}", *self.flags]

        # uv would download every file that has no hash, for every platform, in order to write one.
        text = files.read_text(self.path, MAX_LOCK_BYTES)
        text, unhashed = _WITHOUT_HASH.subn(rf'\1hash = "sha256:{_NO_HASH}", ', text)
        folder = self.path.resolve().parent
        with cache.scratch() as scratch:
            place = folder
            # uv reads no other name, and without a project here would look in the folders above.
            if unhashed or self.path.name != "uv.lock" or not (folder / FILE_NAME).is_file():
                # uv reads a lock without its project only from revision 5, which added the default
                # groups. Our flags name every group, so an older lock gives the same packages.
                files.write(scratch / "uv.lock", _OLD_REVISION.sub(r"\1revision = 5\n", text, 1))
                place = scratch

            def export(*flags: str) -> str:
                done = uv.run([*arguments, *flags], cache, variables=variables, cwd=place)
                if done.returncode:
                    raise self._unreadable(done.stderr)
                exported = done.stdout.replace(f'{{ sha256 = "{_NO_HASH}" }}', "{}")
                return exported.replace(str(scratch), str(folder))

            as_pylock = export("--format=pylock.toml")
            return as_pylock, export("--format=requirements.txt", "--no-hashes")

    def _unreadable(self, stderr: str) -> InputError:
        said = urls.redact(stderr[stderr.find("error: ") :].strip())
        fix = "Check --extra, --group and --package, or run `uv lock`."
        return InputError(f"uv cannot read {self.path}: {said.removeprefix('error: ')}", fix)
