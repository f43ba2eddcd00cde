"""The compiler wrapper: what becomes of one call of nvcc, cc or c++."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
import tempfile
from typing import TYPE_CHECKING, NamedTuple

from . import architectures, arguments, entries, headers, host, linking, nvcc
from .channel import Channel, load_config, tell
from .execution import Step
from .job import Call, Failed, Job, NotSplittable
from .options import expand_files, has, parse, values_of, without, words_of

if TYPE_CHECKING:
    from .arguments import Compile
    from .channel import Config
    from .options import Option

DRY_PASS = "WHEELFACTORY_DRY_PASS"
NVCC_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
CMAKE_PROBE = re.compile(r"/CMakeFiles/(CMakeScratch|CMakeTmp|\d)|/share/cmake")


class Reply(NamedTuple):
    """With a command, the caller becomes it. Otherwise it prints the messages and exits."""

    code: int = 0
    messages: str = ""
    command: tuple[str, ...] = ()
    printed: str = ""  # For stdout.


def handle(call: Call, config: Config, ahead: bool = False) -> Reply:
    """With `ahead`, the project has not asked yet: fill the cache, and write nothing else."""
    tool = call.tool
    given = _all_arguments(call)
    call = call._replace(env={k: v for k, v in call.env.items() if k not in NVCC_VARIABLES})
    options = arguments.normalise(tool, given, config)
    sources = arguments.sources(options)
    makes_something = bool(sources) or has(options, "-o")
    if call.env.get(DRY_PASS) and makes_something:
        return _pretend(call._replace(args=given), options, config)
    is_probe = any(CMAKE_PROBE.search(f"{call.cwd}/{path}") for path in [*sources, ""])
    options = _for_the_target(tool, options, config, warn=not is_probe)
    if tool == "nvcc" and os.path.basename(call.cwd) == "CompilerIdCUDA":
        # CMake links every CUDA target with the compiler that it sees nvcc call here.
        options = without(options, "-ccbin") + parse(tool, ["-ccbin", f"{config['root']}/bin/c++"])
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


def _for_the_target(tool: str, options: list[Option], config: Config, warn: bool) -> list[Option]:
    sources = arguments.sources(options)
    if not config["native_cpu"]:
        portable = arguments.for_any_cpu(tool, options)
        if portable != options and warn:
            tell(config, "native_cpu")
        options = portable
    if tool == "nvcc" and (sources or has(options, "-o")):
        nvvm = f"{os.path.dirname(config['tools']['nvcc'])}/../nvvm"
        options = architectures.retarget(options, config["archs"], config["arch_mode"], nvvm)
    added = []
    if sources:
        added += [f"-D{name}" for name in config["defines"]]
        for folder in config["include"]:
            added += ["-isystem", folder]
    # Even an uncached compile needs these: they name symbols that other files use or define.
    folder = f"{config['root']}/{'cccl' if tool == 'nvcc' else 'stand-ins/c++'}"
    if sources and os.path.isdir(folder):
        options = parse(tool, [f"-I{folder}"]) + options
    if tool == "cc" and any(path.endswith(".c") for path in sources):
        # The link makes the stack non-executable, so this would crash when it runs.
        added.append("-Werror=trampolines")
    return options + parse(tool, added)


def _reproducible(compile: Compile, cwd: str, config: Config) -> list[Option]:
    """Without these, nvcc's generated names hold its process id."""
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
        flags.append(f"--frandom-seed={entries.key_of(config, facts)[:24]}")
    return parse("nvcc", flags)


