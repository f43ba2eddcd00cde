"""causal-conv1d for arm64, cross-compiled, beside the x86-64 build of the same run.

Alone: python -m benchmarks platforms. To compare the kernels of two wheels:
python -m benchmarks.platforms WHEEL WHEEL
"""

import hashlib
import subprocess
import sys
import tempfile
from pathlib import Path

from elftools.elf.elffile import ELFFile

from benchmarks import ours
from benchmarks.measure import Row, Run, Sample
from wheelfactory.cache import Cache
from wheelfactory.environments import conda
from wheelfactory.spec.settings import load_settings
from wheelfactory.wheels.archive import read_wheel
from wheelfactory.wheels.binaries import unpack_binaries

TARGET = "--python 3.12 --torch 2.11.0 --arch 90"
CAUSAL = f"causal-conv1d --version 1.5.3.post1 {TARGET}"


def rows(run: Run) -> list[Row]:
    def build(name: str, cache: str, platform: str, cold: bool = True) -> Sample:
        def take(log: Path) -> Sample:
            ours.warm_up(run, "torch", f"{TARGET} --platform {platform}")
            return ours.build(run, cache, f"{CAUSAL} --platform {platform}", log, cold)

        return run.sample(name, take)

    x86 = build("platforms-x86", "platforms-x86", "linux/amd64")
    cold = build("platforms-arm", "platforms-arm", "linux/arm64")
    second = build("platforms-second", "platforms-x86", "linux/arm64", cold=False)
    [first_wheel] = ours.wheelhouse(run, "platforms-x86").glob("*.whl")
    [other_wheel] = ours.wheelhouse(run, "platforms-arm").glob("*.whl")
    return [
        Row(
            "causal-conv1d for arm64, cold",
            "our x86-64 build",
            x86.seconds,
            cold.seconds,
            "at most 1.5× its time",
            cold.seconds <= 1.5 * x86.seconds,
            compare(first_wheel, other_wheel, load_settings().cache),
        ),
        Row(
            "causal-conv1d for arm64, after x86-64",
            "our cold arm64 build",
            cold.seconds,
            second.seconds,
            "faster",
            second.seconds < cold.seconds,
        ),
    ]


def kernels(wheel: Path, cache: Cache) -> dict[tuple[str, str], str]:
    """The hash of each kernel's machine code, by architecture and name."""
    cuobjdump = conda.tool("cuda-version=13.0 cuda-cuobjdump", cache) / "bin/cuobjdump"
    found = {}
    with tempfile.TemporaryDirectory() as name:
        for binary in unpack_binaries(read_wheel(wheel), Path(name, "binaries")):
            if binary.gpu_code.sass:
                argv = [cuobjdump, "--extract-elf=all", binary.file]
                subprocess.run(argv, cwd=name, check=True, capture_output=True)
        for cubin in Path(name).glob("*.cubin"):
            arch = cubin.stem.rpartition(".")[2]
            with cubin.open("rb") as file:
                for section in ELFFile(file).iter_sections():
                    if section.name.startswith(".text."):
                        found[arch, section.name] = hashlib.sha256(section.data()).hexdigest()
    return found


def compare(first: Path, second: Path, cache: Cache) -> str:
    left, right = kernels(first, cache), kernels(second, cache)
    same = left.items() & right.items()
    return f"{len(same)} of {len(left | right)} kernels have the same machine code"


if __name__ == "__main__":
    print(compare(Path(sys.argv[1]), Path(sys.argv[2]), load_settings().cache))
