"""One wheel on two one-core Ray nodes against one, and a projection for larger clusters.

`python -m benchmarks.cluster FOLDER` measures; `python -m benchmarks.cluster --project` projects.
"""

import argparse
import heapq
import json
import os
import re
import statistics
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.measure import Row, Run, Sample, timed
from tests.support.cluster import (
    ADDRESS,
    Cluster,
    fresh_cache,
    many_kernels,
    start_build,
    wait_for,
)
from tests.support.git import make_repo
from tests.support.projects import write_recipe
from wheelfactory import files
from wheelfactory.progress import duration

FILES = 16
WEIGHT = 120  # Kernels in each file, for about five seconds of nvcc.
ROUNDS = 2
TARGET = 1.7
COSTS = Path(__file__).parent.parent / "recipes/flash-attention/costs.json"
WORDS = ("toy", "--python", "3.11")


def rows(run: Run, count: int = FILES, weight: int = WEIGHT) -> list[Row]:
    toy = _Toy(run.folder / "cluster", count, weight)
    run.sample("cluster-local", toy.build_locally)
    samples = [
        run.sample(f"cluster-of-{nodes}-round-{number}", partial(toy.build_on, nodes))
        for number in range(ROUNDS)
        for nodes in (1, 2)
    ]
    one, two = (statistics.mean(each.seconds for each in samples[at::2]) for at in (0, 1))
    killed = run.sample("cluster-killed", lambda log: toy.build_on(2, log, kill=True))
    same = all(sample.counts["same_bytes"] for sample in samples)
    survived = bool(killed.counts["same_bytes"])
    again = killed.counts["compiled"] - samples[-1].counts["compiled"]
    note = (
        f"mean of {ROUNDS} alternating rounds; "
        f"bytes {'equal' if same else 'DIFFER from'} a local build's; with the build's node killed "
        f"halfway, {'the same' if survived else 'ANOTHER'} wheel, and "
        f"{again} finished steps run again"
    )
    met = one / two >= TARGET and same and survived
    work = f"Compile step of {count} CUDA files, on two one-core Ray nodes"
    return [Row(work, "one node", one, two, f"≥ {TARGET}×", met, note)]


@dataclass(frozen=True)
class _Toy:
    folder: Path
    count: int
    weight: int

    @property
    def project(self) -> Path:
        return self.folder / "driver"

    def build_locally(self, log: Path) -> Sample:
        """The reference. It also fetches the toolchain, since the cluster has no network."""
        files.remove(self.folder)
        repo = make_repo(self.project / "repo", many_kernels(self.count + 1, self.weight))
        write_recipe(self.project, repo, 'default-cuda = "13.0"\ndefault-archs = "90"\n')
        (config := self.project / "wheelfactory.toml").write_text(f'source = "{repo}"\n')
        words = [*WORDS, "--builder", "local", "--config", config, "--out", self.project / "local"]
        env = {"WHEELFACTORY_CACHE_DIR": str(self.folder / "warm")}
        return timed([sys.executable, "-m", "wheelfactory", "build", *words], log, env)

    def build_on(self, nodes: int, log: Path, kill: bool = False) -> Sample:
        """Every cache starts without objects, and each node is held to a core of its own."""
        for folder in (self.folder / "ray", self.project / "cache", self.project / "wheelhouse"):
            files.remove(folder)
        cache = fresh_cache(self.project / "cache", self.folder / "warm")
        with Cluster(self.folder / "ray", self.folder / "warm", self.project) as cluster:
            for core in sorted(os.sched_getaffinity(0))[:nodes]:
                cluster.add(core=core)
            build = start_build(cluster.network, self.project, cache, *WORDS, "--ray", ADDRESS)
            said = self.project / "stderr"

            def moment(step: str) -> float:
                wait_for(lambda: f"] {step} (" in said.read_text() or build.poll(), step, 3600)
                return time.monotonic()

            start = moment("compile")
            if kill:  # Each file leaves four entries in the cache.
                half = 2 * self.count
                wait_for(lambda: len(list(cache.glob("steps/??/*"))) >= half, "half", 3600)
                cluster.kill(*cluster.running("inside.agent"))
            seconds, code = moment("label") - start, build.wait()
        files.write(log, said.read_text())
        made = [
            list(map(files.sha256, self.project.glob(f"{out}/*.whl")))
            for out in ("local", "wheelhouse")
        ]
        compiled = sum(map(int, re.findall(r"(\d+) on 127", said.read_text())))
        return Sample(seconds, 0, code, {"same_bytes": made[0] == made[1], "compiled": compiled})


def makespan(seconds: Iterable[float], cores: int) -> float:
    """Longest first: each file goes to the core that is free soonest."""
    busy = [0.0] * cores
    for each in sorted(seconds, reverse=True):
        heapq.heapreplace(busy, busy[0] + each)
    return max(busy)


def projection(costs: Path = COSTS, cores: Sequence[int] = (1, 16, 256)) -> str:
    """A Markdown table of compile times. Each architecture of a file is one unit of work."""
    measured = json.loads(costs.read_text())["seconds-and-megabytes"]
    cases = {"1 wheel, 1 GPU architecture": (1, 1), "1 wheel, 4 architectures": (1, 4)}
    cases |= {"6 torch and CUDA pairs, 4 architectures": (6, 4)}
    lines = [f"| Projected compile step | {' | '.join(f'{n} cores' for n in cores)} |"]
    lines += ["| --- " * (len(cores) + 1) + "|"]
    for title, (families, archs) in cases.items():
        work = [
            seconds
            for name, (seconds, _) in measured.items()
            for _ in range(families * (archs if name.endswith(".cu") else 1))
        ]
        lines += [f"| {title} | {' | '.join(duration(makespan(work, n)) for n in cores)} |"]
    longest, largest = map(max, zip(*measured.values(), strict=True))
    limits = (
        f"The longest file takes {duration(longest)}, and the largest {largest / 1024:.1f} GiB."
    )
    return "\n".join([*lines, "", limits]).replace(" 1 cores", " 1 core")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("build/benchmarks"))
    parser.add_argument("--project", nargs="?", type=Path, const=COSTS, metavar="COSTS")
    parser.add_argument("--files", type=int, default=FILES)
    parser.add_argument("--weight", type=int, default=WEIGHT)
    args = parser.parse_args()
    print(
        projection(args.project)
        if args.project
        else rows(Run(args.folder), args.files, args.weight)
    )
