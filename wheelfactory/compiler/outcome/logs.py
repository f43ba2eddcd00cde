"""Find the cause of a failure among the thousands of lines that a build's tools print."""

import re
from dataclasses import dataclass
from pathlib import Path

from wheelfactory.spec.builds.providers import Kind

COMPILER = re.compile(
    r"^(\S.*?(:\d+|\(\d+\))|At end of source|<command-line>): (fatal |catastrophic )?error\b"
    r"|^(nvcc|ptxas|nvlink)\b.*\b(fatal|error)\s+:"
    r"|undefined reference to|: cannot find -l|^CMake Error|^[\w+./-]+: (fatal )?error: "
    r"|^error\[E\d+\]|^\S*meson\.build:\d+:\d+: ERROR"
)
PYTHON = re.compile(r"^([\w.]+(Error|Exception)\b|[Ee]rror[: ]|ERROR\b)")
# What setuptools, Python's warnings and our own agent print whatever the cause.
NOISE = re.compile(
    r"^.*\n!!\n(?s:.*?)^!!$(\n .*)?|^\S+:\d+: \w*Warning: .*(\n .*)?"
    r"|^(Backend subprocess exited|\[end of output\]).*",
    re.MULTILINE,
)
COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
CONTEXT = 4
LONGEST_LINE = 300

MISSING_PATTERNS: tuple[tuple[Kind, str], ...] = (
    ("headers", r"fatal error: (\S+): No such file"),
    ("headers", r'cannot open source file "([^"]+)"'),
    ("libraries", r"cannot find -l:?(?:lib)?([\w+-]+)"),
    ("libraries", r"^\s+CUDA::(\w+)$"),  # CMake: "links to ... but the target was not found".
    ("libraries", r'links to target "CUDA::(\w+)"'),
    ("libraries", r"\bCUDA_([a-z]\w+)_LIBRARY \(ADVANCED\)"),  # CMake's older FindCUDA.
    ("libraries", r"ERROR: (?:Dependency|C\S* shared or static library) .(?:lib)?([\w+-]+). not f"),
    ("libraries", r"Could NOT find (\w+)"),
    ("libraries", r'package configuration file provided by\s+"(\w+)"'),
    ("modules", r"^ImportError: cannot import name '\w+' from '(distutils)"),
    ("modules", r"^ModuleNotFoundError: No module named '(\w+)"),
    ("programs", r"No such file or directory: '(?:[\w./-]*/)?([\w+-]+)'$"),
    ("programs", r"\b([\w+-]+): (?:command )?not found$"),
    ("programs", r"(?i)\b([\w+-]+) (?:executable not found|must be installed)"),
    ("programs", r"(?i)cannot find (\w+) executable"),
    ("programs", r"could not find (git) for clone of"),  # CMake's FetchContent.
    ("programs", r"ERROR: Unknown compiler\(s\): \[\['(gfortran)'"),  # meson.
    ("programs", r"No CMAKE_(Fortran)_COMPILER could be found"),
    # The system's own compilers are blanked.
    ("programs", r"\b(gfortran): Permission denied"),
    ("programs", r"Permission denied: '(?:[\w/]*/)?(gfortran)'"),
)
"""How gcc, nvcc, ld, CMake, meson, Python and the shell say that something is not there."""

UNDECLARED_PATTERNS = (
    r"error: '(?P<name>\w+)' (?:was not declared|does not name a type|has not been declared)",
    r"error: there are no arguments to '(?P<name>\w+)' that depend",
    r"error: '(?P<name>\w+)' (?:is not a member of|in namespace) '(?P<scope>[\w:]+)'",
    r"error: '(?:\w+ )*(?P<scope>[\w:]+)'.* has no member named '(?P<name>\w+)'",
    r"error: '(?P<scope>[\w:]+)::(?P<name>\w+)' has not been declared",
    r"error: identifier '(?P<name>\w+)' is undefined",
    r"error: (?P<name>\w+) is not a template",
    r"error: (?:namespace|class) '(?P<scope>[\w:]+)' has no member (?:class )?'(?P<name>\w+)'",
)
"""How gcc and nvcc say that they do not know a name, once their quotes are made alike."""
QUOTES = str.maketrans('\u2018\u2019"', "'''")

