"""The environment variables that a project's build sees."""

from wheelfactory.compiler.setup import cmake, loader
from wheelfactory.environments.compilers.toolchain import Toolchain
from wheelfactory.environments.confinement.sandbox import Sandbox
from wheelfactory.environments.python.venv import Venv
from wheelfactory.spec.builds.build import Build
from wheelfactory.spec.builds.outside_files import paths_in

EARLIEST_ZIP_TIME = 315532800
CUDA_HOMES = (
    *("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDAHOME"),
    *("CUDAToolkit_ROOT", "CUDA_TOOLKIT_ROOT_DIR"),
)


def variables(
    build: Build, sandbox: Sandbox, python: Venv, tools: Toolchain, jobs: int
) -> dict[str, str]:
    """Return a build's variables: ours, overridden by the recipe's, then by the user's."""
    root = sandbox.root
    # The scheduler decides what runs. The more files it is shown, the better it can order them.
    width = str(max(32, 2 * jobs))
    # setuptools would compress on one core what labelling then compresses on all of them.
    (sandbox.folder / "setuptools.cfg").write_text("[bdist_wheel]\ncompression = stored\n")
    env = {
        "CC": f"{root}/bin/cc",
        "CXX": f"{root}/bin/c++",
        "TORCH_NO_COMPILER_WRAPPER": "1",
        "MAX_JOBS": width,
        "CMAKE_BUILD_PARALLEL_LEVEL": width,
        "PYTHONUNBUFFERED": "1",
        "SOURCE_DATE_EPOCH": str(max(build.provenance.source.commit_time, EARLIEST_ZIP_TIME)),
        "PYTHONHASHSEED": "0",
        "GIT_CEILING_DIRECTORIES": f"{root}:{root}/trial",
        "DIST_EXTRA_CONFIG": f"{root}/setuptools.cfg",
        "VIRTUAL_ENV": f"{root}/env",
        "PIP_NO_INDEX": "1",
    }
    env |= cmake.search_paths(build, sandbox)
    if build.target.cuda:
        env |= _cuda_variables(build, sandbox)
    for option, value in build.omitted():
        for name, setting in option.omitted_env.items():
            env[name.replace("{value}", value.upper())] = setting
    for shim in build.provenance.shims:
        env |= shim.env
    env |= build.config.env

    paths = {"source": root / "src", "site": python.site, "toolchain": root / "toolchain"}
    env = {name: build.fill(value, **paths) for name, value in env.items()}
    if not sandbox.executor.engine:
        for value in build.provenance.env.values():
            for path in paths_in(value):
                sandbox.share(path)
    env |= build.provenance.env
    cmake.pass_arguments(sandbox, env.get("CMAKE_ARGS", ""))
    own = [env["LD_LIBRARY_PATH"]] if "LD_LIBRARY_PATH" in env else []
    return env | {"LD_LIBRARY_PATH": ":".join([*own, *loader.search_path(sandbox, tools)])}


def _cuda_variables(build: Build, sandbox: Sandbox) -> dict[str, str]:
    root = sandbox.root
    env = {
        **dict.fromkeys(CUDA_HOMES, f"{root}/cuda"),
        "CUDACXX": f"{root}/cuda/bin/nvcc",
        # torch refuses a family's form, 10.0f. The compiler wrapper puts it back.
        "TORCH_CUDA_ARCH_LIST": build.fill("{archs-dotted}").replace("f", ""),
        "CUDAARCHS": build.fill("{archs}"),
    }
    if build.provenance.expect.gpu_code:
        env["FORCE_CUDA"] = "1"  # The switch that torchvision began, and that many copied.
    return env
