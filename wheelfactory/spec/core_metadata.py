"""A project's core metadata (PKG-INFO, METADATA), read as forgivingly as pip reads it."""

import contextlib
import email
from email.message import Message

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from wheelfactory.spec.documents import parse_toml
from wheelfactory.spec.targets.markers import oldest_patch


def parse_metadata(text: str) -> Message:
    return email.message_from_string(text)


def metadata_of_pyproject(text: str) -> Message:
    """What the `[project]` table states. Its `dynamic` keys become `Dynamic` fields."""
    message = Message()
    with contextlib.suppress(ValueError, TypeError, AttributeError, LookupError):
        project = parse_toml(text, "the project's pyproject.toml")["project"]
        fields = [(key, project.get(key)) for key in ("name", "version", "requires-python")]
        fields += [("Requires-Dist", line) for line in project.get("dependencies", [])]
        for extra, lines in project.get("optional-dependencies", {}).items():
            fields.append(("Provides-Extra", extra))
            fields += [("Requires-Dist", _with_extra(line, extra)) for line in lines]
        for key in project.get("dynamic", []):
            fields.append(("Dynamic", "Requires-Dist" if key.endswith("dependencies") else key))
        for name, value in fields:
            if value:
                message[name.title()] = str(value)
    return message


def _with_extra(line: str, extra: str) -> str:
    requirement = Requirement(line)
    marker, requirement.marker = requirement.marker, None
    condition = f'({marker}) and extra == "{extra}"' if marker else f'extra == "{extra}"'
    return f"{requirement} ; {condition}"


def requirements_of(metadata: Message) -> list[Requirement]:
    """Return the requirements that can be parsed, and that belong to no extra."""
    found = []
    for line in metadata.get_all("Requires-Dist", []):
        with contextlib.suppress(InvalidRequirement):
            found.append(Requirement(str(line)))
    return [each for each in found if "extra" not in str(each.marker or "")]


def python_problem(metadata: Message, python: str) -> str | None:
    """Why the project excludes a Python such as `3.12`, if it does."""
    try:
        accepted = SpecifierSet(str(metadata.get("Requires-Python", "")))
    except InvalidSpecifier:
        return None  # Such as `>=3.6.*`, which old projects have and pip ignores.
    if oldest_patch(python, accepted):
        return None
    project = " ".join(str(metadata[key]) for key in ("Name", "Version") if metadata[key])
    return f"{project} needs Python {accepted}, not {python}"
