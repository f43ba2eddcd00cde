"""GPU architectures, in all the ways that people spell them."""

import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from wheelfactory.errors import InputError

GPUS = {
    "p100": 60,
    "v100": 70,
    "t4": 75,
    "a100": 80,
    "a30": 80,
    "a10": 86,
    "a10g": 86,
    "a40": 86,
    "rtx3090": 86,
    "orin": 87,
    "l4": 89,
    "l40": 89,
    "l40s": 89,
    "rtx4090": 89,
    "h100": 90,
    "h200": 90,
    "h20": 90,
    "h800": 90,
    "gh200": 90,
    "b100": 100,
    "b200": 100,
    "gb200": 100,
    "b300": 103,
    "gb300": 103,
    "rtx5090": 120,
    "gb10": 121,
    "volta": 70,
    "turing": 75,
    "ampere": 80,
    "ada": 89,
    "hopper": 90,
    "blackwell": 100,
}
FIRST_WITH_SUFFIX = 90  # No older architecture has a form for one chip alone.
FIRST_WITH_FAMILY = 100  # Nor one for a family of chips.


@dataclass(frozen=True, order=True)
class Arch:
    """Machine code (SASS) for one compute capability, and with `ptx` its PTX too."""

    number: int
    suffix: str = ""  # "a": this chip only. "f": this chip's family.
    ptx: bool = False

    @property
    def name(self) -> str:
        return f"{self.number}{self.suffix}"

    @property
    def dotted(self) -> str:
        return f"{self.number // 10}.{self.number % 10}{self.suffix}"

    def __str__(self) -> str:
        return self.name + "+PTX" * self.ptx

    def runs_on(self, gpu: int) -> bool:
        """Whether this machine code runs on a GPU of capability `gpu`, such as 86."""
        if self.suffix == "a":
            return gpu == self.number
        return gpu // 10 == self.number // 10 and gpu >= self.number

    def compiles_for(self, gpu: int) -> bool:
        """Whether the driver can compile this architecture's PTX for that GPU."""
        return self.runs_on(gpu) if self.suffix else gpu >= self.number

    def serves(self, gpu: int) -> bool:
        """Whether a wheel that was built for this runs on that GPU, as machine code or as PTX."""
        return self.runs_on(gpu) or (self.ptx and self.compiles_for(gpu))

    def satisfies(self, wanted: "Arch") -> bool:
        """Whether this machine code is what was asked for: `90a` satisfies `90`."""
        return self.number == wanted.number and wanted.suffix in ("", self.suffix)


Kernels = Sequence[Sequence[str]]
"""A wheel's GPU code: each list of architectures that some source file of it was compiled for."""


def kernels_serve(kernels: Kernels, asked: Sequence[Arch], gpu: int) -> bool:
    """Whether a wheel has all its kernels for that GPU. `asked` is what it was built for.

    A file may be meant for one chip alone, so not every file has to run. But the GPU must get all
    that one of the GPUs which were asked for gets. Where the code is not known, `asked` decides.
    """
    if not kernels:
        return any(arch.serves(gpu) for arch in asked)
    lists = [parse_archs(names) for names in kernels]

    def running_on(number: int) -> set[tuple[Arch, ...]]:
        return {archs for archs in lists if any(arch.serves(number) for arch in archs)}

    running = running_on(gpu)
    if not running or not asked:
        return bool(running)
    needed = filter(None, (running_on(arch.number) for arch in asked))
    return any(each <= running for each in needed)


def kernel_archs(kernels: Kernels, asked: Sequence[Arch]) -> tuple[Arch, ...]:
    """The architectures to show for a wheel: those of its code that serve their own GPU."""
    if not kernels:
        return tuple(asked)
    held = parse_archs(name for names in kernels for name in names)
    return tuple(arch for arch in held if kernels_serve(kernels, asked, arch.number))


def parse_arch(text: str) -> Arch:
    word = text.strip().lower()
    ptx = word.endswith("+ptx")
    word = word.removesuffix("+ptx")
    if word in GPUS:
        return Arch(GPUS[word], ptx=ptx)
    match = re.fullmatch(r"(?:sm[_-]?|compute_)?([3-9]|[12][0-9])\.?([0-9])([af]?)", word)
    if not match:
        raise InputError(
            f"{text!r} is not a GPU architecture", "Write it like 90, 9.0, sm_90a, 9.0+PTX or h100."
        )
    return Arch(int(match[1] + match[2]), match[3], ptx)


def parse_archs(words: str | Iterable[str]) -> tuple[Arch, ...]:
    """A sorted list without repeats, from words split by commas, semicolons or spaces."""
    text = words if isinstance(words, str) else ",".join(words)
    return _parse_archs(text)


@functools.lru_cache(maxsize=1024)  # Thousands of wheels on an index share a few lists.
def _parse_archs(text: str) -> tuple[Arch, ...]:
    archs = {parse_arch(word) for word in re.findall(r"[^,;\s]+", text)}
    return tuple(sorted(a for a in archs if a.ptx or replace(a, ptx=True) not in archs))
