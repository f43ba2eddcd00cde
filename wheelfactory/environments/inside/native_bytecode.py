"""Let an emulated Python have a native one compile the modules that it imports.

Under qemu, compiling is most of a first import: torch would take minutes. Bytecode is the same on
every machine. This is imported by a .pth file, so it uses only modules that are already loaded.
"""

from __future__ import annotations

import _thread
import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, BinaryIO


def send(pipe: BinaryIO, value: Any) -> None:
    data = marshal.dumps(value)
    pipe.write(len(data).to_bytes(8, "little") + data)
    pipe.flush()


def receive(pipe: BinaryIO) -> Any:
    """Raises EOFError when the other end has gone."""
    return marshal.loads(pipe.read(int.from_bytes(pipe.read(8), "little")))


def serve() -> None:
    """The native side."""
    while True:
        try:
            source, path, optimize = receive(sys.stdin.buffer)
        except EOFError:
            return
        try:
            code = compile(source, path, "exec", dont_inherit=True, optimize=optimize)
        except Exception:
            code = None  # The importer compiles it again, and raises the error itself.
        send(sys.stdout.buffer, code)


class NativeCompiler:
    """The emulated side. A forked process starts a helper of its own."""

    def __init__(self, python: str) -> None:
        self.python = python
        self.reset()
        os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self.lock = _thread.allocate_lock()
        self.pipes: tuple[BinaryIO, BinaryIO] | None = None

    def compile(self, source: bytes, path: str) -> Any:
        """A code object, or None if the helper is busy, has gone, or finds an error."""
        if not self.lock.acquire(blocking=False):
            return None
        try:
            requests, replies = self.pipes or self.start()
            self.pipes = None  # If this exchange is cut short, the next must not read its reply.
            send(requests, (source, path, sys.flags.optimize))
            code = receive(replies)
            self.pipes = requests, replies
            return code
        except (OSError, EOFError, ValueError):
            return None
        finally:
            self.lock.release()

    def start(self) -> tuple[BinaryIO, BinaryIO]:
        its_input, requests = os.pipe()
        replies, its_output = os.pipe()
        actions = [(os.POSIX_SPAWN_DUP2, its_input, 0), (os.POSIX_SPAWN_DUP2, its_output, 1)]
        argv = [self.python, "-I", "-S", "-B", "-Wignore", __file__]
        try:
            os.posix_spawn(self.python, argv, {}, file_actions=actions)
        finally:
            os.close(its_input)
            os.close(its_output)
        return open(requests, "wb", closefd=False), open(replies, "rb", closefd=False)


def install(native_python: str) -> None:
    if sys.prefix == os.path.dirname(os.path.dirname(native_python)):
        return  # The native environment has the same .pth files.
    compiler = NativeCompiler(native_python)
    loader = sys.modules["_frozen_importlib_external"].SourceFileLoader
    emulated = loader.source_to_code

    def source_to_code(self: Any, data: Any, path: Any, *args: Any, **options: Any) -> Any:
        plain = isinstance(data, bytes) and isinstance(path, str) and not options
        code = compiler.compile(data, path) if plain else None
        return code or emulated(self, data, path, *args, **options)

    loader.source_to_code = source_to_code


if __name__ == "__main__":
    serve()
