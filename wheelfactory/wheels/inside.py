"""Runs in the target's Python, from 3.8 on, with nothing but the standard library.

It has the dynamic loader bind every symbol of each binary, as `ldd -r` does, and then imports the
wheel. Each result is printed as soon as it is known, because an import can kill the process.
"""

from __future__ import annotations

import ctypes
import glob
import importlib
import json
import os
import re
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from typing import Any

MARK = "wheelfactory-result "
UNDEFINED = re.compile(
    r"(?m)^(?:undefined symbol: (\S+?)(?:, version (\S+))?"
    r"|symbol (\S+?),? version (\S+) not defined in .*)\t\((.*)\)$"
)
NO_VERSION = re.compile(r"(?m)^.*?: (.*): version `(\S+)' not found \(required by (.*)\)$")


def emit(output: int, **facts: Any) -> None:
    with open(output, "w", closefd=False) as file:
        file.write(f"\n{MARK}{json.dumps(facts)}\n")


def sites(plan: dict[str, Any]) -> list[str]:
    found = [plan["site"], *(path for path in sys.path if path.endswith("-packages"))]
    return list(dict.fromkeys(map(os.path.realpath, found)))


def mapped_files() -> set[str]:
    with open("/proc/self/maps") as maps:
        return {line[line.index("/") :].rstrip("\n") for line in maps if "/" in line}


def search_path(plan: dict[str, Any], paths: list[str]) -> list[str]:
    """Libraries that packages load by hand. Whether they do is for the import to show."""
    patterns = [f"{glob.escape(s)}/{p}" for s in sites(plan) for p in ("torch/lib", "nvidia/*/lib")]
    folders = [folder for pattern in patterns for folder in sorted(glob.glob(pattern))]
    inherited = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    return [*folders, *map(os.path.dirname, paths), *inherited, plan["stubs"]]


def run_loader(path: str, is_program: bool, search: list[str]) -> subprocess.CompletedProcess[str]:
    """A library is traced inside this Python, whose own symbols an extension may use."""
    folder, name = os.path.split(path)
    env = {"LD_TRACE_LOADED_OBJECTS": "1", "LD_WARN": "1", "LD_BIND_NOW": "1"}
    env["LD_LIBRARY_PATH"] = ":".join(dict.fromkeys(filter(None, search)))
    if is_program:
        argv = [next(f for f in mapped_files() if re.search(r"/ld-(linux|2\.)[^/]*$", f)), path]
    else:
        argv, env["LD_PRELOAD"] = [sys.executable], f"./{name}"  # It cannot hold a space.
    return subprocess.run(argv, cwd=folder, env=env, capture_output=True, errors="replace")


def trace(path: str, is_program: bool, search: list[str]) -> dict[str, Any]:
    done = run_loader(path, is_program, search)
    said = f"{done.stdout}\n{done.stderr}"

    def real(name: str) -> str:
        return os.path.realpath(os.path.join(os.path.dirname(path), name))

    found = re.findall(r"(?m)^\t(\S+) => (.*) \(0x[0-9a-f]+\)$", said)
    undefined = [(real(f), a or c, b or d) for a, b, c, d, f in UNDEFINED.findall(said)]
    versions = [(real(f), version, real(lib)) for lib, version, f in NO_VERSION.findall(said)]
    broke = "cannot be preloaded" in said or (done.returncode and not undefined + versions)
    return {
        "path": path,
        "is_program": is_program,
        "libraries": {soname: real(where) for soname, where in found},
        "missing": sorted(set(re.findall(r"(?m)^\t(\S+) => not found$", said))),
        "undefined": sorted(set(undefined)),
        "versions": versions,
        "error": done.stderr.strip()[-500:] or f"exit code {done.returncode}" if broke else "",
    }


def trace_all(plan: dict[str, Any], paths: dict[str, bool]) -> list[dict[str, Any]]:
    """A library that an earlier one loads has been judged with it."""
    search = search_path(plan, list(paths))
    traces: list[dict[str, Any]] = []
    for path, is_program in paths.items():
        if not any(path in each["libraries"].values() for each in traces):
            traces.append(trace(path, is_program, search))
    return traces


def settle(plan: dict[str, Any], first: dict[str, Any], paths: list[str]) -> dict[str, Any]:
    """Count what the imports have loaded by hand, or into the global scope."""
    loaded = [f for f in mapped_files() if os.path.basename(f).startswith(tuple(first["missing"]))]
    search = [*search_path(plan, paths), *map(os.path.dirname, loaded)]
    result = trace(first["path"], first["is_program"], search) if loaded else first
    scope = ctypes.CDLL(None)
    undefined = [e for e in result["undefined"] if first["is_program"] or not hasattr(scope, e[1])]
    return {**result, "undefined": undefined}


def owners(plan: dict[str, Any]) -> dict[str, tuple[str, str]]:
    """Each installed library's distribution and version."""
    found = {}
    for site in reversed(sites(plan)):
        for record in glob.glob(f"{glob.escape(site)}/*.dist-info/RECORD"):
            name, _, version = os.path.basename(os.path.dirname(record))[:-10].partition("-")
            with open(record, errors="replace") as file:
                for member in re.findall(r"(?m)^([^,\n]+\.so[.\d]*),", file.read()):
                    found[os.path.realpath(os.path.join(site, member))] = (name, version)
    return found


def binaries_of(plan: dict[str, Any]) -> dict[str, bool]:
    """Path to whether it is a program."""
    named = {os.path.join(plan["site"], path): kind for path, kind in plan["binaries"].items()}
    installed = owners(plan) if plan["distributions"] else {}
    for path, (name, _) in sorted(installed.items()):
        if re.sub(r"[-_.]+", "-", name).lower() in plan["distributions"]:
            named[path] = False
    return {os.path.realpath(path): is_program for path, is_program in named.items()}


def attempt(output: int, module: str) -> None:
    emit(output, importing=module)
    try:
        name, _, function = module.partition(":")  # A preload may name a function to call.
        imported = importlib.import_module(name)
        if function:
            getattr(imported, function)()
        origin = getattr(imported, "__file__", None)
        emit(output, imported={module: os.path.realpath(origin) if origin else ""})
    except BaseException as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__)[1:] if f.line]
        where = f" (at {frames[-1].filename}:{frames[-1].lineno})" if frames else ""
        emit(output, errors={module: f"{type(error).__name__}: {error}"[:2000] + where})


def load_stubs(folder: str) -> None:
    for name in sorted(os.listdir(folder)) if folder else ():
        ctypes.CDLL(os.path.join(folder, name))


def main(plan: dict[str, Any]) -> None:
    output = os.dup(1)
    paths = binaries_of(plan)
    emit(output, sites=sites(plan))
    load_stubs(plan["stubs"])
    with ThreadPoolExecutor(1) as pool:
        tracing = pool.submit(trace_all, plan, paths)
        for module in plan["frameworks"]:
            attempt(output, module)
        traces = tracing.result()
    abi = getattr(getattr(sys.modules.get("torch"), "_C", None), "_GLIBCXX_USE_CXX11_ABI", None)
    emit(output, traces=traces, given=sorted(mapped_files()), cxx11_abi=abi)
    if any(each["undefined"] or each["versions"] for each in traces):
        emit(output, owners=owners(plan))
    for module in plan["imports"]:
        attempt(output, module)
    emit(output, traces=[settle(plan, each, list(paths)) for each in traces], importing="")


if __name__ == "__main__":
    with open(sys.argv[1]) as source:
        main(json.load(source))
    os._exit(0)  # A framework takes a second to tear down, and may leave threads running.
