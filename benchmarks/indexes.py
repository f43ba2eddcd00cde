"""Publishing to a large static index, serving many installs at once, and a 1 GB upload."""

import hashlib
import os
import statistics
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from benchmarks.measure import Row, Run, Sample, timed
from tests.support import index_servers
from tests.support.publishing import built, index_at
from tests.support.wheels import passing_report
from wheelfactory import files
from wheelfactory.cache import Cache
from wheelfactory.indexes import catalog, pages
from wheelfactory.indexes.publish import publish
from wheelfactory.wheels.statement import write_statement

PUBLISH = [sys.executable, "-m", "wheelfactory", "publish"]
REPEATS = 5
INSTALLS = 50


def rows(run: Run) -> list[Row]:
    return [growth(run, 100), growth(run, 1), concurrent_installs(run), large_upload(run)]


def growth(run: Run, projects: int) -> Row:
    """The whole command, as the median of several. One project is the worst case: one page."""

    def add_one(size: int, log: Path) -> Sample:
        with scratch(run) as name:
            folder = Path(name)
            fill(folder, min(projects, size // 100), size)
            new = [built(folder, "toy0", day=day) for day in range(1, REPEATS + 1)]
            samples = [timed([*PUBLISH, each, "--to", folder / "index"], log) for each in new]
        seconds = statistics.median(each.seconds for each in samples)
        return Sample(seconds, samples[-1].peak_mb, max(each.exit_code for each in samples))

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


def fill(folder: Path, projects: int, size: int) -> None:
    """Publish one wheel of each project, then list placeholders of it under older versions."""
    index = index_at(folder / "index")
    wheels = [built(folder, f"toy{number}") for number in range(projects)]
    for file in (each.file for each in publish(wheels, index, Cache(folder / "cache"))):
        record = index.catalog.record(file.project).copy()
        for number in range(1, size // projects):
            content = f"{file.project} {number}".encode()
            name = file.filename.replace("-1.0+", f"-0.{number}+")
            older = {"filename": name, "sha256": hashlib.sha256(content).hexdigest()}
            record.entries.append({**record.entries[0], **older})
            record.files.append(file._replace(**older))
            files.write(folder / "index" / catalog.key_of(record.files[-1]), content)
        record.put(file)  # An edit, so that the pages are made anew.
        files.write(folder / f"index/catalog/{file.project}.json", record.to_bytes())
        pages.write_pages(index.catalog, file.project, record)


def concurrent_installs(run: Run) -> Row:
    """Each install is a uv of its own, with no cache and no second try."""
    script = (
        'seq "$1" | xargs -P "$1" -I N uv pip install --no-cache --no-config --python "$2" '
        '--default-index "$3simple/" --target "$4/N" toy'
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
                argv = ["sh", "-c", script, "sh", INSTALLS, sys.executable, url, folder / "sites"]
                took = timed(argv, log, {"UV_HTTP_RETRIES": "0"})
            done = len(list(folder.glob("sites/*/toy/data")))
        return Sample(took.seconds, took.peak_mb, took.exit_code, {"installed": done})

    peer = run.sample("installs-http-server", lambda log: install(False, log), may_fail=True)
    ours = run.sample("installs-serve", lambda log: install(True, log), may_fail=True)
    return Row(
        f"{INSTALLS} installs at once of a 14 MB wheel, from `serve`",
        "python -m http.server",
        peer.seconds,
        ours.seconds,
        f"all {INSTALLS} succeed",
        ours.counts["installed"] == INSTALLS,
        f"{ours.counts['installed']} succeeded; the peer's: {peer.counts['installed']}",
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
