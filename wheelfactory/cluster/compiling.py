"""One file of a build, compiled on whichever node is free."""

import contextlib
import fcntl
import json
import os
import pickle
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import ray

from wheelfactory import files
from wheelfactory.cache import DAY
from wheelfactory.cluster import snapshots
from wheelfactory.cluster.kit import Kit, Tree, node_settings
from wheelfactory.cluster.snapshots import Changes
from wheelfactory.compiler import build_environment
from wheelfactory.compiler.build_environment import BuildEnvironment
from wheelfactory.compiler.inside.arguments import take
from wheelfactory.compiler.store import Store
from wheelfactory.environments import builders
from wheelfactory.errors import BuildError, WheelfactoryError
from wheelfactory.spec.provenance import BuilderRecord
from wheelfactory.spec.settings import Settings


@dataclass(frozen=True)
class Order:
    """A compile, and what a node needs to stand where the build stands."""

    job: dict[str, Any]  # The gate's message.
    root: str  # The box's. Without a sandbox, each node has another.
    record: BuilderRecord
    namespace: str
    changes: Changes


@dataclass(frozen=True)
class Outcome:
    measured: dict[str, Any] = field(default_factory=dict)  # As `gate.measure` returns it.
    object: bytes = b""
    depfile: str = ""
    fingerprint: str | None = None  # Of the files that the compiler read.
    node: str = ""  # Its address.


@dataclass(frozen=True)
class Refusal:
    """The node cannot make the build's environment."""

    node: str
    reason: str


def outputs(command: list[str]) -> list[str]:
    """The object and the dependency file."""
    return [*take(command, "-o")[0], *take(command, "-MF")[0]]


def namespace(environment: BuildEnvironment) -> str:
    return str(json.loads((environment.sandbox.folder / "build.json").read_text())["namespace"])


def compile_file(kit: Kit, tree: Tree, token: str, order: Order, threads: int) -> Outcome | Refusal:
    try:
        environment = _bench(kit, tree, token, order)
        snapshots.apply(order.changes, environment.sandbox.folder)
        return _compile(environment, order, threads)
    except (WheelfactoryError, OSError) as error:
        reason = f"{_address()}: {error}"
        return Refusal(ray.get_runtime_context().get_node_id(), reason)


def clear(token: str) -> None:
    """Remove this node's copies of a build's folder, and those that a killed driver left."""
    for folder in node_settings().cache.folder("benches").iterdir():
        with contextlib.suppress(FileNotFoundError):
            abandoned = time.time() - folder.stat().st_mtime > DAY
            if folder.name.startswith(token) or abandoned:
                files.remove(folder)


def _bench(kit: Kit, tree: Tree, token: str, order: Order) -> BuildEnvironment:
    """Made once for each build and node. Tasks share no memory, so it is kept on disk."""
    cache = node_settings().cache
    name = f"{token}-{files.digest([order.record.model_dump(), order.namespace])[:8]}"
    folder = cache.folder("benches") / name
    with cache.lock(name):
        if not (kept := folder / "bench.pickle").exists():
            with kit.settings() as settings:
                files.write(
                    kept, pickle.dumps(_prepare(kit, tree, order, settings, folder / "box"))
                )
        os.utime(folder)
        environment: BuildEnvironment = pickle.loads(kept.read_bytes())
    return environment


def _prepare(
    kit: Kit, tree: Tree, order: Order, settings: Settings, folder: Path
) -> BuildEnvironment:
    """The toolchain that this node has is most likely the same. If not, install the exact one."""
    source, store = tree.receive(settings.cache), Store(settings.cache, settings.cache_size)
    executor, _ = builders.choose(kit.build, settings, lambda _: None)
    problem: WheelfactoryError = BuildError("its compilers are not those of the build's node")
    for record in (order.record.model_copy(update={"conda": (), "python": ()}), order.record):
        provenance = kit.build.provenance.model_copy(update={"builder": record})
        build = replace(kit.build, provenance=provenance)
        files.remove(folder)
        folder.mkdir(parents=True)
        try:
            with build_environment.prepare(
                build, source, executor, store, 1, keep_in=folder
            ) as environment:
                environment.sandbox.mounts.pop(
                    environment.sandbox.root / "run", None
                )  # It ends with the block.
        except WheelfactoryError as error:
            problem = error
            continue
        if (environment.record, namespace(environment)) == (order.record, order.namespace):
            return environment
    raise problem


def _compile(environment: BuildEnvironment, order: Order, threads: int) -> Outcome:
    sandbox, root = environment.sandbox, str(environment.sandbox.root)
    job = json.loads(json.dumps(order.job).replace(order.root, root))
    job["command"] += ["--threads", str(threads)] * (threads > 1)
    made, depfile = (sandbox.folder / Path(p).relative_to(root) for p in outputs(job["command"]))
    made.parent.mkdir(parents=True, exist_ok=True)
    with _held(made.with_name("job.json"), job) as path:
        started = time.time()
        measured = _run(environment, sandbox.root / path.relative_to(sandbox.folder))
        if measured["code"]:
            return Outcome(measured)
        listed, content = depfile.read_text(), made.read_bytes()
        made.unlink()
    fingerprint = snapshots.fingerprint(snapshots.inputs(listed, job["cwd"], sandbox), started)
    return Outcome(measured, content, listed.replace(root, order.root), fingerprint, _address())


def _address() -> str:
    return str(ray.util.get_node_ip_address())  # type: ignore[no-untyped-call]


@contextlib.contextmanager
def _held(path: Path, job: dict[str, Any]) -> Iterator[Path]:
    """The compiler ends when this lock is let go, even if this process is killed."""
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        path.write_text(json.dumps(job))
        yield path


def _run(environment: BuildEnvironment, job: Path) -> dict[str, Any]:
    with environment.sandbox.command([*environment.entry("errand"), job], {}) as command:
        pipes: dict[str, Any] = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, start_new_session=True, **pipes
        )
        while True:  # Ray cannot interrupt a wait that has no end.
            with contextlib.suppress(subprocess.TimeoutExpired):
                said, complaint = process.communicate(timeout=0.2)
                break
    if process.returncode:
        raise BuildError(f"the compiler did not start: {complaint.decode(errors='replace')[-500:]}")
    return dict(json.loads(said))
