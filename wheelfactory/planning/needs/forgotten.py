"""Name the packages that a project imports, and does not require."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from packaging.utils import canonicalize_name

from wheelfactory.cache import Cache
from wheelfactory.planning.needs.estimate import requirements_in
from wheelfactory.sources.resolve import read_file
from wheelfactory.spec.builds.build import Build
from wheelfactory.spec.builds.providers import find_provider

# These options name another index, or include a file that may.
_OTHER_INDEX = re.compile(
    r"^\s*(-[ifrc]|--(extra-)?index-url|--find-links|--requirement|--constraint)", re.MULTILINE
)


def forgotten_requirements(build: Build, modules: Sequence[str], cache: Cache) -> list[str]:
    """Return the packages of these modules that are well known, or in the project's own list.

    A module's name alone is never taken for a package's, which could be anybody's.
    """
    providers = {module: find_provider("modules", module) for module in modules}
    names = {each.distribution(build.target.cuda) for each in providers.values() if each}
    if unknown := [module for module, provider in providers.items() if not provider]:
        listed = set(_listed(build, cache))
        names.update(name for module in unknown if (name := _package_of(module, listed)))
    return sorted(names - {*build.provenance.forgotten})


def _listed(build: Build, cache: Cache) -> Iterator[str]:
    """Yield the names in requirements.txt, which research code keeps in place of metadata."""
    for folder in {"", build.config.subdirectory}:
        path = posixpath.join(folder, "requirements.txt")
        text = read_file(build.provenance.source, path, cache) or ""
        # A package from elsewhere may have a stranger's namesake on the index.
        if not _OTHER_INDEX.search(text):
            listed = requirements_in(text.splitlines())
            yield from (canonicalize_name(each.name) for each in listed if not each.url)


def _package_of(module: str, names: set[str]) -> str | None:
    """The module's own name, else the only one that holds it, as dm-tree and pyzmq do."""
    name = canonicalize_name(module)
    if name in names:
        return name
    alike = [each for each in names if re.search(rf"(^|^py|-){re.escape(name)}(-|$)", each)]
    return alike[0] if len(alike) == 1 else None
