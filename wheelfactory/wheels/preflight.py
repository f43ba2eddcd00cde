"""Find out before compiling that a required binary wheel cannot load beside the framework."""

from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelfactory.cache import Cache
from wheelfactory.environments.place import Place
from wheelfactory.environments.runtime import Runtime, clean_runtime
from wheelfactory.errors import CheckError
from wheelfactory.spec.target import Target
from wheelfactory.wheels import libraries
from wheelfactory.wheels.checks import symbols
from wheelfactory.wheels.loading import Loader
from wheelfactory.wheels.report import Finding


def preflight(
    requirements: Sequence[str],
    target: Target,
    cache: Cache,
    place: Place = Place(),  # noqa: B008
    *,
    find_links: Sequence[Path] = (),
    only: Sequence[str] = ("*",),
) -> None:
    """Raise CheckError if a library of `requirements` needs more than an installed one has.

    Nothing is imported, so only that kind of fault is certain: packages load other libraries and
    symbols by hand. `only` holds globs over the paths of the libraries that matter.
    """
    names = {canonicalize_name(Requirement(line).name) for line in requirements}
    if not (names := names - {framework.package for framework in target.frameworks}):
        return
    with (
        cache.scratch() as folder,
        clean_runtime(
            None, target, requirements, cache, place=place, find_links=find_links, share=[folder]
        ) as runtime,
    ):
        loading = Loader(runtime, folder).load(distributions=sorted(names))
    traces = [t for t in loading.traces or () if libraries.matches(loading.short(t.path), only)]
    found = [each for trace in traces for each in symbols.too_old(loading, trace, target)]
    if found:
        text = "\n".join(map(str, dict.fromkeys(found)))
        raise CheckError("a required wheel cannot load on this target", text)


def check_installed(runtime: Runtime, path: str, target: Target, folder: Path) -> list[Finding]:
    """The symbol check for a library at `path` under site-packages. The runtime shares `folder`."""
    frameworks = [framework.name for framework in target.frameworks]
    loading = Loader(runtime, folder).load(binaries={path: False}, frameworks=frameworks)
    if loading.traces is None:
        raise CheckError(f"{path} could not be checked: {loading.death}", "Check that it exists.")
    return list(symbols.unresolved(loading, target))