def _uses_standard_streams(options: list[Option]) -> bool:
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
    key = entries.key_of(config, [source, words_of(compile.flags if compile else options)])[:24]
    archs = architectures.count(options)
    with Channel(config) as channel:
        advice = channel.ask(
            "start",
            key=key,
            file=os.path.relpath(source, config["source"]),
            cuda=call.tool == "nvcc",
            archs=archs,
            size=os.path.getsize(source) if os.path.isfile(source) else 0,
            ahead=ahead,
        )
        if advice["skip"]:
            return Reply()
        job = Job(call, key, "", config)
        job.on_cluster = advice["on_cluster"]
        reply = Reply()
        try:
            if config["plain"] or advice["trivial"]:
                compile = None
            if not (compile and _compile_in_steps(job, compile, ahead)):
                job.cacheable = False
                job.messages.clear()
                kind = "nvcc" if call.tool == "nvcc" else "host"
                if not ahead:
                    job.run(Step(kind, command, call.cwd, call.env), threads=archs)
                    job.headers = headers.of_whole_command(job, options)
        except Failed as failure:
            reply = Reply(failure.result["code"], failure.result["output"])
        # Work ahead that came to nothing has no outcome: the real build will compile the file.
        done = not reply.code and (job.cacheable or not ahead)
        read = headers.report(job, options) if done and not ahead else {}
        channel.ask("end", key=key, done=done, cacheable=job.cacheable, ran=job.ran, **read)
    if not reply.code:
        # The passes for the host and for each architecture give the same warnings.
        reply = Reply(0, "".join(dict.fromkeys(job.messages)))
    return reply._replace(printed=job.printed)


def _compile_in_steps(job: Job, compile: Compile, ahead: bool) -> bool:
    """False leaves the file to the project's own command, which also reports any error."""
    tool, config = job.call.tool, job.config
    attempts = [compile]
    stand_ins = f"{config['root']}/stand-ins/nvcc"
    if tool == "nvcc" and os.path.isdir(stand_ins):
        # Another version of the package may need more of the framework than the stand-ins have.
        attempts.insert(0, compile._replace(flags=parse(tool, [f"-I{stand_ins}"]) + compile.flags))
    os.makedirs(f"{config['root']}/objects", exist_ok=True)
    for attempt in attempts:
        job.messages.clear()
        job.depfiles.clear()
        with tempfile.TemporaryDirectory(dir=f"{config['root']}/objects") as job.folder:
            try:
                if tool == "nvcc":
                    made = nvcc.compile_in_steps(job, attempt)
                else:
                    made = host.compile_in_steps(job, tool, attempt, job.call.env)
            except NotSplittable:
                continue
            except Failed as failure:
                if failure.result["killed"]:  # The scheduler has given it all the room there is.
                    raise
                continue
            return ahead or _deliver(job, compile, made)
    return False


def _deliver(job: Job, compile: Compile, made: str) -> bool:
    job.headers = headers.in_depfiles(job)
    try:
        shutil.move(made, os.path.join(job.call.cwd, compile.output))
        if compile.depfile:
            depfile = os.path.join(job.call.cwd, compile.depfile)
            with open(depfile, "w", errors="surrogateescape") as file:
                file.write(arguments.depfile(compile.targets, job.headers))
    except OSError:  # Such as a missing folder, which the compiler will name.
        return False
    return True


def _pretend(call: Call, options: list[Option], config: Config) -> Reply:
    """The dry pass: record a compile for the real tree, and leave an empty output."""
    trial = f"{config['root']}/trial"
    compile = arguments.as_compile(options)
    outputs = [compile.output] if compile else values_of(options, "-o")
    output = os.path.normpath(os.path.join(call.cwd, outputs[-1])) if outputs else ""
    if not output.startswith(trial + "/"):
        return Reply(1)  # The real build might find an empty file there.

    def real(text: str) -> str:
        return text.replace(f"{trial}/src", config["source"])

    paths = [real(os.path.join(call.cwd, path)) for path in arguments.sources(options)]
    files = [os.path.relpath(path, config["source"]) for path in paths]
    env = {name: real(value) for name, value in call.env.items() if name != DRY_PASS}
    recorded = Call(call.tool, [real(word) for word in call.args], real(call.cwd), env)
    tell(config, "record", files=files, cuda=call.tool == "nvcc", call=compile and recorded)
    open(output, "w").close()
    return Reply()


def entry() -> None:
    """One process for one call: where no agent serves them, as in `wheelfactory shell`."""
    call = Call(sys.argv[1], sys.argv[2:], os.getcwd(), dict(os.environ))
    reply = handle(call, load_config())
    if reply.command:
        os.execvp(reply.command[0], reply.command)
    sys.stdout.write(reply.printed)
    sys.stderr.write(reply.messages)
    sys.exit(reply.code)
