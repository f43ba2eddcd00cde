"""What a project's own pyproject.toml says of its name and its build."""

import tomllib
from dataclasses import dataclass

from packaging.requirements import Requirement

from wheelfactory.errors import InputError


@dataclass(frozen=True)
class Pyproject:
    name: str | None
    requires: tuple[Requirement, ...]  # Of its build system.


def parse_pyproject(text: str) -> Pyproject:
    try:
        data = tomllib.loads(text)
        lines = data.get("build-system", {}).get("requires", [])
        return Pyproject(data.get("project", {}).get("name"), tuple(map(Requirement, lines)))
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(
            f"the project's pyproject.toml is not valid: {error}",
            "Correct it, with a --patch if the project is not yours.",
        ) from None
