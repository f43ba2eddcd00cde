"""What the launcher changes in a link: no builder's path, and stand-ins for left-out kernels."""

from __future__ import annotations

import json
import os
import re
import subprocess
import tempfile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .channel import Config


def prepare(tool: str, args: list[str], config: Config) -> list[str]:
    absolute_rpath = re.compile(rf"-Wl,(-rpath[,=]|-R,?){re.escape(config['root'])}/[^,]*")
    args = [word for word in args if not absolute_rpath.fullmatch(word)]
    if "-shared" in args and config["leave_out"] and config["left_out_functions"]:
        args += _stand_ins([word for word in args if word.endswith(".o")], config)
    if "-shared" in args and not config["debug_info"]:
        args += ["-Xlinker", "--strip-debug"]
    return args + [f"-L{folder}" for folder in config["library"]]


def _stand_ins(objects: list[str], config: Config) -> list[str]:
    """Define each function that was left out to throw, which Python sees as a RuntimeError."""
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
    return [made]


def _symbols(objects: list[str], kind: str) -> set[str]:
    listing = subprocess.check_output(["nm", "--format=posix", kind, *objects], text=True)
    return {line.split()[0] for line in listing.splitlines() if line and not line.endswith(":")}
