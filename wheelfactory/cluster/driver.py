"""A run on a cluster. The driver keeps the sources, the cache and the wheelhouse."""

import contextlib
import threading
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelfactory import files, runner
from wheelfactory.cluster import building
from wheelfactory.cluster.coordinator import BuildCoordinator
from wheelfactory.cluster.nodes import Cluster, Resources
from wheelfactory.cluster.payload import BuildPayload, SourceArchive
from wheelfactory.cluster.pool import BUILD_MEMORY, Pool
from wheelfactory.cluster.rpc import RpcServer
from wheelfactory.compiler.attempts import recall, remember
from wheelfactory.compiler.serving.history import CompileHistory
from wheelfactory.compiler.serving.store import Entries
from wheelfactory.environments.confinement import emulation
from wheelfactory.errors import BuildError
from wheelfactory.pipeline import Pipeline
from wheelfactory.planning.rows import PlanRow
from wheelfactory.progress import OnProgress, Task
from wheelfactory.spec.builds.build import Build
from wheelfactory.spec.builds.provenance import SourceRecord
from wheelfactory.spec.options import IndexOptions, RunOptions
from wheelfactory.spec.targets.wheel_name import project_of
from wheelfactory.wheels.attestation.report import Report
from wheelfactory.wheels.reading.archive import read_wheel

WIDEST = 128  # A build offers two files for each core, and every file that waits has threads.


def drive(
    items: list[PlanRow],
    run_options: RunOptions,
    index_options: IndexOptions,
    notes: Task,
    on_progress: OnProgress | None,
) -> list[PlanRow]:
    cluster = Cluster(run_options.ray_wait, notes.warn)
    builds = [item.build for item in items if item.build and item.status == "to build"]
    # Settled once, so that a node that comes or goes later does not change a run's compilers.
    present = frozenset(node.machine for node in cluster.nodes() if node.cores and not node.problem)
    wanted = Counter(node_machine(build, present) for build in builds)
    for machine in wanted:
        nodes = cluster.fitting(Resources(machine))
        notes.say(f"{machine}: {cluster.cores(machine)} cores on {len(nodes)} nodes")
    at_once = min(_builds_at_once(cluster, machine) for machine in wanted)
    pools = {name: Pool(cluster, name, min(count, at_once)) for name, count in wanted.items()}
    compiler = runner.local_pipeline(run_options).compiler
    with (
        compiler.store.opened(notes.warn) as driver_cache,
        contextlib.closing(RpcServer()) as rpc,
    ):
        pipeline = ClusterPipeline(
            run_options, compiler, cluster, present, pools, driver_cache, rpc
        )
        return runner.run(items, run_options, index_options, pipeline, at_once, on_progress)


def node_machine(build: Build, present: Collection[str]) -> str:
    """The wheel's own CPU architecture if the cluster has it, else one that can cross-compile."""
    own, builder = build.target.machine, build.provenance.builder
    brings_its_compilers = builder.toolchain == "system" or builder.supplies_framework
    if own in present or brings_its_compilers:
        return own
    return next((each for each in present if emulation.can_emulate(own, on=each)), own)


