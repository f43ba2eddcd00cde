"""A recipe for a project that has none, from what its files show and what else is known.

The keys of a draft are inputs of the digest. So a new guess must apply only to projects that
could not be built rightly without it, or it renames wheels that users have.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wheelfactory.compiler.outcome.omissions import EXTENSION, kernel_files, read_source
from wheelfactory.errors import InputError
from wheelfactory.planning.guessing import switches
from wheelfactory.planning.guessing.build_files import BuildFiles
from wheelfactory.spec.core_metadata import parse_metadata

REVISION = 5  # Drafts are cached. Raise this with each change to them.
KERNEL_SIGNS = (
    r"\.cu\b|CUDAExtension|\bnvcc\b|LANGUAGES[^)]*\bCUDA\b|enable_language\(CUDA|CUDAToolkit"
)
TOOLKIT_SIGNS = r"CUDAExtension|CUDAToolkit|CUDA_HOME"
TRACES = {
    "torch": r"torch\b|\bATen/|\bc10\b|\(Torch\b",
    "jax": r"\bjax(lib)?\b",
    "cuda": r"(?i:\bnvcc\b|\bcuda|cuda\b|_cuda_)|\.cu\b",
}
NATIVE_BUILD_SIGNS = r"(?i)ext.modules|extension|cmdclass|nvcc|cmake|subprocess|os\.system"
VERSION_KEY = r"""(?m)(?:^|[(,])\s*version\s*=\s*["'](\d[\w.]*)["']\s*(?:[,)]|$)"""


@dataclass(frozen=True)
class ProjectHints:
    """What is known of a project beside its files. `asked` and `seen` hold torch, jax or cuda.

    `seen` also holds each of `switches.ROUNDS` that a build has skipped its kernels without.
    """

    asked: tuple[str, ...] = ()  # By a flag, which applies unless the source has no trace of it.
    seen: tuple[str, ...] = ()  # In use, in an earlier build.
    given_variables: tuple[str, ...] = ()  # With --env.


def name_from(location: str) -> str:
    last = re.split(r"[/:]", location.rstrip("/"))[-1]
    name = re.sub(r"(-\d[\w.]*)?\.(tar\.\w+|tgz|zip)$|\.git$", "", last)
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-") or "project"


def draft(tree: Path, location: str, known: ProjectHints = ProjectHints()) -> dict[str, Any]:
    """The keys of a recipe.toml. Build requirements are left to the project's own backend."""
    files = BuildFiles.read(tree)
    if not files.setup and not files.top["pyproject.toml"]:
        raise InputError(
            f"{location} has no pyproject.toml or setup.py at its top",
            "If the project is in a folder of it, write git+URL#subdirectory=FOLDER.",
        )
    uses = {*known.seen, *(name for name in known.asked if files.mentions(TRACES[name]))}
    frameworks = [name for name in ("torch", "jax") if name in uses or _builds_with(name, files)]
    has_kernels = any(tree.rglob("*.cu")) and _builds_kernels(files)
    # A project with no native build only ships its kernel files, to compile them at run time.
    has_kernels = has_kernels and _has_native_build(files)
    if "cuda" in known.asked and kernel_files(tree):
        has_kernels = True
        uses.add("cuda")

    stated = parse_metadata(read_source(tree / "PKG-INFO"))["Name"]
    name = files.pyproject.name or stated or _name_in(files.setup) or location
    keys: dict[str, Any] = {"format": 1, "name": name_from(str(name))}
    if files.pyproject.name:
        keys["distribution"] = files.pyproject.name
    if frameworks:
        keys["frameworks"] = frameworks
    top_text = "\n".join(files.top.values())
    if not has_kernels:
        keys["gpu-code"] = False
        if "cuda" not in uses and not re.search(TOOLKIT_SIGNS, top_text):
            keys["uses-cuda"] = False
    if files.setup:
        keys["requires"] = ["setuptools", "wheel", "packaging"]
    if files.top["CMakeLists.txt"]:
        keys["conda-packages"] = ["cmake"]
    if re.search(r"py[_-]limited[_-]api|py-api", top_text):
        keys["abi3"] = True

    # Unless it is forced to build, such a setup.py fetches a release wheel.
    env = dict(re.findall(r"(\w+_FORCE_BUILD)[\"'].*==\s*[\"'](\w+)[\"']", files.setup))
    if has_kernels:
        found = switches.variables(files, known.seen)
        env |= {name: value for name, value in found.items() if name not in known.given_variables}
        if settings := switches.config_settings(files, known.seen):
            keys["config-settings"] = settings
    if env:
        keys["env"] = env
    # The wrapper does this for every build. The rule stays because it is part of the wheel's name.
    if "torch" in frameworks and "-std=c++17" in files.setup:
        newer = {"-std=c++17": "-std=c++20"}
        keys["rules"] = [{"when": {"torch": ">=2.14"}, "replace-flags": newer}]
    return keys


def _builds_with(framework: str, files: BuildFiles) -> bool:
    """Whether the build itself uses a framework, and not only the installed package."""
    required = {each.name for each in files.pyproject.requires}
    code = files.setup + files.top["CMakeLists.txt"]
    if re.search(rf"(?m)^\s*(from |import ([\w.]+, *)*){framework}\b", code):
        return True
    if framework == "jax":
        return bool(required & {"jax", "jaxlib"})
    return "torch" in required or "(Torch" in code or "torch.utils.cpp_extension" in files.text


def _builds_kernels(files: BuildFiles) -> bool:
    if re.search(KERNEL_SIGNS, files.text):
        return True
    # Its CMake project may be in a folder below.
    is_below = files.uses_cmake and not files.top["CMakeLists.txt"] and kernel_files(files.folder)
    return bool(is_below) and any(re.search(KERNEL_SIGNS, text) for text in files.cmake_lists())


def _has_native_build(files: BuildFiles) -> bool:
    others = (files.top[name] for name in ("CMakeLists.txt", "meson.build", "Makefile"))
    if any(others) or files.pyproject.backend not in ("", "setuptools.build_meta"):
        return True
    return bool(re.search(NATIVE_BUILD_SIGNS, files.text))


def _name_in(setup: str) -> str | None:
    """What setup() is given as `name`: a string, or a variable that holds one."""
    given = re.search(r"\bname\s*=\s*(?:[\"']([\w.-]+)[\"']|(\w+))", setup.split("setup(")[-1])
    if given and given[2]:
        given = re.search(rf"(?m)^{given[2]}\s*=\s*[\"']([\w.-]+)[\"']", setup)
    return given[1] if given else None


def draft_to_keep(
    tree: Path,
    location: str,
    git: str | None,
    known: ProjectHints = ProjectHints(),
) -> dict[str, Any]:
    """Draft a recipe with guesses that its author can correct, such as the version file."""
    keys = draft(tree, location, known)
    if git:
        keys["git"] = git
    keys |= _version_keys(tree, keys["name"])
    extensions = EXTENSION.findall(read_source(tree / "setup.py"))
    if len(extensions) == 1 and extensions[0]:  # Of several, some are usually optional.
        keys["binaries"] = [f"{extensions[0].replace('.', '/')}.*so"]
    return keys


def _version_keys(tree: Path, name: str) -> dict[str, str]:
    """Locate the version, only if it is written out: a wrong guess stops every build."""
    module = name.replace("-", "_")
    for file in ("pyproject.toml", "setup.py"):
        if len(re.findall(VERSION_KEY, read_source(tree / file))) == 1:
            return {"version-file": file, "version-pattern": VERSION_KEY}
    for file in (f"{module}/__init__.py", f"src/{module}/__init__.py"):
        if re.search(r"(?m)^__version__\s*=\s*[\"']\d[\w.]*[\"']$", read_source(tree / file)):
            return {"version-file": file}
    return {}


def absent_sources(tree: Path) -> list[str]:
    """The files that setup.py names, if the tree has no native source and nothing to make one."""
    setup = read_source(tree / "setup.py")
    native = {".c", ".cc", ".cpp", ".cxx", ".cu", ".pyx", ".i", ".in", ".rs", ".f", ".f90"}
    present = (path for path in tree.rglob("*") if path.name != "MANIFEST.in")
    generates = re.search(r"""write|["']w[bt]?["']|cythonize|cffi|generat|\bcopy""", setup)
    if generates or any(path.suffix in native for path in present):
        return []
    lists = re.findall(r"Extension\([^\[\]]*\[([^\[\]]*)\]", setup)
    return re.findall(r"[\"']([\w./-]+\.(?:c|cc|cpp|cxx|cu))[\"']", " ".join(lists))
