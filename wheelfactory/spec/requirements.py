"""Requirements and constraints files, read into one normal spelling."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheelfactory import files, urls
from wheelfactory.errors import InputError, shorten

SHORT_OPTIONS = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
}
SWITCHES = ("--no-index", "--prefer-binary", "--pre", "--require-hashes")
VALUED_OPTIONS = (
    *SHORT_OPTIONS.values(),
    *("--extra-index-url", "--trusted-host", "--only-binary", "--no-binary"),
    *("--only-final", "--all-releases", "--use-feature"),
)
MAX_LINE = 100_000  # Characters, once continued lines are joined. 500 hashes take 40,000.
MAX_INCLUDES = 1000

_HASH = re.compile(r"(?:^|\s)--hash(?:=|\s+)(\S+)")
_CONFIG_SETTING = re.compile(r"""\s(?:--config-settings?|-C)(?:=|\s+)((?:"[^"]*"|'[^']*'|\S)+)""")
_PATH = re.compile(r"[./~]|file:|[A-Za-z]:\\|[\w.-]+[/\\]|[^\s@:]+\.(?:whl|zip|tar\.gz)$")
_URL = re.compile(r"[\w+]+://")


@dataclass(frozen=True)
class Line:
    """A requirement or an installer's option; else a path, or a URL that names no package."""

    where: str  # FILE:NUMBER
    text: str
    requirement: Requirement | None = None
    option: str | None = None  # The long name; `text` then holds its value.
    constraint: bool = False  # Whether a `-c` line led here.
    hashes: tuple[str, ...] = ()  # Each like sha256:HEX.
    config_settings: tuple[tuple[str, str], ...] = ()  # Keys and values, for its build backend.
    editable: bool = False
    index: str | None = None  # The name of the only index that it may come from.
    file: Path | None = None  # The file that the user named, which may have included this one.

    @property
    def name(self) -> str:
        return self.requirement.name if self.requirement else ""

    @property
    def url(self) -> str:
        return (self.requirement and self.requirement.url) or ""

    @property
    def has_source(self) -> bool:
        """Whether it says which file, index or URL the package must come from."""
        return bool(self.hashes or self.index or self.url)

    @property
    def is_bare_url(self) -> bool:
        """Such as `git+https://host/repo`: only its source can tell which package it is."""
        unnamed = not self.requirement and not self.option
        return unnamed and bool(_URL.match(self.text)) and not self.text.startswith("file:")

    def error(self, problem: str, fix: str) -> InputError:
        return InputError(f"{self.where}: {shorten(self.text)!r} {problem}", fix)


def read_requirements(paths: Iterable[Path]) -> tuple[Line, ...]:
    """Every line of these files and of those that they include, in order."""
    lines: list[Line] = []
    for path in map(Path, paths):
        lines += (replace(line, file=path) for line in _read(path, False, (), []))
    return tuple(lines)


def read_constraints(paths: Iterable[Path]) -> tuple[str, ...]:
    """Plain constraints, sorted, that pip and uv both accept.

    Extras, hashes, installer options and local projects limit no version, and are left out.
    """
    lines = [line for line in read_requirements(paths) if line.requirement or line.is_bare_url]
    return tuple(sorted({as_constraint(line) for line in lines}))


def parse_line(where: str, text: str) -> Line:
    line = Line(where, text.strip())
    if len(text) > MAX_LINE:
        raise line.error(f"is over {MAX_LINE:,} characters long", "Check that this is the file.")
    _refuse_credentials(line)
    line = replace(line, text=urls.take_query_secrets(line.text))
    hashes = tuple(each.lower() for each in _HASH.findall(line.text))
    line = replace(line, text=_HASH.sub("", line.text).strip(), hashes=hashes)
    line = _with_config_settings(line)
    if line.text.startswith("-"):
        option, value = _option(line)
        if option != "--editable":
            return replace(line, text=value, option=option)
        line = replace(line, text=value, editable=True)
    if _PATH.match(line.text) or (hashes and not line.text):
        return line
    named = _with_name(line.text) if _URL.match(line.text) else line.text
    if named is None:
        return line
    requirement = _requirement(line, named)
    return replace(line, text=str(requirement), requirement=requirement)


def public_url(url: str) -> str:
    """Fill in each `${VARIABLE}` as pip does, and move logins and tokens to memory."""
    for name in re.findall(r"\$\{(\w+)\}", url):
        if not os.environ.get(name):
            raise InputError(f"the project uses ${{{name}}} in a URL", f"Set {name}.")
    return urls.take_variables(url, os.environ)


def as_constraint(line: Line) -> str:
    if not line.requirement:
        raise line.error("does not say which package it is", "Write it like NAME @ URL.")
    plain = Requirement(str(line.requirement))
    plain.extras = set()
    if plain.url and plain.url.startswith("file:"):
        raise line.error("names a file of one machine", f"Write {plain.name}==VERSION instead.")
    return str(plain)


