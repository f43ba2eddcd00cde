"""Where an installer puts a wheel's members, and which of them Python can import or run."""

import configparser
import shutil
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from wheelfactory.errors import InputError
from wheelfactory.wheels.reading.archive import Wheel, installed_path, open_zip, read_member
from wheelfactory.wheels.reading.zipwriter import is_executable

SCHEME_FOLDERS = {"scripts": "bin", "data": ".", "headers": "include"}
STRAYS = frozenset({
    "__main__", "bench", "benchmark", "benchmarks", "build", "build_tools", "conftest", "csrc",
    "demo", "demos", "doc", "docs", "example", "examples", "scripts", "setup", "test", "testing",
    "tests", "third_party", "tools", "versioneer",
})  # fmt: skip
"""What `find_packages()` sweeps into many wheels, and nobody imports from them."""


def site_packages(python: str) -> PurePosixPath:
    return PurePosixPath(f"lib/python{python}/site-packages")


def location(member: str, python: str = "3") -> PurePosixPath:
    """Where a member lands under the prefix of a virtual environment."""
    if path := installed_path(member):
        return site_packages(python) / path
    _, scheme, *rest = member.split("/")
    return PurePosixPath(SCHEME_FOLDERS.get(scheme, scheme), *rest)


def install(wheel: Wheel, prefix: Path, python: str) -> None:
    """Lay the files out as an installer does, without leaving a copy in uv's cache."""
    with open_zip(wheel.path) as archive:
        for member in wheel.members:
            path = prefix / location(member, python)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)  # It may be a hard link into uv's cache.
            with archive.open(member) as source, path.open("wb") as destination:
                shutil.copyfileobj(source, destination, 2**20)
            path.chmod(0o755 if is_executable(archive.getinfo(member)) else 0o644)


def top_level_names(wheel: Wheel) -> frozenset[str]:
    """The files and folders that it adds to site-packages, those that get there as data too."""
    paths = (location(member).parts for member in wheel.members)
    return frozenset(parts[3] for parts in paths if parts[3:] and parts[2] == "site-packages")


def packages(wheel: Wheel, extensions: Collection[str] = ()) -> list[str]:
    """List a wheel's outermost packages and modules, those in namespace packages included."""
    paths = map(installed_path, wheel.members)
    sources = {path.with_suffix("").parts for path in paths if path and path.suffix == ".py"}
    regular = {parts[:-1] for parts in sources if parts[-1] == "__init__"}
    # A folder without __init__.py may as well be data, so its loose files need more evidence.
    namespaces = {(), (wheel.name.replace("-", "_"),)}
    namespaces |= {tuple(name.split(".")[:-1]) for name in extensions}
    loose = {parts for parts in sources if parts[:-1] in namespaces and parts[-1] != "__init__"}
    found = []
    for parts in sorted((regular | loose) - {()}):
        is_outermost = not any(parts[:end] in regular for end in range(1, len(parts)))
        is_stray = not (STRAYS - {wheel.name.replace("-", "_")}).isdisjoint(parts)
        if is_outermost and not is_stray and all(map(str.isidentifier, parts)):
            found.append(".".join(parts))
    return found


def commands(wheel: Wheel) -> dict[str, str]:
    """The commands that an installer writes, as name to `module:function`.

    Those that need an extra are left out.
    """
    member = f"{wheel.dist_info}/entry_points.txt"
    if member not in wheel.members:
        return {}
    parser = configparser.ConfigParser(delimiters=["="], interpolation=None, strict=False)
    parser.optionxform = str  # type: ignore[assignment,method-assign]
    with open_zip(wheel.path) as archive:
        try:
            parser.read_string(read_member(archive, member).decode(), member)
        except configparser.Error as error:
            raise InputError(f"{wheel.path} is refused: {error}", "Build it again.") from None
    found: dict[str, str] = {}
    for group in filter(parser.has_section, ("console_scripts", "gui_scripts")):
        found |= parser[group]
    return {name: "".join(value.split()) for name, value in found.items() if "[" not in value}
