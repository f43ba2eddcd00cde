"""Requirements and constraints files, read into one normal spelling."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheelfactory import files
from wheelfactory.errors import InputError
from wheelfactory.process import redact

SHORT_OPTIONS = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
}
INSTALLER_OPTIONS = (
    "--index-url", "--extra-index-url", "--no-index", "--find-links", "--trusted-host",
    "--only-binary", "--no-binary", "--prefer-binary", "--pre", "--require-hashes",
)  # fmt: skip
HASH = re.compile(r"(?:^|\s)--hash(?:=|\s+)\S+")
PATH = re.compile(r"[./~]|file:|[A-Za-z]:\\|[\w.-]+[/\\]|[^\s@]+\.(?:whl|zip|tar\.gz)$")


@dataclass(frozen=True)
class Line:
    """A requirement, an installer's option, or else the path of a local project."""

    where: str  # FILE:NUMBER
    text: str
    requirement: Requirement | None = None
    option: str | None = None  # The long name; `text` then holds its value.
    constraint: bool = False  # Whether a `-c` line led here.

    def error(self, problem: str, fix: str) -> InputError:
        return InputError(redact(f"{self.where}: {self.text!r} {problem}"), fix)


def read_requirements(paths: Iterable[Path]) -> tuple[Line, ...]:
    """Every line of these files and of those that they include, in order."""
    return tuple(line for path in paths for line in _read(Path(path), False, ()))


def read_constraints(paths: Iterable[Path]) -> tuple[str, ...]:
    """Plain constraints, sorted, that pip and uv both accept.

    Extras, hashes, installer options and local projects limit no version, and are left out.
    """
    lines = read_requirements(paths)
    return tuple(sorted({as_constraint(line) for line in lines if line.requirement}))


def parse_line(where: str, text: str) -> Line:
    return _parse(Line(where, text))


def as_constraint(line: Line) -> str:
    plain = Requirement(str(line.requirement))
    plain.extras = set()
    if plain.url and plain.url.startswith("file:"):
        raise line.error("names a file of one machine", f"Write {plain.name}==VERSION instead.")
    return str(plain)


def _read(path: Path, constraint: bool, parents: tuple[Path, ...]) -> Iterator[Line]:
    parents = (*parents, path.resolve())
    for number, text in _logical_lines(files.read_text(path)):
        line = _parse(Line(f"{path}:{number}", text, constraint=constraint))
        if line.option in ("--requirement", "--constraint"):
            nested = _included(line, path.parent, parents)
            yield from _read(nested, constraint or line.option == "--constraint", parents)
        else:
            yield line


def _included(line: Line, folder: Path, parents: tuple[Path, ...]) -> Path:
    if "://" in line.text:
        raise line.error("is not a local file", "Download it, and include the copy.")
    path = folder / line.text.replace("\\", "/")
    if not path.is_file():
        raise line.error("does not exist", f"Paths are relative to {folder.resolve()}.")
    if path.resolve() in parents:
        raise line.error("includes itself", "Remove that line.")
    return path


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Lines without comments, joined where they end in a backslash, by their first number."""
    start, words = 0, []
    for number, raw in enumerate([*text.split("\n"), ""], 1):
        line = re.sub(r"(^|\s)#.*", "", raw).strip()
        start = start or number
        words += line.removesuffix("\\").split()
        if not line.endswith("\\"):
            if joined := " ".join(words):
                yield start, joined
            start, words = 0, []


def _parse(line: Line) -> Line:
    _refuse_credentials(line)
    text = HASH.sub("", line.text).strip()
    if not text:  # A hash whose backslash was lost.
        return Line(line.where, "", option="--require-hashes")
    if text.startswith("-"):
        option, text = _option(line, text)
        if option != "--editable":
            return Line(line.where, text, option=option, constraint=line.constraint)
    requirement = None if PATH.match(text) else _requirement(line, text)
    return Line(line.where, str(requirement or text), requirement, None, line.constraint)


def _refuse_credentials(line: Line) -> None:
    """These lines are copied into provenance and images. A user name or `${VARIABLE}` may be."""
    for login in re.findall(r"https?://([^/\s]+)@", line.text):
        secret = login.partition(":")[2] or login
        if not re.fullmatch(r"\$\{\w+\}|oauth2accesstoken|__token__", secret):
            raise line.error("has a login in its URL", "Keep logins in ~/.netrc or a keyring.")


def _option(line: Line, text: str) -> tuple[str, str]:
    match = re.fullmatch(r"(--[a-z-]+|-[a-z])[=\s]*(.*)", text)
    name, value = (SHORT_OPTIONS.get(match[1], match[1]), match[2]) if match else ("", "")
    if name not in (*INSTALLER_OPTIONS, *SHORT_OPTIONS.values()):
        raise line.error("is not an option of a requirements file", "Remove that line.")
    if name in SHORT_OPTIONS.values() and not value:
        raise line.error("lacks its value", "Complete that line, or remove it.")
    quoted = re.fullmatch(r"""(["'])(.*)\1""", value)
    return name, quoted[2] if quoted else value


def _requirement(line: Line, text: str) -> Requirement:
    try:
        requirement = Requirement(_named(line, text) if re.match(r"[\w+]+://", text) else text)
    except InvalidRequirement as error:
        reason = str(error).splitlines()[0]
        raise line.error(f"is not a requirement ({reason})", "Write it like name==1.0.") from None
    requirement.name = canonicalize_name(requirement.name)
    return requirement


def _named(line: Line, text: str) -> str:
    """`NAME @ URL` for a bare URL, which may be a wheel's or end in `#egg=NAME`."""
    location, _, marker = text.partition("; ")
    url, _, fragment = location.strip().partition("#")
    parts = [part for part in fragment.split("&") if part]
    names = [part[4:] for part in parts if part.startswith("egg=")]
    names += re.findall(r"/([\w.]+)-[^/]+\.whl$", unquote(url))
    if not names:
        raise line.error("does not say which package it is", "Write it like NAME @ URL.")
    rest = "&".join(part for part in parts if not part.startswith("egg="))
    return f"{names[0]} @ {url}{'#' * bool(rest)}{rest}{' ; ' * bool(marker)}{marker}"
