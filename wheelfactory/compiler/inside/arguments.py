"""Rewrite a compiler's command line, so that the same work always has the same one."""

from __future__ import annotations

import os
import re
import shlex

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from .channel import Config

SOURCES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C", ".cu")
COMPILE = {"-c", "--compile", "-dc", "--device-c", "-dw", "--device-w"}
DEPENDENCY_SWITCHES = {"-MD", "-MMD", "-MP", "--generate-dependencies-with-compile"}
GENCODE = ("-gencode", "--generate-code")
ARCH = ("-arch", "--gpu-architecture")
CODE = ("-code", "--gpu-code")


def take(args: Sequence[str], *names: str) -> tuple[list[str], list[str]]:
    """Split into the values of the options `names`, as `-x V` or `-x=V`, and everything else."""
    values, rest, words = [], [], iter(args)
    for word in words:
        name, equals, value = word.partition("=")
        if name in names:
            values.append(value if equals else next(words, ""))
        else:
            rest.append(word)
            if word in ("-Xcompiler", "-Xptxas", "-Xlinker", "-Xfatbin", "-Xcudafe"):
                rest.append(next(words, ""))  # Another program's option.
    return values, rest


def expand_files(args: Sequence[str]) -> list[str]:
    """Put the words of response files in their place."""
    expanded, words = [], iter(args)
    for word in words:
        name, _, path = word.partition("=")
        if name in ("--options-file", "-optf"):
            word = "@" + (path or next(words, ""))
        if word.startswith("@") and os.path.isfile(word[1:]):
            with open(word[1:]) as file:
                expanded += expand_files(shlex.split(file.read()))
        else:
            expanded.append(word)
    return expanded


def normalise(tool: str, args: Sequence[str], config: Config) -> list[str]:
    """Paths that name no Python version, the recipe's replacements, and no debug information."""
    if tool == "nvcc":
        before, after = (os.environ.pop(f"NVCC_{end}_FLAGS", "") for end in ("PREPEND", "APPEND"))
        args = [*shlex.split(before), *args, *shlex.split(after)]
    result: list[str] = []
    for word in expand_files(args):
        for old, new in config["paths"]:
            word = word.replace(old, new)
        if word in config["replace_flags"]:
            result += shlex.split(config["replace_flags"][word])
        elif word in config["drop_flags"] or _is_host_debug(word, config):
            if result and result[-1] in (
                "-isystem",
                "-I",
                "-B",
                "-Xcompiler",
                "--compiler-options",
            ):
                result.pop()
        else:
            result.append(word)
    return _for_nvcc(result, config) if tool == "nvcc" else result


def _is_host_debug(word: str, config: Config) -> bool:
    return not config["debug_info"] and bool(re.fullmatch(r"-g(gdb)?[0-3]?", word))


def _for_nvcc(args: list[str], config: Config) -> list[str]:
    _, args = take(args, "-ccbin", "--compiler-bindir", "--threads", "-t")
    args = [word for word in args if not re.fullmatch(r"-t\d+", word)]
    # ccache takes the separate value of an option that it does not know for a second source.
    for name in ("-Xfatbin", "-Xcudafe", "-Xptxas", "-Xnvlink"):
        while name in args[:-1]:
            at = args.index(name)
            args[at : at + 2] = [f"{name}={args[at + 1]}"]
    return [*args, "-ccbin", config["tools"]["c++"]]


def set_archs(args: list[str], wanted: Sequence[str], mode: str) -> list[str]:
    """`wanted` is like ["80", "90+PTX"]. A file that the project compiles for 90a stays 90a."""
    values, rest = take(args, *GENCODE, *ARCH, *CODE)
    theirs = set(re.findall(r"(?:sm|compute)_(\d+[af]?)", " ".join(values)))
    if mode == "project":  # Its own variable may have no way to ask for PTX.
        names = [each[:-4] for each in wanted if each.endswith("+PTX") and each[:-4] in theirs]
        return args + [f"-gencode=arch=compute_{name},code=compute_{name}" for name in names]
    flags = []
    for each in wanted:
        name = each.replace("+PTX", "")
        special = [other for other in sorted(theirs) if other[:-1] == name]
        if mode == "filter" and theirs and not special and name.rstrip("af") not in theirs:
            continue
        name = name if name in theirs or not special else special[0]
        codes = [f"sm_{name}", *[f"compute_{name}"] * each.endswith("+PTX")]
        flags += [f"-gencode=arch=compute_{name},code={code}" for code in codes]
    # A file for other GPUs alone must still be compiled, or the link would miss its symbols.
    return rest + list(dict.fromkeys(flags)) if flags else args


class Compile:
    """One source file to one object, with the names of its outputs taken apart from its flags."""

    def __init__(self, args: Sequence[str], source: str) -> None:
        outputs, args = take(args, "-o", "--output-file")
        depfiles, args = take(args, "-MF", "--dependency-output")
        targets, args = take(args, "-MT", "-MQ", "--dependency-target-name")
        self.source = source
        self.output = (
            outputs[-1] if outputs else os.path.splitext(os.path.basename(source))[0] + ".o"
        )
        self.target = targets[-1] if targets else self.output
        implied = os.path.splitext(self.output)[0] + ".d" if DEPENDENCY_SWITCHES & set(args) else ""
        self.depfile = depfiles[-1] if depfiles else implied
        self.args = [word for word in args if word not in DEPENDENCY_SWITCHES]


def sources(args: Sequence[str]) -> list[str]:
    _, rest = take(args, "-include", "--pre-include", "-o", "-MT", "-MF")
    return [word for word in rest if word.endswith(SOURCES) and not word.startswith("-")]


def as_compile(args: Sequence[str]) -> Compile | None:
    """None for what cannot be run in another folder or cached: links, queries, several files."""
    found = sources(args)
    side_files = ("-save-temps", "--save-temps", "-keep", "--keep", "-gsplit-dwarf", "--coverage")
    if len(found) != 1 or COMPILE.isdisjoint(args) or not {"-E", "-M", "-S"}.isdisjoint(args):
        return None
    if any(word.startswith(side_files) or re.match(r"-o[/.\w]+\.o$", word) for word in args):
        return None
    return Compile(args, found[0])


def dependencies(text: str) -> list[str]:
    """The paths in the text of a depfile, which a compiler writes as a rule of make."""
    words = re.findall(r"(?:\\.|[^\s\\])+", text.partition(":")[2])
    return [re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words]


def depfile(target: str, paths: Sequence[str]) -> str:
    words = (re.sub(r"([ #])", r"\\\1", path).replace("$", "$$") for path in paths)
    return f"{target}: {' '.join(words)}\n"
