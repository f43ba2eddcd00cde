"""Lay a build's folder out: source, Python, toolchain, and our launcher in the compilers' place."""

import contextlib
import json
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelfactory import files
from wheelfactory.compiler import crates, gpu_stand_in, inside
from wheelfactory.compiler.launcher_config import launcher_config
from wheelfactory.compiler.store import Store
from wheelfactory.compiler.variables import variables
from wheelfactory.environments import conda, sites, toolchain, venv
from wheelfactory.environments.packages import Installer
from wheelfactory.environments.sandbox import Executor, Sandbox
from wheelfactory.environments.toolchain import Toolchain
from wheelfactory.environments.venv import Venv
from wheelfactory.errors import InputError
from wheelfactory.process import run
from wheelfactory.spec.build import Build
from wheelfactory.spec.provenance import Additions, BuilderRecord
from wheelfactory.spec.pyproject import parse_pyproject

ALIASES = {"cc": ("cc", "gcc"), "c++": ("c++", "g++"), "nvcc": ("nvcc",)}
COPY_LIBRARIES = """
mkdir "$1/libraries"
find "$1/src" -type f -name '*.so*' -exec ldd {} + | while read -r name _ path _; do
  case "$name $path" in
    lib[cm].so*|libstdc++*|libgcc_s*|libpthread*|libdl.*|librt.*|libcu*|libnccl*|*" $1"/*) ;;
    *" /"*) cp -L "$path" "$1/libraries/$name" ;;
  esac
done
"""
TOOLKIT_PROGRAMS = ("ptxas", "nvlink", "fatbinary", "cuobjdump", "nvdisasm", "bin2c", "crt")


@dataclass(frozen=True)
class BuildEnvironment:
    sandbox: Sandbox
    python: Path  # Runs our helpers, so it is never emulated.
    env: dict[str, str]
    path: list[str]  # To go before the sandbox's own PATH.
    sockets: Path  # On this machine.
    record: BuilderRecord
    libraries: tuple[Path, ...]  # Folders of this machine with libraries that a wheel may bundle.

    def fetch_system_libraries(self) -> None:
        """Copy out of the container what the built binaries use of its system packages."""
        self.sandbox.run(["/bin/sh", "-c", COPY_LIBRARIES, "sh", self.sandbox.root], {})

    def entry(self, module: str) -> list[str]:
        """The command that runs a module of `inside`."""
        return _entry(self.python, self.sandbox.root, module)


@contextlib.contextmanager
def prepare(
    build: Build,
    tree: Path,
    executor: Executor,
    objects: Store,
    jobs: int,
    keep_in: Path | None = None,
) -> Iterator[BuildEnvironment]:
    """The folder is removed afterwards, unless it is the caller's own, `keep_in`."""
    cache = objects.cache
    with contextlib.ExitStack() as stack:
        folder = keep_in or stack.enter_context(cache.scratch())
        # A socket's path can have only about 100 characters.
        sockets = stack.enter_context(tempfile.TemporaryDirectory(prefix="wf", dir="/tmp"))
        sandbox = Sandbox(executor, cache, folder)
        project = tree / build.config.subdirectory
        has_rust = crates.uses_rust(project) or "rust" in build.supplied.conda
        tools = _toolchain(build, sandbox, has_rust)
        installer = Installer(build.target, cache, executor.torch_index, build.find_links)
        locked = _lock(build, installer, executor, _declared_requires(build, project))
        if keep_in:
            sites.install(sandbox, installer, locked)
        else:
            stack.enter_context(sites.borrowed(sandbox, installer, locked))
        python = venv.create(sandbox, build.target, _interpreter(build, sandbox))
        for copy in (folder / "src", folder / "trial/src"):
            copy.parent.mkdir(exist_ok=True)
            run(["cp", "-RP", "--preserve=mode,timestamps", "--reflink=auto", tree, copy])
        sandbox.mount("run", Path(sockets), writable=True)
        sandbox.mount("locks", cache.folder("locks"), writable=True)
        sandbox.mount("inside", Path(inside.__file__).parent)
        _stand_in(sandbox, python, tools)
        launcher = launcher_config(build, sandbox, tools, objects)
        # Kernels that we only guessed at may never be compiled, which a rehearsal shows at once.
        launcher["rehearse"] = build.drafted and build.provenance.expect.gpu_code
        (folder / "build.json").write_text(json.dumps(launcher))
        env = {**python.env, **objects.mount(sandbox)}
        env |= _stand_in_gpu(build, sandbox, python)
        if has_rust:
            env |= crates.provide(tree, sandbox)
        env |= variables(build, sandbox, python, jobs)
        known = {"compilers": tools.versions, "conda": tools.pins, "python": python.pins}
        record = build.provenance.builder.model_copy(update={**known, "requirements": locked})
        libraries = (*tools.libraries, folder / "libraries")
        yield BuildEnvironment(
            sandbox, python.helper_python, env, launcher["path"], Path(sockets), record, libraries
        )


def _toolchain(build: Build, sandbox: Sandbox, has_rust: bool) -> Toolchain:
    (sandbox.folder / "bin").mkdir()
    added = build.provenance.added.plus(Additions(conda=build.supplied.conda))
    if has_rust:
        added = added.plus(Additions(conda=("rust",)))
    return toolchain.for_build(sandbox, build.updated(added=added))


