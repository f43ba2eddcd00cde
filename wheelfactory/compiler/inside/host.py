"""A C or C++ compile as two steps: preprocess, then compile that text and nothing else.

The text is the second step's whole input, so it is the key. It accounts for every include path,
macro and `__has_include`, and no header that changes meanwhile can reach the object.
"""

from __future__ import annotations

import fcntl
import os
import re
import shutil
from typing import TYPE_CHECKING

from . import arguments, entries
from .execution import Step
from .job import Failed, Job, NotSplittable
from .options import values_of, without, words_of

if TYPE_CHECKING:
    from .arguments import Compile
    from .options import Option

# All that these do is in the text.
FOR_PREPROCESSOR = ("-I", "-isystem", "-iquote", "-idirafter", "-include", "-imacros", "-D", "-U")
MACRO_FOR_PREPROCESSOR = re.compile(r"-Wp(,-[DU][^,]+)+")
# These read or write other files, depend on the machine, or spoil the text that -E writes.
UNCACHEABLE = re.compile(
    r"-B|-?-specs|-wrapper|-fplugin|-fprofile|-fauto-profile|-fbranch-prob|-?-coverage|-ftest-cov"
    r"|-?-save-temps|-gsplit-dwarf|-fdump|-fopt-info|-aux-info|-fmodule|-fpch|-fdirectives-only"
    r"|-fpreprocessed|-finput-charset|-traditional|-Wp,|-Xpreprocessor|-d[A-Zu]|-(P|C|CC|v|###)$"
    r"|-Wa,(.*,)?(-a|@|--MD)|-Xassembler|@|--(?!param|sysroot|std)|.*=native"
)
OTHER_PROGRAMS = ("COMPILER_PATH", "GCC_EXEC_PREFIX", "GCC_COMPARE_DEBUG")
PRAGMAS = re.compile(rb"\n#pragma GCC (?:target|optimize)")
COMPILERS_OWN_HEADER = re.compile(rb'/lib(64)?/gcc/.*" [\d ]*3')
OBJECT, ASSEMBLER_INPUTS = "object.o", "assembler.d"


def compile_in_steps(job: Job, tool: str, compile: Compile, env: dict[str, str]) -> str:
    """Returns the object's path."""
    compiler = job.config["tools"][tool]
    flags = [flag for flag in compile.flags if not MACRO_FOR_PREPROCESSOR.fullmatch(flag.words[0])]
    flags = without(flags, "", "-c", "-x", "-H", *FOR_PREPROCESSOR)
    check_cacheable(job, flags, env)
    folder = job.new_folder()
    name = "text.ii" if _is_cxx(tool, compile) else "text.i"
    header = _header_to_precompile(job, compile) if name == "text.ii" else []
    preprocess = [compiler, *words_of(without(compile.flags, "-c")), *header, "-E"]
    job.preprocess([*preprocess, "-o", f"{folder}/{name}"], env)
    _check_pragmas(f"{folder}/{name}")
    # Left to the name, g++ would take C for C++.
    language = "-xc++-cpp-output" if name == "text.ii" else "-xcpp-output"
    step = step_of([compiler, *words_of(flags), language], folder, [name], env)
    job.run_cached(
        step,
        job.config["namespace"],
        faster=lambda: _with_precompiled_header(job, step, flags) if header else None,
        check=lambda: check_that_it_was_hermetic(step),
    )
    return f"{folder}/{OBJECT}"


def check_cacheable(job: Job, flags: list[Option], env: dict[str, str]) -> None:
    if any(UNCACHEABLE.match(flag.words[0]) for flag in flags):
        raise NotSplittable
    if any(name in env for name in OTHER_PROGRAMS):
        raise NotSplittable
    # A system's gcc finds its assembler on PATH, where the project may have put one of its own.
    if (shutil.which("as", path=env.get("PATH")) or "").startswith(job.config["source"] + "/"):
        raise NotSplittable


def step_of(compiler: list[str], folder: str, inputs: list[str], env: dict[str, str]) -> Step:
    """Compile the first input. In its own folder, a relative path to anything else fails."""
    command = [*compiler, "-c", f"-Wa,--MD,{ASSEMBLER_INPUTS}", "-o", OBJECT, inputs[0]]
    clean_env: dict[str, str] = {
        name: env[name] for name in ("PATH", "LANG", "TMPDIR") if name in env
    }
    return Step("host", command, folder, clean_env, folder, (*inputs,), (OBJECT, ASSEMBLER_INPUTS))


