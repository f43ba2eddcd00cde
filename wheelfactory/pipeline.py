"""The way of one wheel: source, environment, compile, label, verify, wheelhouse."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelfactory import files
from wheelfactory.ci.summary import ci_run_id
from wheelfactory.compiler import build_environment, failures
from wheelfactory.compiler.compile import Compiler, UnmetRequirements
from wheelfactory.environments import builders
from wheelfactory.environments.sandbox import Executor
from wheelfactory.errors import BuildError, CheckError, WheelfactoryError
from wheelfactory.progress import Task
from wheelfactory.sources.tree import source_tree
from wheelfactory.spec.build import Build
from wheelfactory.spec.provenance import SourceRecord
from wheelfactory.spec.settings import Settings
from wheelfactory.wheels.finish import finish
from wheelfactory.wheels.preflight import preflight
from wheelfactory.wheels.report import Report
from wheelfactory.wheels.verify import verify
from wheelfactory.wheels.wheelhouse import admit


@dataclass(frozen=True)
class Pipeline:
    settings: Settings
    compiler: Compiler

    def run(
        self, build: Build, task: Task, requirements: Callable[[], Sequence[Path]] = tuple
    ) -> Path:
        """`requirements` waits for the wheels that this one needs, and returns their folders."""
        cache, out = self.settings.cache, self.settings.out
        task.step("source")
        tree, source = self.source(build, task)
        with cache.scratch() as folder:
            wheel = self.make(build, tree, source, folder, task)
            with failures.keeping(build, out, wheel=wheel):
                links = [out, *requirements()]
                task.step("verify")
                report = self.check(build, wheel, links, task)
                for warning in report.warnings:
                    task.warn(warning)
                if not report.passed:
                    raise CheckError(f"the wheel failed verification:\n{report.failures}")
                facts = {"ci-run": ci_run_id(), "seconds": round(task.seconds)}
                admitted = admit(
                    wheel, report, out, {k: v for k, v in facts.items() if v is not None}
                )
        failures.forget(build, out, cache)
        return admitted

    def source(self, build: Build, task: Task) -> tuple[Path, SourceRecord]:
        """The pristine tree, and its record with the submodules filled in."""
        record, skip = build.provenance.source, build.config.skip_submodules
        where = record.model_copy(update={"location": build.mirror or record.location})
        tree, found = source_tree(where, self.settings.cache, task.say, skip_submodules=skip)
        return tree, found.model_copy(update={"location": record.location})

    def make(
        self, build: Build, tree: Path, source: SourceRecord, folder: Path, task: Task
    ) -> Path:
        """The labelled wheel, in `folder`. On a cluster, this and `check` run on nodes."""
        task.step("environment")
        executor, clean_executor = builders.choose(build, self.settings, task.say)
        if first := [build.fill(line) for line in build.config.check_first]:
            preflight(first, build.target, self.settings.cache, clean_executor)
        with self._compiled(build, tree, executor, task) as (raw, environment):
            task.step("label")
            made = {"source": source, "builder": environment.record}
            provenance = build.provenance.model_copy(update=made)
            with failures.keeping(build, self.settings.out, wheel=raw):
                return finish(
                    raw, folder, build.label, provenance, library_path=environment.libraries
                )

    def check(
        self, build: Build, wheel: Path, links: Sequence[Path], task: Task, gpu: bool = True
    ) -> Report:
        _, executor = builders.choose(build, self.settings, lambda _: None)
        return verify(wheel, self.settings.cache, executor=executor, find_links=links, gpu=gpu)

    def log(self, build: Build) -> Path:
        return failures.log_path(build, self.settings.out)

    @contextlib.contextmanager
    def _compiled(
        self, build: Build, tree: Path, executor: Executor, task: Task
    ) -> Iterator[tuple[Path, build_environment.BuildEnvironment]]:
        """If the backend asks for more build requirements, start again with them, and remember."""
        compiler, out = self.compiler, self.settings.out
        known = (
            self.settings.cache.folder("lookups")
            / f"requires-{files.digest(_identity(build))[:20]}"
        )
        more = known.read_text().splitlines() if known.exists() else []
        while not compiler.cancelled.is_set():
            with build_environment.prepare(
                build, tree, executor, compiler.store, compiler.cores, more
            ) as environment:
                task.step("compile")
                self.log(build).parent.mkdir(parents=True, exist_ok=True)
                try:
                    raw = compiler.compile(build, environment, self.log(build), task)
                except WheelfactoryError as error:
                    if isinstance(error, UnmetRequirements) and {*error.requirements} - {*more}:
                        task.say(error.cause)
                        more += error.requirements
                        files.write(known, "\n".join(more))
                        continue
                    with failures.keeping(build, out, environment=environment):
                        raise
                yield raw, environment
                return
        raise BuildError("interrupted")


def _identity(build: Build) -> list[object]:
    return [build.provenance.digest, build.target.python]
