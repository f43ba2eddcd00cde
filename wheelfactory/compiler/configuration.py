"""What a build is told: the launcher's settings, and the variables that the project sees."""

import os
import re
from pathlib import Path
from typing import Any

from wheelfactory import files
from wheelfactory.compiler import store
from wheelfactory.environments.place import ROOT, Box
from wheelfactory.environments.toolchain import Toolchain
from wheelfactory.environments.venv import Venv
from wheelfactory.spec.build import Build

EARLIEST_ZIP_TIME = 315532800
PYTHON_FLAGS = (
    *("{}/include", "{}/compiler_compat", "{}/share/python_compiler_compat"),
    *("-L{}/lib", "-Wl,-rpath-link,{}/lib", "-Wl,-rpath,{}/lib"),
)


def _wheel_headers(box: Box) -> list[str]:
    folders = sorted(box.folder.glob("site/nvidia/*/include"))
    return [str(box.root / path.relative_to(box.folder)) for path in folders]


def launcher_config(
    build: Build, box: Box, tools: Toolchain, tree: Path, relayed: bool
) -> dict[str, Any]:
    """The content of build.json, which everything in `inside` reads."""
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
            *map(str, supplier.headers if (supplier := box.place.supplier) else ()),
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
        "leave_out": build.left_out(),
        "left_out_functions": steps.left_out_functions,
        "left_out_message": f"this {build.recipe.name} wheel was built with {options}, which left "
        "out the kernel {function}. Install a wheel built with that option widened or without it.",
        "namespace": files.digest(namespace)[:16],
        "remote_relay": relayed,
    }


def variables(build: Build, box: Box, python: Venv, jobs: int) -> dict[str, str]:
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
        is_path = re.match(r"/(?!dev/|proc/)[^/]+/.", value) and os.path.exists(value)
        if is_path and not box.place.engine:
            box.share(Path(value))
    return env | build.provenance.env