def _builds_at_once(cluster: Cluster, machine: str) -> int:
    """Count the builds that keep the cores busy, in at most an eighth of the memory."""
    memory = sum(node.memory for node in cluster.fitting(Resources(machine)))
    by_cores = max(4, cluster.cores(machine) // 2)
    return max(1, min(by_cores, memory // (8 * BUILD_MEMORY))) if memory else by_cores


@dataclass(frozen=True)
class ClusterPipeline(Pipeline):
    cluster: Cluster
    present: frozenset[str]  # The CPU architectures of its nodes, when the run began.
    pools: dict[str, Pool]
    driver_cache: Entries
    rpc: RpcServer
    _trees: dict[Path, SourceArchive] = field(default_factory=dict)
    _sending: threading.Lock = field(default_factory=threading.Lock)
    _families: dict[object, threading.Lock] = field(default_factory=dict)
    _cached: set[object] = field(default_factory=set)

    def make(
        self, build: Build, tree: Path, source: SourceRecord, folder: Path, task: Task
    ) -> Path:
        payload = BuildPayload.of(build, self.run_options)
        pool = self.pools[node_machine(build, self.present)]
        sent, need = self._sent(tree), Resources(pool.machine, 1, BUILD_MEMORY)
        with self._after_the_first(build, task):
            history = CompileHistory.of(build, self.run_options.cache)
            coordinator = BuildCoordinator(
                payload, pool, self.driver_cache, history, task, self.log(build)
            )
            with contextlib.closing(coordinator), self.rpc.client_of(coordinator) as client:
                task.step("waiting for a node")
                cores = WIDEST if self.run_options.ray_wait else min(pool.cores, WIDEST)
                arguments = payload, sent, source, client, cores
                made = self.cluster.call(need, self.compiler.cancelled, building.make, *arguments)
            out = self.run_options.out
            for name, content in made.files.items():
                files.write((out if made.error else folder) / name, content)
            if error := made.error:
                error.fix = error.fix.replace(made.out, str(out))
                # The plan builds what a backend has asked for, and reads that from this cache.
                cache = self.run_options.cache
                if made.supplied.requires and made.supplied != recall(build.provenance, cache):
                    remember(replace(build, supplied=made.supplied), cache)
                raise error
        return folder / next(iter(made.files))

    def check(
        self, build: Build, wheel: Path, links: Sequence[Path], task: Task, gpu: bool = True
    ) -> Report:
        """Verify on a node: for a test of kernels, one with a GPU that the wheel has code for."""
        need = Resources(node_machine(build, self.present), 1, BUILD_MEMORY)
        # An emulated Python cannot use a GPU.
        with_gpu = replace(need, machine=build.target.machine, gpu=build.target.gpu_archs)
        expect = build.provenance.expect
        has_gpu_test = expect.smoke_test or expect.gpu_code
        if gpu and has_gpu_test and self.cluster.fitting(with_gpu):
            need = with_gpu
        wheels = {path.name: path.read_bytes() for path in _with_requirements(wheel, links, build)}
        arguments = BuildPayload.of(build, self.run_options), wheel.name, wheels, bool(need.gpu)
        return self.cluster.call(need, self.compiler.cancelled, building.check, *arguments)

    def _sent(self, tree: Path) -> SourceArchive:
        with self._sending:
            if tree not in self._trees:
                self._trees[tree] = SourceArchive.send(tree, self.run_options.cache)
            return self._trees[tree]

    @contextlib.contextmanager
    def _after_the_first(self, build: Build, task: Task) -> Iterator[None]:
        """Wait until one build of the family has compiled its kernels into the cache."""
        family = build.family
        lock = self._families.setdefault(family, threading.Lock())
        if lock.locked():
            task.step("waiting for its kernels")
        with lock:
            if self.compiler.cancelled.is_set():
                raise BuildError("interrupted")
            if build.target.cuda and family not in self._cached:
                yield
                self._cached.add(family)
                return
        yield


def _with_requirements(wheel: Path, folders: Sequence[Path], build: Build) -> list[Path]:
    """The wheel, and those in `folders` that it may need on its Python, directly or not."""
    tags = (f"-{build.target.python_tag}-", "-abi3-", "-none-")
    offered = [p for f in folders for p in f.glob("*.whl") if any(t in p.name for t in tags)]
    extras = build.provenance.expect.requires
    # A public wheel may be what requires one of ours, and only the plan has seen that.
    found = [wheel, *{path.name: path for path in offered if path.name in build.needed}.values()]
    seen = {project_of(path.name) for path in found}
    for path in found:
        names = {canonicalize_name(each.name) for each in read_wheel(path).requirements}
        names = (names | {canonicalize_name(Requirement(line).name) for line in extras}) - seen
        found += [each for each in offered if project_of(each.name) in names]
        seen |= names
    return found
