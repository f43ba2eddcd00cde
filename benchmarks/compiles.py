"""Real packages, beside plain pip. Every build is for sm_90."""

import shutil
import subprocess
import tarfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import ours, plain_pip
from benchmarks.measure import Row, Run, Sample, runs_note
from benchmarks.plain_pip import CAUSAL_CONV1D, TE_JAX, TE_TORCH, Project
from wheelfactory import files

PYTHONS = ("3.10", "3.11", "3.12", "3.13")
TORCH = "--torch 2.11.0 --arch 90"
CAUSAL = f"causal-conv1d --version {CAUSAL_CONV1D.version} {TORCH}"
MMCV = f"mmcv --version 2.2.0 --option ops=bbox_overlaps,nms,roi_align {TORCH} --python 3.12"
MMCV_LIMIT = 133 / 5  # Seconds. It takes 133 if every file is preprocessed.


def peers_of(run: Run) -> dict[str, str]:
    """The name of each peer in this run, with its compiler cache."""
    peers = {"pip": "", **{f"pip with {cache}": cache for cache in plain_pip.CACHES}}
    return {name: cache for name, cache in peers.items() if (cache or "pip") not in run.without}


def peer(run: Run, name: str, project: Project, python: str, **how: Any) -> Sample:
    return run.sample(name, partial(plain_pip.build, project, python, run.folder, **how))


def cold(run: Run, name: str, words: str, framework: str = "torch") -> Sample:
    return run.sample(name, partial(_after_downloads, run, name, words, framework))


def _after_downloads(run: Run, name: str, words: str, framework: str, log: Path) -> Sample:
    flags = words.split()
    target = [f"{flag} {flags[flags.index(flag) + 1]}" for flag in ("--python", f"--{framework}")]
    ours.warm_up(run, framework, " ".join(target))
    plan = [*map(str, ours.command(run, name, words, log.parent)), "--dry-run"]
    if subprocess.run(plan, capture_output=True).returncode:
        raise SystemExit(f"cannot plan {words}")
    return ours.build(run, name, words, log)


def with_every_peer(
    run: Run, name: str, by_us: Callable[[Path], Sample], project: Project
) -> tuple[Sample, dict[str, Sample]]:
    """Time our cold build and each peer's, in turn. Returns ours, and theirs by name."""
    by_pip = partial(plain_pip.build, project, "3.12", run.folder)
    peers = peers_of(run)
    rivals = {f"{name}-{cache or 'pip'}": partial(by_pip, cache=cache) for cache in peers.values()}
    sample, *theirs = run.alternating({f"{name}-ours": by_us, **rivals}, list(rivals)).values()
    return sample, dict(zip(peers, theirs, strict=True))


def faster(
    work: str, peer_name: str, theirs: Sample, sample: Sample, times: float, note: str = ""
) -> Row:
    """The row for a target of being that many times as fast as a peer."""
    target = f"≥ {times:g}×" if times >= 1 else f"at most {1 / times:.2f}× its time"
    met = theirs.seconds / sample.seconds >= times
    notes = filter(None, [note, runs_note(sample, theirs)])
    return Row(work, peer_name, theirs.seconds, sample.seconds, target, met, "; ".join(notes))


def faster_than_all(
    work: str, peers: Mapping[str, Sample], sample: Sample, times: float, note: str = ""
) -> Row:
    """The row beside the fastest peer. Its note has the time of each."""
    best = min(peers.values(), key=lambda each: (-each.runs, each.seconds))  # See `alternating`.
    each_time = ", ".join(f"{name} {each.seconds:.1f} s" for name, each in peers.items())
    notes = filter(None, [note, each_time])
    return faster(work, "the best peer", best, sample, times, "; ".join(notes))


def one_wheel(run: Run) -> list[Row]:
    upstream = peer(run, "causal-pip-upstream", CAUSAL_CONV1D, "3.12", one_arch=False)
    sample = cold(run, "causal-cold", f"{CAUSAL} --python 3.12")
    return [faster("causal-conv1d, cold", "pip, upstream's 9 architectures", upstream, sample, 4)]


def same_work(run: Run) -> list[Row]:
    by_us = partial(_after_downloads, run, "causal-cold", f"{CAUSAL} --python 3.12", "torch")
    sample, peers = with_every_peer(run, "causal-same", by_us, CAUSAL_CONV1D)
    return [faster_than_all("causal-conv1d, cold, same work", peers, sample, 1.22)]


