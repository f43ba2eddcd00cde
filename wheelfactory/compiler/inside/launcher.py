"""Stands in for nvcc, cc and c++."""

from __future__ import annotations

import contextlib
import fcntl
import fnmatch
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys

from . import arguments, linking
from .channel import Channel, load_config

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from .channel import Config

DRY_PASS = "WHEELFACTORY_DRY_PASS"
AHEAD = "WHEELFACTORY_AHEAD"
JOB = "WHEELFACTORY_JOB"


def main(tool: str, given: list[str]) -> int:
    config = load_config()
    args = arguments.normalise(tool, given, config)
    has_sources = bool(arguments.sources(args))
    if os.environ.get(DRY_PASS) and (has_sources or "-o" in args):
        return pretend(tool, given, args, config)
    if tool == "nvcc" and (has_sources or "-o" in args):
        args = arguments.set_archs(args, config["archs"], config["arch_mode"])
    if has_sources:
        args += [word for folder in config["include"] for word in ("-isystem", folder)]
    if job := arguments.as_compile(args):
        return compile_once(tool, job, config)
    if arguments.COMPILE.isdisjoint(args) and "-o" in args and "-E" not in args:
        args = linking.prepare(tool, args, config)
    command = [config["tools"][tool], *args]
    if not has_sources or "CMake" in os.getcwd():
        return subprocess.call(command, close_fds=False)
    with reported(tool, arguments.sources(args)[0], digest(args, config), config) as result:
        result["code"] = subprocess.call([f"{config['root']}/bin/gate", *command])
    return int(result["code"])


def digest(value: object, config: Config) -> str:
    return hashlib.sha256(json.dumps(value).replace(config["root"], "").encode()).hexdigest()[:24]


def compile_once(tool: str, job: arguments.Compile, config: Config) -> int:
    name = os.path.basename(job.source)
    if any(fnmatch.fnmatch(name, pattern) for pattern in config["leave_out"]):
        return subprocess.call([config["tools"]["cc"], "-c", "-xc", os.devnull, "-o", job.output])
    key = digest([tool, os.path.abspath(job.source), job.args], config)
    folder = f"{config['root']}/objects/{key}"
    os.makedirs(folder, exist_ok=True)
    made, depfile, stats = (f"{folder}/{name}.{end}" for end in ("o", "d", "stats"))
    args = [*job.args, *extra_flags(tool, job, key, config), "-MD", "-MF", depfile, "-o", made]
    with open(f"{folder}/lock", "w") as lock, reported(tool, job.source, key, config) as result:
        fcntl.flock(lock, fcntl.LOCK_EX)  # The real build and the work ahead of it share a folder.
        with one_at_a_time(key if tool == "nvcc" else None, config):
            open(stats, "w").close()
            command = [config["tools"]["ccache"], config["tools"][tool], *args]
            env = {**os.environ, "CCACHE_STATSLOG": stats}
            # Pythons that compile one file at once would overwrite each other's entry in its list.
            if tool != "nvcc" and f"-I{config['root']}/include" in args:
                env["CCACHE_NAMESPACE"] = sys.implementation.cache_tag
            result["code"] = subprocess.call(command, env=env)
        with open(stats) as file:
            said = file.read()
        if "_cache_hit" in said or "cache_miss" in said.split():
            result["outcome"] = "hit" if "_cache_hit" in said else "miss"
        if result["code"] == 0 and not os.environ.get(AHEAD):
            deliver(job, made, depfile)
    return int(result["code"])


def extra_flags(tool: str, job: arguments.Compile, key: str, config: Config) -> list[str]:
    if tool == "nvcc":  # Without these, nvcc's generated names hold its process id.
        return ["--objdir-as-tempdir", *[f"--frandom-seed={key}"] * config["seeded"]]
    if not config["precompile"] or job.source.endswith(".c") or not os.path.isfile(job.source):
        return []
    with open(job.source, errors="replace") as file:
        # A macro or a condition before the include could change what the header means.
        start = re.split(r"(?m)^\s*#\s*(?:define|undef|if|pragma)", file.read())[0]
    included = {os.path.basename(name) for name in re.findall(r'include\s*["<](.+?)[">]', start)}
    headers = [path for path in config["precompile"] if os.path.basename(path) in included]
    # Of two headers with one name, a file means the one in its own part of the tree.
    headers.sort(key=lambda path: -len(os.path.commonpath([path, os.path.abspath(job.source)])))
    return ["-include", headers[0]] if headers else []


def deliver(job: arguments.Compile, made: str, depfile: str) -> None:
    shutil.move(made, job.output)
    if job.depfile:
        with open(depfile) as source, open(job.depfile, "w") as destination:
            destination.write(
                job.target.replace(" ", "\\ ") + ":" + source.read().partition(":")[2]
            )


@contextlib.contextmanager
def one_at_a_time(key: str | None, config: Config) -> Iterator[None]:
    """While another build compiles this very file, wait for it and then find it in the cache."""
    if key is None:
        yield
        return
    with open(f"{config['root']}/locks/{config['namespace']}-{key}", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            # Shared, and let go at once: if the file includes Python.h, all of us must compile it.
            fcntl.flock(lock, fcntl.LOCK_SH)
            fcntl.flock(lock, fcntl.LOCK_UN)
        yield


@contextlib.contextmanager
def reported(tool: str, source: str, key: str, config: Config) -> Iterator[dict[str, int | str]]:
    """Tell the scheduler of a file, and at the end of what became of it."""
    path = os.path.abspath(source)
    job = {"key": key, "file": os.path.relpath(path, config["source"]), "cuda": tool == "nvcc"}
    os.environ[JOB] = json.dumps(job)
    result: dict[str, int | str] = {"code": 1, "outcome": "uncacheable"}
    if re.search(r"/CMakeFiles/(CMakeScratch|CMakeTmp|\d)|/share/cmake", path):
        os.environ[JOB] = ""  # CMake is trying the compiler out.
        yield result
        return
    channel = Channel(config)
    channel.ask("start", **job)
    yield result
    channel.ask("end", key=key, **result)


def pretend(tool: str, given: list[str], args: list[str], config: Config) -> int:
    """The dry pass: record a compile for the real tree, and leave an empty output."""
    trial = f"{config['root']}/trial"
    job = arguments.as_compile(args)
    outputs = [job.output] if job else arguments.take(args, "-o")[0]
    if not outputs or not os.path.abspath(outputs[-1]).startswith(trial + "/"):
        return 1  # The real build might find an empty file there.
    if job:
        words = [os.getcwd(), tool, *arguments.expand_files(given)]
        record = [word.replace(f"{trial}/src", config["source"]) for word in words]
        Channel(config).ask("record", command=record)
    open(outputs[-1], "w").close()
    return 0


def entry() -> None:
    sys.exit(main(sys.argv[1], sys.argv[2:]))
