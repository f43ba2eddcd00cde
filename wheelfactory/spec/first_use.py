"""Which packages compile when they run, and which compilers they then need."""

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from wheelfactory.spec import documents
from wheelfactory.spec.recipes.recipe import Recipe

Compiler = Literal["cc", "nvcc"]
COMPILER_NAMES = {"cc": "a C compiler", "nvcc": "nvcc"}
NVCC_WHEELS = (
    *("nvidia-cuda-nvcc", "nvidia-nvvm", "nvidia-cuda-crt"),
    *("nvidia-cuda-cccl", "nvidia-cuda-runtime"),
)
"""Together they are a toolkit that compiles."""
NVCC_WHEELS_FROM = 13  # Those for an older CUDA have no nvcc in them.


class Row(documents.Model):
    """A row of first_use.toml, which explains the keys."""

    compiles: str
    needs: tuple[Compiler, ...] = ()
    remains: str = ""


@dataclass(frozen=True)
class FirstUse:
    package: str
    compiles: str
    needs: tuple[Compiler, ...]

    def __str__(self) -> str:
        compilers = " and ".join(COMPILER_NAMES[each] for each in self.needs)
        return f"compiles {self.compiles}, and needs {compilers or 'no compiler installed'}"


@functools.cache
def table() -> dict[str, Row]:
    path = Path(__file__).with_name("first_use.toml")
    rows = documents.read_toml(path)
    return {name: documents.validate(Row, row, path) for name, row in rows.items()}


def first_uses(
    versions: Mapping[str, str], built: Collection[str], recipes: Sequence[Recipe]
) -> list[FirstUse]:
    """Say what each of these packages compiles. Those that are `built` come from a recipe."""
    found = []
    for name, version in sorted(versions.items()):
        row = next((row for key, row in table().items() if fnmatchcase(name, key)), None)
        if not row:
            continue
        recipe = precompiler(name, version, recipes)
        has_kernels = recipe and (recipe.distribution if recipe.goes_beside else name) in built
        if compiles := row.remains if has_kernels else row.compiles:
            found.append(FirstUse(name, compiles, row.needs))
    return found


def precompiler(name: str, version: str, recipes: Sequence[Recipe]) -> Recipe | None:
    """Find the recipe that compiles a release's kernels ahead of time."""
    return next((each for each in recipes if each.has_kernels_of(name, version)), None)


def users_by_compiler(uses: Iterable[FirstUse]) -> dict[Compiler, list[str]]:
    """Name the packages that need each compiler."""
    users: dict[Compiler, list[str]] = {}
    for use in uses:
        for compiler in use.needs:
            users.setdefault(compiler, []).append(use.package)
    return dict(sorted(users.items()))