def _is_cxx(tool: str, compile: Compile) -> bool:
    before_source = compile.flags[: [flag.name for flag in compile.flags].index("")]
    language = ["none", *values_of(before_source, "-x")][-1]
    if language not in ("none", "c", "c++") or compile.source.endswith(".cu"):
        raise NotSplittable
    if language != "none":
        return language == "c++"
    return tool == "c++" or not compile.source.endswith(".c")


def _check_pragmas(path: str) -> None:
    with open(path, "rb") as file:
        text = file.read()
    for pragma in PRAGMAS.finditer(text):
        # Such a pragma defines macros like __AVX2__ in a compile, and before gcc 14 not under -E.
        # Only the compiler's own headers are known to be written for both.
        start = text.rfind(b"\n# ", 0, pragma.start()) + 1
        marker = text[start : text.index(b"\n", start)]
        if not COMPILERS_OWN_HEADER.search(marker):
            raise NotSplittable


def check_that_it_was_hermetic(step: Step) -> None:
    """An `.include` or `.incbin` is in no text, so ask the assembler what it read."""
    with open(f"{step.folder}/{ASSEMBLER_INPUTS}", errors="surrogateescape") as file:
        read = arguments.dependencies(file.read())
    # It lists gcc's temporary file, which is gone by now, and the name in the `.file` line.
    others = set(read) - {"-", *step.inputs}
    if any(os.path.exists(os.path.join(step.folder, path)) for path in others):
        raise NotSplittable
    expected = {*step.inputs, *step.outputs, "entry.i", "rest.ii"}
    if set(os.listdir(step.folder)) - expected:  # Such as the report of -fstack-usage.
        raise NotSplittable


def _header_to_precompile(job: Job, compile: Compile) -> list[str]:
    """The flags that put one of the recipe's `precompile` headers first, if the file has it so."""
    source = os.path.join(job.call.cwd, compile.source)
    if not job.config["precompile"] or not os.path.isfile(source):
        return []
    with open(source, errors="replace") as file:
        # A macro or a condition before the include could change what the header means.
        start = re.split(r"(?m)^\s*#\s*(?:define|undef|if|pragma)", file.read())[0]
    included = {os.path.basename(name) for name in re.findall(r'include\s*["<](.+?)[">]', start)}
    headers = [path for path in job.config["precompile"] if os.path.basename(path) in included]
    if not headers:
        return []
    # Of two headers with one name, a file means the one in its own part of the tree.
    return ["-include", max(headers, key=lambda path: len(os.path.commonpath([path, source])))]


def _with_precompiled_header(job: Job, step: Step, flags: list[Option]) -> Step | None:
    """Compile the start of the text once for all files that have the same, and then the rest."""
    if job.on_cluster:  # It would tie those files to this node.
        return None
    with open(f"{step.folder}/{step.inputs[0]}", "rb") as file:
        first_line = file.readline()
        start, end_of_start, rest = file.read().rpartition(b' "<command-line>" 2\n')
    if not end_of_start:
        return None
    compiler = [step.command[0], *words_of(flags)]
    folder = f"{job.config['root']}/precompiled/{entries.key_of(job.config, compiler, start)[:24]}"
    os.makedirs(folder, exist_ok=True)
    with open(f"{folder}/lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not os.path.exists(f"{folder}/start.h"):
            with open(f"{folder}/start.h", "wb") as file:
                file.write(b'# 0 "start.h"\n' + start + end_of_start)
            command = [*compiler, "-fpreprocessed", "-xc++-header", "start.h", "-o", "partial"]
            try:
                job.run(Step("host", command, folder, step.env))
            except Failed:
                return None
            os.rename(f"{folder}/partial", f"{folder}/start.gch")
    if not os.path.exists(f"{folder}/start.gch"):
        return None
    with open(f"{step.folder}/rest.ii", "wb") as file:
        pragma = os.fsencode(f'#pragma GCC pch_preprocess "{folder}/start.gch"\n')
        file.write(first_line + pragma + rest)
    return step._replace(command=[*step.command[:-1], "rest.ii"])
