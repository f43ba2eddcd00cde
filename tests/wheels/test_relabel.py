import email
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.version import Version
from wheel.wheelfile import WheelFile

from tests.support.wheels import make_wheel, read_zip, with_record
from wheelfactory.spec.targets.archs import Arch, parse_archs
from wheelfactory.spec.targets.label import DEFAULT_TEMPLATE, Label, make_label
from wheelfactory.spec.targets.target import Framework, Target
from wheelfactory.wheels.finishing.relabel import relabel, set_header
from wheelfactory.wheels.reading import zipwriter
from wheelfactory.wheels.reading.archive import read_wheel

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)
hexes = st.text("0123456789abcdef", min_size=40, max_size=40)
targets = st.builds(
    Target,
    python=st.just("3.12"),
    cuda=st.sampled_from([None, "12.8", "13.0"]),
    frameworks=st.sampled_from([(), (Framework(name="torch", version="2.10.0a0+b4e4ee81d3"),)]),
)
labels = st.builds(
    make_label,
    st.sampled_from([DEFAULT_TEMPLATE, "", "{cuda}-{commit}"]),
    targets,
    hexes,
    commit=st.none() | hexes,
    commit_time=st.integers(0, 2**32),
    revision=st.integers(0, 20),
    dirty=st.booleans(),
)
paths = st.text('ab ,"é+.', min_size=1, max_size=6).map("toy/{}x".format)
archs = st.builds(Arch, st.integers(30, 129), st.sampled_from(["", "a", "f"]), st.booleans())


def validated(path):
    """The members, as the `wheel` project reads them: it checks each against RECORD."""
    with WheelFile(path) as file:
        return {name: file.read(name) for name in file.namelist()}


def packed(path, name):
    with zipfile.ZipFile(path) as file:
        info = file.getinfo(name)
    return info.compress_type, info.compress_size


@seeded
@given(labels, labels, st.dictionaries(paths, st.binary(max_size=300), max_size=4))
def test_relabelling_keeps_the_files_and_forgets_the_old_label(first, second, files):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        raw = read_wheel(make_wheel(folder, "Toy-Pkg", "1.0+old", files))
        once = relabel(raw, folder / "once", second)
        twice = relabel(read_wheel(relabel(raw, folder / "a", first)), folder / "twice", second)
        assert (once.name, once.read_bytes()) == (twice.name, twice.read_bytes())
        assert files.items() <= validated(once).items()
        wheel = read_wheel(once)
    assert str(wheel.version) == wheel.metadata["Version"] == f"1.0+{second.local}".rstrip("+")
    assert wheel.dist_info == f"toy_pkg-{wheel.version}.dist-info"
    assert wheel.build_tag == wheel.wheel_file.get("Build", "") == second.build_tag


@seeded
@given(targets, hexes, hexes, st.integers(0, 2**32), st.integers(1, 10**6), st.integers(0, 20))
def test_a_later_commit_or_revision_sorts_higher(target, a, b, time, later, revision):
    def version(digest, commit, time, revision):
        facts = {"commit": commit, "commit_time": time, "revision": revision}
        return Version("1+" + make_label(DEFAULT_TEMPLATE, target, digest, **facts).local)

    assert version(a, a, time, revision) < version(b, b, time + later, 0)
    assert version(a, a, time, revision) < version(b, a, time, revision + 1)


@seeded
@given(st.lists(archs, max_size=6), st.sampled_from(",; "), st.randoms(use_true_random=False))
def test_architecture_lists_ignore_spelling_order_and_repeats(listed, separator, dice):
    spellings = [dice.choice([a.dotted, f"sm_{a.name}"]) + "+ptx" * a.ptx for a in listed * 2]
    dice.shuffle(spellings)
    parsed = parse_archs(separator.join(spellings))
    assert parsed == parse_archs(map(str, listed)) == parse_archs(map(str, parsed))
    assert {(a.number, a.suffix) for a in parsed} == {(a.number, a.suffix) for a in listed}


def test_members_are_copied_as_they_were_compressed(tmp_path):
    raw = make_wheel(tmp_path)
    members = with_record(
        {**read_zip(raw), "toy/fast": b"abc 123 " * 9999, "toy/plain": b"0" * 999}
    )
    with zipfile.ZipFile(raw, "w") as file:
        for name, data in members.items():
            file.writestr(name, data, zipfile.ZIP_STORED if "plain" in name else 8, 1)
    new = relabel(read_wheel(raw), tmp_path / "out", Label("x"))
    assert all(packed(new, name) == packed(raw, name) for name in ("toy/fast", "toy/plain"))


def test_the_data_folder_is_renamed_and_signatures_are_dropped(tmp_path):
    files = {"toy-1.0.data/scripts/run": "#!python\n", "toy-1.0.dist-info/RECORD.jws": "old"}
    new = relabel(read_wheel(make_wheel(tmp_path, files=files)), tmp_path, Label("x"))
    assert [name for name in validated(new) if not name.endswith(("METADATA", "WHEEL"))] == [
        "toy-1.0+x.data/scripts/run",
        "toy-1.0+x.dist-info/RECORD",
    ]


def test_a_replaced_member_of_many_blocks_reads_back(tmp_path):
    content = os.urandom(2**16) * 150
    changes = {"toy/__init__.py": b"", "toy/big": content}
    new = relabel(read_wheel(make_wheel(tmp_path)), tmp_path, Label("x"), changes=changes)
    assert changes.items() <= validated(new).items()


@pytest.mark.parametrize("end", [b"\n", b"\r\n"])
def test_only_the_header_changes_and_never_the_description(end):
    lines = [b"Name: a", b"License: x", b"  Version: 7", b"version: 1", b"", b"Version: 2 \xc3\xa9"]
    message = email.message_from_bytes(new := set_header(end.join(lines), "Version", ["3"]))
    assert message.get_all("Version") == ["3"]
    assert new == end.join(lines).replace(b"version: 1" + end, b"Version: 3\n")


@pytest.mark.slow
def test_zip64_is_read_by_wheel_pip_and_uv(tmp_path, monkeypatch):
    files = {"toy/__init__.py": "", "toy/a": os.urandom(3000), "toy/b": "b"}
    monkeypatch.setattr(zipwriter, "ZIP64_SIZE", 2000)
    raw = read_wheel(make_wheel(tmp_path, files=files))
    first = relabel(raw, tmp_path, Label("a"), changes={"toy/c": b"c" * 3000})
    new = relabel(read_wheel(first), tmp_path, Label("b"))
    assert b"PK\6\6" in new.read_bytes()
    assert validated(new)["toy/a"] == files["toy/a"]
    installers = {
        "pip": [sys.executable, "-m", "pip", "install", "--disable-pip-version-check"],
        "uv": ["uv", "pip", "install", "--no-cache", "--python", sys.executable],
    }
    for name, argv in installers.items():
        subprocess.run([*argv, "--no-index", "--target", tmp_path / name, new], check=True)
        assert (tmp_path / name / "toy/c").read_bytes() == b"c" * 3000


@pytest.mark.slow
def test_more_members_than_a_plain_zip_can_count(tmp_path):
    raw = make_wheel(tmp_path, files={f"toy/{number}": "" for number in range(2**16)})
    assert len(read_wheel(relabel(read_wheel(raw), tmp_path, Label("x"))).members) == 2**16 + 3
