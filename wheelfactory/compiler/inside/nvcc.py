"""An nvcc compile as the steps that `nvcc --dryrun` lists, each cached by its real input.

    preprocess, for each architecture -> prune -> cicc -> ptxas -> \\
    preprocess, for the host ----------> prune -> cudafe++ -------> fatbinary -> host compile

With many kernels, the host compile runs beside ptxas: see nvcc_host.py.
Whatever is not understood here raises NotSplittable, and nvcc then runs whole.
"""

from __future__ import annotations

import contextlib
import filecmp
import os
import re
import shlex
import shutil
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple

from . import arguments, execution, host
from .execution import LINE_TABLES
from .job import CompileJob, Failed, JobStep, NotSplittable
from .nvcc_host import HostCode, is_in_toolkit
from .options import has, parse, words_of

if TYPE_CHECKING:
    from collections.abc import Iterable

    from .arguments import Compile

CACHED_PROGRAMS = ("cudafe++", "cicc", "ptxas", "fatbinary")
# These leave files for the user, print the steps, or make cicc read files that are in no key.
UNCACHEABLE = (
    *("-keep", "-keep-dir", "-save-temps", "-clean", "-time", "-fdevice-time-trace"),
    *("-dryrun", "-v", "-src-in-ptx", "-optf", "-ldir", "-noprof", "-dont-use-profile"),
)
# The options of cudafe++ and cicc that name the source without reading it.
NAMES_ONLY = ("--orig_src_file_name", "--orig_src_path_name")
# cicc writes these large files, and no later step reads them.
UNUSED_OUTPUTS = (".cudafe1.gpu", ".cudafe1.c")
ARCHITECTURE_IN_NAME = re.compile(r"\.(compute|sm)_\d+[a-z]?(?=\.)")
# The cubin's note repeats this flag, so the number must not depend on the machine.
SPLIT_PTXAS = "--split-compile=4"
SPLIT_PTX_UP_TO = 16 * 2**20  # Split, ptxas needs about 85 more bytes for each byte of PTX.
LIBDEVICE = "NVVMIR_LIBRARY_DIR"  # The one variable of nvcc's that a step needs, for cicc.


class Listed(NamedTuple):
    """One command of the dry run, with the names of the generated files that it uses."""

    program: str  # One of CACHED_PROGRAMS, or preprocess or host.
    words: list[str]
    inputs: list[str]
    outputs: list[str]


def compile_in_steps(job: CompileJob, compile: Compile) -> str:
    """Run the steps of an nvcc call one by one, and return the object's path."""
    if has(compile.flags, *UNCACHEABLE):
        raise NotSplittable
    folder = job.new_folder()
    # nvcc names its generated files after the output, and some of those names reach the object.
    output = f"{folder}/{os.path.basename(compile.output)}"
    command = [job.config["tools"]["nvcc"], *words_of(compile.flags), "-o", output, "--dryrun"]
    dry_run = execution.measure(command, job.call.cwd, job.call.env)
    if dry_run["code"]:
        raise NotSplittable
    listed, variables, warnings = read_dry_run(
        dry_run["output"], folder, job.config["tools"]["c++"]
    )
    job.messages.append(warnings)
    env = {**job.call.env, **variables}

    *steps, last = listed
    if not steps:  # A C or C++ file, which nvcc only passes on.
        return _compile_passed_on(job, last.words, env)
    _preprocess(job, steps, folder, env)
    *device_steps, fatbinary = (each for each in steps if each.program != "preprocess")
    if fatbinary.program != "fatbinary":
        raise NotSplittable
    made_by: dict[str, Future[None]] = {}
    with ThreadPoolExecutor(len(listed)) as pool:
        for step in device_steps:
            needs = [made_by[name] for name in step.inputs if name in made_by]
            future = pool.submit(_run_after, needs, job, step, folder, env)
            made_by.update(dict.fromkeys(step.outputs, future))
        front_ends = [each for each in device_steps if each.program != "ptxas"]
        generated = [name for each in front_ends for name in each.outputs]
        _wait_for([made_by[name] for name in generated])

        host_code = None
        if any(_is_long_ptx(job, f"{folder}/{name}") for name in generated):
            host_code = _host_code_without_kernels(job, last, fatbinary, folder, env)
        if host_code:
            assembly = pool.submit(host_code.compile_to_assembly)
        _wait_for(made_by.values())
        fatbin = _run_fatbinary(job, fatbinary, folder, env)
    try:
        if host_code:
            with contextlib.suppress(NotSplittable):
                return host_code.assemble_with(assembly.result(), fatbin)
        return HostCode(job, last.words, folder, env).compile()
    except (NotSplittable, Failed):
        if job.is_pruned:
            raise
        # The device code, which is most of the work, stays cached.
        job.cacheable = False
        job.run_whole("host", last.words, env)
        return output


