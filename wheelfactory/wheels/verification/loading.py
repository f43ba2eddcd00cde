"""Load binaries and import modules in a runtime, with `inside.py`, and gather what happened."""

import contextlib
import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wheelfactory.cache import Cache
from wheelfactory.environments.compilers.stubs import driver_stub
from wheelfactory.errors import CommandError
from wheelfactory.spec.documents import Model
from wheelfactory.spec.targets.target import Target
from wheelfactory.wheels.verification import inside
from wheelfactory.wheels.verification.runtime import Runtime

TIME_LIMIT = 600
STUBS = {"libcuda.so.1": "cuda-driver-dev", "libnvidia-ml.so.1": "cuda-nvml-dev"}


class LoaderTrace(Model):
    """What the loader said of one binary and of everything that it needs."""

    path: str
    is_program: bool
    libraries: dict[str, str]  # Soname to the file that was found.
    missing: tuple[str, ...]
    undefined: tuple[tuple[str, str, str], ...]  # The file that asks, the symbol, its version.
    versions: tuple[tuple[str, str, str], ...]  # The file that asks, the version, who lacks it.
    error: str
    unreachable: dict[str, str] = {}  # Soname to an installed file that nothing leads to or loads.
    needs_help: bool = False  # Whether it loads only after something else has.


class ImportFailure(Model):
    text: str
    lacks_module: str = ""
    binary: str = ""  # The extension module that did not load.
    exited: bool = False  # It raised SystemExit.
    died: bool = False  # It ended the process, or hung.


class Loading(Model):
    sites: tuple[str, ...] = ()  # The wheel's comes first.
    traces: tuple[LoaderTrace, ...] | None = None  # None: the process did not get that far.
    given: frozenset[str] = frozenset()  # Files that Python and the framework load themselves.
    owners: dict[str, tuple[str, str]] = {}  # File to distribution and version.
    cxx11_abi: bool | None = None  # torch's.
    imported: dict[str, str] = {}  # Module to its file.
    errors: dict[str, ImportFailure] = {}  # By module.
    switched_on: dict[str, str] = {}  # "gil" or "flush-to-zero", to the module that did it.
    system_libraries: tuple[str, ...] = ()  # Files outside any package that the imports loaded.
    importing: str = ""  # The module that the process died in.
    death: str = ""
    stubs: tuple[str, ...] = ()

    def is_installed(self, path: str) -> bool:
        return any(path.startswith(f"{site}/") for site in self.sites)

    def short(self, path: str) -> str:
        """The path under site-packages."""
        return min([path, *(path.removeprefix(f"{site}/") for site in self.sites)], key=len)


@dataclass(frozen=True)
class Loader:
    runtime: Runtime
    folder: Path  # Writable here, and readable in the runtime under the same path.
    target: Target
    cache: Cache | None = None  # With one, NVIDIA's stubs stand in for a missing driver.

    def load(
        self,
        *,
        binaries: Mapping[str, bool] | None = None,
        needed: Sequence[str] = (),
        distributions: Sequence[str] = (),
        frameworks: Sequence[str] = (),
        imports: Sequence[str] = (),
        commands: Sequence[str] = (),
    ) -> Loading:
        """Load and import. `binaries` maps the wheel's members to whether they are programs.

        Every library of the installed `distributions` is judged too. Knowing the sonames that
        the binaries have as `needed` saves the run that would find the driver missing.
        """
        plan = {
            "site": str(self.runtime.wheel_site),
            "prefix": str(self.runtime.prefix),
            "binaries": {str(self.runtime.path_of(k)): v for k, v in (binaries or {}).items()},
            "distributions": list(distributions),
            "frameworks": list(frameworks),
            "imports": list(imports),
            "commands": list(commands),
        }
        loading = self._run(plan, self._stubs_for(needed))
        missing = [name for trace in loading.traces or () for name in trace.missing]
        errors = [failure.text for failure in loading.errors.values()]
        stubs = self._stubs_for([*needed, *missing, *errors])
        return loading if stubs == loading.stubs else self._run(plan, stubs)

    def _stubs_for(self, texts: Sequence[str]) -> tuple[str, ...]:
        return tuple(name for name in STUBS if self.cache and any(name in text for text in texts))

    def _run(self, plan: dict[str, Any], stubs: tuple[str, ...]) -> Loading:
        script = Path(shutil.copy(inside.__file__, self.folder / "wheelfactory_inside.py"))
        folder = str(self._fetch_stubs(stubs, self.cache)) if stubs and self.cache else ""
        (stored := self.folder / "plan.json").write_text(json.dumps({**plan, "stubs": folder}))
        # With nothing of the wheel to import, it must not be on PYTHONPATH either.
        flags = [] if plan["imports"] or plan["commands"] else ["-E"]
        try:
            done = self.runtime.python(*flags, script, stored, timeout=TIME_LIMIT)
        except CommandError as error:
            return Loading(death=error.cause, stubs=stubs)
        facts = _merge(done.stdout)
        if done.returncode or facts.get("importing") != "":
            said = "\n".join(done.stderr.strip().splitlines()[-5:])
            facts["death"] = f"Python ended with exit code {done.returncode}. {said}".strip()
        return Loading.model_validate({**facts, "stubs": stubs})

    def _fetch_stubs(self, sonames: Sequence[str], cache: Cache) -> Path:
        """Fetch driver stubs, which define just what that CUDA version's real driver does."""
        folder = self.folder / "stubs"
        folder.mkdir(exist_ok=True)
        # conda-forge's start with CUDA 12, and skip some versions: take the newest that fits.
        cuda = self.target.cuda
        version = f"<={max(cuda, '12.0')}.9999" if cuda else ""
        for soname in sonames:
            stub = driver_stub(STUBS[soname] + version, soname, self.target.machine, cache)
            shutil.copyfile(stub, folder / soname)
        return folder


def _merge(output: str) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    for line in output.split("\n"):
        if line.startswith(inside.MARK):
            with contextlib.suppress(ValueError):  # The process may have died in mid-line.
                for key, value in json.loads(line.removeprefix(inside.MARK)).items():
                    facts[key] = facts.get(key, {}) | value if isinstance(value, dict) else value
    return facts
