"""Calls from a task to the driver. Ray has only calls to actors, so an actor passes them on."""

import asyncio
import contextlib
import itertools
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError

from wheelfactory.cluster.nodes import on_node
from wheelfactory.errors import BuildError, WheelfactoryError

Request = tuple[int, str, tuple[Any, ...]]  # The object's number, a method, and its arguments.


class _Relay:
    """The actor. It holds each call until the driver has taken it and replied."""

    def __init__(self) -> None:
        self._requests: asyncio.Queue[tuple[int, Request]] = asyncio.Queue()
        self._replies: dict[int, asyncio.Future[Any]] = {}
        self._numbers = itertools.count()

    async def call(self, request: Request) -> Any:
        number = next(self._numbers)
        reply = self._replies[number] = asyncio.get_running_loop().create_future()
        self._requests.put_nowait((number, request))
        return await reply

    async def take(self) -> list[tuple[int, Request]]:
        first = await self._requests.get()
        return [first, *(self._requests.get_nowait() for _ in range(self._requests.qsize()))]

    async def reply(self, number: int, value: Any) -> None:
        if not (reply := self._replies.pop(number)).cancelled():
            reply.set_result(value)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


@dataclass(frozen=True)
class RpcClient:
    """A task's way to one object on the driver."""

    relay: Any
    number: int

    def call(self, method: str, *args: Any) -> Any:
        value, error = ray.get(self.relay.call.remote((self.number, method, args)))
        if error:
            raise error
        return value

    def lend_core(self, seconds: float) -> None:
        """Wait in `ray.get`, so that Ray gives this task's core to others meanwhile."""
        ray.get(self.relay.sleep.remote(seconds))


class RpcServer:
    """The driver's end. It lasts until the driver leaves the cluster."""

    def __init__(self) -> None:
        here = on_node(ray.get_runtime_context().get_node_id())
        self._relay: Any = ray.remote(_Relay).options(max_concurrency=10**5, **here).remote()
        self._objects: dict[int, object] = {}
        self._numbers = itertools.count()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    @contextlib.contextmanager
    def client_of(self, target: object) -> Iterator[RpcClient]:
        number = next(self._numbers)
        self._objects[number] = target
        try:
            yield RpcClient(self._relay, number)
        finally:
            del self._objects[number]

    def close(self) -> None:
        ray.kill(self._relay)
        self._thread.join(10)

    def _serve(self) -> None:
        try:
            while True:
                for number, request in ray.get(self._relay.take.remote()):
                    # A call may last as long as a compile, so each has a thread.
                    arguments = [number, *request]
                    threading.Thread(target=self._answer, args=arguments, daemon=True).start()
        except RayError:  # `close` has killed the actor.
            pass
        except Exception:  # With the actor gone, the calls that wait fail.
            ray.kill(self._relay)
            raise

    def _answer(self, number: int, target: int, method: str, args: tuple[Any, ...]) -> None:
        value, error = None, None
        try:
            value = getattr(self._objects[target], method)(*args)
        except WheelfactoryError as raised:
            error = raised
        except Exception as raised:  # Unanswered, the task would wait for ever.
            error = BuildError(f"the driver failed: {raised!r}")
        if self._thread.is_alive():
            self._relay.reply.remote(number, (value, error))
