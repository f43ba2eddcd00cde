"""The first process of a build: it runs the project's backend, and works ahead of it.

A second copy of the source is the trial. There the backend is asked for the wheel's metadata, so
that a wrong name stops the build before any compile. If cores then stand idle, the trial is built
with pretending compilers, and what they were asked for is compiled into the cache from all cores.
"""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from build import ProjectBuilder

from .channel import Channel, connect, load_config
from .launcher import AHEAD, DRY_PASS

TYPE_CHECKING = False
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

    return ProjectBuilder(os.path.join(source, config["subdirectory"]), runner=run)


def trial(config: Config) -> None:
    folder = f"{config['root']}/trial"
    env = {
        key: value.replace(config["source"], f"{folder}/src") for key, value in os.environ.items()
    }
    env.update({DRY_PASS: "1", "TMPDIR": folder, "HOME": folder})
    channel, metadata, missing = Channel(config), "", []
    # What goes wrong here goes wrong in the real build too, which reports it.
    with contextlib.suppress(Exception):
        builder = backend(config, f"{folder}/src", env, quiet=True)
        if config["project_requires"]:
            unmet = builder.check_dependencies("wheel", config["config_settings"])
            missing = sorted({chain[0] for chain in unmet})
        info = builder.prepare("wheel", f"{folder}/metadata", config["config_settings"])
        with open(f"{info}/METADATA", encoding="utf-8") as file:
            metadata = file.read()
    channel.ask("metadata", text=metadata, missing=missing)
    settled.set()
    channel.ask("idle")
    background(work_ahead, config)
    with contextlib.suppress(Exception):
        builder.build("wheel", f"{folder}/dist", config["config_settings"])


def work_ahead(config: Config) -> None:
    channel, env = Channel(config), {**os.environ, AHEAD: "1"}
    pool = ThreadPoolExecutor(int(os.environ["MAX_JOBS"]))

    def launch(cwd: str, tool: str, *args: str) -> None:
        cwd = cwd if os.path.isdir(cwd) else config["source"]
        subprocess.run(
            [f"{config['root']}/bin/{tool}", *args], cwd=cwd, env=env, capture_output=True
        )

    while True:
        pool.submit(launch, *channel.ask("recorded")["command"])


def relay_remote_cache(config: Config) -> None:
    """ccache speaks HTTP to a loopback port; the run outside passes it on to the team's store."""
    server = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{server.getsockname()[1]}"
    os.environ["CCACHE_REMOTE_STORAGE"] = f"{url}|connect-timeout=5000|operation-timeout=60000"

    def copy(source: socket.socket, destination: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(2**16):
                destination.sendall(data)
            destination.shutdown(socket.SHUT_WR)

    def serve() -> None:
        while True:
            near, far = server.accept()[0], connect(config, "remote")
            background(copy, near, far)
            background(copy, far, near)

    background(serve)


def background(function: Callable[..., object], *args: object) -> None:
    threading.Thread(target=function, args=args, daemon=True).start()


def end_with_the_run(config: Config) -> None:
    """The reply comes when the run stops this build; the line also closes if the run is killed."""
    with contextlib.suppress(SystemExit, OSError):
        Channel(config).ask("wait")
    leave(1)


def leave(code: int) -> None:
    signal_group = os.getpgid(0) == os.getpid() != 1  # The end of process 1 ends all the others.
    sys.stdout.flush()
    if signal_group:
        os.killpg(0, signal.SIGTERM)
    os._exit(code)


settled = threading.Event()


def entry() -> None:
    config = load_config()
    with contextlib.suppress(OSError):
        os.setpgid(0, 0)
    signal.signal(signal.SIGTERM, lambda *_: None)
    os.umask(0o022)
    os.environ["PATH"] = os.pathsep.join([*config["path"], os.environ["PATH"]])
    background(end_with_the_run, config)
    if config["remote_relay"]:
        relay_remote_cache(config)
    background(trial, config)
    code = 0
    try:
        builder = backend(config, config["source"], dict(os.environ))
        builder.build("wheel", f"{config['root']}/dist", config["config_settings"])
    except Exception as error:
        print(f"{error}\n{getattr(getattr(error, 'exception', None), 'traceback', '')}")
        code = 1
    settled.wait()
    leave(code)
