import errno
import os
from pathlib import Path

import pytest

from wheelfactory import files
from wheelfactory.errors import InputError
from wheelfactory.spec.manifest import load_manifest


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_text_reads_the_same_however_it_was_saved(tmp_path, encoding, line_end):
    mark = "\ufeff" if encoding == "utf-16-be" else ""
    (path := tmp_path / "a.txt").write_bytes(f"{mark}# é{line_end}b{line_end}".encode(encoding))
    assert files.read_text(path) == "# é\nb\n"


@pytest.mark.parametrize("data", [b"caf\xe9\n", b"ELF\1\0\0\0"])
def test_what_is_no_text_is_refused(tmp_path, data):
    (path := tmp_path / "a.txt").write_bytes(data)
    with pytest.raises(InputError, match="not UTF-8"):
        files.read_text(path)


def test_a_file_without_end_is_refused(tmp_path):
    with pytest.raises(InputError, match="limit of 32 MiB"):
        files.read_text(Path("/dev/zero"))
    (path := tmp_path / "manifest.toml").touch()
    os.truncate(path, 6 * 2**30)
    with pytest.raises(InputError, match="limit of 1 MiB"):
        load_manifest(path)


TOO_MUCH = {
    "arrays": ("a = " + "[" * 5000 + "]" * 5000, "64 levels"),
    "tables": ("a = " + "{a=" * 100 + "1" + "}" * 100, "64 levels"),
    "dots": ("a" + ".a" * 40_000 + " = 1", "64 levels"),
    "quoted dots": ("[a" + ' . \'a\' . "\\""' * 20_000 + "]", "64 levels"),
    "digits": ("format = " + "9" * 5000, "64 bits"),
    "hex digits": ("format = 0x" + "f" * 5000, "64 bits"),
    "quoted digits": (f"format = '{'9' * 5000}'", "format"),
    "value": (f"conda-date = '{'x' * 900_000}'", "conda-date"),
    "key": (f"{'k' * 900_000} = 1", "unknown key"),
    "key twice": (f"[{'k' * 400_000}]\n" * 2, "not valid TOML"),
}


@pytest.mark.parametrize(("text", "message"), TOO_MUCH.values(), ids=TOO_MUCH)
def test_toml_past_a_limit_gets_a_short_refusal(tmp_path, text, message):
    (path := tmp_path / "manifest.toml").write_text(text)
    with pytest.raises(InputError, match=message) as error:
        load_manifest(path)
    assert str(path) in error.value.cause and len(str(error.value)) < 600


def test_a_failed_write_names_the_file_and_leaves_the_old_one(tmp_path):
    files.write(path := tmp_path / "a.txt", "old")
    with pytest.raises(OSError, match=str(path)) as error, files.atomic(path):
        Path("/dev/full").write_text("new")
    assert error.value.errno == errno.ENOSPC
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
