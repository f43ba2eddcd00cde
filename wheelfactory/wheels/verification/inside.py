"""Runs in the target's Python, from 3.8 on, with nothing but the standard library.

It has the dynamic loader bind every symbol of each binary, as `ldd -r` does, and then imports the
wheel. Each result is printed as soon as it is known, because an import can kill the process.
`loading.py` writes the plan and reads the results.
"""

from __future__ import annotations

import ctypes
import functools
import glob
import importlib
import json
import os
import re
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Dict, Iterable  # noqa: UP035

Facts = Dict[str, Any]  # noqa: UP006

MARK = "wheelfactory-result "
UNDEFINED = re.compile(
    r"(?m)^(?:undefined symbol: (\S+?)(?:, version (\S+))?"
    r"|symbol (\S+?),? version (\S+) not defined in .*)\t\((.*)\)$"
)
NO_VERSION = re.compile(r"(?m)^.*?: (.*): version `(\S+)' not found \(required by (.*)\)$")
FOUND = re.compile(r"(?m)^\t(\S+) => (.*) \(0x[0-9a-f]+\)$")
NOT_FOUND = re.compile(r"(?m)^\t(\S+) => not found$")
# conda's Python has these beside it, and does not use them. A user's Python may lack them.
GCCS = re.compile(r"/lib(gomp|itm|quadmath)\.so")
LOADER = re.compile(r"/ld-(linux|2\.)[^/]*$")


def emit(output: int, **facts: Any) -> None:
    with open(output, "w", closefd=False) as file:
        file.write(f"\n{MARK}{json.dumps(facts)}\n")


def sites(plan: Facts) -> list[str]:
    """The folders that packages are installed in."""
    found = [plan["site"], *(path for path in sys.path if path.endswith("-packages"))]
    return list(dict.fromkeys(map(os.path.realpath, [*found, plan["prefix"]])))


def mapped_files() -> set[str]:
    with open("/proc/self/maps") as maps:
        return {line[line.index("/") :].rstrip("\n") for line in maps if "/" in line}


def installed_libraries(plan: Facts, binaries: Iterable[str]) -> dict[str, str]:
    """Find the libraries that a package might load by hand: torch's, NVIDIA's and its own."""
    paths = list(binaries)
    for site in sites(plan):
        for folder in ("torch/lib", "nvidia/*/lib"):
            paths += sorted(glob.glob(f"{glob.escape(site)}/{folder}/*.so*"))
    return {os.path.basename(path): os.path.realpath(path) for path in reversed(paths)}


def run_loader(path: str, is_program: bool, search: list[str]) -> subprocess.CompletedProcess[str]:
    """Run the loader. A library is traced inside this Python, whose symbols it may use."""
    folder, name = os.path.split(path)
    env = {"LD_TRACE_LOADED_OBJECTS": "1", "LD_WARN": "1", "LD_BIND_NOW": "1"}
    if is_program:
        argv = [next(filter(LOADER.search, mapped_files())), path]
    else:
        argv = [sys.executable]
        env["LD_PRELOAD"] = f"./{name}"  # The folder's name may hold a space, and this cannot.
    if "WHEELFACTORY_EMULATED" in os.environ:  # Or qemu itself would be the one that is traced.
        env = {"QEMU_SET_ENV": ",".join(f"{key}={value}" for key, value in env.items())}
    env["LD_LIBRARY_PATH"] = ":".join(dict.fromkeys(filter(None, search)))
    return subprocess.run(argv, cwd=folder, env=env, capture_output=True, errors="replace")


