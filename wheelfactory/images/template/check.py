# Written by `wheelfactory image`. Remove this line, and your edits are kept.
"""Import what was asked for and try the compilers that it needs, or only what is named.

With --gpu, run each wheel's smoke test too.
"""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

SKIPPED = 77  # The exit code of a smoke test that knows none of the wheel's kernels.
IMPORT = """
import importlib, sys
for name, _, function in (word.partition(":") for word in sys.argv[1:]):
    module = importlib.import_module(name)
    if function:
        getattr(module, function)()
"""
# This finds a compiler as packages do, and builds and loads what they would.
COMPILE = r"""
import ctypes, os, shutil, subprocess, sys, sysconfig, tempfile

def build(compiler, name, text, *flags):
    with tempfile.TemporaryDirectory() as folder:
        with open(os.path.join(folder, name), "w") as source:
            source.write(text)
        if subprocess.call([compiler, name, "-shared", "-o", "made.so", *flags], cwd=folder):
            sys.exit(f"{compiler} does not work")
        ctypes.CDLL(os.path.join(folder, "made.so"))

if sys.argv[1] == "cc":
    cc = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    cc or sys.exit("there is neither gcc nor clang")
    text = "#include <Python.h>\nPyObject *made(void) { return PyLong_FromLong(1); }"
    build(cc, "module.c", text, "-fPIC", "-I" + sysconfig.get_path("include"))
else:
    named = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    usual = ["/usr/local/cuda/bin", os.path.join(sys.prefix, "cuda/bin")]
    path = f"{named}/bin" if named else os.pathsep.join([os.environ.get("PATH", ""), *usual])
    nvcc = shutil.which("nvcc", path=path) or sys.exit("there is no nvcc")
    libraries = os.path.join(os.path.dirname(os.path.dirname(nvcc)), "lib64")
    text = "#include <cuda_fp16.h>\n#include <cuda/std/type_traits>\n"
    text += "__global__ void one(__half *x) { *x = 1.f; }"
    link = ["--cudart=shared", f"-L{libraries}", "-Xlinker", f"-rpath={libraries}"]
    build(nvcc, "kernel.cu", text, "-Xcompiler", "-fPIC", *link)
"""


def compiler_checks(names: list[str]) -> list[tuple[str, list[str]]]:
    return [(f"compile with {name}", [COMPILE, name]) for name in names]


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
    if done.returncode == SKIPPED:
        print(f"not run: {title} has nothing to try")
        return True
    print(f"FAILED: {title}\n{done.stdout}{done.stderr}" if done.returncode else f"ok: {title}")
    return not done.returncode


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--compiler", action="append", default=[], choices=["cc", "nvcc"])
    args = parser.parse_args()
    work = [(f"import {name}", [IMPORT, name]) for name in args.modules]
    work += compiler_checks(args.compiler)
    if not work:
        work = [check for each in requested() for check in checks(each, args.gpu)]
        listed = Path(sys.prefix, "compilers.txt")
        work += compiler_checks(listed.read_text().split() if listed.exists() else [])
    if args.gpu and not any(title.startswith("smoke") for title, _ in work):
        sys.exit("error: no installed wheel carries a smoke test")
    results = [passes(title, arguments, args.gpu) for title, arguments in work]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