def _wait_for(futures: Iterable[Future[None]]) -> None:
    for future in futures:
        future.result()


def _is_long_ptx(job: CompileJob, path: str) -> bool:
    return path.endswith(".ptx") and os.path.getsize(path) >= int(job.config["long_ptx_from"])


def _host_code_without_kernels(
    job: CompileJob, last: Listed, fatbinary: Listed, shared: str, env: dict[str, str]
) -> HostCode | None:
    """Prepare a host compile that need not wait for ptxas. None if it must."""
    words = [word for word in fatbinary.words if not word.startswith("--image")]
    with contextlib.suppress(NotSplittable, Failed):
        empty_fatbin = _run_fatbinary(job, fatbinary._replace(words=words), shared, env)
        host_code = HostCode(job, last.words, shared, env)
        host_code.set_aside(empty_fatbin)
        return host_code
    return None


def read_dry_run(text: str, folder: str, cxx: str) -> tuple[list[Listed], dict[str, str], str]:
    """The commands, the variables that nvcc sets for them, and nvcc's own warnings."""
    listed: list[Listed] = []
    variables: dict[str, str] = {}
    warnings = ""
    seen: set[str] = set()
    for line in text.splitlines():
        if line.startswith("nvcc warning"):
            warnings += f"{line}\n"
        elif not line.startswith("#$ "):
            raise NotSplittable
        elif assignment := re.match(r"#\$ (\w+)=(.*)", line):
            variables[assignment[1]] = assignment[2]
        elif not line.startswith("#$ rm "):
            words = _split(line[3:].replace("$CICC_PATH", variables.get("CICC_PATH", "$")))
            names = [word[len(folder) + 1 :] for word in words if word.startswith(folder + "/")]
            # The first step that names a file is the one that writes it.
            inputs = [name for name in names if name in seen]
            outputs = [name for name in names if name not in seen]
            seen.update(names)
            listed.append(Listed(_program(words, cxx), words, inputs, outputs))
    programs = [step.program for step in listed]
    if programs.count("host") != 1 or programs[-1] != "host":
        raise NotSplittable
    return listed, variables, warnings


def _split(line: str) -> list[str]:
    """Split a shell line of nvcc's into words, if it needs no more than unquoting."""
    unquoted = re.sub(r"""\\.|"(?:\\.|[^"\\])*"|'[^']*'""", "", line)
    if re.search(r"[$`]", line) or re.search(r"""[;&|<>()*?~#\["']""", unquoted):
        raise NotSplittable
    return shlex.split(line)


def _program(words: list[str], cxx: str) -> str:
    name = os.path.basename(words[0])
    if name in CACHED_PROGRAMS:
        return name
    if words[0] == cxx and "-E" in words:
        return "preprocess"
    if words[0] == cxx and "-c" in words:
        return "host"
    raise NotSplittable


def _preprocess(job: CompileJob, steps: list[Listed], folder: str, env: dict[str, str]) -> None:
    """Make the host's text and each architecture's, and prune them together."""
    texts = {step.outputs[-1]: step.words for step in steps if step.program == "preprocess"}
    with ThreadPoolExecutor(len(steps)) as pool:
        list(pool.map(lambda name: job.preprocess(texts[name], env, f"{folder}/{name}"), texts))

    def read_by(program: str) -> list[str]:
        inputs = (name for step in steps if step.program == program for name in step.inputs)
        return [f"{folder}/{name}" for name in dict.fromkeys(inputs) if name in texts]

    if len(for_host := read_by("cudafe++")) == 1:
        job.prune(for_host[0], read_by("cicc"))


def _run_after(
    needs: list[Future[None]], job: CompileJob, step: Listed, folder: str, env: dict[str, str]
) -> None:
    # The two front ends share only the module's name, which the first makes up for the second.
    # On a long text they run side by side, and the second runs again if its own name differs.
    # Without a seed, that would be so for every file that defines nothing for other files.
    module = next((name for name in step.inputs if name.endswith(".module_id")), "")
    guess = ""
    if module and job.is_pruned and job.config["seeded"]:
        guess = _run_with_its_own_name(job, step, module, folder, env)
    for future in needs:
        future.result()
    if step.program == "ptxas":
        step = _with_threads(job, step, folder)
    if not (guess and filecmp.cmp(guess, f"{folder}/{module}", shallow=False)):
        job.run_step(_as_step(job, step, folder, env))


