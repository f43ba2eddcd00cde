"""Lay a build's folder out: source, Python, toolchain, and our launcher in the compilers' place."""

import contextlib
import json
import os
import re
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelfactory import files
from wheelfactory.compiler import inside, store
from wheelfactory.compiler.store import Store
from wheelfactory.environments import toolchain, venv
from wheelfactory.environments.packages import Installer
from wheelfactory.environments.place import ROOT, Box, Place
from wheelfactory.environments.toolchain import Toolchain
from wheelfactory.environments.venv import Venv
from wheelfactory.errors import InputError
from wheelfactory.process import run
from wheelfactory.spec.build import Build
from wheelfactory.spec.provenance import BuilderRecord

EARLIEST_ZIP_TIME = 315532800
ALIASES = {"cc": ("cc", "gcc"), "c++": ("c++", "g++"), "nvcc": ("nvcc",)}
PYTHON_FLAGS = (
    *("{}/include", "{}/compiler_compat", "{}/share/python_compiler_compat"),
    *("-L{}/lib", "-Wl,-rpath-link,{}/lib", "-Wl,-rpath,{}/lib"),
)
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
class Workbench:
    box: Box
    python: Path
    env: dict[str, str]
    path: list[str]  # To go before the place's own PATH.
    sockets: Path  # On this machine.
    record: BuilderRecord
    libraries: tuple[Path, ...]  # Folders of this machine with libraries that a wheel may bundle.

    def fetch_system_libraries(self) -> None:
        """Copy out of the container what the built binaries use of its system packages."""
        self.box.run(["/bin/sh", "-c", COPY_LIBRARIES, "sh", self.box.root], {})

    def entry(self, module: str) -> list[str]:
        """The command that runs a module of `inside`."""
        return _entry(self.python, self.box.root, module)


@contextlib.contextmanager
def prepare(
    build: Build,
    tree: Path,
    place: Place,
    objects: Store,
    jobs: int,
    more: Sequence[str] = (),
    keep_in: Path | None = None,
) -> Iterator[Workbench]:
    """`more` are build requirements that the project's backend asked for.

    The folder is removed afterwards, unless it is the caller's own, `keep_in`.
    """
    cache = objects.cache
    scratch = contextlib.nullcontext(keep_in) if keep_in else cache.scratch()
    # A socket's path can have only about 100 characters.
    with scratch as folder, tempfile.TemporaryDirectory(prefix="wf", dir="/tmp") as sockets:
        box = Box(place, cache, folder)
        tools = _toolchain(build, box)
        installer = Installer(build.target, cache, place.torch_index)
        locked = _lock(build, installer, place, more)
        python = venv.create(box, installer, locked, build.provenance.builder.python)
        for copy in (folder / "src", folder / "trial/src"):
            copy.parent.mkdir(exist_ok=True)
            run(["cp", "-RP", "--preserve=mode,timestamps", "--reflink=auto", tree, copy])
        box.mount("run", Path(sockets), writable=True)
        box.mount("locks", cache.folder("locks"), writable=True)
        box.mount("inside", Path(inside.__file__).parent)
        _stand_in(box, python, tools)
        config = _config(build, box, tools, tree, objects.relayed)
        (folder / "build.json").write_text(json.dumps(config))
        env = {**python.env, **objects.mount(box, config["namespace"])}
        env |= _variables(build, box, python, jobs)
        known = {"compilers": tools.versions, "conda": tools.pins, "python": python.pins}
        record = build.provenance.builder.model_copy(update={**known, "requirements": locked})
        libraries = (*([tools.prefix / "lib"] if tools.prefix else []), folder / "libraries")
        yield Workbench(box, python.python, env, config["path"], Path(sockets), record, libraries)


def _toolchain(build: Build, box: Box) -> Toolchain:
    (box.folder / "bin").mkdir()
    record, steps = build.provenance.builder, build.steps
    if record.toolchain == "system":
        return toolchain.from_system(box, build.target)
    specs = record.conda or toolchain.conda_specs(build.target, steps.gcc, steps.conda_packages)
    return toolchain.from_conda(box, build.target, specs)


