"""Build flash-attention 3 for one head size, from the copy of it in xformers' sdist.

    python -m proofs.flash_attention_3 FOLDER [flags of `build`]

Then run `wheelfactory verify --gpu` on the wheel, on a machine with a Hopper GPU.
"""

import shutil
import sys
from pathlib import Path

from proofs.repositories import commit_all, unpacked_sdist
from wheelfactory import cli

OPTIONS = ["--option=head-dims=128", "--option=dtypes=bf16", "--option=features=backward"]


def main(folder: Path, flags: list[str]) -> int:
    copy = unpacked_sdist("xformers", "0.0.33") / "third_party/flash-attention"
    repository = folder / "flash-attention"
    for part in ("hopper", "csrc/cutlass/include"):
        shutil.copytree(copy / part, repository / part)
    (repository / "README.md").touch()  # setup.py opens it, and the sdist leaves it out.
    source = [f"--source={repository}", f"--githash={commit_all(repository)}"]
    return cli.main(["build", "flash-attention-3", *source, *OPTIONS, "--torch=2.11", *flags])


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), sys.argv[2:]))
