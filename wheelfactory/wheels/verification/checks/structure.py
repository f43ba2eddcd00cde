"""Check 1: the file name, METADATA, WHEEL, folders and RECORD agree, and the tools accept them."""

import csv
import html
import os
import site
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name, canonicalize_version

from wheelfactory import process
from wheelfactory.environments.uv import program as uv_program
from wheelfactory.spec.targets.label import digest_word
from wheelfactory.wheels.attestation.report import Check, CheckFinding, fault, judged, listing
from wheelfactory.wheels.reading.archive import Wheel
from wheelfactory.wheels.reading.infer import accepts_python
from wheelfactory.wheels.reading.record import UNLISTED, RecordLine, read_record
from wheelfactory.wheels.verification.subject import Subject

if TYPE_CHECKING:
    from wheel.wheelfile import WheelFile

ADOPT = "Run `wheelfactory adopt` on it, which rewrites them all together."
SCHEMES = ("purelib", "platlib", "headers", "scripts", "data")


def check(subject: Subject, folder: Path) -> Check:
    wheel = subject.wheel
    found = [*_names(wheel), *_wheel_file(wheel), *unreadable_requirements(wheel), *_label(wheel)]
    if not found:  # Otherwise the tools would only say the same, less clearly.
        with ThreadPoolExecutor(1) as pool:
            record = pool.submit(lambda: list(_record(wheel)))
            found = [*_tools(subject, folder), *record.result()]
    return judged("structure", found, f"{len(wheel.members)} members")


def unreadable_requirements(wheel: Wheel) -> Iterator[CheckFinding]:
    for line in wheel.metadata.get_all("Requires-Dist", []):
        try:
            Requirement(line)
        except InvalidRequirement:
            what = f"the requirement {line!r} cannot be parsed"
            yield fault(what, "a mistake in the package's metadata", "Patch it, and build again.")


def _names(wheel: Wheel) -> Iterator[CheckFinding]:
    stated = {"METADATA": (wheel.metadata.get("Name", ""), wheel.metadata.get("Version", ""))}
    tops = {member.split("/")[0] for member in wheel.members if "/" in member}
    for top in sorted(top for top in tops if top.endswith((".dist-info", ".data"))):
        stated[f"the folder {top}"] = top.rpartition(".")[0].rpartition("-")[::2]
    for where, (name, version) in stated.items():
        spelled = canonicalize_version(version, strip_trailing_zero=False)
        if (canonicalize_name(name), spelled) != (wheel.name, str(wheel.version)):
            what = f"it is named {wheel.name} {wheel.version}, but {where} says {name} {version}"
            yield fault(what, "it was renamed; pip rejects such a wheel from an index", ADOPT)
    for top, scheme, *rest in (member.split("/") for member in wheel.members if "/" in member):
        if top.endswith(".data") and not (scheme in SCHEMES and rest):
            what = f"{top}/{scheme} is not one of {', '.join(SCHEMES)}"
            yield fault(what, "a fault in the build backend", "Install that file as package data.")


def _wheel_file(wheel: Wheel) -> Iterator[CheckFinding]:
    stated = {tag.strip() for tag in wheel.wheel_file.get_all("Tag", [])}
    if stated != (named := set(map(str, wheel.tags))):
        what = (
            f"the file name has {listing(sorted(named))}, but WHEEL has {listing(sorted(stated))}"
        )
        yield fault(what, "it was renamed", ADOPT)
    if (build := wheel.wheel_file.get("Build", "").strip()) != wheel.build_tag:
        what = f"the file name has the build tag {wheel.build_tag!r}, but WHEEL has {build!r}"
        yield fault(what, "it was renamed", ADOPT)
    if not (version := wheel.wheel_file.get("Wheel-Version", "")).startswith("1."):
        what = f"WHEEL has Wheel-Version {version!r}, and installers read 1.x"
        yield fault(what, "an unusual build backend", "Build it with a released one.")


def _label(wheel: Wheel) -> Iterator[CheckFinding]:
    if not (provenance := wheel.provenance) or "{digest}" not in provenance.label_template:
        return
    if (digest := digest_word(provenance.digest)) not in (wheel.version.local or ""):
        what = f"the version {wheel.version} lacks {digest}, the digest in its provenance"
        yield fault(what, "it was relabelled by another tool", "Build it again.")