def _lock(build: Build, installer: Installer, place: Place, more: Sequence[str]) -> tuple[str, ...]:
    if recorded := build.provenance.builder.requirements:
        return recorded
    no_ninja = ["ninja"] * (build.provenance.builder.toolchain == "system")
    wanted = ["build", *no_ninja, *map(build.fill, build.steps.requires), *more]
    locked = venv.lock(installer, place, wanted, build.constraints)
    if build.pinned:
        lines = map(Requirement, build.constraints)
        exact = {
            canonicalize_name(r.name) for r in lines if re.match(r"==[^*,]+$", str(r.specifier))
        }
        # One lock cannot hold several frameworks. Each is exact, and brings its own packages.
        exact |= {
            line.partition("==")[0] for line in venv.lock(installer, place, [], build.constraints)
        }
        if floating := [line for line in locked if line.partition("==")[0] not in exact]:
            raise InputError(
                f"--mode pinned: no constraint pins {', '.join(floating)}",
                "Run `wheelfactory bump`, or give these lines in a file with -c.",
            )
    return locked


def _entry(python: Path, root: Path, module: str) -> list[str]:
    code = f"import sys; sys.path.append({str(root)!r}); from inside.{module} import entry; entry()"
    return [str(python), *(["-I", "-S", "-B"] if module != "agent" else []), "-c", code]


