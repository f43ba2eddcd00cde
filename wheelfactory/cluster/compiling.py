"""One step of a compile, run on whichever node is free.

A step's input is preprocessed text or PTX, which travels with it. So the node needs the build's
compilers and none of its headers, and cannot compile anything but what the build's node hashed.
"""

import threading
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray

from wheelfactory import files
from wheelfactory.cluster.payload import BuildPayload
from wheelfactory.compiler.serving.stats import SourceFile
from wheelfactory.compiler.serving.steps import WORK, Step, StepRunner, with_outputs
from wheelfactory.environments.compilers import toolchain
from wheelfactory.environments.confinement import builders
from wheelfactory.environments.confinement.sandbox import Sandbox
from wheelfactory.errors import BuildError, WheelfactoryError
from wheelfactory.spec.builds.provenance import BuilderRecord

Packed = dict[str, bytes]
"""Files by name, compressed: preprocessed text shrinks to a sixth."""


@dataclass(frozen=True)
class StepRequest:
    step: Step
    step_key: str  # Its key in the cache.
    inputs: Packed
    file_key: str
    file: SourceFile
    record: BuilderRecord  # Which compilers the build has.
    identity: str  # Theirs, which the node's own must match.


@dataclass(frozen=True)
class StepResult:
    measured: dict[str, Any]  # The two fields of `steps.Result`.
    entry: bytes | None = None
    node: str = ""  # Its address.


@dataclass(frozen=True)
class Refusal:
    """The node cannot get the build's compilers."""

    node: str
    reason: str


_runners: dict[tuple[str, str], StepRunner] = {}  # Ray gives one process many tasks.


def pack(step: Step, folder: Path) -> Packed:
    return {name: zlib.compress((folder / name).read_bytes(), 1) for name in step.inputs}


def run_step(payload: BuildPayload, request: StepRequest) -> StepResult | Refusal:
    """Run one compile step on a node, as a Ray task."""
    try:
        key = payload.build.slug, request.identity
        if key not in _runners:
            _runners[key] = _runner(payload, request)
        runner = _runners[key]
        with runner.cache.scratch() as folder:
            for name, content in request.inputs.items():
                files.write(folder / WORK / name, zlib.decompress(content))
            measured = runner.run(request.step, folder, roomy=False, stopped=threading.Event())
            return StepResult(*with_outputs(request.step, folder, measured), _address())
    except (WheelfactoryError, OSError) as error:
        reason = f"{_address()}: {error}"
        return Refusal(ray.get_runtime_context().get_node_id(), reason)


def _runner(payload: BuildPayload, request: StepRequest) -> StepRunner:
    """Set up the build's toolchain: the node's own if it is the same, else the exact one."""
    problem: WheelfactoryError = BuildError("its compilers are not those of the build's node")
    with payload.on_node() as run_options:
        executor, _ = builders.choose(payload.build, run_options, lambda _: None)
        for record in (request.record.model_copy(update={"conda": ()}), request.record):
            with run_options.cache.scratch() as folder:
                sandbox = Sandbox(executor, run_options.cache, folder)
                try:
                    tools = toolchain.for_build(sandbox, payload.build.updated(builder=record))
                except WheelfactoryError as error:
                    problem = error
                    continue
                if tools.identity == request.identity:
                    return StepRunner.of(sandbox, tools)
    raise problem


def _address() -> str:
    return str(ray.util.get_node_ip_address())  # type: ignore[no-untyped-call]
