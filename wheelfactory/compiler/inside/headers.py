"""Which headers of installed packages a compile read. What the wheel requires depends on them."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from . import architectures, arguments, execution
from .options import values_of, without, words_of

if TYPE_CHECKING:
    from .job import CompileJob
    from .options import CompilerOption

SEARCH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")


def in_depfiles(job: CompileJob) -> list[str]:
    """Every file that the job's preprocessing read, once."""
    paths: list[str] = []
    for depfile in job.depfiles:
        with open(depfile, errors="surrogateescape") as file:
            paths += arguments.dependencies(file.read())
    return list(dict.fromkeys(paths))


def of_whole_command(job: CompileJob, options: list[CompilerOption]) -> list[str] | None:
    """Ask the compiler which headers an unsplit command reads. None if it cannot say."""
    words = [word for word in words_of(options) if word not in job.config["include"]]
    words += [job.call.env.get(name, "") for name in SEARCH_VARIABLES]
    if not any(f"{job.config['root']}/site" in word or "-packages" in word for word in words):
        return []  # No installed package is on its include path.
    flags = without(options, "-o", "-dlto", *arguments.COMPILE, *arguments.DEPENDENCY_OPTIONS)
    flags = without(flags, *architectures.TARGETS, *architectures.SINGLE_TARGET_MODES)
    flags = [flag for flag in flags if flag.name or flag.value.endswith(arguments.SOURCES)]
    command = [job.config["tools"][job.call.tool], *words_of(flags), "-M"]
    listed = execution.measure(command, job.call.cwd, job.call.env)
    return None if listed["code"] else arguments.dependencies(listed["printed"])


def report(job: CompileJob, options: list[CompilerOption]) -> dict[str, list[str] | None]:
    """The fields of the `end` message: headers by their path in site-packages, and the macros."""
    installed = None
    if job.headers is not None:
        installed = []
        for header in job.headers:
            path = os.path.normpath(os.path.join(job.call.cwd, header))
            path = path.replace(f"{job.config['root']}/site/", "/site-packages/")
            _, found, rest = path.rpartition("-packages/")
            if found:
                installed.append(rest)
    return {"headers": installed, "defines": values_of(options, "-D")}
