"""Find the cause of a failure among the thousands of lines that a build prints."""

import re
from pathlib import Path

COMPILER = re.compile(
    r"^(\S.*?(:\d+|\(\d+\))|At end of source|<command-line>): (fatal |catastrophic )?error\b"
    r"|^(nvcc|ptxas|nvlink)\b.*\b(fatal|error)\s+:"
    r"|undefined reference to|: cannot find -l|^CMake Error|^[\w+./-]+: (fatal )?error: "
)
PYTHON = re.compile(r"^([\w.]+(Error|Exception)\b|error: )")
CONTEXT = 4


def first_error(log: Path) -> str:
    """The first compiler error with the lines after it, else Python's last, else the log's end."""
    lines = [line[:300] for line in log.read_text(errors="replace").splitlines() if line.strip()]
    for number, line in enumerate(lines):
        if COMPILER.search(line):
            after = [each for each in lines[number + 1 : number + CONTEXT] if each[0].isspace()]
            return "\n".join([line, *after])
    raised = [line for line in lines if PYTHON.search(line) and "CalledProcessError" not in line]
    return raised[-1] if raised else "\n".join(lines[-CONTEXT * 2 :])
