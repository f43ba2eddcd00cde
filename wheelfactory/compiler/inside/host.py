"""A C or C++ compile as two steps: preprocess, then compile that text and nothing else.

The text is the second step's whole input, so it is the key. It accounts for every include path,
macro and `__has_include`, and no header that changes meanwhile can reach the object.
"""

from __future__ import annotations

import re
import shutil
from typing import TYPE_CHECKING

from .execution import ASSEMBLER_INPUTS
from .job import CompileJob, JobStep, NotSplittable
from .options import values_of, without, words_of

if TYPE_CHECKING:
    from .arguments import Compile
    from .options import CompilerOption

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
OBJECT = "object.o"
ASSEMBLY = "object.s"


def compile_in_steps(job: CompileJob, tool: str, compile: Compile, env: dict[str, str]) -> str:
    """Preprocess and compile a host file, and return the object's path."""
    compiler = job.config["tools"][tool]
    flags = [flag for flag in compile.flags if not MACRO_FOR_PREPROCESSOR.fullmatch(flag.words[0])]
    flags = without(flags, "", "-c", "-x", "-H", *FOR_PREPROCESSOR)
    check_cacheable(job, flags, env)
    folder = job.new_folder()
    name = "text.ii" if _is_cxx(tool, compile) else "text.i"
    text, made = f"{folder}/{name}", f"{folder}/{OBJECT}"
    job.preprocess([compiler, *words_of(without(compile.flags, "-c")), "-E", "-o", text], env, text)
    _check_pragmas(text)
    if name == "text.ii":
        job.prune(text)
    # Left to the name, g++ would take C for C++.
    language = "-xc++-cpp-output" if name == "text.ii" else "-xcpp-output"
    job.run_step(step_of([compiler, *words_of(flags), language], {name: text}, made))
    return made


def check_cacheable(job: CompileJob, flags: list[CompilerOption], env: dict[str, str]) -> None:
    if any(UNCACHEABLE.match(flag.words[0]) for flag in flags):
        raise NotSplittable
    if any(name in env for name in OTHER_PROGRAMS):
        raise NotSplittable
    # A system's gcc finds its assembler on PATH, where the project may have put one of its own.
    if (shutil.which("as", path=env.get("PATH")) or "").startswith(tuple(job.config["writable"])):
        raise NotSplittable


def step_of(compiler: list[str], inputs: dict[str, str], made: str) -> JobStep:
    """Compile the first input. In the step's own folder, a path to anything else fails."""
    command = [*compiler, "-c", f"-Wa,--MD,{ASSEMBLER_INPUTS}", "-o", OBJECT, next(iter(inputs))]
    return JobStep("host", command, {}, inputs, {OBJECT: made})


def assembly_step_of(compiler: list[str], inputs: dict[str, str], made: str) -> JobStep:
    """Compile the first input, and stop before the assembler."""
    command = [*compiler, "-S", "-o", ASSEMBLY, next(iter(inputs))]
    return JobStep("host", command, {}, inputs, {ASSEMBLY: made})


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
