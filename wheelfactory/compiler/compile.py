"""Run a prepared build to its raw wheel."""

import contextlib
import email
import subprocess
import threading
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfactory.compiler import logs
from wheelfactory.compiler.build_environment import BuildEnvironment
from wheelfactory.compiler.history import History
from wheelfactory.compiler.scheduler import Scheduler
from wheelfactory.compiler.session import Elsewhere, Session
from wheelfactory.compiler.store import Store
from wheelfactory.errors import BuildError, InputError
from wheelfactory.progress import Task
from wheelfactory.spec.build import Build

Farm = Callable[[Build, BuildEnvironment], contextlib.AbstractContextManager[Elsewhere]]
"""Offers other machines to one build, for as long as the context lasts."""


class UnmetRequirements(BuildError):
    """The project's backend asks for build requirements that the environment lacks."""

    requirements: Sequence[str] = ()


@dataclass(frozen=True)
class Compiler:
    """What the builds of a run share."""

    scheduler: Scheduler
    store: Store
    farm: Farm | None = None
    cancelled: threading.Event = field(default_factory=threading.Event)
    farm_cores: int = 0

    @property
    def cores(self) -> int:
        return self.farm_cores or self.scheduler.cores

    def compile(self, build: Build, environment: BuildEnvironment, log: Path, task: Task) -> Path:
        with self.session(build, environment, task) as session, log.open("w") as output:
            task.watch(session.stats, self.cores)
            with environment.sandbox.command(
                environment.entry("agent"), environment.env
            ) as command:
                code = self._wait(command, output.fileno(), session)
        if session.error and (code or session.stopped.is_set()):
            raise session.error
        wheels = list(environment.sandbox.folder.glob("dist/*.whl"))
        if code or len(wheels) != 1:
            raise BuildError(f"the build failed:\n{logs.first_error(log)}")
        if session.stats.nvcc_never_cached():
            task.warn("no nvcc call could be cached; each build will compile every kernel again")
        if not environment.sandbox.executor.isolates(environment.sandbox.cache):
            _check_that_it_compiled(build, wheels[0], session)
        if environment.sandbox.executor.engine and build.config.system_packages:
            environment.fetch_system_libraries()
        return wheels[0]

    @contextlib.contextmanager
    def session(self, build: Build, environment: BuildEnvironment, task: Task) -> Iterator[Session]:
        """Answer the launchers of one build."""
        history = History.of(build, self.store.cache)
        with contextlib.ExitStack() as stack:
            elsewhere = stack.enter_context(self.farm(build, environment)) if self.farm else None
            session = Session(
                self.scheduler, history, lambda *said: _confirm(build, *said), elsewhere
            )
            source, archs = environment.sandbox.folder / "src", len(build.target.gpu_archs)
            session.stats.foreseen = history.foresee(source, build.left_out(), archs)
            stack.enter_context(session.listening(environment.sockets / "scheduler"))
            stack.enter_context(self.store.relay(environment.sockets / "remote", task.warn))
            yield session

    def _wait(self, command: list[str], log: int, session: Session) -> int:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                return process.wait(0.2)
            if self.cancelled.is_set():
                session.stop(BuildError("interrupted"))


def _confirm(build: Build, text: str, unmet: list[str]) -> None:
    """Hold what the project says of its wheel against the plan, before anything is compiled."""
    if unmet:
        error = UnmetRequirements(f"the build also requires {', '.join(unmet)}")
        error.requirements = unmet
        raise error
    if not text:
        return
    metadata = email.message_from_string(text)
    name, version = canonicalize_name(metadata["Name"]), Version(metadata["Version"]).public
    if build.config.distribution and name != build.distribution:
        fix = "Check the source, or the recipe's `distribution`."
        raise InputError(f"this source builds {name}, not {build.distribution}", fix)
    if build.version and Version(version) != Version(build.version):
        fix = "Check the recipe's `version-file`, and variables that change the version."
        raise InputError(f"this source builds version {version}, not {build.version}", fix)
    pythons = SpecifierSet(metadata["Requires-Python"] or "")
    if not any(f"{build.target.python}.{patch}" in pythons for patch in (0, 99)):
        cause = f"{name} {version} needs Python {pythons}, not {build.target.python}"
        raise InputError(cause, "Change --python.")


def _check_that_it_compiled(build: Build, wheel: Path, session: Session) -> None:
    """Where the network could not be cut, a setup.py may have fetched a wheel in place of ours."""
    with zipfile.ZipFile(wheel) as archive:
        has_binaries = any(".so" in Path(name).suffixes for name in archive.namelist())
    seen = [file for file in session.stats.files.values() if file.outcome]
    kernels = any(file.cuda for file in seen) or not build.provenance.expect.gpu_code
    if has_binaries and not (seen and kernels):
        raise BuildError(
            "the wheel holds binaries, but the compiler did not run: it may have been downloaded",
            "Set the project's force-build variable with --env, or build in a container.",
        )
