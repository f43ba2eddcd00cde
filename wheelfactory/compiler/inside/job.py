"""One source file on its way to an object. The wheelfactory process runs and caches its steps."""

from __future__ import annotations

import hashlib
import io
import os
import re
import tempfile
import zipfile
from typing import TYPE_CHECKING, Any, NamedTuple

from . import arguments, execution, lookups
from .channel import Channel, tell
from .pruning import workers
from .turns import Turns

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .channel import Config

# Preprocessing is short and needs little memory, so it does not wait for the scheduler.
PREPROCESSORS = Turns(len(os.sched_getaffinity(0)))
PRUNERS = Turns(workers.WORKERS)
LINE_MARKER = re.compile(rb'(?:\A|\n)# \d+ "/[^\n]*')


class Call(NamedTuple):
    """A compiler call, as the project's build made it."""

    tool: str  # cc, c++ or nvcc.
    args: list[str]
    cwd: str
    env: dict[str, str]


class JobStep(NamedTuple):
    """A program that reads only the toolchain and `inputs`, and writes only `outputs`.

    That is why it can be cached, and run outside the build or on another machine. Both map the
    name that the command uses to the file's path in the build.
    """

    kind: str  # host, cudafe++, cicc, ptxas or fatbinary.
    command: list[str]
    env: dict[str, str]
    inputs: dict[str, str]
    outputs: dict[str, str]
    cwd: str = ""  # The folder that debug information is to name.
    system_headers: str = ""  # A hash of those that it reads.


class NotSplittable(Exception):
    """This command must run whole, as the project gave it, and its result must not be cached."""


class Failed(Exception):
    def __init__(self, result: dict[str, Any]) -> None:
        self.result = result


class CompileJob:
    """One file's compile. Its architectures may be compiled by threads that share it."""

    def __init__(self, call: Call, key: str, folder: str, config: Config) -> None:
        self.call = call
        self.key = key  # The scheduler's name for the file.
        self.folder = folder
        self.config = config
        self.seconds = 0.0  # How long the scheduler expects it to take.
        self.cacheable = True
        self.may_prune = False
        self.is_pruned = False  # If so, a failure may be ours, and the whole text must be tried.
        self.messages: list[str] = []
        self.printed = ""  # To stdout, by a command that ran whole. A build may read it.
        self.depfiles: list[str] = []
        self.headers: list[str] | None = []  # All that it read. None if that is not known.
        self.listings: list[str] = []  # The files in which gcc listed the paths that it tried.
        self.requests: list[dict[str, Any]] = []  # Of the steps that are done, in that order.

    def new_folder(self) -> str:
        return tempfile.mkdtemp(dir=self.folder)

    def preprocess(self, command: list[str], env: dict[str, str], text: str) -> None:
        """Run a `gcc -E` that writes `text`, and keep its list of headers for the build tool."""
        depfile = f"{self.new_folder()}/headers.d"
        self.run_preprocessor([*command, "-MD", "-MF", depfile, "-MT", "text"], env)
        self.depfiles.append(depfile)
        if self.config["real_paths"]:
            with PREPROCESSORS.take(self.seconds):
                self._name_fixed_paths(text)

    def _name_fixed_paths(self, text: str) -> None:
        """Put fixed paths in line markers, which gcc's -ffile-prefix-map leaves alone."""

        def fixed(marker: re.Match[bytes]) -> bytes:
            return os.fsencode(arguments.fixed_paths(os.fsdecode(marker[0]), self.config))

        content = LINE_MARKER.sub(fixed, _read(text))
        with open(text, "wb") as file:
            file.write(content)

    def prune(self, host_text: str, gpu_texts: Sequence[str] = ()) -> None:
        """Leave out of preprocessed C++ what the file cannot use, if there is enough to gain."""
        if not self.may_prune or os.path.getsize(host_text) < self.config["prune_from"]:
            return
        self.is_pruned = True
        tell(self.config, "pruning", key=self.key, state="pruned")
        with PRUNERS.take(self.seconds):
            failure = workers.prune_files(host_text, gpu_texts)
        if failure:
            tell(self.config, "failed", key=self.key, output=failure)
            raise NotSplittable

    def give_up_pruning(self) -> None:
        self.may_prune = self.is_pruned = False
        self.messages.clear()
        tell(self.config, "pruning", key=self.key, state="failed")

    def run_preprocessor(self, command: list[str], env: dict[str, str]) -> None:
        """Run a gcc that reads the build's files. The quick key must know of every such run."""
        listing = f"{self.new_folder()}/lookups"
        self.listings.append(listing)
        env = lookups.listing_to(listing, env, self.config)
        with PREPROCESSORS.take(self.seconds):
            result = execution.measure(command, self.call.cwd, env)
        if result["code"]:
            # The whole compile, which follows, can take minutes to end with the same error.
            tell(self.config, "failed", key=self.key, output=result["output"])
            raise NotSplittable
        self.messages.append(result["output"])

    def run_whole(self, kind: str, command: list[str], env: dict[str, str], width: int = 1) -> None:
        """Run a command here, when the scheduler has room. It may get up to `width` threads."""
        programs = self.config["programs"]
        with Channel(self.config) as channel:
            reply = channel.ask("room", key=self.key, kind=kind, threads=width)
            # The reply is a grant, again after each kill, and at last the result.
            while "code" not in reply:
                words, variables = execution.tuned(kind, command, env, programs, **reply)
                reply = channel.ask("ran", **execution.measure(words, self.call.cwd, variables))
        self.printed = reply["printed"]
        if reply["code"]:
            raise Failed(reply)
        self.messages.append(reply["output"])

    def run_step(self, step: JobStep) -> None:
        """Have the step's outputs made, or taken from the cache, and put them in their places."""
        request = self._request(step)
        with Channel(self.config) as channel:
            reply = channel.ask("step", key=self.key, step=request)
            if reply.get("wants_inputs"):
                for path in step.inputs.values():
                    channel.send("input", _read(path))
                reply = channel.receive()
        if reply["code"]:
            raise Failed(reply)
        if "content" not in reply:
            raise NotSplittable
        self.messages.append(_unpack(reply["content"], step.outputs))
        self.requests.append(request)

    def fetch(self, request: dict[str, Any], outputs: dict[str, str]) -> bool:
        """Take the outputs of an earlier request from the cache. False if it lacks them."""
        reply = tell(self.config, "step", key=self.key, step=request, cached_only=True)
        if "content" in reply:
            _unpack(reply["content"], outputs)
        return "content" in reply

    def _request(self, step: JobStep) -> dict[str, object]:
        """The step as every build would ask for it: with hashes, and with no path of this one."""

        def fixed(text: str) -> str:
            return arguments.fixed_paths(text, self.config)

        own_flags = arguments.fixed_path_flags(self.config)
        inputs = {
            name: hashlib.sha256(_read(path)).hexdigest() for name, path in step.inputs.items()
        }
        return {
            **step._asdict(),
            "command": [fixed(word) for word in step.command if word not in own_flags],
            "env": {name: fixed(value) for name, value in step.env.items()},
            "inputs": inputs,
            "outputs": list(step.outputs),
            "cwd": fixed(step.cwd),
        }


def _unpack(content: bytes, outputs: dict[str, str]) -> str:
    """Put an entry's files in their places, and return the step's warnings."""
    with zipfile.ZipFile(io.BytesIO(content)) as entry:
        for name, path in outputs.items():
            with open(path, "wb") as file:
                file.write(entry.read(name))
        return entry.read(execution.MESSAGES).decode()


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
