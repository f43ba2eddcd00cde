"""The environment variables that a project's build sees."""

import os
import re
from pathlib import Path

from wheelfactory.compiler.launcher_config import wheel_headers
from wheelfactory.environments.sandbox import Sandbox
from wheelfactory.environments.venv import Venv
from wheelfactory.spec.build import Build

EARLIEST_ZIP_TIME = 315532800


def variables(build: Build, sandbox: Sandbox, python: Venv, jobs: int) -> dict[str, str]:
    """Ours, then the recipe's, then the user's."""
    root, source = sandbox.root, build.provenance.source
    # The scheduler decides what runs. The more files it is shown, the better it can order them.
    width = str(max(32, 2 * jobs))
    env = {"CC": f"{root}/bin/cc", "CXX": f"{root}/bin/c++", "TORCH_NO_COMPILER_WRAPPER": "1"}
    env |= {"MAX_JOBS": width, "CMAKE_BUILD_PARALLEL_LEVEL": width, "PYTHONUNBUFFERED": "1"}
    env |= {"SOURCE_DATE_EPOCH": str(max(source.commit_time, EARLIEST_ZIP_TIME))}
    env |= {"PYTHONHASHSEED": "0", "GIT_CEILING_DIRECTORIES": f"{root}:{root}/trial"}
    # setuptools would compress on one core what labelling then compresses on all of them.
    (sandbox.folder / "setuptools.cfg").write_text("[bdist_wheel]\ncompression = stored\n")
    env |= {"DIST_EXTRA_CONFIG": f"{root}/setuptools.cfg"}
    env |= {"VIRTUAL_ENV": f"{root}/env", "PIP_NO_INDEX": "1"}
    if build.target.cuda:
        env |= dict.fromkeys(["CUDA_HOME", "CUDA_PATH", "CUDAToolkit_ROOT"], f"{root}/cuda")
        env |= {"CUDACXX": f"{root}/cuda/bin/nvcc", "CMAKE_LIBRARY_PATH": f"{root}/links"}
        env |= {"CMAKE_INCLUDE_PATH": ":".join(wheel_headers(sandbox))}
        env |= {"TORCH_CUDA_ARCH_LIST": "{archs-dotted}", "CUDAARCHS": "{archs}"}
    for option, value in build.omitted():
        env |= {k.replace("{value}", value.upper()): v for k, v in option.omitted_env.items()}
    paths = {"source": root / "src", "site": python.site, "toolchain": root / "toolchain"}
    env = {key: build.fill(value, **paths) for key, value in {**env, **build.config.env}.items()}
    for value in build.provenance.env.values():  # Such as --env MPI_HOME=/sw/mpi.
        is_path = re.match(r"/(?!dev/|proc/)[^/]+/.", value) and os.path.exists(value)
        if is_path and not sandbox.executor.engine:
            sandbox.share(Path(value))
    return env | build.provenance.env
