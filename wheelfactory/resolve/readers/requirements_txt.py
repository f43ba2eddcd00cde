"""A requirements file, as pip reads it."""

import logging
import os
import re
from dataclasses import replace
from pathlib import Path

from wheelfactory.resolve.packages import path_of
from wheelfactory.resolve.project import PackageIndex, Project, ProjectFiles
from wheelfactory.resolve.readers.common import as_url, reading
from wheelfactory.resolve.readers.pyproject import RequirementCollector
from wheelfactory.spec.requirements import Line, as_constraint, parse_line, read_requirements

log = logging.getLogger(__name__)

_HASH = re.compile(r"sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}")  # As for pip.
_PATH_LINE = re.compile(
    r"(?P<path>.*?)(?:#egg=[\w.-]+)?(?:\[(?P<extras>.*)\])?\s*(?:;(?P<marker>.*))?"
)


def read(path: Path, selected: ProjectFiles) -> Project:
    collector = RequirementCollector()
    requirements, constraints, options = [], [], []
    for line in read_requirements([path]):
        _check_hashes(line)
        if line.option:
            options.append(line)
        elif line.constraint:
            if line.requirement or line.is_bare_url:
                plain = parse_line(line.where, as_constraint(line))
                constraints.append(replace(plain, hashes=line.hashes))
        elif line.is_bare_url or (line.requirement and not _names_folder(line)):
            requirements.append(line)
        else:
            with reading(path):
                requirements += _local(line, selected.base, collector)
    project = Project(tuple(requirements), tuple(constraints), options=tuple(options))
    for line in options:
        project = project.merged(_option(line, selected.base))
    return project.merged(collector.project).from_file(path)


def _check_hashes(line: Line) -> None:
    if not all(map(_HASH.fullmatch, line.hashes)):
        raise line.error("has no usable hash", "Write --hash=sha256: and 64 hexadecimal digits.")


def _names_folder(line: Line) -> bool:
    url = (line.requirement and line.requirement.url) or ""
    return url.startswith("file:") and os.path.isdir(_path(url))


def _local(line: Line, base: Path, collector: RequirementCollector) -> list[Line]:
    """A folder goes to the collector. A wheel or an sdist comes back as a line with a URL."""
    if requirement := line.requirement:
        folder, marker = _path(requirement.url or ""), str(requirement.marker or "")
        collector.add_folder(folder, sorted(requirement.extras), line, marker)
        return []
    match = _PATH_LINE.fullmatch(line.text)
    assert match  # Every part of the pattern is optional.
    path, marker = base / _path(match["path"]), (match["marker"] or "").strip()
    extras = re.findall(r"[\w.-]+", match["extras"] or "")
    if os.path.isdir(path):  # Unlike Path's, it takes a name that is too long as missing.
        collector.add_folder(path, extras, line, marker)
        return []
    if not os.path.isfile(path):
        raise line.error("does not exist", f"Paths are relative to {base.resolve()}.")
    text = path.resolve().as_uri()
    wanted = f"[{','.join(extras)}]" if extras else ""
    if path.suffix == ".whl":
        text = f"{path.name.partition('-')[0]}{wanted} @ {text}"
    else:
        text += wanted
    named = parse_line(line.where, f"{text} ; {marker}" if marker else text)
    return [replace(named, hashes=line.hashes, config_settings=line.config_settings)]


def _path(text: str) -> Path:
    if text.startswith("file:"):
        return path_of(text)
    return Path(os.path.expanduser(text.replace("\\", "/")))


def _option(line: Line, base: Path) -> Project:
    """An option of pip's, in uv's terms."""
    value = line.text
    if line.option in ("--index-url", "--extra-index-url", "--find-links") and "://" not in value:
        beside = Path(line.where.rpartition(":")[0]).parent  # pip looks there first.
        value = as_url(value, beside if os.path.exists(beside / value) else base)
    names = [name.strip() for name in value.split(",") if name.strip() != ":none:"]
    match line.option:
        case "--index-url":
            return Project(indexes=(PackageIndex("", value, default=True),))
        case "--extra-index-url":
            return Project(indexes=(PackageIndex("", value),))
        case "--find-links":
            return Project(uv_settings={"find-links": [value]})
        case "--no-index":
            return Project(uv_settings={"no-index": True})
        case "--pre":
            return Project(uv_settings={"prerelease": "allow"})
        case "--all-releases" | "--only-final":
            mode = "allow" if line.option == "--all-releases" else "disallow"
            if ":all:" in names:
                return Project(uv_settings={"prerelease": mode})
            return Project(uv_settings={"prerelease-package": dict.fromkeys(names, mode)})
        case "--trusted-host":
            return Project(uv_settings={"allow-insecure-host": [value]})
        case "--no-binary" | "--only-binary":
            key = "no-binary" if line.option == "--no-binary" else "no-build"
            return Project(
                uv_settings={key: True} if ":all:" in names else {f"{key}-package": names}
            )
        case "--prefer-binary":
            log.warning("%s: uv has no --prefer-binary; the newest version is built", line.where)
    return Project()  # --require-hashes is checked later, and --use-feature concerns only pip.
