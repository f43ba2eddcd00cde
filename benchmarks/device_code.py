"""python -m benchmarks.device_code A B: do two wheels or objects hold the same kernels?"""

import hashlib
import os
import subprocess
import sys
import tempfile
import zipfile
from collections import Counter
from pathlib import Path

from elftools.elf.elffile import ELFFile

from wheelfactory.environments import conda
from wheelfactory.spec.settings import load_settings

# A kernel's instructions, its constants, and its shared memory.
SECTIONS = (".text.", ".nv.constant0.", ".nv.constant2.", ".nv.constant3", ".nv.shared.")
Sections = Counter[tuple[str, str, int, str]]


def sections(path: Path) -> Sections:
    """The architecture, name, size and hash of each of those sections, in every cubin."""
    cuobjdump = conda.tool("cuda-version=13.0 cuda-cuobjdump", load_settings().cache)
    found: Sections = Counter()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for binary in _binaries(path.resolve(), folder):
            command = [cuobjdump / "bin/cuobjdump", "--extract-elf", "all", binary]
            subprocess.run(command, cwd=folder, capture_output=True)  # It may have no GPU code.
        for cubin in folder.glob("*.cubin"):
            with cubin.open("rb") as file:
                for section in ELFFile(file).iter_sections():
                    if section.name.startswith(SECTIONS):
                        digest = hashlib.sha256(section.data()).hexdigest()
                        found[cubin.suffixes[-2], section.name, section.data_size, digest] += 1
    return found


def _binaries(path: Path, folder: Path) -> list[Path]:
    if path.suffix != ".whl":
        return [path]
    with zipfile.ZipFile(path) as wheel:
        names = [name for name in wheel.namelist() if ".so" in Path(name).suffixes]
        return [Path(wheel.extract(name, folder)) for name in names]


def compare(first: Path, second: Path) -> tuple[int, list[str]]:
    """How many kernels the first has, and the sections that only one of the two has."""
    ours, theirs = sections(first), sections(second)
    kernels = sum(count for (_, name, *_), count in ours.items() if name.startswith(".text."))
    return kernels, sorted({name for _, name, *_ in (ours - theirs) + (theirs - ours)})


def main() -> int:
    kernels, differing = compare(*map(Path, sys.argv[1:3]))
    print(f"{kernels} kernels; {len(differing)} sections differ", *differing[:20], sep=os.linesep)
    return int(bool(differing) or not kernels)


if __name__ == "__main__":
    raise SystemExit(main())
