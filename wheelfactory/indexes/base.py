"""What every kind of index offers, and what it knows of a wheel."""

import functools
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from packaging.tags import Tag
from packaging.utils import canonicalize_name, parse_wheel_filename

from wheelfactory import files
from wheelfactory.errors import InputError, PublishError
from wheelfactory.spec.index import IndexSettings
from wheelfactory.spec.provenance import Provenance
from wheelfactory.spec.target import Target
from wheelfactory.wheels.archive import Wheel
from wheelfactory.wheels.statement import statement_path

if TYPE_CHECKING:  # A look-up in a folder does not wait for httpx.
    from wheelfactory.indexes.client import Client

CHANNEL = re.compile(r"(cpu|cu\d+)(-[a-z]+[\d.]+)*")
Advance = Callable[[int], object]
"""Told how many bytes of a wheel have been sent so far."""
_targets: dict[str, Target] = {}  # Thousands of wheels share a few, and each is slow to validate.


@functools.cache
def project_name(name: str) -> str:
    """The normalised name, which is safe in a path and in a URL."""
    if not re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?", name):
        raise InputError(f"{name!r} is not a package name", "Give the name without a version.")
    return canonicalize_name(name)


def check_channel(channel: str) -> None:
    if not CHANNEL.fullmatch(channel):
        raise InputError(f"{channel!r} is not a channel", "Write it like cu130-torch2.11.")


class IndexFile(NamedTuple):
    """One wheel. The fields from `channel` on are set where the index holds its provenance."""

    filename: str
    url: str = ""
    sha256: str | None = None
    size: int | None = None
    requires_python: str | None = None
    upload_time: str | None = None
    yanked: bool = False
    yank_reason: str = ""
    metadata_sha256: str | None = None
    checks: Sequence[str] = ()  # The names of those that it passed.
    gpu_passed: bool = False
    channel: str | None = None
    package: str | None = None  # The recipe's name.
    digest: str | None = None
    revision: int = 0
    commit: str | None = None
    commit_time: int = 0
    ref: str | None = None
    patched: bool = False
    variant: str | None = None
    options: Mapping[str, str] = {}
    reduced: bool | None = None  # None: not known.
    target_fields: Mapping[str, Any] | None = None

    @property
    def project(self) -> str:
        return project_name(self.filename.partition("-")[0])

    @property
    def version(self) -> str:
        return self.filename.split("-")[1]

    @property
    def tags(self) -> frozenset[Tag]:
        return parse_wheel_filename(self.filename)[3]

    @property
    def target(self) -> Target | None:
        if not self.target_fields:
            return None
        key = repr(self.target_fields)
        if key not in _targets:
            _targets[key] = Target.model_validate(self.target_fields)
        return _targets[key]

    @property
    def build(self) -> tuple[int, str] | None:
        """The revision and the digest, where the build tag carries them in place of the label."""
        if self.filename.count("-") != 5:
            return None
        match = re.fullmatch(r"(\d+)x([0-9a-f]{6})", self.filename.split("-")[2])
        return (int(match[1]), match[2]) if match else None

    @property
    def channel_only(self) -> bool:
        """Whether its version cannot tell it from other builds, so that only a hash pins it."""
        return self.build is not None

    def to_json(self) -> dict[str, Any]:
        fields = self._asdict()
        fields["target"] = fields.pop("target_fields")
        return {"project": self.project, "version": self.version, **fields}


class Upload(NamedTuple):
    """A wheel on its way to an index, and the entry that it will have there."""

    wheel: Wheel
    file: IndexFile


class Index(ABC):
    """`channel=None` means the root that is not tied to one target."""

    client: "Client | None" = None  # Set where the index is read over HTTP.

    def __init__(self, name: str, config: IndexSettings, location: str) -> None:
        self.name = name  # In wheelfactory.toml; empty for a bare URL or folder.
        self.config = config
        self.location = location  # Holds no credentials.

    def __str__(self) -> str:
        return self.location

    @abstractmethod
    def simple_url(self, channel: str | None = None) -> str:
        """What to give to `--extra-index-url`."""

    @abstractmethod
    def projects(self) -> list[str]: ...

    @abstractmethod
    def files(self, project: str, channel: str | None = None) -> list[IndexFile]:
        """The wheels that an installer finds at `simple_url(channel)`."""

    @abstractmethod
    def all_files(self, project: str) -> list[IndexFile]:
        """The wheels of the root and of every channel."""

    @abstractmethod
    def provenance(self, file: IndexFile) -> Provenance | None:
        """The whole record, without downloading the wheel. None where the index has none."""

    @abstractmethod
    def check_upload_access(self) -> None:
        """Raise if an upload would be turned away. Nothing is published."""

    @abstractmethod
    def add(self, upload: Upload, advance: Advance) -> bool:
        """Publish one wheel. False if these bytes were there. Safe to repeat, and in threads."""

    @abstractmethod
    def _fetch(self, file: IndexFile, path: Path) -> None: ...

    @abstractmethod
    def _statement(self, file: IndexFile) -> bytes | None: ...

    def taken(self, project: str) -> Sequence[IndexFile]:
        """What a new wheel could clash with. It may lack URLs, which are slow to make in bulk."""
        return self.all_files(project)

    def check_accepts(self, file: IndexFile) -> None:  # noqa: B027
        """Raise if the index has no place for such a wheel. Only its name and channel count."""

    def source_flags(self, project: str, channel: str | None = None) -> list[str]:
        """The flags with which pip and uv find a project here."""
        return ["--extra-index-url", self.simple_url(channel)]

    def download(self, file: IndexFile, folder: Path) -> Path:
        """Fetch a wheel and check its hash. Its statement comes too, if the index has it."""
        path = folder / Path(file.filename).name
        if not (path.is_file() and files.sha256(path) == file.sha256):
            with files.atomic(path) as partial:
                self._fetch(file, partial)
                if file.sha256 and files.sha256(partial) != file.sha256:
                    raise PublishError(
                        f"{file.filename} from {self} does not have the hash that is listed",
                        "Try again. If it stays so, publish a new --revision.",
                    )
        if statement := self._statement(file):
            files.write(statement_path(path), statement)
        return path
