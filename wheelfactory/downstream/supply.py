"""A project's complete set of wheels for one environment, and the files that pin it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import tomlkit

from wheelfactory import urls
from wheelfactory.downstream.choose import Choice, Chooser, NothingFitsError, target_keywords
from wheelfactory.downstream.environment import Environment
from wheelfactory.downstream.formats import Format, Pins, toml_array
from wheelfactory.downstream.supplier import Adjust, Origin, Row, Supplier
from wheelfactory.errors import InputError
from wheelfactory.project import Kind, Project, Resolution
from wheelfactory.spec.settings import Settings
from wheelfactory.spec.target import Target

__all__ = ["Origin", "ProjectPins", "Row", "complete", "supply"]


def supply(
    project: Project,
    environment: Environment,
    chooser: Chooser | None,
    settings: Settings,
    prefer: Mapping[str, str] | None = None,
    adjust: Adjust | None = None,
) -> "ProjectPins":
    """Resolve a project, and find a wheel for each package, direct or not.

    The environment's frameworks and CUDA are limits. `adjust` may narrow the choice of our wheels.
    """
    supplier = Supplier(project, chooser, settings, adjust, prefer or {})
    return complete(supplier, supplier.resolve(environment), environment)


def complete(supplier: Supplier, resolution: Resolution, base: Environment) -> "ProjectPins":
    """What our wheels require joins the set, and may need wheels of ours in turn."""
    while True:
        rows, environment = supplier.rows(resolution, base)
        larger = supplier.completed(rows, environment)
        if larger is None or len(larger.packages) == len(rows):
            return ProjectPins(supplier, resolution, environment, tuple(rows))
        resolution = larger


@dataclass(frozen=True)
class ProjectPins:
    supplier: Supplier
    resolution: Resolution
    environment: Environment
    rows: tuple[Row, ...]

    @property
    def target(self) -> Target:
        return self.environment.target

    def of(self, origin: Origin) -> list[Row]:
        return [row for row in self.rows if row.origin is origin]

    def require_wheels(self) -> None:
        """Raise, with the build command, if any package would have to be compiled."""
        missing = self.of(Origin.BUILD)
        if not missing:
            return
        cause = f"these packages have no wheel for {self.environment.describe()}:"
        for row in missing:
            cause += f"\n  {row.package.name} {row.package.version}: {row.why}"
            if self.supplier.chooser:
                wanted = self.supplier.wanted(row.package)
                for wheel, reasons in self.supplier.chooser.nearest(wanted, self.environment, 1):
                    reasons = reasons or "it was built against other versions"
                    cause += f"\n    nearest: {wheel.file.filename}: {reasons}"
        settings = self.supplier.settings
        keywords: dict[str, Any] = {"requirements": settings.requirements}
        keywords |= {"extra": settings.extra, "group": settings.group}
        keywords |= target_keywords(self.environment)
        keywords["option"] = [f"{key}={value}" for key, value in settings.option.items()]
        keywords["for_model"] = settings.for_model
        to = self.supplier.chooser.catalog.index.named_as if self.supplier.chooser else None
        raise NothingFitsError(cause, None, keywords if settings.requirements else None, to)

    def text(self, kind: Format) -> str:
        writers = {
            Format.REQUIREMENTS: self.requirements,
            Format.PYLOCK: self.pylock,
            Format.UV: self.uv,
        }
        if kind not in writers:
            cause = f"a project cannot be pinned in the format {kind}"
            raise InputError(cause, "Choose requirements, pylock or uv.")
        self.require_wheels()
        return writers[kind]()

    def line(self, row: Row) -> str:
        """One line of a requirements file, with hashes. Empty for a package without a wheel."""
        return " ".join(self._words(row))

    def requirements(self) -> str:
        lines = [f"# For {self.environment.describe()}."]
        lines += [" \\\n    ".join(self._words(row)) for row in self.rows if row.file]
        # pip takes no folder in a file that has hashes.
        lines += [f"# Install afterwards: -e {row.package.folder}" for row in self.of(Origin.LOCAL)]
        return "\n".join(lines)

    def pylock(self) -> str:
        lock: dict[str, Any] = {"lock-version": "1.0", "created-by": "wheelfactory"}
        lock["requires-python"] = f"=={self.target.python_version}.*"
        lock["environments"] = [self._marker]
        lock["packages"] = []
        for row in self.rows:
            entry: dict[str, Any] = {"name": row.package.name}
            if row.file:
                entry["version"] = row.version
                entry["wheels"] = [
                    {"name": file.filename, "url": file.url, "hashes": {"sha256": file.sha256}}
                    for file in row.package.wheels or [row.file]
                    if file.sha256
                ]
            else:
                entry["directory"] = {"path": str(row.package.folder), "editable": True}
            lock["packages"].append(entry)
        return tomlkit.dumps(lock).strip()

    def uv(self) -> str:
        """A pyproject.toml that `uv sync` takes as it is, or whose tables go into another."""
        others = {}
        for row in self.rows:
            if row.origin is Origin.LOCAL:
                others[row.package.name] = row.package.requirement
            elif row.file and not _is_published(row):
                by_url = f"{row.package.name} @ {row.file.hashed_url}"
                others[row.package.name] = (
                    row.package.requirement if _is_by_version(row) else by_url
                )
        settings = [f"environments = {toml_array([self._marker])}"]
        if self._overruled:
            url_of = {row.package.name: row.file.hashed_url for row in self.rows if row.file}
            pins = [others.get(name) or f"{name} @ {url_of[name]}" for name in self._overruled]
            settings.append(f"override-dependencies = {toml_array(pins)}")
        head = ['name = "pins"', 'version = "0"']
        head.append(f'requires-python = "=={self.target.python_version}.*"')
        return self._published.uv(list(others.values()), settings, head)

    def advice(self, kind: Format) -> list[str]:
        """What the machine that installs needs besides the output."""
        notes = self._published.advice(kind) if self.supplier.chooser else []
        if kind is Format.PYLOCK and self._published.access.username:
            notes = ["pylock.toml holds no login. pip and uv take it from ~/.netrc."]
        if unpublished := [r.package.name for r in self.of(Origin.OURS) if not _is_published(r)]:
            notes.append(f"Not published, so pinned by their paths here: {', '.join(unpublished)}.")
        if lacking := [row.package.name for row in self.rows if _lacks_token(row, kind)]:
            notes.append(
                f"The token in the URL of {', '.join(lacking)} is left out. To install without "
                "wheelfactory, write it as ${VARIABLE} in the project, and pin in the format "
                "`requirements`."
            )
        if kind is Format.REQUIREMENTS and self._overruled:
            names = ", ".join(self._overruled)
            notes.append(f"Install with --no-deps: a package asks for another source of {names}.")
        if kind is Format.REQUIREMENTS and (local := self.of(Origin.LOCAL)):
            folders = " ".join(f"-e {row.package.folder}" for row in local)
            notes.append(f"Afterwards run: pip install --no-deps {folders}")
        return notes

    def _words(self, row: Row) -> list[str]:
        """Only the default index is asked by version, so no other can be mistaken for it."""
        if row.file is None:
            return []
        if _is_by_version(row):
            hashes = [f"--hash=sha256:{each.sha256}" for each in row.package.wheels if each.sha256]
            return [row.package.requirement, *hashes]
        url = row.file.url
        url = self._published.with_login(url) if _is_published(row) else self.with_variables(url)
        return [f"{row.package.name} @ {url}", f"--hash=sha256:{row.file.sha256}"]

    def with_variables(self, url: str) -> str:
        """With the `${VARIABLE}` login that the project's own files give that host."""
        project = self.supplier.project
        texts = [line.text for line in (*project.options, *project.requirements)]
        for scheme, login, host in re.findall(
            r"(https?://)([^/\s]*\$\{\w+\}@)([^/\s]+)", " ".join(texts)
        ):
            if urls.origin(url) == urls.origin(scheme + host):
                return url.replace("://", f"://{login}", 1)
        return url

    @property
    def _marker(self) -> str:
        target = self.target
        machine = f"sys_platform == 'linux' and platform_machine == '{target.machine}'"
        return f"{machine} and python_version == '{target.python_version}'"

    @cached_property
    def _published(self) -> Pins:
        assert self.supplier.chooser
        choices = [row.choice for row in self.rows if row.choice and _is_published(row)]
        # The set is complete, so no wheel brings a framework of its own.
        plain = [Choice(choice.wheel) for choice in choices]
        return Pins(self.supplier.chooser.catalog.index, plain, self.environment)

    @cached_property
    def _overruled(self) -> list[str]:
        """Packages of the set that some wheel's metadata wants otherwise. Installers object."""
        names = self.supplier.project.overridden_names
        for _, requirement in self.supplier.requirements_of_ours(self.rows, self.environment):
            if requirement.url:
                names.add(requirement.name)
        return sorted(names & {row.package.name for row in self.rows})


def _is_published(row: Row) -> bool:
    return bool(row.choice and not row.choice.wheel.path)


def _lacks_token(row: Row, kind: Format) -> bool:
    """Whether a pin's URL cannot work as it is. Only a requirements file has variables."""
    if not row.file or (_is_by_version(row) and kind is not Format.PYLOCK):
        return False
    has_variable = "${" in row.file.url and kind is Format.REQUIREMENTS
    return urls.needs_url_secrets(row.file.url) and not has_variable


def _is_by_version(row: Row) -> bool:
    package = row.package
    return row.origin is Origin.PUBLIC and package.kind is Kind.INDEX and package.index is None