def _interpreter(build: Build, sandbox: Sandbox) -> Sequence[str]:
    if sandbox.executor.supplier:
        return ()
    return build.provenance.builder.python or _dated(
        conda.python_specs(build.target), build, sandbox
    )


def _dated(specs: Sequence[str], build: Build, sandbox: Sandbox) -> Sequence[str]:
    return conda.as_of(build.conda_date, specs, build.target.machine, sandbox.cache)


def _declared_requires(build: Build, project: Path) -> list[str]:
    """pyproject.toml's build requirements, but the framework, which the target has chosen."""
    if not build.config.project_requires:
        return []
    path = project / "pyproject.toml"
    chosen = {name for each in build.target.frameworks for name in (each.name, each.package)}
    requires = parse_pyproject(files.read_text(path) if path.is_file() else "").requires
    return [str(each) for each in requires if canonicalize_name(each.name) not in chosen]


def _lock(
    build: Build, installer: Installer, executor: Executor, declared: Sequence[str]
) -> tuple[str, ...]:
    if recorded := build.provenance.builder.requirements:
        return recorded
    wanted = ["build"]
    if build.provenance.builder.toolchain == "system":
        wanted.append("ninja")  # conda-forge's toolchain has its own.
    wanted += [*build.requires(), *declared, *build.supplied.requires]
    locked = venv.lock(installer, executor, wanted, build.constraints)
    if build.pinned:
        _require_pins(build, installer, executor, locked)
    return locked


def _require_pins(
    build: Build, installer: Installer, executor: Executor, locked: Sequence[str]
) -> None:
    exact = {
        str(canonicalize_name(each.name))
        for each in map(Requirement, build.constraints)
        if each.url or re.match(r"==[^*,]+$", str(each.specifier))
    }
    # One lock cannot hold several frameworks. Each is exact, and brings its own packages.
    of_frameworks = venv.lock(installer, executor, [], build.constraints)
    exact |= {Requirement(line).name for line in of_frameworks}
    if floating := [line for line in locked if Requirement(line).name not in exact]:
        raise InputError(
            f"--mode pinned: no constraint pins {', '.join(floating)}",
            "Run `wheelfactory bump`, or give these lines in a file with -c.",
        )


def _stand_in_gpu(build: Build, sandbox: Sandbox, python: Venv) -> dict[str, str]:
    """Let the build find the target's GPUs. Returns the variable that names them."""
    numbers = sorted({arch.number for arch in build.target.gpu_archs})
    if not numbers:
        return {}
    module = "_wheelfactory_gpu"
    shutil.copyfile(gpu_stand_in.__file__, sandbox.folder / f"site/{module}.py")
    (sandbox.folder / f"site/{module}.pth").write_text(f"import {module}; {module}.install()\n")
    command = [str(python.helper_python), "-I", "-S", "-B", f"{python.site}/{module}.py"]
    _write_script(sandbox.folder / "bin/nvidia-smi", command)
    return {gpu_stand_in.GPUS: f"{build.target.cuda}:{','.join(map(str, numbers))}"}


def _write_script(path: Path, command: Sequence[str]) -> None:
    path.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    path.chmod(0o755)


def _entry(python: Path, root: Path, module: str) -> list[str]:
    code = f"import sys; sys.path.append({str(root)!r}); from inside.{module} import entry; entry()"
    # Only the agent needs site-packages. The others start once for each compile, so start bare.
    flags = [] if module == "agent" else ["-I", "-S", "-B"]
    return [str(python), *flags, "-c", code]


def _stand_in(sandbox: Sandbox, python: Venv, tools: Toolchain) -> None:
    """Our launcher under each compiler's name, and a CUDA_HOME whose nvcc is ours too."""
    scripts = {name: ["launcher", tool] for tool in tools.tools for name in ALIASES[tool]}
    for name, (module, *args) in scripts.items():
        command = [*_entry(python.helper_python, sandbox.root, module), *args]
        _write_script(sandbox.folder / "bin" / name, command)
    if tools.cuda:
        home, programs = sandbox.folder / "cuda", Path(tools.tools["nvcc"]).parent
        (home / "bin").mkdir(parents=True)
        (home / "bin/nvcc").hardlink_to(sandbox.folder / "bin/nvcc")
        library = tools.cuda / ("lib" if tools.prefix else "lib64")
        links = {"include": tools.cuda / "include", "lib": library, "lib64": library}
        links |= {name: programs.parent / name for name in ("nvvm", "targets")}
        links |= {f"bin/{name}": programs / name for name in TOOLKIT_PROGRAMS}
        for name, path in links.items():
            (home / name).symlink_to(path)
    # NVIDIA's wheels have libnccl.so.2 but no libnccl.so, which -lnccl looks for.
    (sandbox.folder / "links").mkdir()
    for path in sorted(sandbox.folder.glob("site/nvidia/*/lib/lib*.so.*")):
        with contextlib.suppress(FileExistsError):
            link = sandbox.folder / "links" / f"{path.name.partition('.so.')[0]}.so"
            link.symlink_to(sandbox.root / path.relative_to(sandbox.folder))
