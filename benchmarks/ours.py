"""Our side of a compile benchmark: the real command, with a compiler cache of its own."""

import compileall
import json
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks.measure import Run, Sample, timed
from wheelfactory import files
from wheelfactory.spec.settings import load_settings

WHEELFACTORY = (sys.executable, "-m", "wheelfactory")
FIRST_RELEASE = "4445380"
KEPT = ("toolchains", "bytecode", "lookups", "programs", "sdists", "sites", "uv")
WARM_UP = 'from setuptools import setup\nsetup(name="warm-up", version="1", py_modules=["setup"])\n'


def first_release(run: Run) -> Sequence[str]:
    """Its command. A ratio from another day says little, so it is run again beside today's."""
    tree = run.folder / "first-release"
    if not tree.exists():
        subprocess.run(["git", "clone", "-qn", Path(__file__).parents[1], tree], check=True)
        subprocess.run(["git", "-C", tree, "checkout", "-q", FIRST_RELEASE], check=True)
        write_bytecode(tree)
    return ("env", f"--chdir={tree}", *WHEELFACTORY)


def write_bytecode(checkout: Path) -> None:
    """As an installed program has. Under PYTHONDONTWRITEBYTECODE, each run would compile us."""
    compileall.compile_dir(checkout / "wheelfactory", quiet=1)


def cache(run: Run, name: str) -> Path:
    """A cache that shares the user's downloads, as the peer's environment is installed already."""
    root, shared = run.folder / "caches" / name, load_settings().cache
    root.mkdir(parents=True, exist_ok=True)
    for kind in KEPT:
        if not (root / kind).exists():
            (root / kind).symlink_to(shared.folder(kind))
    return root


def command(
    run: Run, name: str, words: str, out: Path, program: Sequence[str] = WHEELFACTORY
) -> list[object]:
    places = ["--cache-dir", cache(run, name), "--out", out]
    return [*program, "build", *words.split(), "--builder", "local", "--json", *places]


def warm_up(run: Run, framework: str, target: str, program: Sequence[str] = WHEELFACTORY) -> Sample:
    """Download the toolchain, the Pythons and the framework, with a project that has no code.

    It may be refused for having no kernels, but only after the downloads.
    """
    files.remove(wheelhouse(run, "warm-up"))  # With the wheel there, nothing would be fetched.
    project = run.folder / f"warm-up-{framework}"
    uses = f"import {framework}  # CUDA_HOME\n" if framework else ""
    files.write(project / "setup.py", WARM_UP + uses)
    argv = command(run, "warm-up", f"{project} {target}", wheelhouse(run, "warm-up"), program)
    sample = timed(argv, log := run.folder / "logs/warm-up.log")
    if sample.exit_code and not framework:
        raise SystemExit(f"warming up failed; see {log}")
    return sample


def build(
    run: Run,
    name: str,
    words: str,
    log: Path,
    cold: bool = True,
    after: str = "",
    program: Sequence[str] = WHEELFACTORY,
) -> Sample:
    """Build with the cache `name`, which `cold` empties first.

    The wheelhouse is a new one, or starts with the wheels of the sample `after`.
    """
    out = wheelhouse(run, log.stem)
    files.remove(out)
    if after:
        shutil.copytree(wheelhouse(run, after), out)
    if cold:
        files.remove(run.folder / "caches" / name)
    sample = timed(command(run, name, words, out, program), log)
    if sample.exit_code:
        return sample
    text, counts = log.read_text(), Counter[str]()
    for row in json.loads(text[text.index('{\n  "builds"') :])["builds"]:
        counts.update(row["compiler_cache"] or {})
    return replace(sample, counts=dict(counts))


def wheelhouse(run: Run, sample: str) -> Path:
    return run.folder / "wheels" / sample
