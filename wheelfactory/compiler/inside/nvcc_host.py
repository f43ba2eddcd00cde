"""The last step of an nvcc compile: gcc compiles the host code that the other steps generated.

That code embeds the kernels. fatbinary writes them as lines of assembly inside a C file, and gcc
only copies those lines. So gcc can be given an empty fatbin while ptxas still runs, and the real
lines can go into its assembly afterwards. The object has the same bytes either way.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
from typing import TYPE_CHECKING

from . import arguments, host
from .execution import RECORD_THE_FLAGS
from .job import NotSplittable
from .options import has, parse, without, words_of

if TYPE_CHECKING:
    from .job import CompileJob, JobStep

FATBIN_DATA = re.compile(rb"(?m)^fatbinData:\n(?:\.quad [^\n]*\n)+")
FATBIN_LENGTH = re.compile(rb"(?<=fatbinData\[)\d+")  # Only the array's address is used.


class HostCode:
    """The generated files and the few system headers that gcc reads, and its command."""

    def __init__(self, job: CompileJob, words: list[str], shared: str, env: dict[str, str]) -> None:
        compile = arguments.as_compile(parse("c++", words[1:]))
        if not compile or has(compile.flags, "-include", "-imacros", "-iquote", "-idirafter"):
            raise NotSplittable
        # The project's include paths are left out, so that no key has them and no node needs them.
        flags = [
            flag
            for flag in without(compile.flags, "", "-c")
            if flag.name not in ("-I", "-isystem") or is_in_toolkit(flag.value, job, "")
        ]
        host.check_cacheable(job, flags, env)
        self._job = job
        self._compiler = [words[0], *words_of(flags)]
        self._cwd = job.call.cwd if any(flag.name.startswith("-g") for flag in flags) else ""
        read = _files_read(job, [words[0], *words_of(without(compile.flags, "-c"))], env)
        if read != _files_read(job, [*self._compiler, compile.source], {"PATH": env["PATH"]}):
            raise NotSplittable  # A header of the project's hides one of those.

        self._generated = {}
        headers = hashlib.sha256()
        for path in read:
            if os.path.dirname(path) == shared:
                self._generated[os.path.basename(path)] = path
            else:
                with open(path, "rb") as file:
                    headers.update(file.read())
        self._system_headers = headers.hexdigest()

    def compile(self) -> str:
        """Compile it in one step, and return the object's path."""
        made = f"{self._job.new_folder()}/{host.OBJECT}"
        self._run(host.step_of(self._compiler, self._generated, made))
        return made

    def set_aside(self, empty_fatbin: str) -> None:
        """Keep the empty fatbin as gcc's input, and make room for the real one."""
        if any(word.startswith(RECORD_THE_FLAGS) for word in self._compiler):
            raise NotSplittable  # Debug information and LTO's code would describe the empty one.
        name = os.path.basename(empty_fatbin)
        self._generated[name] = shutil.move(empty_fatbin, f"{self._job.new_folder()}/{name}")

    def compile_to_assembly(self) -> str:
        assembly = f"{self._job.new_folder()}/{host.ASSEMBLY}"
        self._run(host.assembly_step_of(self._compiler, self._generated, assembly))
        return assembly

    def assemble_with(self, assembly: str, fatbin: str) -> str:
        """Put the real kernels in place of the empty fatbin, and return the object's path."""
        old, old_rest = _split_fatbin(self._generated[os.path.basename(fatbin)])
        new, new_rest = _split_fatbin(fatbin)
        with open(assembly, "rb") as file:
            text = file.read()
        if old_rest != new_rest or text.count(old) != 1:
            raise NotSplittable
        with open(assembly, "wb") as file:
            file.write(text.replace(old, new))
        made = f"{self._job.new_folder()}/{host.OBJECT}"
        assembler = [*self._compiler, "-xassembler"]
        self._job.run_step(host.step_of(assembler, {host.ASSEMBLY: assembly}, made))
        return made

    def _run(self, step: JobStep) -> None:
        self._job.run_step(step._replace(system_headers=self._system_headers, cwd=self._cwd))


def is_in_toolkit(path: str, job: CompileJob, folder: str) -> bool:
    top = os.path.realpath(f"{os.path.dirname(job.config['tools']['nvcc'])}/../{folder}")
    return os.path.realpath(os.path.join(job.call.cwd, path)).startswith(top + "/")


def _split_fatbin(path: str) -> tuple[bytes, bytes]:
    """Return the lines of data in fatbinary's C file, as gcc writes them, and all the rest."""
    with open(path, "rb") as file:
        text = file.read().replace(b'\\n"\n"', b"\n")  # Each line is a C string of its own.
    data = FATBIN_DATA.search(text)
    if not data:
        raise NotSplittable
    return data[0], FATBIN_LENGTH.sub(b"", text[: data.start()] + text[data.end() :])


def _files_read(job: CompileJob, command: list[str], env: dict[str, str]) -> list[str]:
    """The source, and then its headers."""
    depfile = f"{job.new_folder()}/headers.d"
    job.run_preprocessor([*command, "-M", "-fdirectives-only", "-MF", depfile, "-MT", "text"], env)
    with open(depfile, errors="surrogateescape") as file:
        paths = arguments.dependencies(file.read())
    return list(dict.fromkeys(os.path.join(job.call.cwd, path) for path in paths))
