"""One step of a compile, run on whichever node is free.

A step's input is preprocessed text or PTX, which travels with it. So the node needs the build's
compilers and none of its headers, and cannot compile anything but what the build's node hashed.
"""

import contextlib
import fcntl
import json
import os
import pickle
import subprocess
import tempfile
import time
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import ray

from wheelfactory import files
from wheelfactory.cache import DAY
from wheelfactory.cluster.payload import BuildPayload, SourceArchive, node_settings
from wheelfactory.compiler import build_environment
from wheelfactory.compiler.build_environment import BuildEnvironment
from wheelfactory.compiler.stats import File
from wheelfactory.compiler.store import Store
from wheelfactory.environments import builders
from wheelfactory.errors import BuildError, WheelfactoryError
from wheelfactory.spec.provenance import BuilderRecord
from wheelfactory.spec.settings import Settings

ENVIRONMENTS = "workers"  # The folder of a node's cache.
Packed = dict[str, bytes]
"""Files by name, compressed: preprocessed text shrinks to a sixth."""


@dataclass(frozen=True)
class StepRequest:
    step: dict[str, Any]  # The fields of `inside.execution.Step`.
    step_key: str  # Its key in the cache.
    inputs: Packed
    file_key: str
    file: File
    root: str  # The sandbox's. Without a sandbox, each node has another.
    record: BuilderRecord  # Which compilers and Python the build has.
    namespace: str  # Their identity, which the node's own must match.


@dataclass(frozen=True)
class StepResult:
    measured: dict[str, Any]  # As `inside.execution.measure` returns it.
    outputs: Packed = field(default_factory=dict)
    node: str = ""  # Its address.


@dataclass(frozen=True)
class Refusal:
    """The node cannot make the build's environment."""

    node: str
    reason: str


def pack(paths: Iterable[Path]) -> Packed:
    return {path.name: zlib.compress(path.read_bytes(), 1) for path in paths}


def unpack(packed: Packed, folder: Path) -> None:
    for name, content in packed.items():
        files.write(folder / name, zlib.decompress(content))


def namespace(environment: BuildEnvironment) -> str:
    return str(json.loads((environment.sandbox.folder / "build.json").read_text())["namespace"])


def run_step(
    payload: BuildPayload, source: SourceArchive, token: str, request: StepRequest
) -> StepResult | Refusal:
    """The Ray task. `token` is the same for all steps of one build."""
    try:
        return _run_in(_environment(payload, source, token, request), request)
    except (WheelfactoryError, OSError) as error:
        reason = f"{_address()}: {error}"
        return Refusal(ray.get_runtime_context().get_node_id(), reason)


def clear(token: str) -> None:
    """Remove this node's environments for a build, and those that a killed driver left."""
    for folder in node_settings().cache.folder(ENVIRONMENTS).iterdir():
        with contextlib.suppress(FileNotFoundError):
            abandoned = time.time() - folder.stat().st_mtime > DAY
            if folder.name.startswith(token) or abandoned:
                files.remove(folder)


def _environment(
    payload: BuildPayload, source: SourceArchive, token: str, request: StepRequest
) -> BuildEnvironment:
    """Made once for each build and node. Tasks share no memory, so it is kept on disk."""
    cache = node_settings().cache
    name = f"{token}-{request.namespace[:8]}"
    folder = cache.folder(ENVIRONMENTS) / name
    kept = folder / "environment.pickle"
    with cache.lock(name):
        if not kept.exists():
            with payload.settings() as settings:
                made = _prepare(payload, source, request, settings, folder / "sandbox")
            files.write(kept, pickle.dumps(made))
        os.utime(folder)  # So that `clear` sees it in use.
        environment: BuildEnvironment = pickle.loads(kept.read_bytes())
    return environment


def _prepare(
    payload: BuildPayload,
    source: SourceArchive,
    request: StepRequest,
    settings: Settings,
    folder: Path,
) -> BuildEnvironment:
    """The toolchain that this node has is most likely the same. If not, install the exact one."""
    tree = source.receive(settings.cache)
    store = Store(settings.cache, settings.cache_size)
    executor, _ = builders.choose(payload.build, settings, lambda _: None)
    problem: WheelfactoryError = BuildError("its compilers are not those of the build's node")
    # A step needs no Python package, and torch is large. An empty list would be locked anew.
    one_small = tuple(line for line in request.record.requirements if line.startswith("build=="))
    pinned = request.record.model_copy(update={"requirements": one_small})
    unpinned = pinned.model_copy(update={"conda": (), "python": ()})
    for record in (unpinned, pinned):
        provenance = payload.build.provenance.model_copy(update={"builder": record})
        build = replace(payload.build, provenance=provenance)
        files.remove(folder)
        folder.mkdir(parents=True)
        try:
            with build_environment.prepare(
                build, tree, executor, store, 1, keep_in=folder
            ) as environment:
                # The folder of sockets ends with this block, and a step needs none.
                environment.sandbox.mounts.pop(environment.sandbox.root / "run", None)
        except WheelfactoryError as error:
            problem = error
            continue
        if namespace(environment) == request.namespace:
            return environment
    raise problem


def _run_in(environment: BuildEnvironment, request: StepRequest) -> StepResult:
    sandbox = environment.sandbox
    with tempfile.TemporaryDirectory(dir=sandbox.folder) as name:
        folder = Path(name)
        seen_at = sandbox.root / folder.name
        step = json.dumps(request.step).replace(request.step["folder"], str(seen_at))
        step = step.replace(f"{request.root}/", f"{sandbox.root}/")
        unpack(request.inputs, folder)
        with _held(folder / "step.json", step):
            measured = _run_worker(environment, seen_at / "step.json")
        if measured["code"]:
            return StepResult(measured)
        # Even what the step should not have written goes back, for the build's node to judge.
        made = (
            path for path in folder.iterdir() if path.name not in {*request.inputs, "step.json"}
        )
        return StepResult(measured, pack(made), _address())


def _address() -> str:
    return str(ray.util.get_node_ip_address())  # type: ignore[no-untyped-call]


@contextlib.contextmanager
def _held(path: Path, text: str) -> Iterator[None]:
    """The compiler ends when this lock is let go, even if this process is killed."""
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        path.write_text(text)
        yield


def _run_worker(environment: BuildEnvironment, step: Path) -> dict[str, Any]:
    with environment.sandbox.command([*environment.entry("worker"), step], {}) as command:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        while True:  # Ray cannot interrupt a wait that has no end.
            with contextlib.suppress(subprocess.TimeoutExpired):
                said, complaint = process.communicate(timeout=0.2)
                break
    if process.returncode:
        raise BuildError(f"the compiler did not start: {complaint.decode(errors='replace')[-500:]}")
    return dict(json.loads(said))
