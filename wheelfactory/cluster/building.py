"""The steps of the pipeline that run on a node: making a wheel, and checking it."""

import contextlib
import copy
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path

from wheelfactory import files
from wheelfactory.cluster import compiling, snapshots
from wheelfactory.cluster.compiling import Order
from wheelfactory.cluster.depot import DriverStore
from wheelfactory.cluster.kit import Kit, Tree
from wheelfactory.cluster.line import Line
from wheelfactory.cluster.nodes import interruptible
from wheelfactory.compiler import failures
from wheelfactory.compiler.build_environment import BuildEnvironment
from wheelfactory.compiler.compile import Compiler
from wheelfactory.compiler.history import Cost
from wheelfactory.compiler.scheduler import Scheduler
from wheelfactory.compiler.session import Elsewhere, Message
from wheelfactory.compiler.stats import CompileStats
from wheelfactory.environments import machine
from wheelfactory.errors import WheelfactoryError
from wheelfactory.pipeline import Pipeline
from wheelfactory.progress import Task
from wheelfactory.runner import local_pipeline
from wheelfactory.spec.build import Build
from wheelfactory.spec.provenance import SourceRecord
from wheelfactory.wheels.report import Report

REPORT_SECONDS = 2  # Each report wakes three processes, on cores that could be compiling.
LEND_SECONDS = 1


@dataclass(frozen=True)
class Made:
    """A wheel; or an error, with the evidence that belongs in the wheelhouse."""

    files: dict[str, bytes]
    error: WheelfactoryError | None = None
    out: str = ""  # The node's wheelhouse, which the error names.


@dataclass(kw_only=True)
class _Reporter(Task):
    """Whatever the pipeline says, its tally and its log appear on the driver."""

    line: Line
    log: Path
    sent: int = 0
    finished: threading.Event = field(default_factory=threading.Event)

    def say(self, text: str) -> None:
        self.line.call("say", text)

    def warn(self, text: str) -> None:
        self.line.call("warn", text)

    def step(self, name: str) -> None:
        self.current = name
        self.line.call("step", name)

    def keep_reporting(self) -> None:
        while not self.finished.wait(REPORT_SECONDS):
            self._report()
        self._report()

    def _report(self) -> None:
        known = dict(self.stats.files) if isinstance(self.stats, CompileStats) else {}
        offset, text = self.sent, None
        with contextlib.suppress(FileNotFoundError), self.log.open("rb") as file:
            offset = file.seek(offset if offset <= self.log.stat().st_size else 0)
            text = file.read()
            self.sent = file.tell()
        self.line.call("report", copy.deepcopy(known), offset, text)

    def waits_for_files(self) -> bool:
        known = list(self.stats.files.values()) if isinstance(self.stats, CompileStats) else []
        return self.current == "compile" and not all(file.outcome for file in known)


def make(kit: Kit, tree: Tree, source: SourceRecord, line: Line, cores: int) -> Made:
    build = kit.build
    with kit.settings() as settings, settings.cache.scratch() as folder:
        pristine = tree.receive(settings.cache)
        store = DriverStore(settings.cache, settings.cache_size, line=line)
        farm = _Farm(pristine, line)
        compiler = Compiler(Scheduler(1, machine.memory()), store, farm, farm_cores=cores)
        pipeline = Pipeline(settings, compiler)
        task = _Reporter(build.title, print, line=line, log=pipeline.log(build))
        with ThreadPoolExecutor(2) as pool:
            pool.submit(task.keep_reporting)
            made = pool.submit(pipeline.make, build, pristine, source, folder, task)
            try:
                while not wait([made], 0.02).done:
                    if task.waits_for_files() and compiler.scheduler.has_idle_core():
                        line.lend_core(LEND_SECONDS)
            finally:
                compiler.cancelled.set()
                task.finished.set()
        try:
            return Made({made.result().name: made.result().read_bytes()})
        except WheelfactoryError as error:
            files.remove(failures.tree_path(build, settings.cache))
            kept = settings.out.glob("failed/*/*")
            evidence = {str(path.relative_to(settings.out)): path.read_bytes() for path in kept}
            return Made(evidence, error, str(settings.out))


def check(kit: Kit, name: str, wheels: dict[str, bytes], gpu: bool) -> Report:
    """`wheels` has the one to check, and those of ours that it requires."""
    with kit.settings() as settings, interruptible():
        for filename, content in wheels.items():
            files.write(settings.out / filename, content)
        task, out = Task(kit.build.title, print), settings.out
        return local_pipeline(settings).check(kit.build, out / name, [out], task, gpu)


@dataclass(frozen=True)
class _Farm:
    """Hands each cache miss to the driver, which finds a node for it."""

    pristine: Path
    line: Line

    @contextlib.contextmanager
    def __call__(self, build: Build, environment: BuildEnvironment) -> Iterator[Elsewhere]:
        sandbox = environment.sandbox
        watcher, namespace = (
            snapshots.Watcher(self.pristine, sandbox.folder),
            compiling.namespace(environment),
        )

        def elsewhere(job: Message, cost: Cost) -> Message | None:
            if job.get("urgent"):  # A precompiled header would tie its files to this node.
                return {"code": 1, "output": ""}
            paths = [Path(path) for path in compiling.outputs(job["command"])]
            if [path.is_relative_to(sandbox.root / "objects") for path in paths] != [True, True]:
                return None
            order = Order(job, str(sandbox.root), environment.record, namespace, watcher.changes())
            outcome = self.line.call("compile", order)
            # A failure is repeated here, where no file can be missing. And ccache would store the
            # object under this node's headers, so the other node must have read the same.
            if not outcome or outcome.measured["code"]:
                return None
            read = snapshots.inputs(outcome.depfile, job["cwd"], sandbox)
            if outcome.fingerprint != snapshots.fingerprint(read):
                return None
            for path, content in zip(paths, (outcome.object, outcome.depfile), strict=True):
                files.write(sandbox.folder / path.relative_to(sandbox.root), content)
            return dict(outcome.measured)

        yield elsewhere
