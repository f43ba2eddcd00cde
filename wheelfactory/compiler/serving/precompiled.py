"""Compile the start of a text once, for all the files of a build whose text starts the same.

This cannot change what a file means. The text is cut in two where a recipe's `precompile` header
ends, and gcc goes on from the state in which the first part left it. No token is added, removed or
moved. The first part must compile by itself, so the cut is between two declarations.
"""

import hashlib
import itertools
import os
import re
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from wheelfactory import files
from wheelfactory.compiler.serving.steps import WORK, Step

MARKER = re.compile(rb'(?m)^# \d+ "(.*)"((?: \d)*)\n')
PRAGMA = re.compile(rb"\n[ \t]*#[ \t]*pragma[ \t]+([^\n]*)")
HARMLESS_PRAGMA = re.compile(
    rb"GCC (diagnostic|system_header|unroll|ivdep|warning|poison)|clang |omp (?!declare|begin|req)"
    rb"|unroll|nounroll|nv_|hd_warning|diag_|warning|message|region|endregion|once"
)
"""They change only warnings, or only the statement that follows."""
OPENS = re.compile(rb"GCC (visibility) push|(pack) *\( *push|GCC push_(options)")
CLOSES = re.compile(rb"GCC (visibility) pop|(pack) *\( *pop *\)|GCC pop_(options)")
INSIDE_OPTIONS = re.compile(rb"GCC (target|optimize)")
RECORDS_POSITIONS = ("-g", "-flto")


class PrecompiledHeaders:
    """One build's precompiled headers. They are too large to cache, and no hit needs them."""

    def __init__(self, headers: Sequence[str], folder: Path) -> None:
        self._names = {os.fsencode(os.path.basename(path)) for path in headers}
        self._folder = folder
        self._lock = threading.Lock()
        self._asked: Counter[str] = Counter()
        self._making: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._compiled: dict[str, bool] = {}

    def shorten(
        self, step: Step, folder: Path, run: Callable[[Step, Path], dict[str, Any]]
    ) -> Path | None:
        """Replace the start of a step's text, and return the folder that the step must then see.

        `run` runs a step in a folder, as `StepRunner.run` does. None leaves the text as it is.
        """
        if not self._names or step.command[-1] != "text.ii":
            return None
        if any(word.startswith(RECORDS_POSITIONS) for word in step.command):
            return None
        text = folder / WORK / "text.ii"
        if not (parts := split(text.read_bytes(), self._names)):
            return None
        first_line, start, rest = parts
        flags = step.command[: step.command.index("-xc++-cpp-output")]
        key = files.digest([flags, step.env, hashlib.sha256(start).hexdigest()])[:24]
        with self._lock:
            self._asked[key] += 1
            if self._asked[key] == 1:  # It pays only if a second file comes.
                return None
            making = self._making[key]
        made = self._folder / key
        with making:
            if key not in self._compiled:
                files.write(made / WORK / "start.h", start)
                command = [*flags, "-fpreprocessed", "-xc++-header", "start.h", "-o", "start.gch"]
                result = run(step.model_copy(update={"command": command}), made)
                self._compiled[key] = not result["code"]
        if not self._compiled[key]:
            return None
        pragma = b'#pragma GCC pch_preprocess "../precompiled/start.gch"\n'
        text.write_bytes(first_line + pragma + rest)
        return made / WORK


def split(text: bytes, names: set[bytes]) -> tuple[bytes, bytes, bytes] | None:
    """A text's first line, its start up to the end of one of these headers, and the rest.

    The start names no source file, so that it is the same for several. None if the source has
    code of its own before the header, or if the start leaves a pragma in force.
    """
    first = MARKER.match(text)
    if not first:
        return None
    source = first[1]
    own_marker = re.compile(rb'\n# \d+ "%s"(?: 2)?(?=\n)' % re.escape(source))
    start = [b'# 0 "start.h"']
    # After each of the source's own markers come blank lines, and then a file that it includes.
    markers = list(own_marker.finditer(text, first.end() - 1))
    for marker, following in itertools.pairwise(markers):
        piece = text[marker.end() : following.start()].lstrip()
        if not piece:
            continue
        included = MARKER.match(piece)
        if not included:
            return None
        start += [piece, b'# 1 "start.h" 2']
        if os.path.basename(included[1]) in names:
            # What gcc includes by itself, and each -include, come before the first of them.
            start.insert(1, text[first.end() : markers[0].start()])
            start.insert(2, b'# 1 "start.h"')
            whole = b"\n".join([*start, b""])
            line = following[0].removeprefix(b"\n").removesuffix(b" 2")
            rest = line + text[following.end() :]
            return (first[0], whole, rest) if _leaves_no_pragma_in_force(whole) else None
    return None


def _leaves_no_pragma_in_force(start: bytes) -> bool:
    """Whether no packing, visibility or option is in force, which gcc would not keep."""
    depth: Counter[bytes] = Counter()
    for pragma in PRAGMA.findall(start):
        if found := OPENS.match(pragma):
            depth[found[found.lastindex or 0]] += 1
        elif found := CLOSES.match(pragma):
            kind = found[found.lastindex or 0]
            depth[kind] = max(0, depth[kind] - 1)
        elif INSIDE_OPTIONS.match(pragma):
            if not depth[b"options"]:
                return False
        elif not HARMLESS_PRAGMA.match(pragma):
            return False
    return not any(depth.values())
