"""Estimate a source's run-time requirements without running it.

That costs almost nothing, and can be wrong. It only decides whether a plan asks the build backend
at once, or leaves that to the build.
"""

import ast
import configparser
import contextlib
import posixpath
import re
import warnings
from collections.abc import Callable, Iterable, Iterator

from packaging.requirements import InvalidRequirement, Requirement

from wheelfactory.cache import Cache
from wheelfactory.errors import InputError
from wheelfactory.planning.requirements import stated_metadata
from wheelfactory.sources.resolve import read_file
from wheelfactory.spec.builds.build import Build
from wheelfactory.spec.core_metadata import requirements_of


def likely_requirements(build: Build, cache: Cache) -> list[Requirement]:
    """Return those in the source's metadata, else what setup.cfg and setup.py seem to give."""
    source, subdirectory = build.provenance.source, build.config.subdirectory
    if stated := requirements_of(stated_metadata(source, subdirectory, cache)):
        return stated

    def read(name: str) -> str:
        with contextlib.suppress(InputError):  # The name may lead out of the source.
            return read_file(source, posixpath.join(subdirectory, name), cache) or ""
        return ""

    lines = [*_in_setup_cfg(read("setup.cfg")), *_in_setup_py(read("setup.py"), read)]
    return requirements_in(lines)


def requirements_in(lines: Iterable[str]) -> list[Requirement]:
    """Parse the lines that are requirements, and pass over the rest."""
    found = []
    for line in lines:
        with contextlib.suppress(InvalidRequirement):
            found.append(Requirement(re.sub(r"(^|\s)#.*", "", line).strip()))
    return found


def _in_setup_cfg(text: str) -> list[str]:
    parser = configparser.ConfigParser(interpolation=None)
    with contextlib.suppress(configparser.Error):
        parser.read_string(text)
    return parser.get("options", "install_requires", fallback="").splitlines()


def _in_setup_py(text: str, read: Callable[[str], str]) -> Iterator[str]:
    """Yield the items of each list and the lines of each file that `install_requires` leads to."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Old code has invalid escapes.
            module = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return

    definitions: dict[str, list[ast.AST]] = {}
    todo: list[ast.AST] = []
    for node in ast.walk(module):
        if isinstance(node, ast.keyword) and node.arg == "install_requires":
            todo.append(node.value)
        elif isinstance(node, ast.FunctionDef):
            definitions.setdefault(node.name, []).append(node)
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            definitions.setdefault(node.targets[0].id, []).append(node.value)
        elif isinstance(node, ast.withitem) and isinstance(node.optional_vars, ast.Name):
            definitions.setdefault(node.optional_vars.id, []).append(node.context_expr)

    while todo:
        value = todo.pop()
        if isinstance(value, ast.List | ast.Tuple):
            yield from filter(None, map(_text_of, value.elts))
        for node in ast.walk(value):
            if isinstance(node, ast.Name):
                todo += definitions.pop(node.id, [])
            elif re.fullmatch(r"[\w./-]+\.(txt|in)", _text_of(node)):
                yield from read(_text_of(node)).splitlines()


def _text_of(node: ast.AST) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