def wheel_size(run: Run) -> list[Row]:
    """Our wheel beside the same with nvcc's default compression. They share their kernels."""

    def size(name: str, flags: str) -> int:
        words = f"{CAUSAL} --python 3.12 {flags}"
        run.sample(name, partial(ours.build, run, "causal-cold", words, cold=False))
        [wheel] = ours.wheelhouse(run, name).glob("*.whl")
        return wheel.stat().st_size

    small = size("size-ours", "")
    usual = size("size-default", "--env NVCC_APPEND_FLAGS=--compress-mode=default")
    saved = 1 - small / usual
    note = f"{saved:.0%} smaller: {small / 1e6:.1f} MB, from {usual / 1e6:.1f} MB"
    work, beside = "The size of causal-conv1d's wheel", "nvcc's default compression"
    return [Row(work, beside, None, None, "a quarter smaller", saved >= 0.25, note)]


def matrix(run: Run) -> list[Row]:
    each_python = [peer(run, f"causal-pip-{each}", CAUSAL_CONV1D, each) for each in PYTHONS]
    theirs = Sample(sum(each.seconds for each in each_python), 0, 0)
    sample = cold(run, "causal-matrix", f"{CAUSAL} --python {','.join(PYTHONS)}")
    note = "{cuda_compiled} .cu compiled, {cuda_hits} from the cache".format(**sample.counts)
    wheels = (ours.wheelhouse(run, name) for name in ("causal-cold", "causal-matrix"))
    hashes = [files.sha256(path) for each in wheels for path in each.glob("*cp312*.whl")]
    if len(hashes) == 2:
        note += f"; 3.12 has {'the same' if hashes[0] == hashes[1] else 'other'} bytes as above"
    return [faster("causal-conv1d, Python 3.10 to 3.13, cold", "pip", theirs, sample, 2.5, note)]


def new_commit(run: Run) -> list[Row]:
    """The sdist as a repository, with one more commit that changes a Python file."""
    first = cold(run, "causal-cold", f"{CAUSAL} --python 3.12")

    def take(log: Path) -> Sample:
        shutil.rmtree(folder := run.folder / "repository", ignore_errors=True)
        with tarfile.open(plain_pip.sdist(CAUSAL_CONV1D, run.folder)) as archive:
            archive.extractall(folder, filter="data")
        [tree] = folder.iterdir()
        with (tree / "causal_conv1d/__init__.py").open("a") as file:
            file.write("\nCHANGED = True\n")
        git = ["git", "-C", str(tree), "-c", "user.name=b", "-c", "user.email=b@example.invalid"]
        for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Change Python only"]):
            subprocess.run([*git, *words], check=True)
        words = f"causal-conv1d --source {tree} {TORCH} --python 3.12"
        return ours.build(run, "causal-cold", words, log, cold=False)

    sample = run.sample("causal-commit", take)
    note = f"{sample.counts['misses']} files compiled"
    return [faster("A commit that changes only Python", "our cold build", first, sample, 10, note)]


def mmcv_hits(run: Run) -> list[Row]:
    """Each run has an empty wheelhouse, and the cache that one untimed build filled."""
    again = partial(ours.build, run, "mmcv", MMCV, cold=False)
    run.sample("mmcv-fill", again)
    [sample] = run.alternating({"mmcv-hits-ours": again}).values()
    misses = sample.counts["misses"]
    met = sample.seconds <= MMCV_LIMIT and not misses
    note = f"{sample.counts['hits']} hits and {misses} misses; {runs_note(sample)}"
    target = f"at most {MMCV_LIMIT:.1f} s"
    return [Row("mmcv, with every file a hit", "", None, sample.seconds, target, met, note)]


def te_jax(run: Run) -> list[Row]:
    theirs = peer(run, "te-jax-pip", TE_JAX, "3.12")
    words = f"transformer-engine --version {TE_JAX.version} --framework jax --jax 0.11.2"
    sample = cold(run, "te-jax-cold", f"{words} --arch 90 --python 3.12", "jax")
    return [faster("Transformer Engine's JAX extension, cold", "pip", theirs, sample, 1.6)]


def te_torch(run: Run) -> list[Row]:
    release = f"transformer-engine --version {TE_TORCH.version} --framework pytorch"
    words = f"{release} --torch 2.15.0 --arch 90 --python 3.12"
    by_us = partial(_after_downloads, run, "te-torch", words, "torch")
    sample, peers = with_every_peer(run, "te-torch", by_us, TE_TORCH)
    return [faster_than_all("Transformer Engine's PyTorch extension, cold", peers, sample, 3)]