def _record(wheel: Wheel) -> Iterator[CheckFinding]:
    from wheel.wheelfile import WheelError, WheelFile

    edited = "the wheel was edited after it was built", "Build it again."
    held = set(wheel.members) - {f"{wheel.dist_info}/{name}" for name in UNLISTED}
    try:
        with WheelFile(wheel.path) as archive:
            lines = read_record(archive, wheel.dist_info)
            listed = {name for name in lines if lines[name].hash and not name.endswith("/")}
            wrong = {name for name in held & listed if not _is_intact(archive, name, lines[name])}
    except (WheelError, ValueError, csv.Error) as error:
        yield fault(f"RECORD cannot be used: {error}", *edited)
        return
    for what, names in {
        "does not list": held - listed,
        "has the wrong hash or size for": wrong,
        "lists what the wheel lacks:": listed - set(wheel.members),
    }.items():
        if names:
            yield fault(f"RECORD {what} {listing(sorted(names))}", *edited)


def _is_intact(archive: "WheelFile", name: str, line: RecordLine) -> bool:
    """Whether a member has its hash, which WheelFile compares at the member's end."""
    from wheel.wheelfile import WheelError

    try:
        with archive.open(name) as member:
            size = sum(map(len, iter(lambda: member.read(2**20), b"")))
    except WheelError:
        return False
    return line.size in ("", str(size))


def _tools(subject: Subject, folder: Path) -> Iterator[CheckFinding]:
    """Run other tools' checks, with none of the user's variables, settings or credentials."""
    env = {"HOME": str(folder), "PATH": os.defpath, "NO_COLOR": "1", "COLUMNS": "200"}
    env |= {key: os.environ[key] for key in ("PYTHONPATH", "LD_LIBRARY_PATH") if key in os.environ}
    env |= {"PYTHONUSERBASE": site.getuserbase(), "PIP_CONFIG_FILE": os.devnull}
    commands = _commands(subject, folder)
    with ThreadPoolExecutor() as pool:
        results = pool.map(
            partial(process.run, cwd=folder, env=env, check=False), commands.values()
        )
    for name, done in zip(commands, results, strict=True):
        if done.returncode:
            said = " ".join((done.stdout + done.stderr).split())[-800:]
            cause = "the package's metadata breaks a packaging standard"
            yield fault(f"{name} rejects it: {said}", cause, "Patch it, and build again.")


def _commands(subject: Subject, folder: Path) -> dict[str, process.Argv]:
    wheel, target = subject.wheel, subject.target
    commands: dict[str, process.Argv] = {
        "twine check": [sys.executable, "-m", "twine", "check", wheel.path.absolute()]
    }
    if not accepts_python(wheel, target.python):  # The platform check says so more clearly.
        return commands
    (folder / "pin.txt").write_text(f"{wheel.name}=={wheel.version}\n")
    others = {canonicalize_name(each.name) for each in wheel.requirements} - {wheel.name}
    common = ["--index-url", _index(wheel, folder), "--python-version", target.python_version]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--dry-run", "--no-cache-dir"]
    pip += ["--disable-pip-version-check", "--only-binary=:all:", "--ignore-requires-python"]
    pip += [
        "--no-deps",
        "--target=unused",
        f"--abi={target.python_tag}",
        *(f"--platform={platform}" for platform in wheel.platforms),
    ]
    uv = [uv_program(), "pip", "compile", "--quiet", "--no-config", "--offline", "--universal"]
    # With --no-deps, uv would not open the wheel.
    (folder / "others.txt").write_text("".join(f"{name}\n" for name in others))
    uv += ["--no-cache", "--python", sys.executable, "--excludes=others.txt"]
    return {**commands, "pip": [*pip, *common, "-r", "pin.txt"], "uv": [*uv, *common, "pin.txt"]}


def _index(wheel: Wheel, folder: Path) -> str:
    page = folder / "simple" / wheel.name / "index.html"
    page.parent.mkdir(parents=True)
    link, name = html.escape(wheel.path.absolute().as_uri()), html.escape(wheel.path.name)
    page.write_text(f'<!DOCTYPE html><html><body><a href="{link}">{name}</a></body></html>')
    return page.parents[1].as_uri()
