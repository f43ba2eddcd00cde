"""Relabelling and verifying a large wheel, and the verdicts on real wheels from PyPI.

Alone: python -m benchmarks.wheels FOLDER. It needs 7 GB of disk there for a moment.
"""

import io
import random
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

from benchmarks.measure import Row, Run, Sample, timed
from wheelfactory.spec.targets.label import Label
from wheelfactory.wheels.finishing.relabel import relabel
from wheelfactory.wheels.reading.archive import read_wheel
from wheelfactory.wheels.reading.record import format_record, read_record
from wheelfactory.wheels.reading.zipwriter import ZipWriter

CORE, VISION = "transformer-engine-cu13==2.21.0", "torchvision==0.26.0"
# The core checks for its metapackage, and loads cuRAND; its metadata requires neither.
BESIDE_CORE = ["--python=3.12", "--with=transformer-engine==2.21.0", "--with=nvidia-curand"]
VERDICTS = {  # The wheel, the flags, and what a refusal must name.
    "torchvision 0.26 beside torch 2.11": (VISION, [], None),
    "torchvision 0.26 beside torch 2.15": (VISION, ["--torch=2.15.0"], "requires torch==2.11.0"),
    "Transformer Engine 2.21's core beside torch 2.11": (
        CORE,
        ["--torch=2.11.0", *BESIDE_CORE],
        "cublasLtGroupedMatrixLayoutInit_internal",
    ),
    "Transformer Engine 2.21's core beside torch 2.15": (
        CORE,
        ["--torch=2.15.0", *BESIDE_CORE],
        None,
    ),
}
RELABEL = """
import pathlib, sys
from wheelfactory.spec.targets.label import Label
from wheelfactory.wheels.reading.archive import read_wheel
from wheelfactory.wheels.finishing.relabel import relabel
relabel(read_wheel(pathlib.Path(sys.argv[1])), pathlib.Path(sys.argv[2]), Label("cu130.torch2.11"))
"""
REPACK = '"$0" -m wheel unpack -d "$2" "$1" && "$0" -m wheel pack -d "$2" "$2"/*/'
VERIFY = [sys.executable, "-m", "wheelfactory", "verify"]


def rows(run: Run) -> list[Row]:
    """The verdicts come first, which also downloads what the timed verification needs."""
    verdicts = [_verdict(run, work, *case) for work, case in VERDICTS.items()]
    return [*_relabel(run), _verify(run), *verdicts]


def _verdict(run: Run, work: str, pin: str, flags: list[str], named: str | None) -> Row:
    def take(log: Path) -> Sample:
        sample = timed([*VERIFY, _download(run, pin), *flags], log)
        return replace(sample, counts={"named": log.read_text().count(named) if named else 0})

    sample = run.sample("verdict-" + "-".join(work.replace("'", "").split()), take, may_fail=True)
    right = sample.exit_code == 1 and sample.counts["named"] > 0 if named else not sample.exit_code
    target = f"refused, with `{named}`" if named else "passes"
    return Row(f"Verify {work}", "", None, sample.seconds, target, right, "downloads included")


def _relabel(run: Run) -> list[Row]:
    def sample(name: str, argv: list[str], wheel: Path) -> Sample:
        return run.sample(name, lambda log: _with_output([*argv, wheel], run, log))

    def tenfold(log: Path) -> Sample:
        huge = _tenfold(_large(run), run.folder / "wheels/tenfold")
        try:
            return _with_output([*relabel, huge], run, log)
        finally:
            huge.unlink()

    relabel = [sys.executable, "-c", RELABEL]
    peer = sample("relabel-peer", ["sh", "-c", REPACK, sys.executable], _large(run))
    ours, huge = sample("relabel", relabel, _large(run)), run.sample("relabel-tenfold", tenfold)
    met = peer.seconds >= 10 * ours.seconds and ours.peak_mb <= 100
    note = f"{ours.peak_mb:.0f} MB of memory, and the peer {peer.peak_mb:.0f} MB"
    return [
        Row(
            "Relabel a wheel of 300 MB",
            "wheel unpack and pack",
            peer.seconds,
            ours.seconds,
            "≥ 10 times faster; ≤ 100 MB",
            met,
            note,
        ),
        Row(
            "Relabel a wheel of 3 GB",
            "",
            None,
            huge.seconds,
            "≤ 100 MB",
            huge.peak_mb <= 100,
            f"{huge.peak_mb:.0f} MB of memory",
        ),
    ]


def _verify(run: Run) -> Row:
    wheel = _large(run)
    repair = [sys.executable, "-m", "auditwheel", "repair", wheel]
    repair += ["--exclude=libcu*", "--exclude=libnccl*", "-w"]
    peer = run.sample("verify-peer", lambda log: _with_output(repair, run, log))
    argv = [*VERIFY, wheel, "--torch=2.15.0", *BESIDE_CORE]
    ours = run.sample("verify", lambda log: timed(argv, log))
    return Row(
        "Verify a wheel of 300 MB",
        "auditwheel repair",
        peer.seconds,
        ours.seconds,
        "faster",
        ours.seconds < peer.seconds,
        "with a fresh environment and `import torch`, from a warm cache",
    )


def _with_output(argv: list, run: Run, log: Path) -> Sample:
    """Time a command whose last word is a folder to fill."""
    (folder := run.folder / "wheels/output").mkdir(parents=True, exist_ok=True)
    try:
        return timed([*argv, folder], log)
    finally:
        shutil.rmtree(folder)


def _download(run: Run, pin: str) -> Path:
    folder = run.folder / "wheels" / pin
    if not any(folder.glob("*.whl")):
        argv = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "-d", folder]
        argv += ["--only-binary=:all:", "--python-version=3.12", "--platform=manylinux_2_28_x86_64"]
        subprocess.run([*argv, pin], check=True)
    return next(folder.glob("*.whl"))


def _large(run: Run) -> Path:
    """Transformer Engine's core, of 280 MB, padded to over 300."""
    core, folder = _download(run, CORE), run.folder / "wheels/large"
    if not (folder / core.name).exists():
        dice, padding = random.Random(0), run.folder / "wheels/padding"
        with padding.open("wb") as file:
            file.writelines(dice.randbytes(2**20) for _ in range(20))
        relabel(read_wheel(core), folder, Label(), changes={"transformer_engine/padding": padding})
    return folder / core.name


def _tenfold(wheel: Path, folder: Path) -> Path:
    """Every file ten times over, with a RECORD to match."""
    folder.mkdir(parents=True, exist_ok=True)
    info, path = read_wheel(wheel).dist_info, folder / wheel.name
    with zipfile.ZipFile(wheel) as archive, wheel.open("rb") as source, path.open("wb") as file:
        writer, old, new = ZipWriter(file), read_record(archive, info), {}
        for name in sorted(old.keys() - {f"{info}/RECORD"}):
            for copy in [name] if name.startswith(info) else [f"c{n}/{name}" for n in range(10)]:
                writer.copy(copy, source, archive.getinfo(name))
                new[copy] = old[name]
        record = format_record(new)
        writer.add(f"{info}/RECORD", io.BytesIO(record), len(record))
        writer.close()
    return path


if __name__ == "__main__":
    print(*rows(Run(Path(sys.argv[1]))), sep="\n")
