"""A real Ray cluster on this machine, in a network that has only loopback."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.projects import cuda_files

ADDRESS = "127.0.0.1:6379"
RAY = Path(sys.executable).with_name("ray")
RAY_ENV = {
    "PYTHONDONTWRITEBYTECODE": "",  # Ray starts many Pythons, and gives some only 15 s.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_TOKEN": os.urandom(32).hex(),
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
    "RAY_raylet_start_wait_time_s": "90",
    "RAY_agent_register_timeout_ms": "300000",
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "500",
}
PORTS = {"dashboard-agent-listen": 10000, "min-worker": 10010, "max-worker": 10499}


def kernels(name, weight):
    """A CUDA file of `weight` kernels. nvcc's time grows in proportion."""
    body = "*x = sinf(*x) * VALUE + powf(*x, {}.5f);"
    lines = [f"__global__ void {name}_{n}(float *x) {{ {body.format(n)} }}" for n in range(weight)]
    return "\n".join(['#include "value.h"', *lines, ""])


def many_kernels(count, weight=1):
    """The files of a toy project with `count` CUDA files, which its setup.py compiles in series."""
    more = {f"k{n:02}.cu": kernels(f"k{n}", weight) for n in range(1, count)}
    return {**cuda_files(flags=[]), **more}


def fresh_cache(folder, warm):
    """It can build offline, as `warm` can, but holds no object and no measurement."""
    folder.mkdir(parents=True)
    shutil.copytree(warm / "lookups", folder / "lookups")
    for kind in ("toolchains", "uv"):
        if (warm / kind).exists():
            (folder / kind).symlink_to((warm / kind).resolve())
    return folder


def processes():
    """Each live process's id, parent and command line."""
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            state, parent = (folder / "stat").read_text().rpartition(")")[2].split()[:2]
            if state != "Z":
                words = (folder / "cmdline").read_text(errors="replace").replace("\0", " ")
                yield int(folder.name), int(parent), words


def descendants(pid):
    known, found = list(processes()), {pid: ""}
    while more := {p: words for p, parent, words in known if parent in found and p not in found}:
        found |= more
    return found


def wait_for(condition, what, seconds=600):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.1)
    return value


class Network:
    """Ray may look for a cloud's metadata, so whatever starts it runs in here."""

    def __init__(self):
        user = [] if os.geteuid() == 0 else ["--map-root-user"]
        argv = ["unshare", *user, "--net", "sh", "-c", "ip link set lo up && echo up && exec cat"]
        self._holder = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdout.readline() == b"up\n"
        user = ["--user", "--preserve-credentials"] if user else []
        self.enter = ["nsenter", f"--target={self._holder.pid}", "--net", *user]

    def close(self):
        self._holder.communicate()


class Cluster:
    """A head that takes no work, and nodes that can see neither `hidden` nor the others' caches."""

    def __init__(self, folder, warm, hidden=None):
        self.folder, self.warm, self.hidden = folder, warm, hidden
        self.network, self.nodes = Network(), {}
        self._temp = tempfile.mkdtemp(prefix="ray", dir="/tmp")  # Its sockets need a short path.
        self._started = 0

    def __enter__(self):
        (self.folder / "nodes").mkdir(parents=True)
        flags = ["--head", "--port=6379", "--include-dashboard=false", "--disable-usage-stats"]
        try:
            self._start([*flags, "--num-cpus=0", f"--temp-dir={self._temp}"])
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        for address in reversed(list(self.nodes)):
            self.kill(address)
        self.network.close()
        shutil.rmtree(self._temp, ignore_errors=True)

    def add(self, *flags, env=None, core=None):
        """Start a one-core node, on that core alone if one is named, and return its address."""
        pin = ["taskset", "-c", str(core)] if core is not None else []
        return self._start([f"--address={ADDRESS}", "--num-cpus=1", *flags], env, pin)

    def _is_up(self, address):
        said = (self.folder / f"{address}.log").read_text()
        assert self.nodes[address].poll() is None, said
        return "Ray runtime started" in said

    def kill(self, address):
        """As when the machine loses power."""
        node = self.nodes.pop(address)
        for pid in descendants(node.pid):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        node.wait()

    def running(self, word):
        """The nodes on which a process has `word` in its command line."""
        return [
            address
            for address, node in self.nodes.items()
            if any(word in words for words in descendants(node.pid).values())
        ]

    def pids(self, *parts):
        """The nodes' processes that have all of `parts` in their command lines."""
        found = (each for node in self.nodes.values() for each in descendants(node.pid).items())
        return {pid for pid, words in found if all(part in words for part in parts)}

    def cache(self, address):
        return self.folder / "nodes" / address

    def _start(self, flags, env=None, pin=()):
        self._started += 1
        address = f"127.0.0.{self._started}"
        cache = fresh_cache(self.cache(address), self.warm)
        own = self.folder / "own"
        own.mkdir(exist_ok=True)
        script = 'mount --bind "$1" "$2" && for each in "$3" "$4"; do '
        script += '[ -z "$each" ] || mount -t tmpfs none "$each"; done && shift 4 && exec "$@"'
        argv = [*self.network.enter, *pin, "unshare", "--mount", "sh", "-c", script, "sh"]
        argv += [cache, own, cache.parent, self.hidden or "", RAY, "start", "--block", *flags]
        argv += [f"--node-ip-address={address}", "--object-store-memory=200000000"]
        argv += [f"--memory={8 * 2**30}", "--include-log-monitor=false"]
        argv += [f"--{name}-port={500 * self._started + port}" for name, port in PORTS.items()]
        variables = {"WHEELFACTORY_CACHE_DIR": str(own), "PYTHONUNBUFFERED": "1", **(env or {})}
        with (self.folder / f"{address}.log").open("w") as log:
            self.nodes[address] = subprocess.Popen(
                argv, env={**os.environ, **RAY_ENV, **variables}, stdout=log, stderr=log, cwd="/"
            )
        # One at a time: nodes that start together pick the same names for their sockets.
        wait_for(lambda: self._is_up(address), f"the node {address}")
        return address


def start_build(network, folder, cache, *words, env=None):
    """`wheelfactory build`, offline, writing to the files stdout and stderr in `folder`."""
    argv = [*network.enter, "env", "--default-signal=INT"]  # A background job ignores Ctrl-C.
    argv += [sys.executable, "-m", "wheelfactory", "build", *map(str, words)]
    argv += ["--offline", "--json", "--cache-dir", cache]
    argv += [] if "--builder" in words else ["--builder", "local"]
    with (folder / "stdout").open("w") as out, (folder / "stderr").open("w") as err:
        variables = {**os.environ, **RAY_ENV, **(env or {})}
        return subprocess.Popen(argv, cwd=folder, env=variables, stdout=out, stderr=err)