NO_CUDA_COMPILER = re.compile(
    r"No CMAKE_CUDA_COMPILER|Failed to find nvcc|Could not find `?nvcc"
    r"|nvcc.{0,40}not (be )?(found|located)"
    r"|CUDA_HOME environment variable is not set|Unknown compiler\(s\): .*nvcc"
    r"|Specify CUDA_TOOLKIT_ROOT_DIR|(directory|command|execute):? '\S*nvcc'"
)
NETWORK = re.compile(
    r"Temporary failure in name resolution|Name or service not known|Network is unreachable"
    r"|Could(n't| not) resolve host|Failed to establish a new connection|urlopen error"
    r"|Couldn't connect to server|Failed to connect to|No matching distribution found"
    r"|offline mode|--offline was specified"
)
FORBIDDEN_TMP = re.compile(r"Permission denied: '/tmp/|\s/tmp/\S+: Permission denied")
ABSENT_SOURCE = re.compile(
    r"ninja: error: '([^']+)', needed by .* missing and no known rule"
    r"|error: (\S+\.(?:c|cc|cpp|cxx|cu)): No such file|Cannot find source file:\s+(\S+)"
    r"|ValueError: '(\S+\.pyx)' doesn't match any files"
    r"|^FileNotFoundError: .* '(\S*(?:\.txt|\.md|\.rst|VERSION))'$",
    re.MULTILINE,
)
SKIPPED_EXTENSION = re.compile(r"""building extension ["'](\S+)["'] failed""")


@dataclass(frozen=True)
class MissingDependency:
    kind: Kind
    name: str


@dataclass(frozen=True)
class Log:
    text: str

    @classmethod
    def read(cls, path: Path) -> "Log":
        return cls.of(path.read_text(errors="replace"))

    @classmethod
    def of(cls, output: str) -> "Log":
        lines = COLOUR.sub("", output).splitlines()
        # A command line can have a megabyte, and no cause is that long.
        return cls("\n".join(line[: 4 * LONGEST_LINE].rstrip() for line in lines if line.strip()))

    def first_error(self) -> str:
        """The first compiler error with its context, else Python's last, else the last line."""
        lines = [line[:LONGEST_LINE] for line in NOISE.sub("", self.text).splitlines() if line]
        for number, line in enumerate(lines):
            if COMPILER.search(line):
                after = [each for each in lines[number + 1 : number + CONTEXT] if each[0].isspace()]
                return "\n".join([line, *after])
        raised = [line for line in lines if PYTHON.search(line)]
        raised = [line for line in raised if "CalledProcessError" not in line]
        return raised[-1] if raised else "".join(lines[-1:])

    def missing_dependencies(self) -> list[MissingDependency]:
        """What a tool looked for and did not find, in the log's order. Some may be optional."""
        found = []
        for kind, pattern in MISSING_PATTERNS:
            for match in re.finditer(pattern, self.text, re.MULTILINE):
                found.append((match.start(), MissingDependency(kind, match[1])))
        found.sort(key=lambda pair: pair[0])
        return list(dict.fromkeys(missing for _, missing in found))

    def undeclared_names(self) -> list[str]:
        """List the names that a compiler did not know, such as `AT_CHECK` and `cub::Sum`."""
        text = self.text.translate(QUOTES)
        names = []
        for pattern in UNDECLARED_PATTERNS:
            for match in re.finditer(pattern, text):
                # An inline namespace may follow the one that the code wrote.
                scope = match.groupdict().get("scope", "").partition("::")[0]
                names.append(f"{scope}::{match['name']}" if scope else match["name"])
        return list(dict.fromkeys(names))

    def lacks_nvcc(self) -> bool:
        return bool(NO_CUDA_COMPILER.search(self.text))

    def tried_the_network(self) -> bool:
        return bool(NETWORK.search(self.text))

    def wrote_to_tmp(self) -> bool:
        """Whether a write to /tmp failed, as it does where the sandbox cannot mount one."""
        return bool(FORBIDDEN_TMP.search(self.text))

    def absent_source(self) -> str | None:
        """A file of the project that its own build could not find."""
        match = ABSENT_SOURCE.search(self.text)
        return next(filter(None, match.groups())) if match else None

    def skipped_extensions(self) -> list[str]:
        """List the `optional` extensions that did not compile, and were left out."""
        return list(dict.fromkeys(SKIPPED_EXTENSION.findall(self.text)))
