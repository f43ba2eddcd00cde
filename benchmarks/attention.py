"""flash-attention for sm_90. The whole package takes five core-hours, so two files are built."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks import ours, plain_pip
from benchmarks.compiles import cold, faster, faster_than_all, peer, peers_of
from benchmarks.kernels import changing_architectures
from benchmarks.measure import Row, Run, Sample
from benchmarks.plain_pip import CACHES, Project
from wheelfactory import files

RELEASE = "flash-attention --version 2.8.3"
FLASH = f"{RELEASE} --arch 90"
ONE_HEAD_SIZE = f"{FLASH} --option head-dims=128 --option dtypes=bf16"
PART = f"{ONE_HEAD_SIZE} --option passes=bwd"
SMALLEST = "--option head-dims=32 --option dtypes=bf16 --option passes=bwd --option features=none"
FIRST = "--torch 2.11.0 --python 3.12"
MATRIX = "--torch 2.11.0,2.12.0,2.13.0 --python 3.11,3.12,3.13 --cuda 13.0"
TORCHES = PYTHONS = 3
WHEELS = TORCHES * PYTHONS
WORK = "flash-attention, backward for head size 128 and bf16"
SAME_PART = Project(
    "flash-attn",
    "2.8.3",
    ("torch==2.11.0",),
    {"FLASH_ATTENTION_FORCE_BUILD": "TRUE", "FLASH_ATTN_CUDA_ARCHS": "90"},
    leaves_out=r'flash_fwd\w+\.cu"|_hdim(?!128_bf16)\w+\.cu"',
)
SECOND_TORCH = replace(SAME_PART, requires=("torch==2.13.0",))
ONE_FILE = r'(?<!flash_bwd)_hdim\w+\.cu"|_hdim(?!128_bf16_causal)\w+\.cu"'
LLAMA = {
    "model_type": "llama",
    "hidden_size": 4096,
    "num_attention_heads": 32,
    "attention_dropout": 0.0,
    "torch_dtype": "bfloat16",
}


def _first(run: Run) -> Sample:
    return cold(run, "flash-cold", f"{PART} {FIRST}")


def _further(run: Run, name: str, target: str, after: str) -> Sample:
    def take(log: Path) -> Sample:
        ours.warm_up(run, "torch", target)
        return ours.build(run, "flash-cold", f"{PART} {target}", log, cold=False, after=after)

    return run.sample(name, take)


def _stages(run: Run) -> tuple[Sample, Sample, Sample]:
    """One wheel, a second torch, and the other seven. Together they are the matrix from cold."""
    first = _first(run)
    second = _further(run, "flash-torch", "--torch 2.13.0 --python 3.12", after="flash-cold")
    return first, second, _further(run, "flash-matrix", MATRIX, after="flash-torch")


def _in_all(stages: tuple[Sample, ...]) -> Sample:
    return Sample(sum(each.seconds for each in stages), 0, 0)


def _peer_cold(run: Run, cache: str) -> Sample:
    return peer(run, f"flash-{cache or 'pip'}-cold", SAME_PART, "3.12", cache=cache)


def one_head_size(run: Run) -> list[Row]:
    """A cold build is long, so each tool has one. It fills the cache for the warm builds."""
    first = _first(run)
    peers = {name: _peer_cold(run, cache) for name, cache in peers_of(run).items()}
    again = partial(ours.build, run, "flash-cold", f"{PART} {FIRST}", cold=False)
    by_pip = partial(plain_pip.build, SAME_PART, "3.12", run.folder, cold=False)
    takes = {f"flash-warm-{cache}": partial(by_pip, cache=cache) for cache in CACHES}
    samples = run.alternating({"flash-warm-ours": again, **takes})
    warm_peers = {f"pip with {cache}": samples[f"flash-warm-{cache}"] for cache in CACHES}
    return [
        faster_than_all(f"{WORK}, cold", peers, first, 1.5),
        faster_than_all(f"{WORK}, warm", warm_peers, samples["flash-warm-ours"], 1),
    ]


def beside_pip(run: Run) -> list[Row]:
    by_us = _in_all(_stages(run))
    theirs = Sample(WHEELS * _peer_cold(run, "").seconds, 0, 0)
    note = f"pip keeps nothing between builds, so its time is {WHEELS} times that of one"
    return [faster(f"{WORK}, 3 torches, 3 Pythons", "pip", theirs, by_us, 5, note)]


def beside_a_cache(cache: str, run: Run) -> list[Row]:
    """The peer's matrix is added up from a first wheel, a further Python and a further torch."""

    def build(name: str, project: Project, python: str) -> Sample:
        return peer(run, f"flash-{cache}-{name}", project, python, cache=cache, cold=False)

    by_us = _in_all(_stages(run))
    first = _peer_cold(run, cache).seconds
    python = build("python", SAME_PART, "3.13").seconds
    # If one file finds nothing in the cache, a further torch is a cold build, which we have timed.
    # Otherwise it is timed, with that file's work done already, which favours the peer.
    hits = build("one-file", replace(SECOND_TORCH, leaves_out=ONE_FILE), "3.12").counts["hits"]
    torch = build("torch", SECOND_TORCH, "3.12").seconds if hits else first
    theirs = Sample(first + (TORCHES - 1) * torch + (WHEELS - TORCHES) * python, 0, 0)
    note = f"its time is added up: {torch:.0f} s a further torch, {python:.0f} s a further Python"
    return [faster(f"{WORK}, 3 torches, 3 Pythons", f"pip with {cache}", theirs, by_us, 2.5, note)]


def architectures(run: Run) -> list[Row]:
    run.sample("flash-archs-warm-up", lambda _: ours.warm_up(run, "torch", FIRST), may_fail=True)
    words = f"{RELEASE} {SMALLEST} {FIRST}"
    return changing_architectures(run, "flash-archs", words, "Two files of flash-attention")


def for_model(run: Run) -> list[Row]:
    whole = cold(run, "flash-head", f"{ONE_HEAD_SIZE} {FIRST}").cpu_seconds
    files.write(config := run.folder / "llama/config.json", json.dumps(LLAMA))
    take = partial(ours.build, run, "flash-model", f"{FLASH} {FIRST} --for-model {config}")
    ours_took = run.sample("flash-model", take).cpu_seconds
    share = ours_took / whole
    work = "flash-attention `--for-model` a Llama config, cold"
    beside = "its six files with every feature"
    return [
        Row(work, beside, whole, ours_took, "at most 45%", share <= 0.45, f"{share:.0%}; CPU time")
    ]
