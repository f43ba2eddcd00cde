"""The compiler wrapper: what becomes of one call of nvcc, cc or c++."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shlex
import shutil
import tempfile
from typing import TYPE_CHECKING, NamedTuple

from . import architectures, arguments, compression, headers, host, linking, nvcc
from .channel import Channel, tell
from .job import Call, CompileJob, Failed, NotSplittable
from .options import expand_files, has, parse, values_of, without, words_of
from .quick_key import QuickKey

if TYPE_CHECKING:
    from collections.abc import Callable

    from .arguments import Compile
    from .channel import Config
    from .options import CompilerOption

NVCC_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
CMAKE_PROBE = re.compile(r"/CMakeFiles/(CMakeScratch|CMakeTmp|\d)|/share/cmake")
LACKS_A_BODY = "used but never defined"  # To gcc that is only a warning.
OTHER_PROBE = re.compile(r"/meson-private/|/conftest\.\w+$")
# Debug information describes declarations that nothing uses, and the other flags compile them.
NEEDS_UNUSED_CODE = re.compile(
    r"(?:^|[ ,=\"'])(?:-g(?!0|encode)|-G\b|--debug|--device-debug|-fkeep-|-fno-toplevel-reorder)"
)


class Reply(NamedTuple):
    """The answer to a wrapper: a command to become, or messages and an exit code."""

    code: int = 0
    messages: str = ""
    command: tuple[str, ...] = ()
    printed: str = ""  # For stdout.


def handle(
    call: Call,
    config: Config,
    ahead: bool = False,
    pretend: Callable[[Call, list[CompilerOption]], Reply] | None = None,
) -> Reply:
    """Answer a compiler call. With `ahead`, only fill the cache for a call yet to come.

    In the dry pass, `pretend` answers every call that would make a file.
    """
    tool = call.tool
    given = _all_arguments(call)
    call = call._replace(env={k: v for k, v in call.env.items() if k not in NVCC_VARIABLES})
    options = arguments.normalise(tool, given, config)
    sources = arguments.sources(options)
    makes_something = bool(sources) or has(options, "-o")
    if pretend and makes_something:
        return pretend(call._replace(args=given), options)
    is_probe = any(CMAKE_PROBE.search(f"{call.cwd}/{path}") for path in [*sources, ""])
    options = _for_the_target(tool, options, config, warn=not is_probe)
    if tool == "nvcc" and os.path.basename(call.cwd) == "CompilerIdCUDA":
        # CMake links every CUDA target with the compiler that it sees nvcc call here.
        options = without(options, "-ccbin") + parse(tool, ["-ccbin", f"{config['root']}/bin/c++"])
    if tool == "nvcc" and sources and (is_probe or has(options, "-run", "--run")):
        options += parse(tool, ["-include", f"{config['root']}/inside/gpu_probe.h"])
    compile = arguments.as_compile(options)
    if compile and arguments.is_left_out(f"{call.cwd}/{compile.source}", config["leave_out"]):
        return Reply(command=(config["tools"]["cc"], "-c", "-xc", os.devnull, "-o", compile.output))
    if compile and tool == "nvcc":
        options += _reproducible(compile, call.cwd, config)
        compile = arguments.as_compile(options)
    args = words_of(options)
    if arguments.is_link(options):
        args = linking.prepare(call._replace(args=args), config)
    command = [config["tools"][tool], *args]
    if not sources or is_probe or _uses_standard_streams(options):
        if tool == "nvcc":  # We have put their words in the command.
            command = ["/usr/bin/env", *(f"-u{name}" for name in NVCC_VARIABLES), *command]
        return Reply(command=tuple(command))
    return _compile(call, command, compile, config, ahead)


def _all_arguments(call: Call) -> list[str]:
    args = call.args
    if call.tool == "nvcc":
        before, after = (shlex.split(call.env.get(name, "")) for name in NVCC_VARIABLES)
        args = [*before, *args, *after]
    return expand_files(call.tool, args, call.cwd)


def _for_the_target(
    tool: str, options: list[CompilerOption], config: Config, warn: bool
) -> list[CompilerOption]:
    sources = arguments.sources(options)
    if not config["native_cpu"]:
        portable = arguments.for_any_cpu(tool, options)
        if portable != options and warn:
            tell(config, "notice", name="native_cpu")
        options = portable
    if tool == "nvcc" and (sources or has(options, "-o")):
        nvvm = f"{os.path.dirname(config['tools']['nvcc'])}/../nvvm"
        options = architectures.retarget(options, config["archs"], config["arch_mode"], nvvm)
    if tool == "nvcc" and config["compress"]:
        options = compression.for_size(options)
    added = []
    if sources:
        added += [f"-D{name}" for name in config["defines"]]
        for folder in config["include"]:
            added += ["-isystem", folder]
        for flag in arguments.fixed_path_flags(config):
            added += ["-Xcompiler", flag] if tool == "nvcc" else [flag]
        options = parse(tool, config["shim_flags"]) + options
    # Even an uncached compile needs these: they name symbols that other files use or define.
    if sources and tool == "nvcc" and os.path.isdir(f"{config['root']}/cccl"):
        options = parse(tool, [f"-I{config['root']}/cccl"]) + options
    if tool == "cc" and any(path.endswith(".c") for path in sources):
        # The link makes the stack non-executable, so this would crash when it runs.
        added.append("-Werror=trampolines")
    return options + parse(tool, added)


def _reproducible(compile: Compile, cwd: str, config: Config) -> list[CompilerOption]:
    """Add the flags that keep nvcc's process id out of its generated names."""
    flags = ["--objdir-as-tempdir"]
    if config["seeded"] and not has(compile.flags, "-frandom-seed"):
        # It must not change with the architectures, the Python or the framework.
        facts = [
            os.path.normpath(os.path.join(cwd, compile.source)),
            os.path.basename(compile.output),
        ]
        if has(compile.flags, "-dc", "-rdc", "-dlto"):
            # Two compiles of one file may then be linked together, and need different names.
            facts += values_of(compile.flags, "-D")
        flags.append(f"--frandom-seed={_hash_of(facts, config)}")
    return parse("nvcc", flags)