def _read(
    path: Path, constraint: bool, parents: tuple[Path, ...], included: list[Path]
) -> list[Line]:
    """Read one file and those that it includes.

    `parents` are the files that led here, and `included` all that were followed so far.
    """
    parents = (*parents, path.resolve())
    lines: list[Line] = []
    for number, text in _logical_lines(files.read_text(path)):
        line = replace(parse_line(f"{path}:{number}", text), constraint=constraint)
        if line.option in ("--requirement", "--constraint"):
            included.append(_included(line, path.parent, parents))
            if len(included) > MAX_INCLUDES:
                raise line.error(f"is one of over {MAX_INCLUDES} includes", "Merge the files.")
            is_constraint = constraint or line.option == "--constraint"
            lines += _read(included[-1], is_constraint, parents, included)
        elif line.text or line.option:
            lines.append(line)
        elif lines and not lines[-1].option:  # Hashes after a line whose backslash was lost.
            lines[-1] = replace(lines[-1], hashes=lines[-1].hashes + line.hashes)
        else:
            raise InputError(f"{line.where}: a --hash follows no requirement", "Remove that line.")
    return lines


def _included(line: Line, folder: Path, parents: tuple[Path, ...]) -> Path:
    if "://" in line.text:
        raise line.error("is not a local file", "Download it, and include the copy.")
    path = folder / line.text.replace("\\", "/")
    if not os.path.isfile(path):
        raise line.error("does not exist", f"Paths are relative to {folder.resolve()}.")
    if path.resolve() in parents:
        raise line.error("includes itself", "Remove that line.")
    if len(parents) > 50:
        raise line.error("is included through over 50 files", "Merge the files.")
    return path


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Lines without comments, joined where they end in a backslash, by their first number."""
    start = 0
    words: list[str] = []
    for number, raw in enumerate([*text.split("\n"), ""], 1):
        line = re.sub(r"(^|\s)#.*", "", raw).strip()
        start = start or number
        words += line.removesuffix("\\").split()
        if not line.endswith("\\"):
            if words:
                yield start, " ".join(words)
            start = 0
            words = []


def _refuse_credentials(line: Line) -> None:
    """Refuse a line that holds a password or a token.

    These lines are copied into provenance and images. A user name or `${VARIABLE}` is allowed.
    """
    harmless = r"(?:[^/\s:@]*:)?(?:\$\{\w+\}|oauth2accesstoken|__token__)@"
    rest = re.sub(f"(?<=://){harmless}", "", line.text)
    if urls.redact_userinfo(rest) != rest:
        fix = "Write ${VARIABLE} in the password's place, or keep it in ~/.netrc or a keyring."
        raise line.error("has a login in its URL", fix)


def _with_config_settings(line: Line) -> Line:
    pairs = []
    for word in _CONFIG_SETTING.findall(line.text):
        key, equals, value = re.sub(r""""([^"]*)"|'([^']*)'""", r"\1\2", word).partition("=")
        if not key or not equals:
            raise line.error("has a setting without a value", "Write --config-settings KEY=VALUE.")
        pairs.append((key, value))
    if len(dict(pairs)) < len(pairs):
        raise line.error("gives a setting twice", "Give each key once.")
    return replace(line, text=_CONFIG_SETTING.sub("", line.text), config_settings=tuple(pairs))


def _option(line: Line) -> tuple[str, str]:
    """The option's long name, and its value."""
    match = re.fullmatch(r"(--[a-z-]+|-[a-z])[=\s]*(.*)", line.text)
    name = SHORT_OPTIONS.get(match[1], match[1]) if match else ""
    if not match or name not in (*SWITCHES, *VALUED_OPTIONS):
        raise line.error("is not an option of a requirements file", "Remove that line.")
    value = match[2]
    if name in VALUED_OPTIONS and not value:
        raise line.error("lacks its value", "Complete that line, or remove it.")
    if (name in SWITCHES and value) or re.search(r"\s--[a-z]", value):
        raise line.error("has more than one option", "Put each on a line of its own.")
    quoted = re.fullmatch(r"""(["'])(.+)\1""", value)
    return name, quoted[2] if quoted else value


def parse_requirement(text: str) -> Requirement:
    """Parse as uv does, which unlike the standard needs no space between a URL and `; MARKER`."""
    requirement = Requirement(re.sub(r"^([^@;]*@\s*\S+);(?=\s)", r"\1 ;", text))
    requirement.name = canonicalize_name(requirement.name)
    return requirement


def _requirement(line: Line, text: str) -> Requirement:
    try:
        return parse_requirement(text)
    except (InvalidRequirement, RecursionError) as error:
        reason = shorten(str(error).splitlines()[0])
        raise line.error(f"is not a requirement ({reason})", "Write it like name==1.0.") from None


def _with_name(text: str) -> str | None:
    """Turn a bare URL into `NAME @ URL`, if it is a wheel's or ends in `#egg=NAME`."""
    location, _, marker = text.partition("; ")
    url, _, fragment = location.strip().partition("#")
    parts = [part for part in fragment.split("&") if part]
    names = [part.removeprefix("egg=") for part in parts if part.startswith("egg=")]
    names += re.findall(r"/([\w.]+)-[^/]+\.whl$", unquote(url))
    if not names:
        return None
    named = f"{names[0]} @ {url}"
    if rest := [part for part in parts if not part.startswith("egg=")]:
        named += "#" + "&".join(rest)
    if marker:
        named += f" ; {marker}"
    return named
