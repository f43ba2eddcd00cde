"""The way of one wheel: source, environment, compile, label, verify, wheelhouse."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelfactory.compiler import attempts
from wheelfactory.compiler.compile import Compiler
from wheelfactory.compiler.outcome import failures, plain
from wheelfactory.environments.confinement import builders
from wheelfactory.environments.confinement.sandbox import ROOT, Executor, Sandbox
from wheelfactory.planning.needs.forgotten import forgotten_requirements
from wheelfactory.planning.needs.screening import require_planned
from wheelfactory.planning.review import review, shipped_for_other_platforms
from wheelfactory.progress import Task
from wheelfactory.sources.tree import source_tree
from wheelfactory.spec.builds.actor import ci_run_id
from wheelfactory.spec.builds.build import NO_LOCK, Build
from wheelfactory.spec.builds.provenance import SourceRecord
from wheelfactory.spec.options import RunOptions
from wheelfactory.spec.targets.wheel_name import WheelName, project_of
from wheelfactory.wheels.abi.compile_facts import CompileFacts
from wheelfactory.wheels.attestation.report import Report, listing
from wheelfactory.wheels.attestation.statement import read_statement
from wheelfactory.wheels.attestation.wheelhouse import admit
from wheelfactory.wheels.finishing.finish import finish
from wheelfactory.wheels.reading.archive import read_wheel
from wheelfactory.wheels.reading.binaries import unpack_binaries
from wheelfactory.wheels.verification import traces, undeclared
from wheelfactory.wheels.verification.preflight import preflight
from wheelfactory.wheels.verification.verify import record_also, verify


@dataclass(frozen=True)
class Pipeline:
    run_options: RunOptions
    compiler: Compiler
    _said: set[str] = field(default_factory=set, init=False, compare=False)

    def run(
        self,
        build: Build,
        task: Task,
        requirements: Callable[[], Sequence[Path]] = tuple,
        same_name: Callable[[str], Path | None] = lambda _: None,
    ) -> Path:
        """Build, verify and store a wheel.

        `requirements` waits for the wheels that this one needs, and returns their folders.

        `same_name` gives another build's wheel of a name, which then takes the place of this one.
        """
        cache, out = self.run_options.cache, self.run_options.out
        task.step("source")
        tree, source = self.source(build, task)
        if build.provenance.built_against and not build.find_links:
            build = replace(build, find_links=tuple(requirements()))
        with cache.scratch() as folder:
            wheel = self.make(build, tree, source, folder, task)
            if other := same_name(wheel.name):
                self.reuse(build, other, task, requirements)
                return other
            with failures.keeping(build, out, wheel=wheel):
                folders = requirements()
                links = [*folders, out]
                build = replace(build, needed=_only_versions(folders))
                task.step("verify")
                report = self.check(build, wheel, links, task)
                lacking = [] if report.passed else undeclared.modules(report.checks)
                if not (forgotten := forgotten_requirements(build, lacking, cache)):
                    return self._admit(build, wheel, report, task)
        task.say(f"its code imports {listing(forgotten)}, so the wheel will require that")
        build = build.updated(forgotten=(*build.provenance.forgotten, *forgotten))
        return self.run(build, task, requirements, same_name)

    def _admit(self, build: Build, wheel: Path, report: Report, task: Task) -> Path:
        out = self.run_options.out
        for warning in report.warnings:
            task.warn(warning)
        report.require_passed()
        if self.run_options.plain:
            plain.set_aside(wheel, out, task)
        admitted = admit(wheel, report, out, _run_facts(build, task))
        failures.forget(build, out, self.run_options.cache)
        return admitted

    def reuse(
        self, build: Build, wheel: Path, task: Task, requirements: Callable[[], Sequence[Path]]
    ) -> None:
        """Verify on this build's target a wheel that was made for an older Python or torch."""
        statement = read_statement(wheel, self.run_options.cache)
        if statement and statement.covers(build.target):
            return
        folders = requirements()
        build = replace(build, needed=_only_versions(folders))
        task.step("verify")
        report = self.check(build, wheel, [*folders, self.run_options.out], task, gpu=False)
        record_also(wheel, report, self.run_options.cache)
        task.say(f"{wheel.name} was verified for this target too, and is reused")

    def first_object(self, build: Build, task: Task) -> str:
        """Start a build, and stop it once a file has compiled: a kernel, if the project has any.

        Returns that file's name, or the wheel's if the project compiles nothing. No wheel is kept.
        """
        task.step("source")
        tree, _ = self.source(build, task)
        task.step("environment")
        executor, clean_executor = self._executors(build, task)
        preflight(build, tree, self.run_options.cache, clean_executor)
        out = self.run_options.out
        with attempts.compiled(
            self.compiler, build, tree, executor, task, out, goal="first object"
        ) as made:
            return made.path.name

    def source(self, build: Build, task: Task) -> tuple[Path, SourceRecord]:
        """The pristine tree, and its record with the submodules filled in."""
        record, skip = build.provenance.source, build.config.skip_submodules
        where = record.model_copy(update={"location": build.mirror or record.location})
        tree, found = source_tree(where, self.run_options.cache, skip_submodules=skip)
        return tree, found.model_copy(update={"location": record.location})

    def make(
        self, build: Build, tree: Path, source: SourceRecord, folder: Path, task: Task
    ) -> Path:
        """The labelled wheel, in `folder`. On a cluster, this and `check` run on nodes."""
        out = self.run_options.out
        task.step("environment")
        executor, clean_executor = self._executors(build, task)
        preflight(build, tree, self.run_options.cache, clean_executor)
        started = time.time()
        check_requirements = partial(require_planned, build, self.run_options)
        compiler = replace(self.compiler, on_metadata=check_requirements)
        with (
            attempts.compiled(compiler, build, tree, executor, task, out) as made,
            failures.keeping(build, out, wheel=made.path),
        ):
            task.step("label")
            environment = made.environment
            raw = read_wheel(made.path)
            # Some backends tell their metadata only by making the wheel.
            check_requirements(raw.metadata_bytes.decode(errors="replace"))
            binaries = unpack_binaries(raw, environment.sandbox.folder / "reviewed")
            foreign = shipped_for_other_platforms(binaries, build.target.machine, tree)
            if foreign:
                task.say(f"keeping the source's files for other platforms: {listing(foreign)}")
            binaries = tuple(each for each in binaries if each.member not in foreign)
            requires = review(build, made, raw, binaries)
            kinds = _traces_of_run(environment.sandbox, source, started)
            for finding in traces.findings(raw, binaries, kinds, tree):
                task.warn(f"contents: {finding}")
            facts = _compile_facts(made)
            found = {"requires": requires, "other_platforms": foreign}
            expect = build.provenance.expect.model_copy(update=found)
            build = build.updated(source=source, builder=environment.record, expect=expect)
            build = build.with_found(made.shims, environment.downloads.given())
            return finish(
                made.path,
                folder,
                build.label,
                build.provenance.for_wheel(),
                library_path=environment.libraries,
                site=facts.site,
                cache=self.run_options.cache,
                facts=facts,
            )

    def check(
        self, build: Build, wheel: Path, links: Sequence[Path], task: Task, gpu: bool = True
    ) -> Report:
        _, executor = builders.choose(build, self.run_options, lambda _: None)
        built = set(map(project_of, build.needed))
        build = replace(build, locked=build.locked.to_verify_on(build.target, built))
        if build.needed or build.locked != NO_LOCK or build.pinned:
            constraints, overrides = _pins(build, wheel, links)
            executor = replace(executor, constraints=constraints, overrides=overrides)
        return verify(
            wheel,
            self.run_options.cache,
            executor=executor,
            find_links=links,
            gpu=gpu,
            on=build.target,
            locked=build.locked,
        )

    def _executors(self, build: Build, task: Task) -> tuple[Executor, Executor]:
        """Choose the executors to build and to verify in, and say so once for a run."""

        def say_once(text: str) -> None:
            if text not in self._said:
                self._said.add(text)
                task.say(text)

        executor, clean_executor = builders.choose(build, self.run_options, say_once)
        overrides = (*build.provenance.expect.overrides, *_built_against(build))
        return replace(executor, overrides=overrides), clean_executor

    def log(self, build: Build) -> Path:
        return failures.log_path(build, self.run_options.out)


