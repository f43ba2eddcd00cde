"""Read a command line of gcc or nvcc as options, so that a value is never taken for a flag."""

from __future__ import annotations

import os
import re
import shlex
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

# The options whose value may be the next word.
GCC_VALUED = frozenset(
    """-o -x -D -U -I -L -l -B -A -T -e -u -z -MF -MT -MQ -include -imacros -isystem -iquote
    -idirafter -iprefix -iwithprefix -iwithprefixbefore -isysroot -imultilib -Xlinker -Xassembler
    -Xpreprocessor --param --sysroot -aux-info -dumpbase -dumpbase-ext -dumpdir -wrapper
    -specs""".split()  # noqa: SIM905
)
GCC_JOINED = re.compile(r"(-M[FTQ]|-include|-imacros|-isystem|-iquote|-idirafter|-[oxDUILlB])(.+)")
NVCC_VALUED = frozenset(
    """-o -include -l -D -U -I -isystem -L -odir -ccbin -arbin -ldir -target-dir -opt-info -O -dopt
    -ftemplate-backtrace-limit -ftemplate-depth -Xcompiler -Xlinker -Xarchive -Xptxas -Xnvlink
    -Xfatbin -Xcudafe -Xcicc -t -split-compile -split-compile-extended -fdevice-time-trace
    -keep-dir -time -run-args -idp -ddp -dp -MT -MF -arch -code -gencode -e -maxrregcount
    -diag-error -diag-suppress -diag-warn -jtd -frandom-seed -sanitize -optf -cudart -cudadevrt -x
    -std -m -static-global-template-stub -device-entity-has-hidden-visibility -rdc -ftz -prec-div
    -prec-sqrt -fmad -default-stream -hls -brief-diag -device-stack-protector -compress-mode
    -Werror -Ofc""".split()  # noqa: SIM905
)
NVCC_JOINED = re.compile(r"(-[DUIL]|-t(?=\d+$))(?!=)(.+)")
# Most of nvcc's long names are the short one with another dash. These are not.
NVCC_SHORT_NAMES = dict(
    pair.split(":")
    for pair in """--output-file:-o --pre-include:-include --library:-l --define-macro:-D
    --undefine-macro:-U --include-path:-I --system-include:-isystem --library-path:-L
    --output-directory:-odir --compiler-bindir:-ccbin --archiver-binary:-arbin
    --libdevice-directory:-ldir --target-directory:-target-dir --optimization-info:-opt-info
    --optimize:-O --compiler-options:-Xcompiler --linker-options:-Xlinker
    --archive-options:-Xarchive --ptxas-options:-Xptxas --nvlink-options:-Xnvlink
    --fatbin-options:-Xfatbin --cudafe-options:-Xcudafe --threads:-t --input-drive-prefix:-idp
    --dependency-drive-prefix:-ddp --drive-prefix:-dp --dependency-target-name:-MT
    --dependency-output:-MF --gpu-architecture:-arch --gpu-code:-code --generate-code:-gencode
    --entries:-e --jump-table-density:-jtd --options-file:-optf --machine:-m
    --relocatable-device-code:-rdc --host-linker-script:-hls --brief-diagnostics:-brief-diag
    --Ofast-compile:-Ofc --compile:-c --device-c:-dc --device-w:-dw --device-link:-dlink
    --preprocess:-E --generate-dependencies:-M --generate-nonsystem-dependencies:-MM
    --generate-dependencies-with-compile:-MD --generate-dependency-targets:-MP
    --generate-nonsystem-dependencies-with-compile:-MMD --dlink-time-opt:-dlto --debug:-g
    --device-debug:-G --generate-line-info:-lineinfo --source-in-ptx:-src-in-ptx --verbose:-v
    --objdir-as-tempdir:-objtemp --clean-targets:-clean""".split()  # noqa: SIM905
)
DEEPEST_RESPONSE_FILE = 20


class CompilerOption(NamedTuple):
    """One option with its value, or one input file, which has no name."""

    name: str  # nvcc's long names are given in their short form.
    value: str
    words: tuple[str, ...]  # As written.


def parse(tool: str, args: Sequence[str]) -> list[CompilerOption]:
    """Group every word into an option, in order. An unknown option takes no value."""
    valued = NVCC_VALUED if tool == "nvcc" else GCC_VALUED
    joined = NVCC_JOINED if tool == "nvcc" else GCC_JOINED
    options = []
    words = iter(args)
    for word in words:
        name, equals, value = word.partition("=")
        if tool == "nvcc" and name.startswith("--"):
            name = NVCC_SHORT_NAMES.get(name, name[1:])
        glued = joined.fullmatch(word)
        if word == "-" or not word.startswith("-"):
            options.append(CompilerOption("", word, (word,)))
        elif name in valued and not equals:
            following = next(words, None)
            if following is None:  # The compiler will say that the value is missing.
                options.append(CompilerOption(name, "", (word,)))
            else:
                options.append(CompilerOption(name, following, (word, following)))
        elif glued:
            options.append(CompilerOption(glued[1], glued[2], (word,)))
        else:
            options.append(CompilerOption(name, value, (word,)))
    return options


def words_of(options: Iterable[CompilerOption]) -> list[str]:
    return [word for option in options for word in option.words]


def values_of(options: Iterable[CompilerOption], *names: str) -> list[str]:
    return [option.value for option in options if option.name in names]


def without(options: Iterable[CompilerOption], *names: str) -> list[CompilerOption]:
    return [option for option in options if option.name not in names]


def has(options: Iterable[CompilerOption], *names: str) -> bool:
    return any(option.name in names for option in options)


def expand_files(tool: str, args: Sequence[str], cwd: str, depth: int = 0) -> list[str]:
    """Put the words of response files in their place. One that cannot be read is left as it is."""
    expanded: list[str] = []
    for option in parse(tool, args):
        paths = []
        if option.name == "-optf" and tool == "nvcc":
            paths = option.value.split(",")
        elif not option.name and option.value.startswith("@"):
            paths = [option.value[1:]]
        try:
            words = [word for path in paths for word in _read_words(os.path.join(cwd, path))]
        except (OSError, ValueError):
            paths = []
        if paths and depth < DEEPEST_RESPONSE_FILE:
            expanded += expand_files(tool, words, cwd, depth + 1)
        else:
            expanded += option.words
    return expanded


def _read_words(path: str) -> list[str]:
    with open(path, errors="surrogateescape") as file:
        return shlex.split(file.read())
