"""The first process of a build: it runs the project's backend, and answers its compiler calls.

A second copy of the source is the trial. There the backend is asked for the wheel's metadata, so
that a wrong name stops the build before any compile. If cores then stand idle, the trial is built
with compilers that only record their calls (the dry pass), and those calls are compiled into the
cache from all cores (working ahead).
"""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from build import ProjectBuilder

from . import launcher, server
from .channel import Channel, RunEnded, connect, load_config, tell
from .job import Call

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence

    from .channel import Config


def backend(
    config: Config, source: str, env: dict[str, str], quiet: bool = False
) -> ProjectBuilder:
    def run(
        cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
    ) -> None:
        output = subprocess.DEVNULL if quiet else None
        full = {**env, **(extra_environ or {})}
        subprocess.run(cmd, cwd=cwd, env=full, stdout=output, stderr=output, check=True)

    # In a cross build, that Python is emulated, and ours is not.
    project = os.path.join(source, config["subdirectory"])
    return ProjectBuilder(project, config["python"], runner=run)


def trial(config: Config, confirmed: threading.Event) -> None:
    folder = f"{config['root']}/trial"
    env = {
        key: value.replace(config["source"], f"{folder}/src") for key, value in os.environ.items()
    }
    env.update({launcher.DRY_PASS: "1", "TMPDIR": folder, "HOME": folder})
    metadata, missing = "", []
    # What goes wrong here goes wrong in the real build too, which reports it.
    with contextlib.suppress(Exception):
        builder = backend(config, f"{folder}/src", env, quiet=True)
        if config["project_requires"]:
            unmet = builder.check_dependencies("wheel", config["config_settings"])
            missing = sorted({chain[0] for chain in unmet})
        info = builder.prepare("wheel", f"{folder}/metadata", config["config_settings"])
        with open(f"{info}/METADATA", encoding="utf-8") as file:
            metadata = file.read()
    tell(config, "metadata", text=metadata, missing=missing)
    confirmed.set()

    background(work_ahead, config)
    if not config.get("rehearse"):  # A rehearsal is a dry pass that the run asks for at once.
        tell(config, "idle")
    completed = False
    with contextlib.suppress(Exception):
        builder.build("wheel", f"{folder}/dist", config["config_settings"])
        completed = True
    tell(config, "rehearsed", completed=completed)


def work_ahead(config: Config) -> None:
    """A call that fails here is ignored: if the real build makes it too, it fails there."""
    tell(config, "idle")
    pool = ThreadPoolExecutor(int(os.environ["MAX_JOBS"]))
    with Channel(config) as channel:
        while True:
            call = Call(*channel.ask("recorded")["call"])
            if not os.path.isdir(call.cwd):
                call = call._replace(cwd=config["source"])
            pool.submit(launcher.handle, call, config, ahead=True)


def relay_remote_cache(config: Config) -> None:
    """ccache speaks HTTP to a loopback port; the run outside passes it on to the team's store."""
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    os.environ["CCACHE_REMOTE_STORAGE"] = f"{url}|connect-timeout=5000|operation-timeout=60000"

    def copy(source: socket.socket, destination: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(2**16):
                destination.sendall(data)
            destination.shutdown(socket.SHUT_WR)

    def serve() -> None:
        while True:
            near, far = listener.accept()[0], connect(config, "remote")
            background(copy, near, far)
            background(copy, far, near)

    background(serve)


def background(function: Callable[..., object], *args: object) -> None:
    """Others may be waiting for this thread, so an error in it ends the build."""

    def guarded() -> None:
        try:
            function(*args)
        except RunEnded:
            leave(1)
        except BaseException:
            traceback.print_exc()
            leave(1)

    threading.Thread(target=guarded, daemon=True).start()


def end_with_the_run(config: Config) -> None:
    """The reply comes when the run stops this build. The socket also closes if it is killed."""
    with contextlib.suppress(OSError):
        tell(config, "wait")
    leave(1)


def leave(code: int) -> None:
    """Exit, and take every process of the build along."""
    leads_a_group = os.getpgid(0) == os.getpid() != 1  # The end of process 1 ends all the others.
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    if leads_a_group:
        os.killpg(0, signal.SIGTERM)
    os._exit(code)


def entry() -> None:
    config = load_config()
    with contextlib.suppress(OSError):
        os.setpgid(0, 0)
    signal.signal(signal.SIGTERM, lambda *_: None)  # `leave` sends it to our own group.
    os.umask(0o022)
    os.environ["PATH"] = os.pathsep.join([*config["path"], os.environ["PATH"]])
    background(end_with_the_run, config)
    if config["remote_relay"]:
        relay_remote_cache(config)
    if config["native_cc"]:
        background(server.listen(config).serve_forever)
    confirmed = threading.Event()
    background(trial, config, confirmed)
    code = 0
    try:
        builder = backend(config, config["source"], dict(os.environ))
        builder.build("wheel", f"{config['root']}/dist", config["config_settings"])
    except Exception as error:
        print(f"{error}\n{getattr(getattr(error, 'exception', None), 'traceback', '')}")
        code = 1
    confirmed.wait()  # Even a project that compiles nothing must agree with the plan.
    leave(code)
