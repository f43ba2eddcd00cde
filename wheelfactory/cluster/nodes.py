"""The nodes of a cluster, and tasks that run on one that fits."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import ray
from ray.exceptions import OutOfMemoryError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from wheelfactory import __version__
from wheelfactory.errors import BuildError, WheelfactoryError
from wheelfactory.spec.targets.archs import Arch
from wheelfactory.spec.targets.target import host_machine

T = TypeVar("T")
RETRIES = 5  # Of a task whose node or worker died.
SURVEY_SECONDS = 2
CLEAN_UP_SECONDS = 30
POLL_SECONDS = 0.2


class NoRoom(BuildError):
    """No node could ever take a task."""


class Killed(BuildError):
    """Ray ended a task because its node ran out of memory."""


@dataclass(frozen=True)
class Node:
    id: str
    address: str
    cores: int
    memory: int
    machine: str = ""
    gpus: tuple[int, ...] = ()
    problem: str = ""

    def __str__(self) -> str:
        size = f"{self.machine}, {self.cores} cores, {self.memory / 2**30:.1f} GiB"
        return f"{self.address} ({self.problem or size})"


@dataclass(frozen=True)
class Resources:
    """What a task needs of a node."""

    machine: str
    cores: int = 1
    memory: int = 0
    gpu: tuple[Arch, ...] = ()  # A GPU that runs the code of one of these.
    avoid: Collection[str] = ()

    def fits(self, node: Node) -> bool:
        usable = node.machine == self.machine and not node.problem and node.id not in self.avoid
        gpu = not self.gpu or any(arch.serves(each) for arch in self.gpu for each in node.gpus)
        return usable and gpu and node.cores >= self.cores and node.memory >= self.memory

    def __str__(self) -> str:
        cores = "1 core" if self.cores == 1 else f"{self.cores} cores"
        text = f"{self.machine}, {cores}, {self.memory / 2**30:.1f} GiB"
        return f"{text}, a GPU" if self.gpu else text


def on_node(node_id: str) -> dict[str, Any]:
    """The options of a small task or actor that must run on one node, however busy it is."""
    strategy = NodeAffinitySchedulingStrategy(node_id, soft=False)
    return {"num_cpus": 0, "scheduling_strategy": strategy}


class Cluster:
    """A cluster's nodes. Each is asked once for its CPU and packages, which Ray lacks."""

    def __init__(self, patience: float, warn: Callable[[str], None]) -> None:
        """`patience` is how many seconds a task may wait for a node that could take it."""
        self._patience = patience
        self._warn = warn
        self._lock = threading.Lock()
        self._known: dict[str, Node] = {}
        self._alive: list[Node] = []
        self._surveyed = -float("inf")

    def nodes(self, max_age: float = SURVEY_SECONDS) -> list[Node]:
        with self._lock:
            if time.monotonic() - self._surveyed >= max_age:
                self._survey()
            return self._alive

    def fitting(self, need: Resources) -> list[Node]:
        return list(filter(need.fits, self.nodes()))

    def cores(self, machine: str) -> int:
        return sum(node.cores for node in self.fitting(Resources(machine)))

    def call(
        self, need: Resources, stop: threading.Event, function: Callable[..., T], *args: Any
    ) -> T:
        """Run a task to its end. Nodes are ruled out, not in, so that new ones can take it."""
        while True:
            unfit = self._unfit(need)
            task = _task.options(
                name=function.__name__,
                num_cpus=need.cores,
                num_gpus=int(bool(need.gpu)),
                memory=need.memory,
                max_retries=RETRIES,
                label_selector={"ray.io/node-id": f"!in({','.join(unfit)})"} if unfit else None,
            )
            ref = task.remote(__version__, need.machine, function, *args)
            try:
                return self._result(ref, need, stop)  # type: ignore[no-any-return]
            except RayError as error:
                cause = getattr(error, "cause", None) or error
                if isinstance(cause, WheelfactoryError):
                    raise cause from None
                if self._unfit(need, max_age=0) <= unfit:  # Else it met a new node, unfit too.
                    kind = Killed if isinstance(cause, OutOfMemoryError) else BuildError
                    raise kind(f"a task failed on the cluster: {cause}") from None

    def _unfit(self, need: Resources, max_age: float = SURVEY_SECONDS) -> set[str]:
        return {node.id for node in self.nodes(max_age) if not need.fits(node)}

    def _result(self, ref: Any, need: Resources, stop: threading.Event) -> Any:
        possible = time.monotonic()
        try:
            while not ray.wait([ref], timeout=POLL_SECONDS, fetch_local=False)[0]:
                if stop.is_set():
                    raise BuildError("interrupted")
                if self.fitting(need):
                    possible = time.monotonic()
                elif time.monotonic() - possible > self._patience:
                    raise self._no_room(need)
        except BaseException:
            _cancel(ref)
            raise
        return ray.get(ref)

    def _no_room(self, need: Resources) -> NoRoom:
        nodes = [str(node) for node in self.nodes()]
        listed = "; ".join(nodes[:8])
        if len(nodes) > 8:
            listed += f"; and {len(nodes) - 8} more"
        return NoRoom(
            f"no node of the cluster can take a task that needs {need}\nIt has: {listed}",
            "Add such a node, or give an autoscaler time to start one with --ray-wait SECONDS.",
        )

    def _survey(self) -> None:
        listed = ray.nodes()  # type: ignore[no-untyped-call]
        alive = {each["NodeID"]: each for each in listed if each["Alive"]}
        new = [name for name in alive if name not in self._known]
        asked = {name: _describer().options(**on_node(name)).remote() for name in new}
        for name, ref in asked.items():
            with contextlib.suppress(RayError):  # It has died since.
                self._known[name] = node = _node(alive[name], ray.get(ref))
                if node.problem:
                    self._warn(f"leaving out the node {node}")
        for node in self._alive:
            if node.id not in alive:
                self._warn(f"lost the node {node}; its work moves to the others")
        self._alive = [self._known[name] for name in alive if name in self._known]
        self._surveyed = time.monotonic()


