"""Real packages, beside plain pip. Every build is for sm_90."""

import shutil
import subprocess
import tarfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import ours, plain_pip
from benchmarks.measure import Row, Run, Sample
from benchmarks.plain_pip import CAUSAL_CONV1D, TE_JAX, TE_TORCH, Project
from wheelfactory import files

PYTHONS = ("3.10", "3.11", "3.12", "3.13")
TORCH = "--torch 2.11.0 --arch 90"
CAUSAL = f"causal-conv1d --version {CAUSAL_CONV1D.version} {TORCH}"


def peer(run: Run, name: str, project: Project, python: str, **how: Any) -> float:
    def take(log: Path) -> Sample:
        return plain_pip.build(project, python, run.folder, log, **how)

    return run.sample(name, take).seconds


def cold(run: Run, name: str, words: str, framework: str = "torch") -> Sample:
    return run.sample(name, partial(_after_downloads, run, name, words, framework))


def _after_downloads(
    run: Run,
    name: str,
    words: str,
    framework: str,
    log: Path,
    program: Sequence[str] = ours.WHEELFACTORY,
) -> Sample:
    flags = words.split()
    target = [f"{flag} {flags[flags.index(flag) + 1]}" for flag in ("--python", f"--{framework}")]
    ours.warm_up(run, framework, " ".join(target), program)
    plan = [*map(str, ours.command(run, name, words, log.parent, program)), "--dry-run"]
    if subprocess.run(plan, capture_output=True).returncode:
        raise SystemExit(f"cannot plan {words}")
    return ours.build(run, name, words, log, program=program)


def faster(
    work: str, peer_name: str, theirs: float, sample: Sample, times: float, note: str = ""
) -> Row:
    target = f"≥ {times:g}×" if times >= 1 else f"at most {1 / times:.2f}× its time"
    return Row(
        work, peer_name, theirs, sample.seconds, target, theirs / sample.seconds >= times, note
    )


def one_wheel(run: Run) -> list[Row]:
    upstream = peer(run, "causal-pip-upstream", CAUSAL_CONV1D, "3.12", one_arch=False)
    sample = cold(run, "causal-cold", f"{CAUSAL} --python 3.12")
    return [faster("causal-conv1d, cold", "pip, upstream's 9 architectures", upstream, sample, 4)]


def same_work(run: Run) -> list[Row]:
    """One long file bounds this build, so the margins are thin and one run would not tell."""
    by_us = partial(_after_downloads, run, "causal-same", f"{CAUSAL} --python 3.12", "torch")
    by_pip = partial(plain_pip.build, CAUSAL_CONV1D, "3.12", run.folder)
    peers = {
        "the first release": partial(by_us, program=ours.first_release(run)),
        "pip": by_pip,
        **{f"pip with {cache}": partial(by_pip, cache=cache) for cache in plain_pip.CACHES},
    }
    takes = {"ours": by_us, **peers}
    named = {f"causal-same-{name.split()[-1]}": take for name, take in takes.items()}
    sample, *others = run.alternating(named, rounds=2).values()
    note = "mean of 2 alternating runs"
    work, targets = "causal-conv1d, cold, same work", {"pip": 1.15}  # The first release's ratio.
    return [
        faster(work, name, theirs.seconds, sample, targets.get(name, 1), note)
        for name, theirs in zip(peers, others, strict=True)
    ]


def matrix(run: Run) -> list[Row]:
    theirs = sum(peer(run, f"causal-pip-{each}", CAUSAL_CONV1D, each) for each in PYTHONS)
    sample = cold(run, "causal-matrix", f"{CAUSAL} --python {','.join(PYTHONS)}")
    note = "{cuda_compiled} .cu compiled, {cuda_hits} from the cache".format(**sample.counts)
    wheels = (ours.wheelhouse(run, name) for name in ("causal-cold", "causal-matrix"))
    if (
        len(hashes := [files.sha256(path) for each in wheels for path in each.glob("*cp312*.whl")])
        == 2
    ):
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
    return [
        faster(
            "A commit that changes only Python", "our cold build", first.seconds, sample, 10, note
        )
    ]


def te_jax(run: Run) -> list[Row]:
    theirs = peer(run, "te-jax-pip", TE_JAX, "3.12")
    words = f"transformer-engine --version {TE_JAX.version} --framework jax --jax 0.11.2"
    sample = cold(run, "te-jax-cold", f"{words} --arch 90 --python 3.12", "jax")
    return [faster("Transformer Engine's JAX extension, cold", "pip", theirs, sample, 1.6)]


def te_torch(run: Run) -> list[Row]:
    theirs = peer(run, "te-torch-pip", TE_TORCH, "3.12")
    words = f"transformer-engine --version {TE_TORCH.version} --framework pytorch --torch 2.15.0"
    sample = cold(run, "te-torch-cold", f"{words} --arch 90 --python 3.12")
    return [faster("Transformer Engine's PyTorch extension, cold", "pip", theirs, sample, 1.3)]
