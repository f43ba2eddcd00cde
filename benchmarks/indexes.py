"""A large static index, serving many installs at once, and a 1 GB upload."""

import hashlib
import itertools
import os
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path

from uv import find_uv_bin

from benchmarks.measure import ROUNDS, Row, Run, Sample, timed
from tests.support import index_servers
from tests.support.publishing import FIRST_DAY, built, index_at
from tests.support.showcase import tag
from tests.support.wheels import passing_report
from wheelfactory import files
from wheelfactory.cache import Cache
from wheelfactory.indexes import IndexFile
from wheelfactory.indexes.operations.publish import publish
from wheelfactory.indexes.static import catalog, pages, sidecars
from wheelfactory.indexes.static.landing.writer import write_landing
from wheelfactory.spec.targets.label import DEFAULT_TEMPLATE, make_label
from wheelfactory.wheels.attestation.statement import write_statement

WHEELFACTORY = [sys.executable, "-m", "wheelfactory"]
PUBLISH = [*WHEELFACTORY, "publish"]
REPEATS = 5
INSTALLS = 50
LARGE = 30_000
# Twenty targets, as a team's matrix has them.
FRAMEWORKS = [("12.6", "2.8.0"), ("12.8", "2.9.1"), ("12.8", "2.10.0"), ("13.0", "2.11.0")]
PYTHONS = ["310", "311", "312", "313", "314"]
USUAL = (("13.0", "2.11.0"), "312")


def rows(run: Run) -> list[Row]:
    return [growth(run, 100), growth(run, 1), large_upload(run)]


