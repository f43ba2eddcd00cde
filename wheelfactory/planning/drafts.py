"""A recipe for a project that has none, from what its files show."""

import re
from pathlib import Path
from typing import Any

from wheelfactory.errors import InputError
from wheelfactory.spec.pyproject import Pyproject, parse_pyproject

CUDA_SIGNS = (
    r"\.cu\b|CUDAExtension|\bnvcc\b|LANGUAGES[^)]*\bCUDA\b|enable_language\(CUDA|CUDAToolkit"
)
BUILD_FILES = ("setup.py", "CMakeLists.txt", "meson.build", "Makefile", "pyproject.toml")
EXTENSION = r"Extension\(\s*(?:name\s*=\s*)?(?:[\"']([\w.]+)[\"'])?"
VERSION_KEY = r"""(?m)(?:^|[(,])\s*version\s*=\s*["'](\d[\w.]*)["']\s*(?:[,)]|$)"""


def name_from(location: str) -> str:
    last = re.split(r"[/:]", location.rstrip("/"))[-1]
    name = re.sub(r"(-\d[\w.]*)?\.(tar\.\w+|tgz|zip)$|\.git$", "", last)
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-") or "project"


def draft(tree: Path, location: str) -> dict[str, Any]:
    """The keys of a recipe.toml. Build requirements are left to the project's own backend."""
    texts = {name: _text(tree / name) for name in BUILD_FILES}
    if not texts["setup.py"] and not texts["pyproject.toml"]:
        raise InputError(
            f"{location} has no pyproject.toml or setup.py at its top",
            "If the project is in a folder of it, write a recipe with `subdirectory`.",
        )
    project = parse_pyproject(texts["pyproject.toml"])
    declared = project.name
    keys: dict[str, Any] = {"format": 1}
    keys["name"] = name_from(declared or _name_in(texts["setup.py"]) or location)
    keys |= {"distribution": declared} if declared else {}
    keys |= {"frameworks": found} if (found := _frameworks(texts, project)) else {}
    kernels = any(tree.rglob("*.cu")) and bool(re.search(CUDA_SIGNS, "\n".join(texts.values())))
    if not kernels:
        keys["gpu-code"] = False
        if not re.search(r"CUDAExtension|CUDAToolkit|CUDA_HOME", "\n".join(texts.values())):
            keys["uses-cuda"] = False
    keys |= {"requires": ["setuptools", "wheel", "packaging"]} if texts["setup.py"] else {}
    keys |= {"conda-packages": ["cmake"]} if texts["CMakeLists.txt"] else {}
    if re.search(r"py[_-]limited[_-]api|py-api", "\n".join(texts.values())):
        keys["abi3"] = True
    return keys | _known_traps(texts["setup.py"], found)


def _name_in(setup: str) -> str | None:
    """What setup() is given as `name`: a string, or a variable that holds one."""
    given = re.search(r"\bname\s*=\s*(?:[\"']([\w.-]+)[\"']|(\w+))", setup.split("setup(")[-1])
    if given and given[2]:
        given = re.search(rf"(?m)^{given[2]}\s*=\s*[\"']([\w.-]+)[\"']", setup)
    return given[1] if given else None


def _known_traps(setup: str, frameworks: list[str]) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    # Unless it is forced to build, such a setup.py fetches a release wheel.
    if switches := re.findall(r"(\w+_FORCE_BUILD)[\"'].*==\s*[\"'](\w+)[\"']", setup):
        keys["env"] = dict(switches)
    if "torch" in frameworks and "-std=c++17" in setup:  # Which torch's headers refuse from 2.14.
        newer = {"-std=c++17": "-std=c++20"}
        keys["rules"] = [{"when": {"torch": ">=2.14"}, "replace-flags": newer}]
    return keys


def draft_to_keep(tree: Path, location: str, git: str) -> dict[str, Any]:
    """A draft with guesses too, which its author can correct: the version's place, the binary."""
    keys = draft(tree, location)
    tables: dict[str, Any] = {key: keys.pop(key) for key in ("env", "rules") if key in keys}
    extensions = re.findall(EXTENSION, _text(tree / "setup.py"))
    # Of several extensions, some are usually optional.
    module = extensions[0] if len(extensions) == 1 else ""
    only = {"binaries": [f"{module.replace('.', '/')}.*so"]} if module else {}
    return {**keys, "git": git, **_version_keys(tree, keys["name"]), **only, **tables}


def _version_keys(tree: Path, name: str) -> dict[str, str]:
    """Only a version that is written out, since a wrong guess would stop every build."""
    module = name.replace("-", "_")
    for file in ("pyproject.toml", "setup.py"):
        if len(re.findall(VERSION_KEY, _text(tree / file))) == 1:
            return {"version-file": file, "version-pattern": VERSION_KEY}
    for file in (f"{module}/__init__.py", f"src/{module}/__init__.py"):
        if re.search(r"(?m)^__version__\s*=\s*[\"']\d[\w.]*[\"']$", _text(tree / file)):
            return {"version-file": file}
    return {}


def _text(path: Path) -> str:
    return path.read_text(errors="replace") if path.is_file() else ""


def _frameworks(texts: dict[str, str], project: Pyproject) -> list[str]:
    """Those that the build itself uses. One that is only needed at run time does not count."""
    required = {each.name for each in project.requires}
    code = texts["setup.py"] + texts["CMakeLists.txt"]
    found = {
        "torch": "torch" in required or _imports(code, "torch") or "(Torch" in code,
        "jax": required & {"jax", "jaxlib"} or _imports(code, "jax"),
    }
    return [name for name, used in found.items() if used]


def _imports(code: str, module: str) -> bool:
    return bool(re.search(rf"(?m)^\s*(from |import ([\w.]+, *)*){module}\b", code))
