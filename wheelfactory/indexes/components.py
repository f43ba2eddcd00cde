"""What a wheel holds and what built it, as names and versions that `list --holds` searches."""

import json
import re
from pathlib import PurePosixPath
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from wheelfactory.wheels.reading.archive import Wheel

# auditwheel adds a hash to the name of a library that it bundles: libssl-1a2b3c4d.so.3.
_LIBRARY = re.compile(
    r"(?P<name>lib.+?)(?:-[0-9a-f]{8})?\.(?:so|a)(?:\.(?P<version>\d+(?:\.\d+)*))?"
)


class Component(NamedTuple):
    name: str
    version: str = ""  # A commit, for a submodule. Empty if it is not known.

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()

    def matches(self, wanted: Requirement) -> bool:
        """Whether it fits. An unknown version does, so a search for a flaw misses nothing."""
        if library := _LIBRARY.fullmatch(wanted.name):  # A file's name, such as libssl.so.3.
            series = f"=={library['version']}.*" if library["version"] else ""
            wanted = Requirement(library["name"] + (str(wanted.specifier) or series))
        name = canonicalize_name(PurePosixPath(self.name).name)
        if canonicalize_name(wanted.name) not in (name, name.removeprefix("lib")):
            return False
        if not wanted.specifier or not self.version:
            return True
        commits = [each.version for each in wanted.specifier if each.operator == "==="]
        if commits:
            return self.version.startswith(commits[0])
        try:
            return wanted.specifier.contains(Version(self.version), prereleases=True)
        except InvalidVersion:
            return True


def components_of(wheel: Wheel) -> list[Component]:
    """List a wheel's libraries, submodules, downloads, build requirements and compilers."""
    found = []
    for member in wheel.members:
        if library := _LIBRARY.fullmatch(PurePosixPath(member).name):
            found.append(Component(library["name"], library["version"] or ""))
    if made := wheel.provenance:
        found += [Component(path, commit) for path, commit in made.source.submodules.items()]
        for download in made.downloads:
            name = download.url.partition("?")[0].removesuffix(".git")
            found += [Component(name, commit) for commit in download.all_commits or [""]]
        builder = made.builder
        for pin in (*builder.requirements, *builder.conda, *builder.python):
            found.append(Component(*re.split("=+", pin)[:2]))
        found += [Component(name, version) for name, version in builder.compilers.items()]
    return list(dict.fromkeys(found))


def dump_components(components: list[Component]) -> bytes:
    return json.dumps({"format": 1, "components": components}).encode()


def parse_components(content: bytes | None) -> list[Component] | None:
    """Parse a stored list. None if this release cannot, and the wheel must be read."""
    try:
        document = json.loads(content or b"")
        if document["format"] == 1:
            return [Component(str(name), str(version)) for name, version in document["components"]]
    except (ValueError, LookupError, TypeError):
        pass
    return None
