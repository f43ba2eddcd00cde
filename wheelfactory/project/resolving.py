"""A project's complete set for one target. Locks are taken as they are; uv resolves the rest."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from wheelfactory import files, network
from wheelfactory.cache import Cache
from wheelfactory.environments.frameworks import Impossible
from wheelfactory.environments.packages import Unresolvable
from wheelfactory.errors import InputError, WheelfactoryError
from wheelfactory.project import frameworks, questions, uv
from wheelfactory.project.markers import fitting_wheels, oldest_patch
from wheelfactory.project.metadata import Metadata
from wheelfactory.project.model import (
    File,
    Kind,
    Package,
    PackageIndex,
    Project,
    Resolution,
    path_of,
)
from wheelfactory.project.questions import name_of
from wheelfactory.project.solver import OwnWheels, Solver
from wheelfactory.spec.settings import Settings
from wheelfactory.spec.target import Target, cuda_tag

log = logging.getLogger(__name__)


def resolve(
    project: Project,
    target: Target,
    settings: Settings,
    *,
    prefer: Mapping[str, str] | None = None,
    no_cuda: bool = False,
    own: OwnWheels | None = None,
    around: Iterable[Package] = (),
) -> Resolution:
    """Every package that the project needs on this target, direct or not, at one exact source.

    :param target: Its frameworks and CUDA are limits: `2.11` stands for the series, and a CUDA
        version chooses torch's build.
    :param prefer: Versions to keep where they fit, by name.
    :param no_cuda: Take torch's CPU build.
    :param own: Our index. A requirement by name gets what that holds, before any public package.
    :param around: Packages that are settled already, as if they were in a lock.
    :raises Impossible: The project is not for this Python, platform, framework or CUDA.
    :raises InputError: Its requirements cannot be met, or an index cannot be read.
    """
    if not oldest_patch(target, project.requires_python):
        cause = f"the project needs Python {project.requires_python}, not {target.python}"
        raise Impossible(cause, "Change --python.")
    project = questions.for_target(project, target, settings)
    locked = {each.name: each for each in around} | _locked(project, target, settings)
    questions.refuse_moving(project, locked)
    packages = list(locked.values())
    if project.requirements:
        solver = Solver(project, settings, own)
        packages += _unlocked(solver, target, locked, prefer or {}, no_cuda)
    resolution = frameworks.found_in(packages, target)
    frameworks.require_agreement(resolution, target, no_cuda)
    return resolution


def with_needs(
    resolution: Resolution, project: Project, names: Iterable[str], settings: Settings
) -> Resolution:
    """Find out what these packages depend on, if the lock does not say, as pylock.toml need not."""
    packages = {each.name: each for each in resolution.packages}
    asked = [packages.pop(name) for name in names]
    if all(each.needs is not None for each in asked):
        return resolution
    bare = Project(
        indexes=project.indexes,
        build_requirements=project.build_requirements,
        build_variables=project.build_variables,
    )
    bare = bare.adding(each.requirement for each in asked)
    bare = questions.for_target(bare, resolution.target, settings)
    question = questions.question_for(bare, resolution.target, packages, settings)
    try:
        found = Solver(bare, settings).solve(question, (), lambda _: resolution.target)
    except WheelfactoryError as error:  # The lock may have been made with overrides.
        log.warning("the order of the builds may be wrong: %s", error.cause)
        return resolution
    needs = {each.name: each.needs for each in found}
    known = [replace(p, needs=needs.get(p.name) or p.needs) for p in resolution.packages]
    return replace(resolution, packages=tuple(known))


def with_hash(file: File, cache: Cache) -> File:
    """Some indexes list no hashes. The file is then fetched, once, to take its hash."""
    if file.sha256:
        return file
    if file.url.startswith("file:"):
        return replace(file, sha256=files.sha256(path_of(file.url)))

    def fetch() -> str:
        with cache.scratch() as folder:
            network.download(file.url, folder / "file")
            return files.sha256(folder / "file")

    return replace(file, sha256=cache.remember(f"the hash of {file.url}", None, fetch, 600))


def _locked(project: Project, target: Target, settings: Settings) -> dict[str, Package]:
    locked: dict[str, Package] = {}
    for lock in project.locks:
        packages = [each for each in lock.packages(target) if each.name not in project.excludes]
        packages = [_for_installing(each, project, target) for each in packages]
        for package in _with_urls(packages, project, target, settings):
            earlier = locked.setdefault(package.name, package)
            if (earlier.version, earlier.commit) != (package.version, package.commit):
                cause = f"{lock.path} has {package.requirement}, and not {earlier.requirement}"
                raise InputError(cause, "Give -r one lock, or locks that agree.")
    return locked


def _for_installing(package: Package, project: Project, target: Target) -> Package:
    """With only the wheels that the target takes, and none if the project wants it built."""
    wheels = fitting_wheels(package.wheels, target)
    uv_settings = project.uv_settings
    from_source = uv_settings.get("no-binary") or package.name in uv_settings.get(
        "no-binary-package", ()
    )
    if package.wheels and not wheels and not package.sdist:
        glibc = f" with glibc {target.glibc}" if target.glibc else ""
        raise Impossible(
            f"{package.name} {package.version} has no sdist, and no wheel for "
            f"Python {target.python} on {target.machine}{glibc}",
            "Choose another --python or --platform, or another version of it.",
        )
    return replace(package, wheels=() if from_source and package.sdist else wheels)


def _with_urls(
    packages: Sequence[Package], project: Project, target: Target, settings: Settings
) -> list[Package]:
    """Look up the files that a lock knows only by their hashes."""
    blind = [p for p in packages if any(f and not f.url for f in (*p.wheels, p.sdist))]
    if not blind:
        return list(packages)
    urls = dict.fromkeys(each.index for each in blind if each.index)
    indexes = {url: PackageIndex(f"source-{n}", url, explicit=True) for n, url in enumerate(urls)}
    question = uv.Question(
        target,
        requirements=[f"{each.name}=={each.version}" for each in blind],
        indexes=list(indexes.values()),
        bound={each.name: indexes[each.index].name for each in blind if each.index},
        metadata=[Metadata(each.name, each.version) for each in blind],  # Follow no dependency.
    )
    listed = {each.name: each for each in uv.solve(question, settings.cache)}
    found = {}
    for package in blind:
        offered = listed[package.name]
        by_name = {f.filename: f for f in (*offered.wheels, offered.sdist) if f}

        def located(file: File | None, by_name: dict[str, File] = by_name) -> File | None:
            there = by_name.get(file.filename) if file else None
            if not file or not there or there.sha256 not in (None, file.sha256 or there.sha256):
                return None
            return replace(there, sha256=file.sha256 or there.sha256)

        wheels = tuple(filter(None, map(located, package.wheels)))
        found[package.name] = replace(package, wheels=wheels, sdist=located(package.sdist))
        if not wheels and not found[package.name].sdist:
            cause = f"the index has no file of {package.name} {package.version} with a locked hash"
            raise InputError(cause, "Check the index, then lock again.")
    return [found.get(each.name, each) for each in packages]


def _unlocked(
    solver: Solver,
    target: Target,
    locked: Mapping[str, Package],
    prefer: Mapping[str, str],
    no_cuda: bool,
) -> list[Package]:
    """What the project's requirements add to the locked packages."""
    project, cache = solver.project, solver.settings.cache
    fixed = {each.name: each for each in project.folders} | dict(locked)
    lines = [*project.requirements, *project.constraints, *project.overrides]
    stated = {
        name_of(e) for e in lines if e.hashes or e.index or (e.requirement and e.requirement.url)
    }
    found = _solve(solver, target, fixed, stated | fixed.keys(), prefer, no_cuda)
    editable = {name_of(line) for line in project.requirements if line.editable}
    names = {each.name for each in found}
    hashed = {name_of(line) for line in lines if line.hashes}
    packages = []
    for package in found:
        if package.name in locked:
            continue
        if folder := fixed.get(package.name):
            needs = tuple(name for name in folder.needs or () if name in names)
            packages.append(replace(folder, needs=needs))
            continue
        package = _for_installing(package, project, target)
        if package.name in hashed:
            wheels = tuple(with_hash(each, cache) for each in package.wheels)
            sdist = package.sdist and with_hash(package.sdist, cache)
            package = replace(package, wheels=wheels, sdist=sdist)
        if package.kind is Kind.FOLDER and package.name in editable:
            package = replace(package, editable=True)
        packages.append(questions.with_stated_hashes(package, project))
    return packages


