"""The compiler wrapper and its scheduler in this process, with real compilers and no sandbox."""

import contextlib
import os
import shlex
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

from wheelfactory.compiler import store
from wheelfactory.compiler.history import History
from wheelfactory.compiler.inside import launcher
from wheelfactory.compiler.inside.job import Call
from wheelfactory.compiler.scheduler import Scheduler
from wheelfactory.compiler.session import Session
from wheelfactory.compiler.stats import CompileStats
from wheelfactory.environments import conda
from wheelfactory.environments.sandbox import Executor, Sandbox
from wheelfactory.spec.target import host_machine

NVCC = "cuda-version={} cuda-nvcc-impl cuda-cudart-dev cuda-cuobjdump gxx_impl_linux-64=12"


class Wrapper:
    def __init__(self, config, scheduler, session, tools):
        self.config, self.scheduler, self.session, self.tools = config, scheduler, session, tools
        self.source = Path(config["source"])
        self.warnings = []

    def call(self, line, code=0, env=(), ahead=False, **settings):
        """Run a compiler's command line in the source folder. Returns the cache's counts."""
        tool, *args = shlex.split(line)
        env = {"PATH": f"{self.tools}:{os.defpath}", **dict(env)}
        self.session.stats = CompileStats()
        call = Call(tool, args, str(self.source), env)
        reply = launcher.handle(call, {**self.config, **settings}, ahead)
        if reply.command:
            done = subprocess.run(
                reply.command, cwd=self.source, env=env, capture_output=True, text=True
            )
            reply = launcher.Reply(done.returncode, done.stderr, printed=done.stdout)
        self.messages, self.printed = reply.messages, reply.printed
        assert reply.code == code, reply.messages
        return self.session.stats.counts()

    def read(self, name):
        return (self.source / name).read_bytes()

    def output_of(self, program, *args):
        """Of one of the toolchain's other programs, such as cuobjdump."""
        env = {"PATH": f"{self.tools}:{os.defpath}"}
        return subprocess.check_output([program, *args], cwd=self.source, env=env, text=True)


@contextlib.contextmanager
def compiler_wrapper(folder, cache, cuda="13.0"):
    tools = conda.tool(NVCC.format(cuda), cache) / "bin"
    root = folder / "work/build"
    for name in ("src", "locks", "tmp"):
        (root / name).mkdir(parents=True)
    compilers = {"cc": "x86_64-conda-linux-gnu-gcc", "c++": "x86_64-conda-linux-gnu-g++"}
    config = {
        "root": str(root),
        "source": str(root / "src"),
        "tools": {
            **{tool: str(tools / name) for tool, name in {**compilers, "nvcc": "nvcc"}.items()},
            "ccache": str(store.ccache(host_machine(), cache) / "bin/ccache"),
        },
        "native_cc": str(tools / compilers["cc"]),
        "archs": ["90"],
        "arch_mode": "replace",
        "replace_flags": {},
        "replace_torch_flags": {},
        "seeded": "--frandom-seed" in subprocess.check_output([tools / "nvcc", "-h"], text=True),
        **dict.fromkeys(["namespace", "device_namespace"], cuda),
        **dict.fromkeys(["sandboxed", "plain", "debug_info", "native_cpu"], False),
        **dict.fromkeys(["paths", "drop_flags", "include", "library", "defines"], ()),
        **dict.fromkeys(["leave_out", "precompile"], ()),
    }
    env = store.Store(cache, 2**30).mount(Sandbox(Executor(sandbox=False), cache, root))
    scheduler = Scheduler(2, 2**34)
    session = Session(
        scheduler,
        History(folder / "costs.json"),
        confirm=lambda *_: None,
        warn=lambda text: wrapper.warnings.append(text),
    )
    session.confirmed.set()
    wrapper = Wrapper(config, scheduler, session, tools)
    with tempfile.TemporaryDirectory(dir="/tmp") as sockets, mock.patch.dict(os.environ, env):
        (root / "run").symlink_to(sockets)
        with session.listening(Path(sockets) / "scheduler"):
            yield wrapper
