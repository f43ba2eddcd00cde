"""Files that appear whole or not at all, hashes, and the text files that users write."""

import codecs
import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from wheelfactory.errors import InputError


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a free name beside `path`. The file or folder made there is renamed on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.urandom(6).hex()}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        remove(partial)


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


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(value: object) -> str:
    """The sha256 of anything that JSON can hold, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def read_text(path: Path) -> str:
    """Read a user's file: UTF-8, or UTF-16 with a byte order mark, with any line ends."""
    try:
        data = path.read_bytes()
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", "Check the path.") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text", "Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def data_folders(name: str, project: Path) -> list[Path]:
    """Where `recipes`, `builders` or `constraints` are: the user's folder first, then ours."""
    package = Path(__file__).parent
    installed = package / "data" / name
    shipped = installed if installed.is_dir() else package.parent / name
    return [folder for folder in dict.fromkeys([project / name, shipped]) if folder.is_dir()]


def data_file(folder: str, name: str, project: Path) -> Path | None:
    """The user's file of that name, else ours."""
    return next(filter(Path.is_file, (each / name for each in data_folders(folder, project))), None)
