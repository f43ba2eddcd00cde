"""The switches for a project's kernels, in each build system's spelling."""

import pytest

from wheelfactory.planning.guessing import switches
from wheelfactory.planning.guessing.drafts import ProjectHints, draft

SETUP = "from setuptools import setup\nsetup(ext_modules=['kernel.cu'])\n"
SKBUILD = '[build-system]\nrequires = []\nbuild-backend = "scikit_build_core.build"\n'


def drafted(folder, files, **hints):
    for name, text in {"setup.py": SETUP, "kernel.cu": "", **files}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return draft(folder, "toy", ProjectHints(**hints))


def settings_of(keys):
    return keys.get("env", {}) | keys.get("config-settings", {})


@pytest.mark.parametrize(
    ("file", "text", "expected"),
    [
        ("setup.py", SETUP + "if 'TOY_CUDA' in os.environ: pass", {"TOY_CUDA": "1"}),
        ("setup.py", SETUP + "check_flag('TOY_GPU_OPS')", {"TOY_GPU_OPS": "1"}),
        ("setup.py", SETUP + "if '--cuda_ext' in sys.argv: pass", {"--build-option": "--cuda_ext"}),
        ("CMakeLists.txt", "if(DEFINED ENV{TOY_CUDA})", {"TOY_CUDA": "1"}),
        ("CMakeLists.txt", 'option(USE_GPU "a" OFF)', {"CMAKE_ARGS": "-DUSE_GPU=ON"}),
        ("CMakeLists.txt", 'set(Toy_Cuda OFF CACHE BOOL "")', {"CMAKE_ARGS": "-DToy_Cuda=ON"}),
        (
            "cmake/a.cmake",
            "toy_option(ENABLE_CUDA_KERNELS)",
            {"CMAKE_ARGS": "-DENABLE_CUDA_KERNELS=ON"},
        ),
        (
            "CMakeLists.txt",
            'if(${TOY_BACKEND} STREQUAL "cuda")',
            {"CMAKE_ARGS": "-DTOY_BACKEND=cuda"},
        ),
        ("meson.options", "option('cuda', type: 'feature')", {"setup-args": "-Dcuda=enabled"}),
        (
            "meson_options.txt",
            "option('use-gpu',\n type : 'boolean')",
            {"setup-args": "-Duse-gpu=true"},
        ),
    ],
)
def test_a_switch_is_turned_on_only_once_the_kernels_were_skipped(tmp_path, file, text, expected):
    assert settings_of(drafted(tmp_path, {file: text})) == {}
    assert settings_of(drafted(tmp_path, {file: text}, seen=switches.ROUNDS)) == expected


def test_what_only_looks_like_a_switch_is_left_alone(tmp_path):
    names = ("TOY_NO_CUDA", "CUDA_FAST_MATH", "USE_SYSTEM_CUDA", "BUILD_TESTS_GPU", "CUDA_HOME")
    files = {"CMakeLists.txt": "".join(f'option({name} "a" OFF)\n' for name in names)}
    assert settings_of(drafted(tmp_path, files, seen=switches.ROUNDS)) == {}


def test_kernels_are_found_in_a_cmake_project_below_the_top(tmp_path):
    files = {
        "setup.py": "",
        "pyproject.toml": SKBUILD,
        "toy/CMakeLists.txt": "enable_language(CUDA)",
    }
    assert "gpu-code" not in drafted(tmp_path, files)
