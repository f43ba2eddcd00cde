"""Which reader a file gets. To add a format, add a module to `formats/` and a row to `_reader`."""

import importlib
from collections.abc import Iterable
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelfactory.errors import InputError
from wheelfactory.project.model import Project, Selected

FORMATS = "a requirements file, pyproject.toml, uv.lock, pylock.toml or poetry.lock"


def read_project(
    paths: Iterable[Path | str],
    extras: Iterable[str] = (),
    groups: Iterable[str] = (),
    base: Path = Path(),
) -> Project:
    """Read files of any supported format as one project. Nothing is looked up or run.

    As for pip, a path in a requirements file is relative to `base`, the current folder.
    """
    selected = Selected(_names(extras), _names(groups), base)
    project = Project()
    for path in map(Path, paths):
        # By name, since each format's models take time to import.
        module = importlib.import_module(f"wheelfactory.project.formats.{_reader(path)}")
        project = project.merged(module.read(path, selected))
    project.refuse_unknown(selected)
    return project


def _reader(path: Path) -> str:
    name = path.name.lower()
    if path.is_dir():
        raise InputError(f"{path} is a folder", f"Give -r {FORMATS}.")
    if name.endswith(".toml"):
        return "pylock" if "pylock" in name else "pyproject"
    if name.endswith(".lock") and "poetry" in name:
        return "poetry_lock"
    if name.endswith(".lock") and "uv" in name:
        return "uv_lock"
    if name in ("pipfile", "pipfile.lock", "pdm.lock", "pixi.lock", "setup.py", "setup.cfg"):
        raise InputError(f"{path} is not a format that can be read", f"Export it as {FORMATS}.")
    return "requirements_txt"


def _names(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(str(canonicalize_name(name)) for name in names))
