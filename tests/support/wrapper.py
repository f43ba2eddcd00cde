"""The compiler wrapper and its session in this process, with real compilers.

The steps run in their real sandboxes. The wrapper's own part does not.
"""

import contextlib
import os
import shlex
import subprocess
import tempfile
import time
from pathlib import Path
from unittest import mock

from wheelfactory.compiler.inside import execution, launcher
from wheelfactory.compiler.inside.job import Call
from wheelfactory.compiler.serving.history import CompileHistory
from wheelfactory.compiler.serving.records import Records
from wheelfactory.compiler.serving.scheduler import Scheduler
from wheelfactory.compiler.serving.session import Session, StepContext
from wheelfactory.compiler.serving.stats import CompileStats
from wheelfactory.compiler.serving.steps import StepRunner
from wheelfactory.compiler.serving.store import CompilerCache
from wheelfactory.compiler.setup.launcher_config import LONG_PTX_FROM, PRUNE_FROM
from wheelfactory.environments import conda
from wheelfactory.environments.compilers.toolchain import Toolchain
from wheelfactory.environments.confinement.sandbox import ROOT, Executor, Sandbox

NVCC = "cuda-version={} cuda-nvcc-impl cuda-cudart-dev cuda-cuobjdump gxx_impl_linux-64=12"


class Wrapper:
    def __init__(self, config, scheduler, session, steps, tools):
        self.config, self.scheduler, self.session, self.tools = config, scheduler, session, tools
        self.steps = steps
        self.source = Path(config["source"])
        self.warnings = []

    def call(self, line, code=0, **options):
        """Run a compiler's command line, and check its exit code. Returns the cache's counts."""
        self.session.stats = CompileStats()
        self.let_the_clock_tick()
        with mock.patch.object(execution, "measure", wraps=execution.measure) as measure:
            reply = self.handle(line, **options)
        self.ran_a_compiler = measure.called
        self.messages, self.printed = reply.messages, reply.printed
        assert reply.code == code, reply.messages
        return self.session.stats.counts()

    def handle(self, line, env=(), ahead=False, cwd="", **settings):
        """Answer a compiler's command line, in a folder of the source."""
        tool, *args = shlex.split(line)
        env = {"PATH": f"{self.tools}:{os.defpath}", **dict(env)}
        call = Call(tool, args, str(self.source / cwd), env)
        reply = launcher.handle(call, {**self.config, **settings}, ahead)
        if not reply.command:
            return reply
        done = subprocess.run(reply.command, cwd=call.cwd, env=env, capture_output=True, text=True)
        return launcher.Reply(done.returncode, done.stderr, printed=done.stdout)

    def let_the_clock_tick(self):
        """A file that is as new as the compile gets it no record."""
        clock = Path(self.config["scratch"], "clock")
        clock.touch()
        began = clock.stat().st_ctime_ns
        while clock.stat().st_ctime_ns < began + 10**7:
            time.sleep(0.005)
            clock.touch()

    def read(self, name):
        return (self.source / name).read_bytes()

    def output_of(self, program, *args):
        """Of one of the toolchain's other programs, such as cuobjdump."""
        env = {"PATH": f"{self.tools}:{os.defpath}"}
        return subprocess.check_output([program, *args], cwd=self.source, env=env, text=True)


@contextlib.contextmanager
def compiler_wrapper(folder, cache, cuda="13.0"):
    prefix = conda.tool(NVCC.format(cuda), cache)
    tools = prefix / "bin"
    root = folder / "work/build"
    for name in ("src", "scratch"):
        (root / name).mkdir(parents=True)
    names = {
        "cc": "x86_64-conda-linux-gnu-gcc",
        "c++": "x86_64-conda-linux-gnu-g++",
        "nvcc": "nvcc",
    }
    compilers = {tool: str(tools / name) for tool, name in names.items()}
    seeded = "--frandom-seed" in subprocess.check_output([tools / "nvcc", "-h"], text=True)
    sandbox = Sandbox(Executor(), cache, root)
    native_cc = f"{sandbox.root}/toolchain/bin/{names['cc']}"
    toolchain = Toolchain(compilers, native_cc, {}, cuda, cuda, seeded, None, prefix)
    runner = StepRunner.of(sandbox, toolchain)
    scheduler = Scheduler(2, 2**34)
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as sockets,
        CompilerCache(cache, 2**30).opened(print) as entries,
    ):
        config = {
            "root": str(root),
            "source": str(root / "src"),
            "scratch": str(root / "scratch"),
            "sockets": sockets,
            "writable": [f"{root}/src/"],
            "real_paths": [(str(prefix), f"{ROOT}/toolchain")],
            "programs": str(runner.programs),
            "tools": compilers,
            "archs": ["90"],
            "arch_mode": "replace",
            "replace_flags": {},
            "replace_torch_flags": {},
            "seeded": seeded,
            "compress": cuda.startswith("13"),
            "split_ptxas": cuda.startswith("13"),
            "prune_from": PRUNE_FROM,
            "long_ptx_from": LONG_PTX_FROM,
            **dict.fromkeys(["plain", "debug_info", "native_cpu", "left_out_functions"], False),
            **dict.fromkeys(["paths", "drop_flags", "include", "library", "defines"], ()),
            **dict.fromkeys(["leave_out", "shim_flags"], ()),
        }
        steps = StepContext(runner, entries, Records(entries, "scope"), folder / "steps")
        session = Session(
            scheduler,
            CompileHistory(folder / "costs.json"),
            confirm=lambda *_: None,
            steps=steps,
            warn=lambda text: wrapper.warnings.append(text),
        )
        session.confirmed.set()
        wrapper = Wrapper(config, scheduler, session, steps, tools)
        with session.listening([Path(sockets) / "scheduler"]):
            yield wrapper