def _describer() -> Any:
    def describe() -> dict[str, Any]:
        """Describe a node. Nested, so that Ray sends it to nodes without wheelfactory."""
        try:
            import wheelfactory
            from wheelfactory.environments import probe
            from wheelfactory.spec.targets.target import host_machine as machine

            return {"version": wheelfactory.__version__, "machine": machine(), "gpus": probe.gpus()}
        except Exception as error:
            return {"error": str(error)}

    return ray.remote(describe)


def _node(info: dict[str, Any], facts: dict[str, Any]) -> Node:
    resources, problem = info["Resources"], ""
    if facts.get("version") != __version__:
        found = f"it has {facts['version']}" if "version" in facts else facts["error"]
        problem = f"install wheelfactory {__version__} beside its Ray: {found}"
    return Node(
        id=info["NodeID"],
        address=info["NodeManagerAddress"],
        cores=int(resources.get("CPU", 0)),
        memory=int(resources.get("memory", 0)),
        machine=facts.get("machine", ""),
        gpus=facts.get("gpus", ()) if resources.get("GPU") else (),
        problem=problem,
    )


@ray.remote
def _task(version: str, machine: str, function: Callable[..., Any], *args: Any) -> Any:
    if (version, machine) != (__version__, host_machine()):
        raise RuntimeError(f"a node is {host_machine()} with wheelfactory {__version__}")
    # Ray cancels through this handler, which a node that was started with `&` lacks.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    return function(*args)


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Let Ray's cancel, which is no real signal, end a task's wait for a process."""
    done, main = threading.Event(), threading.get_ident()
    signal.signal(signal.SIGURG, lambda *_: None)

    def nudge() -> None:
        while not done.wait(POLL_SECONDS):
            signal.pthread_kill(main, signal.SIGURG)

    threading.Thread(target=nudge, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _cancel(ref: Any) -> None:
    """Let the task clean up. If it does not, end its process: its compilers then end themselves."""
    for force in (False, True):
        ray.cancel(ref, force=force)
        if ray.wait([ref], timeout=CLEAN_UP_SECONDS, fetch_local=False)[0]:
            return