def _with_threads(job: CompileJob, ptxas: Listed, shared: str) -> Listed:
    """Let ptxas compile several kernels at once, if it has enough to do."""
    is_chosen = any("split-compile" in word for word in ptxas.words)
    if is_chosen or not job.config["split_ptxas"] or LINE_TABLES.intersection(ptxas.words):
        return ptxas
    ptx = f"{shared}/{ptxas.inputs[0]}"
    if not _is_long_ptx(job, ptx) or os.path.getsize(ptx) > SPLIT_PTX_UP_TO:
        return ptxas
    return ptxas._replace(words=[*ptxas.words, SPLIT_PTXAS])


def _run_with_its_own_name(
    job: CompileJob, listed: Listed, module: str, shared: str, env: dict[str, str]
) -> str:
    """Run a front end at once, and let it name the module. Returns the file with that name."""
    words = [listed.words[0], "--gen_module_id_file", *listed.words[1:]]
    inputs = [name for name in listed.inputs if name != module]
    naming = Listed(listed.program, words, inputs, [*listed.outputs, module])
    step = _as_step(job, naming, shared, env)
    own = step.outputs[module] = f"{job.new_folder()}/{module}"
    job.run_step(step)
    return own


def _run_fatbinary(job: CompileJob, listed: Listed, shared: str, env: dict[str, str]) -> str:
    """Write the kernels as a C file, and return its path. To compress them can take long."""
    inputs, outputs, words = {}, {}, []
    for word in listed.words[1:]:
        option, found, name = word.partition(f"{shared}/")
        if found and option == "--embedded-fatbin=":
            outputs[name] = found + name
        elif found and option != "--create=":
            inputs[name] = found + name
        words.append(option + name)
    job.run_step(JobStep("fatbinary", [_program_path(listed, env), *words], {}, inputs, outputs))
    return next(iter(outputs.values()), "")


def _program_path(listed: Listed, env: dict[str, str]) -> str:
    # nvcc reaches it by way of the platform's folder, which must not keep the platforms apart.
    return os.path.realpath(shutil.which(listed.words[0], path=env["PATH"]) or listed.words[0])


def _as_step(job: CompileJob, listed: Listed, shared: str, env: dict[str, str]) -> JobStep:
    _check_for_other_inputs(job, listed, shared)
    names = {name: name for name in (*listed.inputs, *listed.outputs)}
    if listed.program != "cudafe++":
        # nvcc puts the architecture in a file's name only when it has several.
        names = {name: ARCHITECTURE_IN_NAME.sub("", name) for name in names}
    if len(set(names.values())) != len(names):
        raise NotSplittable
    paths = {f"{shared}/{name}": own for name, own in names.items()}
    outputs = [name for name in listed.outputs if not name.endswith(UNUSED_OUTPUTS)]
    step = JobStep(
        listed.program,
        [_program_path(listed, env), *(paths.get(word, word) for word in listed.words[1:])],
        {LIBDEVICE: env[LIBDEVICE]} if LIBDEVICE in env and listed.program == "cicc" else {},
        {names[name]: f"{shared}/{name}" for name in listed.inputs},
        {names[name]: f"{shared}/{name}" for name in outputs},
    )
    if listed.program == "cicc" and _records_its_folder(listed, shared):
        step = step._replace(cwd=job.call.cwd)
    return step


def _check_for_other_inputs(job: CompileJob, step: Listed, shared: str) -> None:
    """Refuse to split a command that reads a file outside the key, as --options-file does."""
    for before, word in zip(step.words, step.words[1:]):
        if before in NAMES_ONLY or word.startswith(shared + "/"):
            continue
        if shared in word:
            raise NotSplittable
        path = os.path.join(job.call.cwd, word.rpartition("=")[2].lstrip("@"))
        if os.path.isfile(path) and not is_in_toolkit(path, job, "nvvm"):
            raise NotSplittable


def _records_its_folder(step: Listed, shared: str) -> bool:
    """Whether the output names the working folder, in debug information or line tables."""
    if "-g" in step.words:
        return True
    if "-generate-line-info" not in step.words:
        return False
    for name in step.inputs:
        with open(f"{shared}/{name}", "rb") as file:
            if re.search(rb'\n# \d+ "[^/<]', file.read()):
                return True
    return False


def _compile_passed_on(job: CompileJob, words: list[str], env: dict[str, str]) -> str:
    compile = arguments.as_compile(parse("c++", words[1:]))
    if not compile:
        raise NotSplittable
    return host.compile_in_steps(job, "c++", compile, env)
