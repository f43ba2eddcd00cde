"""Keep the bytecode of installed packages between runs: compiling it is most of a first import."""

import contextlib
import json
import os
import shutil
from collections.abc import Collection
from pathlib import Path

from wheelfactory import files
from wheelfactory.environments import inside
from wheelfactory.environments.sandbox import Sandbox
from wheelfactory.spec.target import Target

CHECKED = "checked.json"  # The size and time of each file that is known to load.


def keep(sandbox: Sandbox, target: Target, python: Path, fresh: Collection[str]) -> dict[str, str]:
    """The variables that make the sandbox's Python use the kept bytecode, and add to it.

    `python` is a native one of the target's version. Packages named in `fresh` get no kept
    bytecode, which Python matches to its source only by time and size.
    """
    versions = [each.version for each in target.frameworks]
    key = files.digest([target.python, target.machine, versions])[:20]
    kept = sandbox.cache.folder(f"bytecode/{key}")
    seen_at = sandbox.mount("kept-bytecode", kept, writable=True)
    _remove_damaged(sandbox, python, kept, seen_at)

    # Under PYTHONPYCACHEPREFIX, a module's bytecode is at the whole path of its source.
    mirror = sandbox.folder / "bytecode" / sandbox.root.relative_to("/")
    site = mirror / f"env/lib/python{target.python}/site-packages"
    packages = {path.parent.name for path in sandbox.folder.glob("site/*/__init__.py")}
    links = {site / name: name for name in packages - set(fresh)}
    links[mirror / "python"] = "-standard-library"
    links[mirror / "native-python"] = "-native-standard-library"
    for link, name in links.items():
        (kept / name).mkdir(exist_ok=True)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(seen_at / name)
    return {"PYTHONPYCACHEPREFIX": str(sandbox.root / "bytecode")}


def _remove_damaged(sandbox: Sandbox, python: Path, kept: Path, seen_at: Path) -> None:
    """On a full disk Python keeps half a file, and every later import of that module fails."""
    stamps = _stamps(kept)
    checked = {}
    with contextlib.suppress(FileNotFoundError, ValueError):
        checked = json.loads((kept / CHECKED).read_text())
    unchecked = [name for name, stamp in stamps.items() if checked.get(name) != stamp]
    if not unchecked:
        return
    # Only a Python of the same version can tell, and the files came from foreign code.
    shutil.copy(Path(inside.__file__).with_name("check_bytecode.py"), sandbox.folder)
    (sandbox.folder / "unchecked.txt").write_text("\n".join(unchecked))
    script, listing = sandbox.root / "check_bytecode.py", sandbox.root / "unchecked.txt"
    done = sandbox.run([python, "-I", "-S", "-B", script, seen_at, listing], {})
    damaged = unchecked if done.returncode else done.stdout.splitlines()
    for name in stamps.keys() & damaged:
        (kept / name).unlink(missing_ok=True)
        del stamps[name]
    files.write(kept / CHECKED, json.dumps(stamps))


def _stamps(folder: Path) -> dict[str, list[int]]:
    stamps = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            if not name.endswith(".pyc"):
                continue
            with contextlib.suppress(FileNotFoundError):
                stat = os.lstat(path := os.path.join(parent, name))
                stamps[path.removeprefix(f"{folder}/")] = [stat.st_size, stat.st_mtime_ns]
    return stamps