def _built_against(build: Build) -> list[str]:
    """Overrides for our wheels of its build requirements. Only those beat a `NAME @ URL`."""
    wheels = _only_versions(build.find_links)
    pins = {project_of(name): WheelName.split(name).version for name in wheels}
    return [f"{name}=={pins[name]}" for name in build.provenance.built_against if name in pins]


def _compile_facts(made: attempts.Compiled) -> CompileFacts:
    sandbox = made.environment.sandbox
    supplier = sandbox.executor.supplier
    versions = dict(supplier.distributions) if supplier else {}
    for line in made.environment.record.requirements:
        name, _, version = line.partition("==")
        if version:
            versions[name] = version
    return CompileFacts(sandbox.folder / "site", made.headers, made.defines, versions)


def _traces_of_run(sandbox: Sandbox, source: SourceRecord, started: float) -> list[traces.Trace]:
    """What a wheel may hold of this machine and this moment, which verification cannot know."""
    # Without namespaces, a build sees its real folder, and the cache through the links in that.
    folders = {sandbox.root, sandbox.folder.resolve(), sandbox.cache.root.resolve()}
    times = started, time.time(), source.commit_time
    return traces.of_this_run(folders - {ROOT}, *times, sees_host_name=not sandbox.can_mount)


def _run_facts(build: Build, task: Task) -> dict[str, object]:
    """What differs between two runs that give the same wheel."""
    facts = {
        "ci-run": ci_run_id(),
        "ref": build.provenance.source.ref,
        "seconds": round(task.seconds),
    }
    return {name: value for name, value in facts.items() if value is not None}


def _only_versions(folders: Sequence[Path]) -> tuple[str, ...]:
    """The names of the wheels in `folders` that have no rival of the same project."""
    names = [path.name for folder in folders for path in folder.glob("*.whl")]
    projects = Counter(project_of(name) for name in names)
    return tuple(sorted(name for name in names if projects[project_of(name)] == 1))


def _pins(
    build: Build, wheel: Path, links: Sequence[Path]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Constraints and overrides, so that a wheel is verified beside ours and the lock's packages.

    A requirement such as `dep @ git+URL` would fetch the source again: only an override stops it.
    """
    offered = {path.name: path for folder in links for path in folder.glob("*.whl")}
    ours = [read_wheel(offered[name]) for name in build.needed if name in offered]
    by_url = {
        canonicalize_name(requirement.name)
        for each in (read_wheel(wheel), *ours)
        for requirement in each.requirements
        if requirement.url
    }
    pins = {each.name: f"{each.name}=={each.version}" for each in ours}
    locked = {canonicalize_name(Requirement(line).name): line for line in build.locked.wheels}
    overrides = tuple(pin for name, pin in (locked | pins).items() if name in by_url)
    overrides += build.locked.overrides
    lock = build.constraints if build.pinned else ()
    # Our own wheel of a package, or the project's override, takes the place of the lock's line.
    taken = {*pins, *build.locked.versions}
    pinned = [line for line in lock if canonicalize_name(Requirement(line).name) not in taken]
    return (*pinned, *build.locked.wheels, *pins.values()), overrides
