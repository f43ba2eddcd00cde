"""What the launcher changes in a link, so that the result works on any user's machine."""

from __future__ import annotations

import json
import os
import re
import subprocess
import tempfile
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .channel import Config
    from .job import Call

FAST_MATH = re.compile(r"-Ofast|-ffast-math|-funsafe-math-optimizations|-mdaz-ftz|-mpc(32|64|80)")
FLOATING_POINT_START_FILES = ("crtfastmath.o", "crtprec32.o", "crtprec64.o", "crtprec80.o")


def prepare(call: Call, config: Config) -> list[str]:
    """The arguments of a link, rewritten."""
    builders_rpath = re.compile(rf"-Wl,(-rpath[,=]|-R,?){re.escape(config['root'])}/[^,]*")
    args = list(call.args)
    is_shared = "-shared" in args or "--shared" in args
    # A program may be about to run. CMake edits the path when it installs, and must find it there.
    if is_shared and not any("CMakeFiles/" in word for word in args):
        args = [word for word in args if not builders_rpath.fullmatch(word)]
    if is_shared and config["left_out_functions"]:
        objects = [os.path.join(call.cwd, word) for word in args if word.endswith(".o")]
        args.append(_left_out_functions(objects, config))
    if is_shared and not config["debug_info"]:
        args += ["-Xlinker", "--strip-debug"]
    if is_shared and any(map(FAST_MATH.search, args)):
        flag = f"-B{_empty_start_files(config)}/"
        args += ["-Xcompiler", flag] if call.tool == "nvcc" else [flag]
    # An assembly file with no stack note would make the stack executable. glibc 2.41 refuses that.
    args += ["-Xlinker", "-znoexecstack"]
    return args + [f"-L{folder}" for folder in config["library"]]


def _empty_start_files(config: Config) -> str:
    """A folder that hides the files with which gcc sets a whole process's floating-point mode.

    With those, importing the wheel would make every library flush subnormal numbers to zero.
    Removing the flag would do as well, but not where one command both compiles and links.
    """
    folder = f"{config['scratch']}/start-files"
    os.makedirs(folder, exist_ok=True)
    for name in FLOATING_POINT_START_FILES:
        with open(f"{folder}/{name}", "a") as file:
            file.write("/* A linker script that adds nothing. */\n")
    return folder


def _left_out_functions(objects: list[str], config: Config) -> str:
    """An object where each function that was left out throws. Python sees a RuntimeError."""
    missing = sorted(_symbols(objects, "--undefined-only") - _symbols(objects, "--defined-only"))
    readable = subprocess.check_output(["c++filt", "-p"], input="\n".join(missing), text=True)
    lines = ["#include <stdexcept>"]
    for number, (symbol, name) in enumerate(zip(missing, readable.splitlines())):
        if re.search(config["left_out_functions"], name):
            message = json.dumps(config["left_out_message"].replace("{function}", name))
            lines.append(f'void left_out_{number}() asm("{symbol}");')
            lines.append(f"void left_out_{number}() {{ throw std::runtime_error({message}); }}")
    made = os.path.join(tempfile.mkdtemp(), "left_out.o")
    command = [config["tools"]["c++"], "-O1", "-fPIC", "-c", "-xc++", "-", "-o", made]
    subprocess.run(command, input="\n".join(lines), text=True, check=True)
    return made


def _symbols(objects: list[str], kind: str) -> set[str]:
    listing = subprocess.check_output(["nm", "--format=posix", kind, *objects], text=True)
    return {line.split()[0] for line in listing.splitlines() if line and not line.endswith(":")}
