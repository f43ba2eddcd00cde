"""A downstream image: the first build, and the build after a change to the code.

    python -m benchmarks.images FOLDER [--base-image IMAGE] [-r FILE] [WHEEL...]

The default requirements are a JAX training stack for the CPU. Wheels are served on loopback.
"""

import argparse
import contextlib
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.measure import Row, Run, timed
from tests.support.downstream import SLIM_IMAGE, served
from wheelfactory import files

REQUIREMENTS = "jax\nflax\noptax\norbax-checkpoint\n"
OURS = [sys.executable, "-m", "wheelfactory"]


def rows(
    run: Run,
    wheels: Sequence[Path] = (),
    requirements: Path | None = None,
    base_image: str = SLIM_IMAGE,
) -> list[Row]:
    folder, tag = run.folder / "images", f"localhost/wheelfactory-benchmark:{os.urandom(4).hex()}"
    if not (run.folder / "samples/image-after-a-change.json").exists():
        files.remove(
            run.folder / "samples/image-first.json"
        )  # The second needs the first's layers.
    files.write(
        folder / "project/requirements.txt",
        requirements.read_bytes() if requirements else REQUIREMENTS,
    )
    command = [*OURS, "image", "--context", folder / "project", "--base-image", base_image]
    command += ["--builder=podman", "--network=host", "--tag", tag]
    command += [f"--device={'gpu' if wheels else 'cpu'}", *(w.name.split("-")[0] for w in wheels)]
    if wheels:
        subprocess.run([*OURS, "publish", *wheels, "--to", folder / "index"], check=True)
    (folder / "tmp").mkdir(exist_ok=True)

    def build(name: str, *flags: str) -> float:
        files.write(folder / "project/train.py", f"print({name!r})\n")
        env = {"TMPDIR": str(folder / "tmp")}  # podman keeps its cache mounts there.
        return run.sample(name, lambda log: timed([*command, *flags], log, env)).seconds

    with served(folder / "index") if wheels else contextlib.nullcontext() as url:
        index = ["--index", url] if url else []
        first = build("image-first", "--refresh", *index)
        subprocess.run(["podman", "tag", tag, f"{tag}-first"], capture_output=True)
        again = build("image-after-a-change", *index)
    subprocess.run(["podman", "rmi", f"{tag}-first", tag], capture_output=True)
    files.remove(folder)
    held = [wheel.name.split("-")[0] for wheel in wheels]
    held += [requirements.name] if requirements else REQUIREMENTS.split()
    work = "Downstream image after a change to the code"
    return [
        Row(work, "its first build", first, again, "under 10%", again < first / 10, ", ".join(held))
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("wheels", nargs="*", type=Path)
    parser.add_argument("-r", "--requirements", type=Path)
    parser.add_argument("--base-image", default=SLIM_IMAGE)
    args = parser.parse_intermixed_args()
    print(*rows(Run(args.folder), args.wheels, args.requirements, args.base_image))
