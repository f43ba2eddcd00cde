"""Combinations that are known not to exist. A version that is not listed is never refused."""

from packaging.version import Version

from wheelfactory.spec.archs import Arch
from wheelfactory.spec.target import series

TORCH = {  # Series: its oldest and newest Python, and its CUDA variants if they are all known.
    "2.4": ("3.8", "3.12", ("11.8", "12.1", "12.4")),
    "2.5": ("3.9", "3.13", ("11.8", "12.1", "12.4")),
    "2.6": ("3.9", "3.13", ("11.8", "12.4", "12.6")),
    "2.7": ("3.9", "3.13", ("11.8", "12.6", "12.8")),
    "2.8": ("3.9", "3.13", ("12.6", "12.8", "12.9")),
    **dict.fromkeys(["2.9", "2.10", "2.11"], ("3.10", "3.14", ("12.6", "12.8", "13.0"))),
    **dict.fromkeys(["2.12", "2.13", "2.14"], ("3.10", "3.14", ("12.6", "13.0", "13.2"))),
    **dict.fromkeys(["2.15", "2.16"], ("3.11", "3.15", ())),
}
JAX_OLDEST_PYTHON = {"0.11": "3.12", "0.7": "3.11", "0.5": "3.10"}  # From that jax on.
FIRST_CUDA = {
    88: "13.0",
    100: "12.8",
    101: "12.8",
    103: "12.9",
    110: "13.0",
    120: "12.8",
    121: "12.9",
}


def framework_problem(name: str, version: str, python: str, cuda: str | None) -> str | None:
    if name == "torch" and series(version) in TORCH:
        oldest, newest, variants = TORCH[series(version)]
        if not Version(oldest) <= Version(python) <= Version(newest):
            return f"torch {series(version)} is for Python {oldest} to {newest}, not {python}"
        if cuda and variants and cuda not in variants:
            return f"torch {series(version)} is for CUDA {', '.join(variants)}, not {cuda}"
    if name == "jax":
        for first, oldest in JAX_OLDEST_PYTHON.items():
            if Version(version) >= Version(first) and Version(python) < Version(oldest):
                return f"jax {version} needs Python {oldest} or newer, not {python}"
        if cuda and Version(cuda).major >= 13 and Version(version) < Version("0.7"):
            return f"jax {version} has no CUDA 13 plugin"
    return None


def arch_problem(arch: Arch, cuda: str) -> str | None:
    first = "12.9" if arch.suffix == "f" else FIRST_CUDA.get(arch.number, "11.8")
    if Version(cuda) < Version(first):
        return f"sm_{arch.name} needs CUDA {first} or newer, not {cuda}"
    if Version(cuda).major >= 13 and (arch.number < 75 or arch.number == 101):
        return f"CUDA {cuda} no longer compiles for sm_{arch.name}"
    return None
