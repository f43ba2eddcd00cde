# Written by `wheelfactory image`. Remove this line, and your edits are kept.
"""Import what was asked for, or the modules named. With --gpu, run each wheel's smoke test too."""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

IMPORT = """
import importlib, sys
for name, _, function in (word.partition(":") for word in sys.argv[1:]):
    module = importlib.import_module(name)
    if function:
        getattr(module, function)()
"""


def requested() -> Iterator[metadata.Distribution]:
    """The direct requirements, and every wheel that carries provenance."""
    names = Path(sys.prefix, "requested.txt").read_text().split()
    for each in metadata.distributions():
        name = re.sub(r"[-_.]+", "-", each.metadata["Name"] or "").lower()
        if name in names or each.read_text("wheelfactory.json"):
            yield each


def main_module(distribution: metadata.Distribution) -> list[str]:
    """The module that has the package's name, or else its only public one."""
    paths = [path for path in distribution.files or () if path.suffix in (".py", ".so")]
    tops = {path.parts[0].split(".")[0] for path in paths}
    public = [top for top in tops if top.isidentifier() and not top.startswith("_")]
    name = re.sub(r"[-.]", "_", distribution.metadata["Name"]).lower()
    return [top for top in public if top.lower() == name or len(public) == 1]


def extensions(distribution: metadata.Distribution) -> list[str]:
    found = (
        re.fullmatch(r"([\w/]+)\.(cpython-.*|abi3)\.so", str(p)) for p in distribution.files or ()
    )
    return [match[1].replace("/", ".") for match in found if match]


def checks(distribution: metadata.Distribution, gpu: bool) -> Iterator[tuple[str, list[str]]]:
    """Each check's title, and Python's arguments for it."""
    made = json.loads(distribution.read_text("wheelfactory.json") or "{}")
    expect = made.get("expect", {})
    modules = expect.get("imports")
    if not modules:
        modules = main_module(distribution) + (extensions(distribution) if made else [])
    first = [each["name"] for each in made.get("target", {}).get("frameworks", ())]
    if modules:
        yield f"import {', '.join(modules)}", [IMPORT, *first, *expect.get("preload", ()), *modules]
    if gpu and expect.get("smoke-test"):
        yield f"smoke test of {distribution.metadata['Name']}", [expect["smoke-test"]]


def passes(title: str, arguments: list[str], gpu: bool) -> bool:
    done = subprocess.run([sys.executable, "-c", *arguments], capture_output=True, text=True)
    if done.returncode and not gpu and "libcuda.so.1: cannot open" in done.stderr:
        print(f"not run: {title} needs the GPU driver")
        return True
    print(f"FAILED: {title}\n{done.stdout}{done.stderr}" if done.returncode else f"ok: {title}")
    return not done.returncode


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*")
    parser.add_argument("--gpu", action="store_true")
    args = parser.parse_args()
    work = [(f"import {name}", [IMPORT, name]) for name in args.modules]
    work = work or [check for each in requested() for check in checks(each, args.gpu)]
    if args.gpu and not any(title.startswith("smoke") for title, _ in work):
        sys.exit("error: no installed wheel carries a smoke test")
    results = [passes(title, arguments, args.gpu) for title, arguments in work]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
