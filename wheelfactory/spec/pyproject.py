"""What a project's own pyproject.toml says of its name and its build."""

from dataclasses import dataclass

from packaging.requirements import Requirement

from wheelfactory.errors import InputError
from wheelfactory.spec.documents import parse_toml

DEFAULT_SYSTEM = {"requires": ["setuptools>=40.8"]}  # What installers assume, after PEP 518.


@dataclass(frozen=True)
class Pyproject:
    name: str | None
    requires: tuple[Requirement, ...]  # Of its build system.
    backend: str = ""
    backend_path: tuple[str, ...] = ()  # Where its backend is, if that is part of the source.


def parse_pyproject(text: str) -> Pyproject:
    data = parse_toml(text, "the project's pyproject.toml")
    try:
        system = data.get("build-system", DEFAULT_SYSTEM)
        return Pyproject(
            name=data.get("project", {}).get("name"),
            requires=tuple(map(Requirement, system.get("requires", []))),
            backend=str(system.get("build-backend", "")),
            backend_path=tuple(map(str, system.get("backend-path", []))),
        )
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(
            f"the project's pyproject.toml is not valid: {error}",
            "Correct it, with a --patch if the project is not yours.",
        ) from None