def trace(plan: Facts, path: str, is_program: bool, helpers: Iterable[str]) -> Facts:
    """Trace a binary with its own search paths, and the folders of `helpers`."""
    search = [os.path.dirname(library) for library in helpers]
    search += [*os.environ.get("LD_LIBRARY_PATH", "").split(":"), plan["stubs"]]
    done = run_loader(path, is_program, search)
    said = f"{done.stdout}\n{done.stderr}"

    def real(name: str) -> str:
        return os.path.realpath(os.path.join(os.path.dirname(path), name))

    libraries = {soname: real(where) for soname, where in FOUND.findall(said)}
    missing = sorted(set(NOT_FOUND.findall(said)))
    undefined = [(real(f), a or c, b or d) for a, b, c, d, f in UNDEFINED.findall(said)]
    versions = [(real(f), version, real(lib)) for lib, version, f in NO_VERSION.findall(said)]
    error = ""
    if "cannot be preloaded" in said or (done.returncode and not (undefined or versions)):
        error = done.stderr.strip()[-500:] or f"exit code {done.returncode}"
    elif not libraries and not missing:
        error = "it listed no library, so nothing was checked"
    return {
        "path": path,
        "is_program": is_program,
        "libraries": libraries,
        "missing": missing,
        "undefined": sorted(set(undefined)),
        "versions": versions,
        "error": error,
    }


def trace_with_help(plan: Facts, path: str, is_program: bool, installed: dict[str, str]) -> Facts:
    """Note each installed library that the loader does not find, then lead it there.

    The package may load such a library by hand. `settle` finds out whether it does.
    """
    folders = tuple(f"{site}/" for site in sites(plan))
    unreachable: dict[str, str] = {}
    while True:
        result = trace(plan, path, is_program, unreachable.values())
        elsewhere = [n for n, file in result["libraries"].items() if not file.startswith(folders)]
        lost = {*result["missing"], *elsewhere} & (installed.keys() - unreachable.keys())
        if not lost:
            return {**result, "unreachable": unreachable}
        unreachable.update({name: installed[name] for name in sorted(lost)})


def trace_all(plan: Facts, binaries: dict[str, bool]) -> list[Facts]:
    """Trace each binary, but for libraries that were loaded with an earlier one."""
    installed = installed_libraries(plan, binaries)
    traces: list[Facts] = []
    for path, is_program in binaries.items():
        if not any(path in each["libraries"].values() for each in traces):
            traces.append(trace_with_help(plan, path, is_program, installed))
    return traces


def settle(plan: Facts, first: Facts) -> Facts:
    """Count what the imports have loaded by hand, or into the global scope."""
    if first["is_program"]:  # It starts in a process of its own.
        return first
    mapped = mapped_files()
    loaded = {
        name: file
        for name in first["missing"]
        for file in mapped
        if os.path.basename(file).startswith(name)
    }
    result = dict(first)
    if loaded:
        result.update(
            trace(plan, first["path"], False, {**first["unreachable"], **loaded}.values())
        )
        # A library that was not loaded does not count because it lies beside one that was.
        result["missing"] = sorted({*result["missing"], *first["missing"]} - loaded.keys())
    scope = ctypes.CDLL(None)
    result["undefined"] = [each for each in result["undefined"] if not hasattr(scope, each[1])]
    result["unreachable"] = {n: f for n, f in first["unreachable"].items() if f not in mapped}
    result["needs_help"] = bool(first["missing"] or first["undefined"] or first["unreachable"])
    return result


def owners(plan: Facts) -> dict[str, tuple[str, str]]:
    """Map each installed library to its distribution and version."""
    found = {}
    for site in reversed(sites(plan)):
        for record in glob.glob(f"{glob.escape(site)}/*.dist-info/RECORD"):
            stem = os.path.splitext(os.path.basename(os.path.dirname(record)))[0]
            name, _, version = stem.partition("-")
            with open(record, errors="replace") as file:
                for member in re.findall(r"(?m)^([^,\n]+\.so[.\d]*),", file.read()):
                    found[os.path.realpath(os.path.join(site, member))] = (name, version)
    return found


