"""Make an nvcc call compile for the wheel's GPU architectures, and change nothing else about it."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from . import arguments
from .options import CompilerOption, has, parse, values_of, without

if TYPE_CHECKING:
    from collections.abc import Sequence

TARGETS = ("-gencode", "-arch", "-code")
# These write code for one architecture, which the project then loads or embeds by itself.
SINGLE_TARGET_MODES = ("-ptx", "-cubin", "-optix-ir", "-ltoir", *arguments.PREPROCESS)
PTX = "+PTX"


def retarget(
    options: list[CompilerOption], wanted: Sequence[str], mode: str, nvvm: str = ""
) -> list[CompilerOption]:
    """Compile for `wanted`, like ["80", "90+PTX"], as the recipe's `arch-mode` says.

    `nvvm` is the toolkit's folder of that name.
    """
    is_compiled_already = any(path.endswith((".ptx", ".cubin")) for path in values_of(options, ""))
    if not wanted or is_compiled_already:
        return options
    given = " ".join(values_of(options, *TARGETS))
    theirs = set(re.findall(r"(?:sm|compute|lto)_(\d+[af]?)", given))
    if has(options, *SINGLE_TARGET_MODES):
        # The build has no GPU to ask. A list of headers is for the compile, which gets ours.
        if given != "native" and not (given and has(options, "-M", "-MM")):
            return options
        first = wanted[0].replace(PTX, "")
        return without(options, *TARGETS) + parse("nvcc", [f"-arch=sm_{first}"])
    if mode == "project" and given != "native":
        return _completed(options, wanted, theirs)
    chosen = _choose(wanted, theirs, only_theirs=mode == "filter")
    if not chosen:  # A file for other GPUs must still be compiled: the link needs its symbols.
        return options
    rest = without(options, *TARGETS)
    if has(options, "-dlto") and arguments.sources(options):
        return _with_link_time_optimization(rest, chosen, nvvm)
    kinds = ["sm"]
    if "lto_" in given:  # As CMake asks for link-time optimization.
        kinds = ["lto", "sm"] if "sm_" in given else ["lto"]
    return rest + _gencode(chosen, kinds)


def _choose(wanted: Sequence[str], theirs: set[str], only_theirs: bool) -> dict[str, bool]:
    """Map each architecture to compile for to whether its PTX is wanted too."""
    chosen: dict[str, bool] = {}
    for each in wanted:
        name = each.replace(PTX, "")
        # A file that the project compiles for 90a uses what plain 90 lacks, so it stays 90a.
        special = sorted(other for other in theirs if other in (f"{name}a", f"{name}f"))
        known = name in theirs or name.rstrip("af") in theirs or special
        if only_theirs and theirs and not known:
            continue
        if special and name not in theirs:
            name = special[0]
        chosen[name] = chosen.get(name, False) or each.endswith(PTX)
    return chosen


def _gencode(chosen: dict[str, bool], kinds: Sequence[str]) -> list[CompilerOption]:
    flags = []
    for name, with_ptx in chosen.items():
        codes = list(kinds)
        if with_ptx and "compute" not in codes:
            codes.append("compute")
        flags += [f"-gencode=arch=compute_{name},code={code}_{name}" for code in codes]
    return parse("nvcc", flags)


def _with_link_time_optimization(
    rest: list[CompilerOption], chosen: dict[str, bool], nvvm: str
) -> list[CompilerOption]:
    """Spell out what -dlto implies, since nvcc refuses it beside -gencode in a compile."""
    if len(chosen) == 1:
        return rest + parse("nvcc", [f"-arch=sm_{next(iter(chosen))}"])
    rest = without(rest, "-dlto", "-rdc")
    if not has(rest, "-dc"):
        rest += parse("nvcc", ["-rdc=true"])
    if has(rest, *arguments.COMPILE):
        return rest + _gencode(chosen, ["lto", "compute"])
    return (
        rest + parse("nvcc", [f"-Xnvlink=-dlto,-nvvmpath={nvvm}"]) + _gencode(chosen, ["lto", "sm"])
    )


def _completed(
    options: list[CompilerOption], wanted: Sequence[str], theirs: set[str]
) -> list[CompilerOption]:
    """Add to the project's choice what its variable cannot ask for, such as PTX or 100f."""
    result = list(options)
    for each in wanted:
        name = each.replace(PTX, "")
        if name.endswith("f") and name not in theirs and name[:-1] in theirs:
            result = [_renamed(option, name[:-1], name) for option in result]
        elif name not in theirs:
            continue
        if each.endswith(PTX) and not has(options, "-dlto"):
            result += _gencode({name: False}, ["compute"])
    return result


def _renamed(option: CompilerOption, old: str, new: str) -> CompilerOption:
    if option.name not in TARGETS:
        return option
    return parse("nvcc", [re.sub(rf"_{old}\b", f"_{new}", word) for word in option.words])[0]


def count(options: Sequence[CompilerOption]) -> int:
    """How many times nvcc compiles the device code."""
    given = " ".join(values_of(options, "-gencode"))
    return len(set(re.findall(r"arch=compute_\w+", given))) or 1
