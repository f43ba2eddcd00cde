"""Turn a project into what uv is asked for one target, and hold uv's answer to the project."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from packaging.requirements import Requirement

from wheelfactory.errors import InputError
from wheelfactory.project import sdists
from wheelfactory.project.formats.common import sha256_of
from wheelfactory.project.markers import applies, marker_values
from wheelfactory.project.metadata import Metadata
from wheelfactory.project.model import File, Kind, Package, PackageIndex, Project
from wheelfactory.project.uv import Question
from wheelfactory.spec.documents import suggestion
from wheelfactory.spec.requirements import Line, public_url
from wheelfactory.spec.settings import Settings
from wheelfactory.spec.target import FRAMEWORK_PACKAGES, Framework, Target

_UNNAMED = re.compile(r"(?P<url>\S+?)(?P<extras>\[[\w.,-]*\])?(?:\s*;\s+(?P<marker>.*))?")


def for_target(project: Project, target: Target, settings: Settings) -> Project:
    """With only the lines that apply. Each has a name, and neither a marker nor a login."""
    values = marker_values(target, project.requires_python)

    def applying(lines: Iterable[Line]) -> tuple[Line, ...]:
        kept = []
        for line in lines:
            requirement = line.requirement or _named(line, values, project, target, settings)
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


def question_for(
    project: Project, target: Target, fixed: Mapping[str, Package], settings: Settings
) -> Question:
    """`project` comes from `for_target`. uv must take the `fixed` packages as they are."""
    constraints = [line.text for line in project.constraints if name_of(line) not in fixed]
    overrides = [line.text for line in project.overrides if name_of(line) not in fixed]
    for package in fixed.values():
        if package.wheels:  # Its real metadata lets a requirement ask for one more extra.
            constraints.append(f"{package.name} @ {package.wheels[0].hashed_url}")
        else:
            stand_in = Metadata(package.name, package.version or "0").stand_in(settings.cache)
            overrides.append(f"{package.name} @ {stand_in.as_uri()}")
    requirements = []
    for line in project.requirements:
        requirement = Requirement(line.text)
        if requirement.name in fixed:
            requirement.url = None
        requirements.append(str(requirement))
    bound = bound_to_indexes(project, [*project.requirements, *project.overrides])
    direct = {name_of(line) for line in project.requirements}
    return Question(
        target=target,
        requirements=requirements,
        constraints=constraints,
        overrides=overrides,
        excludes=project.excludes,
        indexes=project.indexes,
        bound={name: index for name, index in bound.items() if name in direct - fixed.keys()},
        settings=project.uv_settings,
        torch_index=settings.torch_index,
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
        bound[name_of(line)] = line.index
    return bound


def refuse_moving(project: Project, locked: Mapping[str, Package]) -> None:
    """A line that a lock contradicts is an error. Only bounds that we added may give way."""
    constraints = [line for line in project.constraints if line.file]
    for line in (*project.requirements, *project.overrides, *constraints):
        package = locked.get(name_of(line))
        if package and not _agrees(Requirement(line.text), package):
            has = package.requirement if package.kind is not Kind.INDEX else package.version
            raise line.error(
                f"disagrees with the lock, which has {has}",
                "A lock is never moved: change the line, or lock again with its own tool.",
            )


def with_stated_hashes(package: Package, project: Project) -> Package:
    """With only the files that the project's `--hash` options allow."""
    lines = [*project.requirements, *project.constraints]
    hashed = [line for line in lines if line.hashes and name_of(line) == package.name]
    if not hashed:
        is_required = any(line.option == "--require-hashes" for line in project.options)
        is_pinned_by_url = any(
            name_of(line) == package.name and "#sha256=" in line.text for line in lines
        )
        if is_required and package.kind in (Kind.INDEX, Kind.ARCHIVE) and not is_pinned_by_url:
            cause = f"the project has --require-hashes, and no hash of {package.name}"
            raise InputError(cause, f"Add {package.name}=={package.version} with its --hash.")
        return package
    for line in hashed:
        if package.kind in (Kind.GIT, Kind.FOLDER):
            raise line.error("has a hash, which only a file can have", "Pin a commit instead.")
        allowed = {sha256 for each in line.hashes if (sha256 := sha256_of(each))}
        narrowed = only_files(package, allowed)
        if not narrowed.wheels and not narrowed.sdist:
            offered = [f.sha256 for f in (*package.wheels, package.sdist) if f]
            raise line.error(
                f"has no hash of a file of {package.name} {package.version} for this target",
                f"The index offers sha256:{offered[0]}. Check the index, then the line's hashes.",
            )
        package = narrowed
    return package


def only_files(package: Package, allowed: set[str]) -> Package:
    def is_allowed(file: File | None) -> bool:
        return file is not None and file.sha256 in allowed

    wheels = tuple(filter(is_allowed, package.wheels))
    return replace(
        package, wheels=wheels, sdist=package.sdist if is_allowed(package.sdist) else None
    )


def name_of(line: Line) -> str:
    return line.requirement.name if line.requirement else ""


def _agrees(requirement: Requirement, package: Package) -> bool:
    if not requirement.url:
        return not package.version or requirement.specifier.contains(package.version, True)
    location = requirement.url.partition("#")[0]
    if package.kind is Kind.GIT:
        ref = location.removeprefix(f"git+{package.url}")
        is_other_commit = re.fullmatch(r"@[0-9a-f]{40}", ref) and ref[1:] != package.commit
        return ref[:1] in ("", "@") and not is_other_commit
    return location in (package.url, *(f.url for f in (*package.wheels, package.sdist) if f))


def _named(
    line: Line, values: Mapping[str, str], project: Project, target: Target, settings: Settings
) -> Requirement | None:
    """`NAME @ URL` for a line that is only a URL. None if its marker rules it out."""
    match = _UNNAMED.fullmatch(line.text)
    try:
        if not match or not applies(match["marker"], values):
            return None if match else Requirement(line.text)
    except ValueError:
        raise line.error("is not a requirement", "Write it like NAME @ URL.") from None
    url = public_url(match["url"])
    request = sdists.request_at(
        url, _with_pinned_frameworks(target, project.requirements), settings
    )
    name = sdists.backend_metadata(request, settings).name
    return Requirement(f"{name}{match['extras'] or ''} @ {url}")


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
    """Each with a name of its own, which its login is passed under."""
    last_default = next((each for each in reversed(indexes) if each.default), None)
    named: dict[str, PackageIndex] = {}
    for number, index in enumerate(indexes):
        name = index.name or f"index-{number}"
        ready = replace(index, name=name, url=public_url(index.url), default=index is last_default)
        if named.setdefault(name, ready).url != ready.url:
            raise InputError(f"the project has two indexes named {name}", "Rename one of them.")
    return tuple(named.values())
