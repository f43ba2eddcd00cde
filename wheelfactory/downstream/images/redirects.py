"""One source for each package: the manifest's, else the lock's commit, in place of other URLs."""

import re
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement

from wheelfactory.downstream.images.inputs import without
from wheelfactory.downstream.images.lock import ImageLock
from wheelfactory.downstream.images.manifest_pins import ManifestPins
from wheelfactory.downstream.images.offers import ImageCatalog
from wheelfactory.errors import InputError
from wheelfactory.project import Kind, Package, Project
from wheelfactory.project.questions import name_of
from wheelfactory.spec.provenance import SourceRecord
from wheelfactory.spec.requirements import Line

_AT_COMMIT = re.compile(r"@[0-9a-f]{40}\b")


@dataclass
class Redirects:
    """It learns which packages are concerned from the project, then from each attempt to resolve.

    A source starts as a constraint. It becomes an override only if a dependency names another URL,
    since uv drops the extras of what is overridden.
    """

    manifest: ManifestPins
    lock: ImageLock
    catalog: ImageCatalog
    notices: list[str]
    sources: dict[str, SourceRecord] = field(default_factory=dict)  # The manifest's, by name.
    by_url: set[str] = field(default_factory=set)  # Somebody asked for these by a URL.
    _pins: dict[str, str] = field(default_factory=dict)  # Requirements, by name.
    _overridden: set[str] = field(default_factory=set)

    def learn_from_project(self, project: Project) -> None:
        first_with_url: dict[str, Line] = {}
        for line in project.requirements:
            name, url = name_of(line), _url(line)
            if url:
                self.by_url.add(name)
            self.redirect(name, url)
            if not url:
                continue
            first = first_with_url.setdefault(name, line)
            if name in self.sources and self.manifest.entry(name).url:
                if url != self.manifest.url(name):
                    pin = self.manifest.url(name)
                    self.notices.append(f"{line.where} asks for {url}; the manifest's {pin} wins")
            elif url != _url(first):
                raise line.error(
                    f"and {first.where} take {name} from different URLs",
                    f"Make them agree, or add [dependencies.{name}] to manifest.toml.",
                )

    def learn_from_package(self, package: Package) -> bool:
        """True if it must come from elsewhere."""
        url = f"git+{package.url}" if package.kind is Kind.GIT and not package.is_own else ""
        if url:
            self.by_url.add(package.name)
        if package.kind is Kind.FOLDER:
            return False
        return self.redirect(package.name, url)

    def learn_from_error(self, error: InputError) -> bool:
        """True if it is worth another attempt. uv names a package only in its message."""
        named = set(re.findall(r"[\w-]+", error.cause))
        about_urls = "URL" in named or "URLs" in named
        for name in sorted(named):
            if about_urls and name in self._pins and name not in self._overridden:
                self._overridden.add(name)
                self.notices.append(f"a dependency asks for {name} by another URL; the pin wins")
                return True
            if self.redirect(name, "git+" if about_urls else ""):
                return True
        return False

    def redirect(self, name: str, url: str = "") -> bool:
        """True if that is news. `url` is the one that was asked for, if any."""
        if name in self._pins:
            return False
        if self.manifest.decides(name, by_url=bool(url)):
            self._pins[name] = self._from_manifest(name)
            return True
        for locked in filter(None, map(_url, self.lock.of(name))):
            is_same = url == "git+" or _repository(url) == _repository(locked)
            if url and is_same and not _AT_COMMIT.search(url):
                self._pins[name] = f"{name} @ {locked}"
                return True
        return False

    def applied_to(self, project: Project) -> Project:
        lines = tuple(
            _by_name(line) if name_of(line) in self._pins else line for line in project.requirements
        )
        by_url = [line for line in project.constraints if _url(line)]
        constraints = [line for line in project.constraints if not _url(line)]
        constraints += without(by_url, self._pins)
        overrides = []
        for name in sorted(self._overridden):
            pin = Requirement(self._pins[name])
            for line in lines:
                if line.requirement and line.requirement.name == name:
                    pin.extras |= line.requirement.extras
            overrides.append(str(pin))
        changed = replace(project, requirements=lines, constraints=tuple(constraints))
        pins = [pin for name, pin in self._pins.items() if name not in self._overridden]
        return changed.adding(constraints=pins, overrides=overrides)

    def _from_manifest(self, name: str) -> str:
        """With a wheel from that source at hand, its metadata spares fetching the repository."""
        self.sources[name] = self.catalog.sources[name] = self.manifest.record(name)
        self.catalog.unpublished.add(name)
        if self.sources[name].commit and self.catalog.held([name]):
            return name
        return self.manifest.requirement(name)


def _url(line: Line) -> str:
    return (line.requirement and line.requirement.url) or ""


def _repository(url: str) -> str:
    """Without the ref. The @ of ssh://git@host is before the path."""
    return re.sub(r"(://[^/]*/[^@#]*).*", r"\1", url)


def _by_name(line: Line) -> Line:
    requirement = Requirement(line.text)
    requirement.url = None
    return replace(line, text=str(requirement), requirement=requirement, editable=False)
