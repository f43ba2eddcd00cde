"""Give a wheel another label, tags or requirements, without recompressing what stays the same."""

import io
import re
import zipfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, cast

from packaging.tags import parse_tag
from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version

from wheelfactory import files
from wheelfactory.errors import InputError
from wheelfactory.spec.targets.label import Label
from wheelfactory.spec.targets.wheel_name import WheelName
from wheelfactory.wheels.reading.archive import Wheel, open_zip
from wheelfactory.wheels.reading.record import (
    ABSENT,
    UNLISTED,
    RecordLine,
    format_record,
    measure,
    read_record,
)
from wheelfactory.wheels.reading.zipwriter import ZipWriter, is_executable

Content = bytes | Path


def relabel(
    wheel: Wheel,
    out_dir: Path,
    label: Label,
    *,
    platform: str | None = None,
    requirements: Sequence[str] | None = None,
    changes: Mapping[str, Content | None] | None = None,
    executables: Collection[str] = (),
    compress: bool = False,
) -> Path:
    """Write the wheel anew. `changes` adds, replaces or, with None, removes members.

    They go by their old names, as do the `executables`, which get that mode whatever they had.
    With `compress`, members that were stored without compression are compressed.
    """
    version = labelled_version(wheel, label)
    stem = f"{_project(wheel).replace('-', '_')}-{version}"
    tags = _tags(wheel, platform)
    contents: dict[str, Content | None] = {
        **(changes or {}),
        f"{wheel.dist_info}/METADATA": _metadata(wheel, version, requirements),
        f"{wheel.dist_info}/WHEEL": _wheel_file(wheel, tags, label),
    }
    path = out_dir / ("-".join(filter(None, [stem, label.build_tag, tags])) + ".whl")
    with files.atomic(path) as partial, partial.open("wb") as file:
        _write(wheel, ZipWriter(file), stem, contents, executables, compress)
    return path


def set_header(document: bytes, name: str, values: Sequence[str]) -> bytes:
    """Replace a field of METADATA or WHEEL where it stands. Every other byte is kept."""
    blank_line = re.search(rb"(?<=\n)\r?\n", document)
    split = blank_line.start() if blank_line else len(document)
    head, body = document[:split].removesuffix(b"\n") + b"\n", document[split:]
    field = re.compile(rb"(?im)^%s:.*\n(?:[ \t].*\n)*" % re.escape(name.encode()))
    at = first.start() if (first := field.search(head)) else len(head)
    lines = "".join(f"{name}: {' '.join(value.split())}\n" for value in values).encode()
    return head[:at] + lines + field.sub(b"", head[at:]) + body


def labelled_version(wheel: Wheel, label: Label) -> Version:
    stated = wheel.metadata.get("Version", "").strip()
    try:
        return Version("+".join(filter(None, [Version(stated).public, label.local])))
    except InvalidVersion:
        raise InputError(
            f"{wheel.path.name}: {stated!r} with the label {label.local!r} is not a version",
            "Correct the package's version, or the label.",
        ) from None


def _project(wheel: Wheel) -> str:
    """Return the project's name from METADATA, since a file is easily renamed."""
    stated = wheel.metadata.get("Name", "").strip()
    try:
        return canonicalize_name(stated, validate=True)
    except InvalidName:
        cause = f"{wheel.path.name}: {stated!r} is not a project's name"
        raise InputError(cause, "Correct the package's name.") from None


def _tags(wheel: Wheel, platform: str | None) -> str:
    *_, python, abi, old_platform = WheelName.split(wheel.path.name)
    return f"{python}-{abi}-{platform or old_platform}"


def _metadata(wheel: Wheel, version: Version, requirements: Sequence[str] | None) -> bytes:
    document = set_header(wheel.metadata_bytes, "Version", [str(version)])
    if requirements is None:
        return document
    if wheel.metadata.get("Metadata-Version") in ("1.0", "1.1"):  # They have no Requires-Dist.
        document = set_header(document, "Metadata-Version", ["2.1"])
    return set_header(document, "Requires-Dist", requirements)


def _wheel_file(wheel: Wheel, tags: str, label: Label) -> bytes:
    document = set_header(wheel.wheel_bytes, "Tag", sorted(map(str, parse_tag(tags))))
    return set_header(document, "Build", [label.build_tag] if label.build_tag else [])


def _new_names(wheel: Wheel, stem: str, changes: Mapping[str, Content | None]) -> dict[str, str]:
    """Map new names to old, in the order of writing: sorted, and the metadata last."""
    dropped = {f"{wheel.dist_info}/{name}" for name in UNLISTED}
    dropped |= {name for name, content in changes.items() if content is None}
    names: dict[str, str] = {}
    for old in sorted({*wheel.members, *changes} - dropped):
        new = re.sub(r"^[^/]+(?=\.(data|dist-info)/)", stem, old)
        if names.setdefault(new, old) != old:
            raise InputError(f"{wheel.path} holds both {old} and {names[new]}", "Remove one.")
    order = sorted(names, key=lambda name: (name.startswith(f"{stem}.dist-info/"), name))
    return {new: names[new] for new in order}


def _write(
    wheel: Wheel,
    writer: ZipWriter,
    stem: str,
    contents: Mapping[str, Content | None],
    executables: Collection[str],
    compress: bool,
) -> None:
    lines = {}
    with open_zip(wheel.path) as archive, wheel.path.open("rb") as source:
        recorded = read_record(archive, wheel.dist_info)
        infos = {info.filename: info for info in archive.infolist()}
        for new, old in _new_names(wheel, stem, contents).items():
            executable = old in executables or (old in infos and is_executable(infos[old]))
            if (content := contents.get(old)) is not None:
                lines[new] = _add(writer, new, content, executable)
                continue
            info = infos[old]
            is_stored = info.compress_type == zipfile.ZIP_STORED
            if (compress and is_stored) or executable != is_executable(info):
                with archive.open(info) as member:
                    writer.add(new, cast(BinaryIO, member), info.file_size, executable)
            else:
                writer.copy(new, source, info)
            # A hash that was wrong stays wrong, for verification to find.
            stated = recorded.get(old, ABSENT).hash or measure(archive, old).hash
            lines[new] = RecordLine(stated, str(info.file_size))
    record = f"{stem}.dist-info/RECORD"
    _add(writer, record, format_record({**lines, record: ABSENT}), executable=False)
    writer.close()


def _add(writer: ZipWriter, name: str, content: Content, executable: bool) -> RecordLine:
    size = len(content) if isinstance(content, bytes) else content.stat().st_size
    with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as source:
        return RecordLine(writer.add(name, source, size, executable), str(size))
