"""Files that appear whole or not at all, hashes, and the text files that users write."""

import contextlib
import errno
import hashlib
import io
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from wheelfactory.errors import InputError

MAX_TEXT_BYTES = 32 * 2**20  # Several times the largest lock files.
_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO)


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """A failed write says "No space left on device", and not where. Have it name `path`."""
    try:
        yield
    except OSError as error:
        if error.filename is None and error.errno in _DISK_FAULTS:
            error.filename = str(path)
        raise


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a free name beside `path`. The file or folder made there is renamed on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = _free_name(path)
    try:
        with naming(path):
            yield partial
            _flush(partial)
            partial.replace(path)
    except OSError as error:
        if str(error.filename) == str(partial):  # That name means nothing to the user.
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        with contextlib.suppress(OSError):  # It must not hide the error that brought us here.
            remove(partial)


def _free_name(beside: Path) -> Path:
    return beside.with_name(f".{os.urandom(6).hex()}.partial")


def _flush(path: Path) -> None:
    """After a power cut, a file that was renamed before it reached the disk is empty."""
    if path.is_file():
        with path.open("rb") as file:
            os.fsync(file.fileno())


def write(path: Path, content: str | bytes) -> None:
    with atomic(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def output_folder(path: Path) -> Path:
    """Git ignores a new one, so that `build .` does not see its own output as a change."""
    if not any(path.glob("*")):
        write(path / ".gitignore", "*\n")
    return path


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def discard(path: Path) -> None:
    """Remove by rename first, so that no run ever finds half a folder."""
    with contextlib.suppress(FileNotFoundError):
        if path.is_dir():
            path = path.rename(_free_name(path))
        remove(path)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(value: object) -> str:
    """The sha256 of anything that JSON can hold, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def folder_digest(folder: Path) -> str:
    """Of the names and content of all files and links in a folder, to notice damage later."""
    states = {}
    for parent, folders, names in os.walk(folder):
        for name in folders + names:
            path = Path(parent, name)
            states[str(path.relative_to(folder))] = file_state(path)
    return digest(states)


def file_state(path: Path) -> str | None:
    """All that git would record of a file or link. None for anything else."""
    if path.is_symlink():
        return f"link {os.readlink(path)}"
    if not path.is_file():
        return None
    kind = "program" if path.stat().st_mode & 0o100 else "file"
    return f"{kind} {sha256(path)}"


def decode(data: bytes, errors: str = "strict", newline: str | None = None) -> str:
    """Bytes into text, as `json` does it: UTF-8, or the UTF-16 that PowerShell writes.

    A byte order mark is dropped. `errors` and `newline` are those of `open`.
    """
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors, newline).read()


def read_bytes(path: Path, max_bytes: int) -> bytes:
    """A user's file. Its size is not asked for, because a pipe or a device has none."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", "Check the path.") from None
    if len(data) > max_bytes:
        cause = f"{path} is over the limit of {max_bytes / 2**20:g} MiB"
        raise InputError(cause, "Check that it is the right file.")
    return data


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """A user's text file, with any line ends."""
    not_text = InputError(f"{path} is not UTF-8 text", "Save it as UTF-8.")
    try:
        text = decode(read_bytes(path, max_bytes))
    except UnicodeError:
        raise not_text from None
    if "\0" in text:
        raise not_text
    return text


def data_folders(name: str, project: Path) -> list[Path]:
    """Where `recipes`, `builders` or `constraints` are: the user's folder first, then ours."""
    package = Path(__file__).parent
    installed = package / "data" / name
    shipped = installed if installed.is_dir() else package.parent / name
    return [folder for folder in dict.fromkeys([project / name, shipped]) if folder.is_dir()]


def data_file(folder: str, name: str, project: Path) -> Path | None:
    """The user's file of that name, else ours."""
    for each in data_folders(folder, project):
        if (each / name).is_file():
            return each / name
    return None