def binaries_of(plan: Facts) -> dict[str, bool]:
    """Map the path of each binary to whether it is a program."""
    named = dict(plan["binaries"])
    installed = owners(plan) if plan["distributions"] else {}
    for path, (name, _) in sorted(installed.items()):
        if re.sub(r"[-_.]+", "-", name).lower() in plan["distributions"]:
            named[path] = False
    return {os.path.realpath(path): is_program for path, is_program in named.items()}


def process_state() -> dict[str, bool]:
    """What an import can change for the whole process."""
    return {
        "gil": getattr(sys, "_is_gil_enabled", lambda: True)(),
        "flush-to-zero": sys.float_info.min / 2 == 0,
    }


def attempt(output: int, entry: str, call: bool = True) -> None:
    """Import `module`, or `module:function`, and with `call`, call that function."""
    emit(output, importing=entry)
    before = process_state()
    try:
        name, _, attribute = entry.partition(":")
        module = importlib.import_module(name)
        if attribute:
            function: Any = functools.reduce(getattr, attribute.split("."), module)
            if call:
                function()
        origin = getattr(module, "__file__", None)
        emit(output, imported={entry: os.path.realpath(origin) if origin else ""})
    except BaseException as error:
        emit(output, errors={entry: describe(error)})
    changed = [key for key, value in process_state().items() if value != before[key]]
    emit(output, switched_on=dict.fromkeys(changed, entry))


def describe(error: BaseException) -> Facts:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__)[1:] if frame.line]
    where = f" (at {frames[-1].filename}:{frames[-1].lineno})" if frames else ""
    path = (error.path or "") if isinstance(error, ImportError) else ""
    return {
        "binary": path if path.endswith(".so") else "",
        "text": f"{type(error).__name__}: {error}"[:2000] + where,
        "lacks_module": (error.name or "") if isinstance(error, ModuleNotFoundError) else "",
        "exited": isinstance(error, SystemExit),
    }


def load_stubs(folder: str) -> None:
    for name in sorted(os.listdir(folder)) if folder else ():
        ctypes.CDLL(os.path.join(folder, name))


def from_the_system(plan: Facts, files: Iterable[str]) -> list[str]:
    """The libraries among `files` that belong neither to a package nor to Python."""
    made = [os.path.expanduser("~"), os.environ.get("TMPDIR", "/tmp"), "/tmp"]
    folders = tuple(f"{os.path.realpath(f)}/" for f in [*sites(plan), sys.base_prefix, *made])
    libraries = [file for file in files if re.search(r"/lib[^/]*\.so[.\d]*$", file)]
    pythons = os.path.realpath(f"{sys.base_prefix}/lib")
    extras = {file for file in libraries if os.path.dirname(file) == pythons and GCCS.search(file)}
    return sorted(extras | {file for file in libraries if not file.startswith(folders)})


def main(plan: Facts) -> None:
    output = os.dup(1)  # The package may redirect or close the standard one.
    emit(output, sites=sites(plan))
    load_stubs(plan["stubs"])
    with ThreadPoolExecutor(1) as pool:
        tracing = pool.submit(trace_all, plan, binaries_of(plan))
        for module in plan["frameworks"]:
            attempt(output, module)
        traces = tracing.result()
    given = mapped_files()
    abi = getattr(getattr(sys.modules.get("torch"), "_C", None), "_GLIBCXX_USE_CXX11_ABI", None)
    emit(output, traces=traces, given=sorted(given), cxx11_abi=abi)
    if any(each["undefined"] or each["versions"] for each in traces):
        emit(output, owners=owners(plan))
    for module in plan["imports"]:
        attempt(output, module)
    emit(output, traces=[settle(plan, each) for each in traces])
    emit(output, system_libraries=from_the_system(plan, mapped_files() - given))
    for entry in plan["commands"]:
        attempt(output, entry, call=False)
    emit(output, importing="")


if __name__ == "__main__":
    with open(sys.argv.pop()) as source:
        main(json.load(source))
    os._exit(0)  # A framework takes a second to tear down, and may leave threads running.
