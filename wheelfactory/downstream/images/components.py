"""The requirements of an image, gathered from its components' files."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement

from wheelfactory.errors import InputError
from wheelfactory.spec import documents
from wheelfactory.spec.requirements import Line, parse_line, read_requirements

KEPT_OPTIONS = ("--index-url", "--extra-index-url", "--find-links", "--only-binary", "--no-binary")


@dataclass
class Components:
    files: dict[str, list[Line]] = field(default_factory=dict)  # By name in requirements.d.
    constraints: list[Line] = field(default_factory=list)  # Those of their `-c` lines.
    projects: list[str] = field(default_factory=list)  # Installed with the code, from the context.

    @property
    def requirements(self) -> list[Requirement]:
        return [line.requirement for line in self._lines() if line.requirement]

    def git_notices(self, pins: Mapping[str, str]) -> list[str]:
        """Where the manifest overrules a line. Two URLs that it does not settle are an error."""
        notices = []
        seen: dict[tuple[str, str], tuple[Line, str]] = {}
        for line in self._lines():
            if not (wanted := line.requirement) or not wanted.url:
                continue
            first, url = seen.setdefault((wanted.name, str(wanted.marker)), (line, wanted.url))
            if (pin := pins.get(wanted.name)) and pin != wanted.url:
                notices.append(f"{line.where} asks for {wanted.url}; the manifest's {pin} wins")
            elif not pin and url != wanted.url:
                raise line.error(
                    f"and {first.where} take {wanted.name} from different URLs",
                    f"Make them agree, or add [dependencies.{wanted.name}] to manifest.toml.",
                )
        return notices

    def rendered(self, pins: Mapping[str, str]) -> dict[str, str]:
        """Files that pip and uv accept together, since each package has one URL in them."""
        return {
            name: "".join(f"{_text(line, pins)}\n" for line in lines)
            for name, lines in self.files.items()
        }

    def _lines(self) -> Iterator[Line]:
        return (line for lines in self.files.values() for line in lines)


def gather(paths: Sequence[Path], context: Path) -> Components:
    found = Components()
    for number, path in enumerate(paths, 1):
        lines = _dependencies(path) if path.suffix == ".toml" else read_requirements([path])
        name = f"{number:02}-{re.sub(r'[^A-Za-z0-9_-]+', '-', path.stem)}.txt"
        found.files[name] = [kept for line in lines for kept in _sort(line, found, context)]
    return found


def _sort(line: Line, found: Components, context: Path) -> Sequence[Line]:
    """The lines that stand for this one in requirements.d."""
    url = line.requirement.url if line.requirement else None
    if line.constraint:
        found.constraints += [line] if line.requirement else []
        return []
    if line.option:
        if line.option.endswith(("-url", "-links")) and not re.match(r"https?://", line.text):
            raise line.error("is out of a container's reach", "Offer it with `wheelfactory serve`.")
        return [line] if line.option in KEPT_OPTIONS else []
    if url and url.startswith("file:"):
        raise line.error("is out of a container's reach", "Write its path in the project instead.")
    return [line] if line.requirement else _project(line, found, context)


def _project(line: Line, found: Components, context: Path) -> Sequence[Line]:
    """A project's dependencies go in now, and its code later, so that an edit costs no layer."""
    path, _, extras = line.text.removeprefix("file:").replace("\\", "/").partition("[")
    folder = (context / path).resolve()
    if not folder.is_relative_to(context) or not (folder / "pyproject.toml").is_file():
        raise line.error(
            f"is not a folder of {context} with a pyproject.toml",
            "List its dependencies in its place, or publish its wheel and name that.",
        )
    found.projects.append(f"./{folder.relative_to(context).as_posix()}")
    return _dependencies(folder / "pyproject.toml", re.findall(r"[\w.-]+", extras))


def _dependencies(path: Path, extras: Sequence[str] = ()) -> list[Line]:
    project = documents.read_toml(path).get("project")
    if not isinstance(project, dict) or "dependencies" in project.get("dynamic", ()):
        fix = "Give -r the requirements file that holds them."
        raise InputError(f"{path} does not list its dependencies under [project]", fix)
    optional = project.get("optional-dependencies", {})
    texts = list(project.get("dependencies", ()))
    for extra in extras:
        if extra not in optional:
            raise InputError(
                f"{path} has no extra {extra!r}", documents.suggestion(extra, optional)
            )
        texts += optional[extra]
    return [parse_line(str(path), str(text)) for text in texts]


def _text(line: Line, pins: Mapping[str, str]) -> str:
    if not line.requirement:
        return f"{line.option} {line.text}"
    wanted = Requirement(line.text)
    wanted.url = wanted.url and pins.get(wanted.name, wanted.url)
    return str(wanted)