def _hash_of(facts: object, config: Config) -> str:
    """Hash for nvcc's seed. Another hash would change the bytes of published wheels."""
    text = arguments.fixed_paths(json.dumps([2, facts]), config)
    return hashlib.sha256(hashlib.sha256(text.encode()).digest()).hexdigest()[:24]


def _uses_standard_streams(options: list[CompilerOption]) -> bool:
    paths = values_of(options, "", "-o", "-MF")
    return has(options, *arguments.PREPROCESS) or any(
        path == "-" or path.startswith("/dev/") for path in paths
    )


def _compile(
    call: Call, command: list[str], compile: Compile | None, config: Config, ahead: bool
) -> Reply:
    """Tell the scheduler of a file, compile it, and report what became of it."""
    options = parse(call.tool, command[1:])
    source = os.path.normpath(os.path.join(call.cwd, arguments.sources(options)[0]))
    key = _hash_of([source, words_of(compile.flags if compile else options)], config)
    archs = architectures.count(options)
    with Channel(config) as channel:
        advice = channel.ask(
            "start",
            key=key,
            file=os.path.relpath(source, config["source"]),
            cuda=call.tool == "nvcc",
            archs=archs,
            size=os.path.getsize(source) if os.path.isfile(source) else 0,
            cpu_flags=arguments.cpu_flags(options),
            ahead=ahead,
        )
        if advice["skip"]:
            return Reply()
        job = CompileJob(call, key, "", config)
        job.seconds = advice["seconds"]
        reply = Reply()
        try:
            if config["plain"] or advice["trivial"]:
                compile = None
            if not (compile and _compile_in_steps(job, compile, ahead)):
                job.cacheable = False
                job.messages.clear()
                kind = "nvcc" if call.tool == "nvcc" else "host"
                if not ahead:
                    job.run_whole(kind, command, call.env, width=archs)
                    job.headers = headers.of_whole_command(job, options)
        except Failed as failure:
            reply = Reply(failure.result["code"], failure.result["output"])
        # Work ahead that came to nothing has no outcome: the real build will compile the file.
        done = not reply.code and (job.cacheable or not ahead)
        read = headers.report(job, options) if done and not ahead else {}
        channel.ask("end", key=key, done=done, cacheable=job.cacheable, **read)
    if not reply.code:
        # The passes for the host and for each architecture give the same warnings.
        reply = Reply(0, "".join(dict.fromkeys(job.messages)))
    return reply._replace(printed=job.printed)


def _compile_in_steps(job: CompileJob, compile: Compile, ahead: bool) -> bool:
    """Compile in cached steps. False leaves the file, and any error, to the project."""
    with tempfile.TemporaryDirectory(dir=job.config["scratch"]) as job.folder:
        try:
            made = _object_of(job, compile)
        except NotSplittable:
            return False
        except Failed as failure:
            if failure.result["killed"]:  # The scheduler has given it all the room there is.
                raise
            return False
        return ahead or _deliver(job, compile, made)


def _object_of(job: CompileJob, compile: Compile) -> str:
    """Find the object by its quick key, or else go through the steps. Returns its path."""
    quick_key = QuickKey(job, compile)
    if made := quick_key.replay():
        return made
    job.may_prune = _may_prune(job, compile)
    try:
        made = _run_steps(job, compile)
        if job.is_pruned and any(LACKS_A_BODY in message for message in job.messages):
            raise NotSplittable
    except (NotSplittable, Failed):
        if not job.is_pruned:
            raise
        job.give_up_pruning()
        made = _run_steps(job, compile)
    job.headers = headers.in_depfiles(job)
    quick_key.keep()
    return made


def _may_prune(job: CompileJob, compile: Compile) -> bool:
    # A probe of the compiler may be there to learn whether a whole header compiles.
    source = os.path.normpath(os.path.join(job.call.cwd, compile.source))
    is_probe = not source.startswith(f"{job.config['source']}/") or OTHER_PROBE.search(source)
    return not is_probe and not NEEDS_UNUSED_CODE.search(" ".join(words_of(compile.flags)))


def _run_steps(job: CompileJob, compile: Compile) -> str:
    if job.call.tool == "nvcc":
        return nvcc.compile_in_steps(job, compile)
    return host.compile_in_steps(job, job.call.tool, compile, job.call.env)


def _deliver(job: CompileJob, compile: Compile, made: str) -> bool:
    try:
        shutil.move(made, os.path.join(job.call.cwd, compile.output))
        if compile.depfile:
            depfile = os.path.join(job.call.cwd, compile.depfile)
            with open(depfile, "w", errors="surrogateescape") as file:
                file.write(arguments.depfile(compile.targets, job.headers or ()))
    except OSError:  # Such as a missing folder, which the compiler will name.
        return False
    return True
