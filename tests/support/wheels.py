"""Toy wheels, written without the code under test."""

import base64
import hashlib
import zipfile

from packaging.tags import parse_tag

from wheelfactory.files import sha256
from wheelfactory.spec.builds.provenance import Provenance, SourceRecord
from wheelfactory.spec.targets.target import Target
from wheelfactory.wheels.attestation.report import CHECKS, SMOKE_TEST, Check, Report
from wheelfactory.wheels.attestation.statement import write_statement


def make_provenance(package="toy", **fields):
    defaults = {
        "digest": "3f9a71" + "0" * 58,
        "label_template": "",
        "source": SourceRecord(
            kind="git",
            location="https://example.invalid/toy.git",
            commit="abc1234" + "0" * 33,
            commit_time=1768383000,
        ),
        "target": Target(python="3.12"),
    }
    return Provenance(package=package, **{**defaults, **fields})


def make_wheel(
    folder,
    name="toy",
    version="1.0",
    files=None,
    *,
    provenance=None,
    verified=True,
    gpu_passed=False,
    tag="py3-none-any",
    build_tag="",
    requires=(),
    metadata="",
):
    """Write a valid wheel. `files` maps paths to text or bytes; `metadata` is more header lines.

    With `verified`, a passing statement is put beside it, though no check was run.
    """
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    members = {f"{module}/__init__.py": f"VERSION = {version!r}\n"} if files is None else {**files}
    members[f"{info}/METADATA"] = (
        f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + "".join(f"Requires-Dist: {each}\n" for each in requires)
        + metadata
    )
    members[f"{info}/WHEEL"] = (
        f"Wheel-Version: 1.0\nGenerator: toy\nRoot-Is-Purelib: {str(tag.endswith('any')).lower()}\n"
        + (f"Build: {build_tag}\n" if build_tag else "")
        + "".join(sorted(f"Tag: {each}\n" for each in parse_tag(tag)))
    )
    if provenance:
        members[f"{info}/wheelfactory.json"] = provenance.model_dump_json()
    path = folder / ("-".join(filter(None, [module, version, build_tag, tag])) + ".whl")
    write_zip(path, with_record(members))
    if verified:
        write_statement(path, passing_report(path, gpu_passed))
    return path


def passing_report(path, gpu_passed=False):
    ran = [name for name in CHECKS if gpu_passed or name != SMOKE_TEST]
    checks = [Check(name=name, status="passed" if name in ran else "not run") for name in CHECKS]
    return Report(wheel=path.name, sha256=sha256(path), checks=checks)


def with_record(members):
    """The members as bytes, and a RECORD that is true of them."""
    record = next(name for name in members if name.endswith("/WHEEL"))[:-5] + "RECORD"
    members = {name: as_bytes(data) for name, data in members.items() if name != record}
    lines = []
    for name, data in members.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        quoted = '"' + name.replace('"', '""') + '"'
        lines.append(f"{quoted},sha256={digest},{len(data)}\n")
    return {**members, record: as_bytes("".join(lines) + f"{record},,\n")}


def as_bytes(data):
    return data.encode() if isinstance(data, str) else data


def write_zip(path, members, *, time=(2020, 1, 1, 0, 0, 0), mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            info = zipfile.ZipInfo(name, time)
            info.external_attr = (0o100000 | mode) << 16
            archive.writestr(info, data, zipfile.ZIP_DEFLATED)
    return path


def read_zip(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}