def growth(run: Run, projects: int) -> Row:
    """The whole command, as the median of several. One project is the worst case: one page."""

    def add_one(size: int, log: Path) -> Sample:
        with scratch(run) as name:
            folder = Path(name)
            fill(folder, min(projects, size // 100), size)
            new = [built(folder, "toy0", day=day) for day in range(1, REPEATS + 1)]
            return median([timed([*PUBLISH, each, "--to", folder / "index"], log) for each in new])

    small, large = (
        run.sample(f"index-{size}-in-{projects}", lambda log, size=size: add_one(size, log))
        for size in (100, 10_000)
    )
    return Row(
        f"Add a wheel to an index of 10,000, in {projects} project{'s' * (projects > 1)}",
        "an index of 100",
        small.seconds,
        large.seconds,
        "at most 2 times as long",
        large.seconds <= 2 * small.seconds,
    )


def pin_and_prune(run: Run) -> list[Row]:
    """The whole commands. All wheels are of one project, which is the worst case."""

    def measure(commands: Sequence[Sequence[str]], parent: Path, log: Path) -> Sample:
        """Each command gets the index as its last word."""
        with tempfile.TemporaryDirectory(dir=parent) as name:
            fill(Path(name), 1, LARGE)
            return median([timed([*words, Path(name, "index")], log) for words in commands])

    def seconds(name: str, *commands: Sequence[str], parent: Path = run.folder) -> float:
        return run.sample(f"index-{name}", partial(measure, commands, parent)).seconds

    def row(work: str, took: float, limit: int, note: str = "") -> Row:
        work = f"{work}, among {LARGE:,} wheels"
        return Row(work, "", None, took, f"at most {limit} s", took <= limit, note)

    def prune(keep: int) -> list[str]:
        return [*WHEELFACTORY, "prune", "--yes", f"--keep={keep}"]

    run.folder.mkdir(parents=True, exist_ok=True)
    pin = ["pin", "toy0", "--python=3.12", "--cuda=13.0", "--torch=2.11", "--platform=x86_64"]
    pin.append("--index")
    nights = LARGE // (len(FRAMEWORKS) * len(PYTHONS))
    night_by_night = [prune(nights - 1 - number) for number in range(ROUNDS)]
    note = f"median of {ROUNDS}"
    pinning = row("`pin`", seconds("pin", *[[*WHEELFACTORY, *pin]] * ROUNDS), 2, note)
    most = row("`prune` all but a week", seconds("prune-most", prune(7)), 5)
    in_memory = seconds("prune-most-tmpfs", prune(7), parent=Path("/dev/shm"))
    by_rm = seconds("rm", ["sh", "-c", 'rm -r "$0/files"'])
    return [
        pinning,
        row("`prune` the oldest night", seconds("prune-night", *night_by_night), 5, note),
        replace(most, peer="`rm -r` of the wheels", peer_seconds=by_rm),
        row("`prune` all but a week, on tmpfs", in_memory, 5),
    ]


def median(samples: Sequence[Sample]) -> Sample:
    """A failed run, if there is one."""
    in_order = sorted(samples, key=lambda each: each.seconds)
    return next((each for each in samples if each.exit_code), in_order[len(samples) // 2])


def fill(folder: Path, projects: int, size: int) -> None:
    """Publish each project for each target, then list placeholders for the nights before."""
    index = index_at(folder / "index")
    targets = list(itertools.product(FRAMEWORKS, PYTHONS)) if size == LARGE else [USUAL]
    for number in range(projects):
        wheels = [
            built(folder, f"toy{number}", cuda=cuda, torch=torch, tag=tag(python))
            for (cuda, torch), python in targets
        ]
        newest = [each.file for each in publish(wheels, index, Cache(folder / "cache"))]
        project = newest[0].project
        record = index.catalog.record(project).copy()
        for night, file in itertools.product(range(1, size // projects // len(newest)), newest):
            older = nights_before(file, night)
            record.put(older)
            wheel = folder / "index" / catalog.key_of(older)
            wheel.parent.mkdir()
            for suffix in ("", *sidecars.SUFFIXES):
                Path(f"{wheel}{suffix}").write_bytes(b"placeholder")
            # `prune` reads this one, to tell how each wheel was built.
            provenance = folder / "index" / (catalog.key_of(file) + sidecars.PROVENANCE)
            Path(f"{wheel}{sidecars.PROVENANCE}").write_bytes(provenance.read_bytes())
        files.write(folder / f"index/catalog/{project}.json", record.to_bytes())
        pages.write_pages(index.catalog, project, record)
        write_landing(index.catalog, project, record)
    os.sync()  # Else the command that is timed would pay for these writes.


def nights_before(file: IndexFile, nights: int) -> IndexFile:
    assert file.target
    commit = hashlib.sha1(str(nights).encode()).hexdigest()
    when = FIRST_DAY - nights * 86400
    digest = hashlib.sha256(f"{commit} {file.channel}".encode()).hexdigest()
    label = make_label(DEFAULT_TEMPLATE, file.target, digest, commit=commit, commit_time=when)
    name = file.filename.replace(file.version, f"1.0+{label.local}")
    sha256 = hashlib.sha256(name.encode()).hexdigest()
    source = {"commit": commit, "commit_time": when, "digest": digest}
    return file._replace(filename=name, sha256=sha256, **source)


def concurrent_installs(run: Run) -> Row:
    """Each install is a uv of its own, with no cache and no second try."""
    script = (
        'seq "$1" | xargs -P "$1" -I @ "$5" pip install --no-cache --no-config --python "$2" '
        '--default-index "$3simple/" --target "$4/@" toy'
    )

    def install(ours: bool, log: Path) -> Sample:
        with scratch(run) as name:
            folder, port = Path(name), index_servers.free_port()
            wheel = built(folder, files={"toy/data": os.urandom(14 * 10**6)})
            publish([wheel], index_at(folder / "index"), Cache(folder / "cache"))
            peer = ["http.server", port, "--bind=127.0.0.1", "--directory", folder / "index"]
            words = ["wheelfactory", "serve", folder / "index", "--port", port] if ours else peer
            url = f"http://127.0.0.1:{port}/"
            with index_servers.running([sys.executable, "-m", *words], url, folder / "server.log"):
                given = [INSTALLS, sys.executable, url, folder / "sites", find_uv_bin()]
                took = timed(["sh", "-c", script, "sh", *given], log, {"UV_HTTP_RETRIES": "0"})
            done = len(list(folder.glob("sites/*/toy/data")))
        return Sample(took.seconds, took.peak_mb, took.exit_code, {"installed": done})

    peers, ours = [], []
    for turn in range(3):
        peers.append(run.sample(f"installs-http-server-{turn}", partial(install, False), True))
        ours.append(run.sample(f"installs-serve-{turn}", partial(install, True), True))
    fewest, peers_fewest = (min(each.counts["installed"] for each in s) for s in (ours, peers))
    peer_seconds, our_seconds = median(peers).seconds, median(ours).seconds
    return Row(
        f"{INSTALLS} installs at once of a 14 MB wheel, from `serve`",
        "python -m http.server",
        peer_seconds,
        our_seconds,
        f"at least as fast, and all {INSTALLS} succeed",
        fewest == INSTALLS and our_seconds <= peer_seconds,
        f"{fewest} succeeded; the peer's: {peers_fewest}",
    )


def large_upload(run: Run) -> Row:
    login = {"TWINE_USERNAME": index_servers.USER, "TWINE_PASSWORD": index_servers.PASSWORD}

    def upload(command: Sequence[str], megabytes: int, log: Path) -> Sample:
        with scratch(run) as name:
            wheel = heavy_wheel(Path(name), megabytes)
            with index_servers.pypiserver(Path(name, "server"), Cache(run.folder / "cache")) as url:
                return timed([*command, url, wheel], log, login)

    twine = [sys.executable, "-m", "twine", "upload", "--non-interactive", "--repository-url"]
    peer = run.sample("upload-twine", lambda log: upload(twine, 1000, log))
    small = run.sample("upload-small", lambda log: upload([*PUBLISH, "--to"], 1, log))
    ours = run.sample("upload-large", lambda log: upload([*PUBLISH, "--to"], 1000, log))
    return Row(
        "Upload a 1 GB wheel to pypiserver (we also confirm its hash)",
        "twine upload",
        peer.seconds,
        ours.seconds,
        "memory within 1.5 times that for 1 MB",
        ours.peak_mb <= 1.5 * small.peak_mb,
        f"{ours.peak_mb:.0f} MB at the peak; {small.peak_mb:.0f} MB for a 1 MB wheel",
    )


def heavy_wheel(folder: Path, megabytes: int) -> Path:
    wheel, block = built(folder), os.urandom(10**6)
    with zipfile.ZipFile(wheel, "a") as archive, archive.open("toy/data", "w") as member:
        for _ in range(megabytes):
            member.write(block)
    write_statement(wheel, passing_report(wheel))
    return wheel


def scratch(run: Run) -> AbstractContextManager[str]:
    run.folder.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(dir=run.folder)
