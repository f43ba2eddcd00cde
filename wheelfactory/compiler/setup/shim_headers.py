"""Write a build's shims as headers that come first on its include path.

Each includes the real header of its name, if there still is one, and then adds to it. So only the
files that include that header change, and the source stays as it is.
"""

from collections.abc import Sequence
from pathlib import Path

from wheelfactory import files
from wheelfactory.errors import InputError
from wheelfactory.spec.builds.provenance import Shim

PRELUDE = "wheelfactory/prelude.h"
START = """#pragma once
#pragma GCC system_header
#if __has_include_next(<{header}>)
#include_next <{header}>
#endif
"""
# One text may follow several headers.
ONCE = "#ifndef {guard}\n#define {guard}\n{text}#endif\n"


def write(shims: Sequence[Shim], folder: Path, seen_at: Path) -> list[str]:
    """Write the headers in `folder`. Returns the flags that a compile needs, to see them."""
    texts: dict[str, str] = {}
    for shim in shims:
        for header, text in shim.headers.items():
            guard = f"WHEELFACTORY_SHIM_{files.digest(text)[:12]}"
            texts.setdefault(header, START.format(header=header))
            texts[header] += ONCE.format(guard=guard, text=text)
    flags = [f"-I{seen_at}"] if texts else []
    if prelude := "".join(shim.prelude for shim in shims):
        texts[PRELUDE] = prelude
        flags += ["-include", str(seen_at / PRELUDE)]

    for header, text in texts.items():
        if (
            not (folder / header).resolve().is_relative_to(folder.resolve())
        ):  # From a wheel's record.
            raise InputError(f"the shim header {header} is outside its folder", "Build it again.")
        files.write(folder / header, text)
    return flags
