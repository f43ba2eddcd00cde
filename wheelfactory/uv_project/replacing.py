"""Replace several files as one step, so that a kill leaves them in agreement."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from wheelfactory import files
from wheelfactory.errors import CommandError

RENAME = "import os, sys; [os.replace(*pair) for pair in zip(sys.argv[1::2], sys.argv[2::2])]"


def replace_together(texts: Mapping[Path, str]) -> list[Path]:
    """Write those that differ, in this order, and return them. Modes and line ends stay."""
    changed = {
        path.resolve(): text for path, text in texts.items() if files.read_text(path) != text
    }
    staged = {path: path.with_name(f".{path.name}.wheelfactory") for path in changed}
    try:
        for path, text in changed.items():
            line_end = "\r\n" if b"\r\n" in path.read_bytes() else "\n"
            files.write(staged[path], text.replace("\n", line_end))
            staged[path].chmod(path.stat().st_mode)
    except BaseException:
        for path in staged.values():
            with contextlib.suppress(OSError):
                path.unlink()
        raise

    # No call renames two files. A process in a session of its own outlives a kill of this one.
    pairs = [os.fspath(each) for path in changed for each in (staged[path], path)]
    argv = [sys.executable, "-I", "-S", "-c", RENAME, *pairs]
    if subprocess.Popen(argv, start_new_session=True).wait():
        raise CommandError("the project's files could not be replaced", "Run this again.")
    return list(changed)
