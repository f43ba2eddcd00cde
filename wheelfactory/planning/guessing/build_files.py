"""Read a project's build files, and the modules that they import, without running any of them."""

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from wheelfactory.compiler.outcome.omissions import NOT_SHIPPED, read_source
from wheelfactory.spec.pyproject import Pyproject, parse_pyproject

TOP_FILES = ("setup.py", "CMakeLists.txt", "meson.build", "Makefile", "pyproject.toml")
CODE_SUFFIXES = {
    *(".py", ".pyx", ".pxd", ".toml", ".cfg", ".txt", ".cmake", ".build", ".mk", ".sh", ".rs", ""),
    *(".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hpp"),
}
MOST_HELPERS = 200


@dataclass(frozen=True)
class BuildFiles:
    folder: Path
    top: dict[str, str]  # The text of each of TOP_FILES. Empty for one that is absent.
    pyproject: Pyproject
    helpers: str  # The project's own modules that setup.py or an in-tree backend imports.

    @classmethod
    def read(cls, folder: Path) -> "BuildFiles":
        top = {name: read_source(folder / name) for name in TOP_FILES}
        pyproject = parse_pyproject(top["pyproject.toml"].removeprefix("\ufeff"))
        return cls(folder, top, pyproject, "\n".join(_helpers(folder, pyproject)))

    @property
    def setup(self) -> str:
        return self.top["setup.py"]

    @property
    def text(self) -> str:
        return "\n".join([*self.top.values(), self.helpers])

    @property
    def uses_cmake(self) -> bool:
        is_named = "cmake" in self.setup.lower() or "scikit_build" in self.pyproject.backend
        return is_named or bool(self.top["CMakeLists.txt"])

    def cmake_lists(self) -> Iterator[str]:
        """The CMake files, vendored ones too, since a wrapper's kernels are in those."""
        return map(read_source, sorted(self.folder.rglob("CMakeLists.txt")))

    def mentions(self, pattern: str) -> bool:
        """Whether any code of the project, tests and examples aside, has a match."""
        for path in self.folder.rglob("*"):
            name = str(path.relative_to(self.folder))
            if path.suffix not in CODE_SUFFIXES or NOT_SHIPPED.search(name) or name == "PKG-INFO":
                continue
            if re.search(pattern, read_source(path)):
                return True
        return False


def _helpers(folder: Path, pyproject: Pyproject) -> Iterator[str]:
    roots = [folder, folder / "src", *(folder / path for path in pyproject.backend_path)]
    roots = [root for root in roots if root.resolve().is_relative_to(folder.resolve())]
    setup = folder / "setup.py"
    found = [setup]
    if pyproject.backend_path:
        found += _files_of(pyproject.backend.partition(":")[0], roots)
    for path in found:  # The list grows as imports are followed.
        text = read_source(path)
        if path != setup:
            yield text
        # What the package itself imports is its run-time code, which says nothing of the build.
        if path.name == "__init__.py" and not re.search("build|setup", path.parent.name):
            continue
        for module in _imported(text):
            more = _files_of(module, [path.parent, *roots])
            found += [each for each in more if each not in found and len(found) < MOST_HELPERS]


def _imported(text: str) -> Iterator[str]:
    try:
        with warnings.catch_warnings(action="ignore"):  # Such as for an old regular expression.
            tree = ast.parse(text.removeprefix("\ufeff"))
    except (SyntaxError, ValueError, RecursionError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            prefix = f"{node.module}." if node.module else ""
            yield node.module or ""
            yield from (prefix + alias.name for alias in node.names)


def _files_of(module: str, roots: list[Path]) -> list[Path]:
    name = module.replace(".", "/")
    paths = (root / file for root in roots for file in (f"{name}.py", f"{name}/__init__.py"))
    return [path for path in paths if module and path.is_file()]
