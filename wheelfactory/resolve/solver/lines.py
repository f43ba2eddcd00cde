"""Narrow a project's lines to one target, and hold a lock or uv's answer to them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelfactory.cache import Cache
from wheelfactory.errors import InputError
from wheelfactory.resolve import sources
from wheelfactory.resolve.packages import ALL_EXTRAS, Kind, Package, path_of
from wheelfactory.resolve.policy import Context
from wheelfactory.resolve.project import PackageIndex, Project
from wheelfactory.spec.documents import suggestion
from wheelfactory.spec.requirements import Line, public_url
from wheelfactory.spec.targets.markers import applies, marker_values
from wheelfactory.spec.targets.target import FRAMEWORK_PACKAGES, Framework, Target

_UNNAMED = re.compile(r"(?P<url>\S+?)(?:\[(?P<extras>[\w.,*-]*)\])?(?:\s*;\s+(?P<marker>.*))?")


def for_target(project: Project, target: Target, context: Context) -> Project:
    """Keep only the lines that apply to the target, each with a name and no marker or login."""
    values = marker_values(target, project.requires_python)

    def applying(lines: Iterable[Line]) -> tuple[Line, ...]:
        kept = []
        for line in lines:
            requirement = line.requirement or _named(line, values, project, target, context)
            if requirement and applies(requirement.marker, values):
                plain = Requirement(str(requirement))
                plain.marker = None
                plain.url = plain.url and public_url(plain.url)
                kept.append(replace(line, text=str(plain), requirement=plain))
        return tuple(kept)

    uv_settings = {**project.uv_settings}
    if links := uv_settings.get("find-links"):
        uv_settings["find-links"] = [public_url(link) for link in links]
    return replace(
        project,
        requirements=applying(project.requirements),
        constraints=applying(project.constraints),
        overrides=applying(project.overrides),
        indexes=_indexes(project.indexes),
        uv_settings=uv_settings,
    )


def bound_to_indexes(project: Project, lines: Iterable[Line]) -> dict[str, str]:
    """The packages that may come from only one index, with the name of that index."""
    known = [index.name for index in project.indexes]
    bound = {}
    for line in lines:
        if not line.index:
            continue
        if line.index not in known:
            fix = suggestion(line.index, known) if known else "Add it as [[tool.uv.index]]."
            raise line.error(f"names the index {line.index!r}, which is not declared", fix)
        bound[line.name] = line.index
    return bound


def refuse_moving(project: Project, locked: Mapping[str, Package]) -> None:
    """A line that a lock contradicts is an error. Only bounds that we added may give way."""
    constraints = [line for line in project.constraints if line.file]
    for line in (*project.requirements, *project.overrides, *constraints):
        package = locked.get(line.name)
        if package and not _agrees(Requirement(line.text), package):
            has = package.requirement if package.kind is not Kind.INDEX else package.version
            raise line.error(
                f"disagrees with the lock, which has {has}",
                "wheelfactory does not change a lock. Change the line, or lock again.",
            )


def with_stated_hashes(package: Package, project: Project, cache: Cache) -> Package:
    """Keep only the files that the project's `--hash` options allow."""
    lines = [e for e in (*project.requirements, *project.constraints) if e.name == package.name]
    hashed = [line for line in lines if line.hashes]
    if not hashed:
        is_required = any(line.option == "--require-hashes" for line in project.options)
        is_pinned_by_url = any("#sha256=" in line.text for line in lines)
        if is_required and package.kind in (Kind.INDEX, Kind.ARCHIVE) and not is_pinned_by_url:
            cause = f"the project has --require-hashes, and no hash of {package.name}"
            raise InputError(cause, f"Add {package.name}=={package.version} with its --hash.")

    for line in hashed:
        if package.kind in (Kind.GIT, Kind.FOLDER):
            raise line.error("has a hash, which only a file can have", "Pin a commit instead.")
        wheels = tuple(filter(None, (each.matching(line.hashes, cache) for each in package.wheels)))
        sdist = package.sdist and package.sdist.matching(line.hashes, cache)
        if not wheels and not sdist:
            offered = package.files[0].with_sha256(cache).sha256
            raise line.error(
                f"has no hash of a file of {package.name} {package.version} for this target",
                f"The index offers sha256:{offered}. Check the index, then the line's hashes.",
            )
        package = replace(package, wheels=wheels, sdist=sdist)
    return package


def _agrees(requirement: Requirement, package: Package) -> bool:
    if not requirement.url:
        return not package.version or requirement.specifier.contains(package.version, True)
    location = requirement.url.partition("#")[0]
    if package.kind is Kind.GIT:
        ref = location.removeprefix(f"git+{package.url}")
        is_other_commit = re.fullmatch(r"@[0-9a-f]{40}", ref) and ref[1:] != package.commit
        return ref[:1] in ("", "@") and not is_other_commit
    return location in (package.url, *(file.url for file in package.files))


def _named(
    line: Line, values: Mapping[str, str], project: Project, target: Target, context: Context
) -> Requirement | None:
    """Give a name to a line that is only a URL. Return None if its marker rules it out."""
    match = _UNNAMED.fullmatch(line.text)
    try:
        if not match or not applies(match["marker"], values):
            return None if match else Requirement(line.text)
    except ValueError:
        raise line.error("is not a requirement", "Write it like NAME @ URL.") from None
    url = public_url(match["url"])
    guess = _with_pinned_frameworks(target, project.requirements)
    # A folder goes by its path: the URL of a clone would mean its last commit.
    place = str(path_of(url)) if url.startswith("file:") and path_of(url).is_dir() else url
    metadata = sources.backend_metadata(sources.request_at(place, guess, context.build), context)

    offered = [str(canonicalize_name(name)) for name in metadata.extras]
    extras = re.findall(r"[^,]+", match["extras"] or "")
    if extras == [ALL_EXTRAS]:
        extras = offered
    for name in extras:
        # Of several files, each takes the extras that it has.
        if name in project.files.extras and name not in offered and len(project.files.paths) == 1:
            fix = suggestion(name, offered) if offered else "Leave out --extra."
            raise InputError(f"the project has no extra {name!r}", fix)
    return Requirement(f"{metadata.name}[{','.join(extras)}] @ {url}")


def _with_pinned_frameworks(target: Target, lines: Sequence[Line]) -> Target:
    """A first guess, so that asking a package for its name fetches no second torch."""
    frameworks = {}
    for name in FRAMEWORK_PACKAGES:
        for line in lines:
            if pin := re.fullmatch(rf"{name}(?:\[.*\])?==(\d[\w.+]*?)(?:\.\*)?", line.text):
                frameworks[name] = Framework(name=name, version=pin[1])
    frameworks |= {each.name: each for each in target.frameworks}
    return target.model_copy(update={"frameworks": tuple(frameworks.values())})


def _indexes(indexes: Sequence[PackageIndex]) -> tuple[PackageIndex, ...]:
    """Give each index a name of its own, which its login is passed under."""
    last_default = next((each for each in reversed(indexes) if each.default), None)
    named: dict[str, PackageIndex] = {}
    for number, index in enumerate(indexes):
        name = index.name or f"index-{number}"
        ready = replace(index, name=name, url=public_url(index.url), default=index is last_default)
        if named.setdefault(name, ready).url != ready.url:
            raise InputError(f"the project has two indexes named {name}", "Rename one of them.")
    return tuple(named.values())