def _solve(
    solver: Solver,
    target: Target,
    fixed: Mapping[str, Package],
    stated: set[str],
    prefer: Mapping[str, str],
    no_cuda: bool,
) -> list[Package]:
    """Ask again if the answer shows that a package, or torch, must come from another index."""
    project = solver.project
    question = questions.question_for(project, target, fixed, solver.settings)
    limits = [
        frameworks.limit(f) for f in target.frameworks if f.version and f.package not in fixed
    ]
    torch = target.framework("torch")
    is_torch_open = "torch" not in stated
    variant = torch.variant if torch and is_torch_open else ""
    question = replace(question, prefer=prefer, torch_variant=variant)
    indirect = questions.bound_to_indexes(project, [*project.constraints, *project.overrides])

    def target_of(packages: Sequence[Package]) -> Target:
        found = frameworks.found_in([*packages, *fixed.values()], target).target
        return found.model_copy(update={"cuda": target.cuda or found.cuda})

    while True:
        limited = replace(question, constraints=[*question.constraints, *limits])
        try:
            packages = solver.solve(limited, stated, target_of)
        except Unresolvable:
            if limits:  # If the limits are to blame, say so: a matrix skips such a target.
                unlimited = frameworks.found_in(solver.solve(question, stated, target_of), target)
                frameworks.require_agreement(unlimited, target, no_cuda)
            raise
        names = {each.name for each in packages} - fixed.keys()
        bound = {name: index for name, index in indirect.items() if name in names}
        variant = question.torch_variant
        if is_torch_open and "torch" in names:
            variant = variant or _variant_needed(packages, target, no_cuda)
        better = replace(question, bound={**bound, **question.bound}, torch_variant=variant)
        if better == question:
            return packages
        question = better


def _variant_needed(packages: Sequence[Package], target: Target, no_cuda: bool) -> str:
    """Empty if the torch that the default index gave has the right CUDA."""
    cuda = frameworks.found_in(packages, target.model_copy(update={"cuda": None})).target.cuda
    if no_cuda:
        return "cpu" if cuda else ""
    return cuda_tag(target.cuda) if target.cuda and cuda != target.cuda else ""
