"""The steps of the pipeline that run on a node: making a wheel, and checking it."""

import contextlib
import copy
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path

from wheelfactory import files
from wheelfactory.cluster import compiling
from wheelfactory.cluster.compiling import StepRequest, StepResult
from wheelfactory.cluster.nodes import interruptible
from wheelfactory.cluster.payload import BuildPayload, SourceArchive
from wheelfactory.cluster.rpc import RpcClient
from wheelfactory.compiler.attempts import recall
from wheelfactory.compiler.compile import Compiler
from wheelfactory.compiler.outcome import failures
from wheelfactory.compiler.serving.scheduler import Scheduler
from wheelfactory.compiler.serving.session import Elsewhere
from wheelfactory.compiler.serving.stats import CompileStats, SourceFile
from wheelfactory.compiler.serving.steps import Step, StepOutcome
from wheelfactory.compiler.serving.store import CompilerCache, Entries
from wheelfactory.compiler.setup.build_environment import BuildEnvironment
from wheelfactory.environments import machine
from wheelfactory.errors import WheelfactoryError
from wheelfactory.pipeline import Pipeline
from wheelfactory.progress import Task
from wheelfactory.runner import local_pipeline
from wheelfactory.spec.builds.build import NOTHING, Build
from wheelfactory.spec.builds.provenance import Additions, SourceRecord
from wheelfactory.wheels.attestation.report import Report

REPORT_SECONDS = 2  # Each report wakes three processes, on cores that could be compiling.
LEND_SECONDS = 1


@dataclass(frozen=True)
class NodeResult:
    """A wheel; or an error, with the evidence that belongs in the wheelhouse."""

    files: dict[str, bytes]
    error: WheelfactoryError | None = None
    out: str = ""  # The node's wheelhouse, which the error names.
    supplied: Additions = NOTHING  # What the build had asked for by then.


@dataclass(frozen=True, kw_only=True)
class DriverStore(CompilerCache):
    """The driver's cache. A node keeps no object, so one that dies takes none with it.

    The team's cache, and the login for it, are reached only from the driver.
    """

    driver: RpcClient

    @contextlib.contextmanager
    def opened(self, warn: Callable[[str], None]) -> Iterator[Entries]:
        yield self

    def get(self, key: str) -> bytes | None:
        entry: bytes | None = self.driver.call("get", key)
        return entry

    def put(self, key: str, entry: bytes) -> None:
        self.driver.call("put", key, entry)


@dataclass(kw_only=True)
class _Reporter(Task):
    """A task whose messages, counts and log appear on the driver."""

    driver: RpcClient
    log: Path
    sent: int = 0
    finished: threading.Event = field(default_factory=threading.Event)

    def say(self, text: str) -> None:
        self.driver.call("say", text)

    def warn(self, text: str) -> None:
        self.driver.call("warn", text)

    def step(self, name: str) -> None:
        self.current = name
        self.driver.call("step", name)

    def keep_reporting(self) -> None:
        while not self.finished.wait(REPORT_SECONDS):
            self._report()
        self._report()

    def _report(self) -> None:
        known = dict(self.stats.files) if isinstance(self.stats, CompileStats) else {}
        text = None
        offset = self.sent
        with contextlib.suppress(FileNotFoundError), self.log.open("rb") as file:
            if offset > self.log.stat().st_size:  # The build has started again, with a new log.
                offset = 0
            file.seek(offset)
            text = file.read()
            self.sent = file.tell()
        self.driver.call("report", copy.deepcopy(known), offset, text)

    def waits_for_files(self) -> bool:
        known = list(self.stats.files.values()) if isinstance(self.stats, CompileStats) else []
        return self.current == "compile" and not all(file.outcome for file in known)


def make(
    payload: BuildPayload, tree: SourceArchive, source: SourceRecord, driver: RpcClient, cores: int
) -> NodeResult:
    """The Ray task that makes one wheel. `cores` is how many the whole cluster has for it."""
    with payload.on_node() as run_options, run_options.cache.scratch() as folder:
        build = payload.with_wheels(run_options.project)
        pristine = tree.receive(run_options.cache)
        store = DriverStore(
            run_options.cache, run_options.cache_size, plain=run_options.plain, driver=driver
        )
        farm = _Farm(driver)
        compiler = Compiler(Scheduler(1, machine.memory()), store, farm, farm_cores=cores)
        pipeline = Pipeline(run_options, compiler)
        task = _Reporter(build.title, print, driver=driver, log=pipeline.log(build))
        with ThreadPoolExecutor(2) as pool:
            pool.submit(task.keep_reporting)
            made = pool.submit(pipeline.make, build, pristine, source, folder, task)
            try:
                # Only this thread can lend the task's core to Ray, while the steps run elsewhere.
                while not wait([made], 0.02).done:
                    if task.waits_for_files() and compiler.scheduler.has_idle_core():
                        driver.lend_core(LEND_SECONDS)
            finally:
                compiler.cancelled.set()
                task.finished.set()
        try:
            return NodeResult({made.result().name: made.result().read_bytes()})
        except WheelfactoryError as error:
            files.remove(failures.tree_path(build, run_options.cache))
            kept = run_options.out.glob("failed/*/*")
            evidence = {str(path.relative_to(run_options.out)): path.read_bytes() for path in kept}
            supplied = recall(build.provenance, run_options.cache)
            return NodeResult(evidence, error, str(run_options.out), supplied)


def check(payload: BuildPayload, name: str, wheels: dict[str, bytes], gpu: bool) -> Report:
    """Verify a wheel on a node. `wheels` has it, and those of ours that it requires."""
    with payload.on_node() as run_options, interruptible():
        for filename, content in wheels.items():
            files.write(run_options.out / filename, content)
        build, out = payload.with_wheels(run_options.project), run_options.out
        task = Task(build.title, print)
        return local_pipeline(run_options).check(build, out / name, [out], task, gpu)


@dataclass(frozen=True)
class _Farm:
    """Hands each step that missed the cache to the driver, which finds a node for it."""

    driver: RpcClient

    @contextlib.contextmanager
    def __call__(self, build: Build, environment: BuildEnvironment) -> Iterator[Elsewhere]:
        runner = environment.steps

        def elsewhere(
            step: Step, inputs: Path, file_key: str, file: SourceFile
        ) -> StepOutcome | None:
            request = StepRequest(
                step=step,
                step_key=runner.key(step),
                inputs=compiling.pack(step, inputs),
                file_key=file_key,
                file=copy.deepcopy(file),
                record=environment.record,
                identity=runner.tools.identity,
            )
            done: StepResult | None = self.driver.call("run_step", request)
            if not done or done.measured["code"]:  # That node may be at fault: try it here.
                return None
            return StepOutcome(done.measured, done.entry)

        yield elsewhere