def _stand_in(box: Box, python: Venv, tools: Toolchain) -> None:
    """Our launcher under each compiler's name, and a CUDA_HOME whose nvcc is ours too."""
    scripts = {name: ["launcher", tool] for tool in tools.tools for name in ALIASES[tool]}
    for name, (module, *args) in {**scripts, "gate": ["gate"]}.items():
        command = shlex.join([*_entry(python.python, box.root, module), *args])
        (box.folder / "bin" / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (box.folder / "bin" / name).chmod(0o755)
    if tools.cuda:
        home, programs = box.folder / "cuda", Path(tools.tools["nvcc"]).parent
        (home / "bin").mkdir(parents=True)
        (home / "bin/nvcc").hardlink_to(box.folder / "bin/nvcc")
        library = tools.cuda / ("lib" if tools.prefix else "lib64")
        links = {"include": tools.cuda / "include", "lib": library, "lib64": library}
        links |= {name: programs.parent / name for name in ("nvvm", "targets")}
        links |= {f"bin/{name}": programs / name for name in TOOLKIT_PROGRAMS}
        for name, path in links.items():
            (home / name).symlink_to(path)
    # NVIDIA's wheels have libnccl.so.2 but no libnccl.so, which -lnccl looks for.
    (box.folder / "links").mkdir()
    for path in sorted(box.folder.glob("site/nvidia/*/lib/lib*.so.*")):
        with contextlib.suppress(FileExistsError):
            link = box.folder / "links" / f"{path.name.partition('.so.')[0]}.so"
            link.symlink_to(box.root / path.relative_to(box.folder))


def _wheel_headers(box: Box) -> list[str]:
    folders = sorted(box.folder.glob("site/nvidia/*/include"))
    return [str(box.root / path.relative_to(box.folder)) for path in folders]


def _config(build: Build, box: Box, tools: Toolchain, tree: Path, relayed: bool) -> dict[str, Any]:
    root, steps, target = box.root, build.steps, build.target
    version = f"python{target.python}"
    prefix = [root / "toolchain"] if tools.prefix else []
    toolkit = [root / "cuda"] if tools.cuda else []
    others = [box.folder / "site", *([tools.prefix] if tools.prefix else [])]
    frameworks = [each.version for each in target.frameworks]
    namespace = [tools.identity, frameworks, store.shadowing_headers(tree, others)]
    options = " ".join(f"--option {key}={value}" for key, value in build.provenance.options.items())
    return {
        "root": str(root),
        "source": str(root / "src"),
        "subdirectory": steps.subdirectory,
        "config_settings": {key: build.fill(value) for key, value in steps.config_settings.items()},
        "project_requires": steps.project_requires,
        "tools": {
            **tools.tools,
            "ccache": str(
                box.mount("tools", store.ccache(target.machine, box.cache)) / "bin/ccache"
            ),
        },
        "path": [str(each / "bin") for each in (root, root / "env", *toolkit, *prefix)],
        "paths": [
            (f"{root}/env/lib/{version}/site-packages", f"{root}/site"),
            (f"{root}/python/include/{version}", f"{root}/include"),
        ],
        # conda's Python would offer its own zlib, OpenSSL, libstdc++ and linker to the project.
        "drop_flags": [
            flag.format(base)
            for base in {ROOT / "python", root / "python"}
            for flag in PYTHON_FLAGS
        ],
        "include": [
            *(f"{each}/include" for each in (*toolkit, *prefix)),
            *_wheel_headers(box),
        ],
        "library": [
            *(f"{each}/{name}" for each in toolkit for name in ("lib", "lib/stubs")),
            f"{root}/links",
        ],
        "replace_flags": steps.replace_flags,
        "archs": target.archs,
        "arch_mode": steps.arch_mode,
        "debug_info": build.provenance.expect.debug_info,
        "seeded": tools.seeded,
        "precompile": [build.fill(header, source=root / "src") for header in steps.precompile],
        "leave_out": [
            pattern.replace("{value}", value)
            for option, value in build.omitted()
            for pattern in option.leaves_out
        ],
        "left_out_functions": steps.left_out_functions,
        "left_out_message": f"this {build.recipe.name} wheel was built with {options}, which left "
        "out the kernel {function}. Install a wheel built with that option widened or without it.",
        "namespace": files.digest(namespace)[:16],
        "remote_relay": relayed,
    }


def _variables(build: Build, box: Box, python: Venv, jobs: int) -> dict[str, str]:
    """Ours, then the recipe's, then the user's."""
    root, source = box.root, build.provenance.source
    # The scheduler decides what runs. The more files it is shown, the better it can order them.
    width = str(max(32, 2 * jobs))
    env = {"CC": f"{root}/bin/cc", "CXX": f"{root}/bin/c++", "TORCH_NO_COMPILER_WRAPPER": "1"}
    env |= {"MAX_JOBS": width, "CMAKE_BUILD_PARALLEL_LEVEL": width, "PYTHONUNBUFFERED": "1"}
    env |= {"SOURCE_DATE_EPOCH": str(max(source.commit_time, EARLIEST_ZIP_TIME))}
    env |= {"PYTHONHASHSEED": "0", "GIT_CEILING_DIRECTORIES": f"{root}:{root}/trial"}
    # setuptools would compress on one core what labelling then compresses on all of them.
    (box.folder / "setuptools.cfg").write_text("[bdist_wheel]\ncompression = stored\n")
    env |= {"DIST_EXTRA_CONFIG": f"{root}/setuptools.cfg"}
    env |= {"VIRTUAL_ENV": f"{root}/env", "PIP_NO_INDEX": "1"}
    if build.target.cuda:
        env |= dict.fromkeys(["CUDA_HOME", "CUDA_PATH", "CUDAToolkit_ROOT"], f"{root}/cuda")
        env |= {"CUDACXX": f"{root}/cuda/bin/nvcc", "CMAKE_LIBRARY_PATH": f"{root}/links"}
        env |= {"CMAKE_INCLUDE_PATH": ":".join(_wheel_headers(box))}
        env |= {"TORCH_CUDA_ARCH_LIST": "{archs-dotted}", "CUDAARCHS": "{archs}"}
    for option, value in build.omitted():
        env |= {k.replace("{value}", value.upper()): v for k, v in option.omitted_env.items()}
    paths = {"source": root / "src", "site": python.site, "toolchain": root / "toolchain"}
    env = {key: build.fill(value, **paths) for key, value in {**env, **build.steps.env}.items()}
    for value in build.provenance.env.values():  # Such as --env MPI_HOME=/sw/mpi.
        is_path = value.startswith("/") and len(Path(value).parts) > 2 and os.path.exists(value)
        if is_path and not box.place.engine:
            box.share(Path(value))
    return env | build.provenance.env
