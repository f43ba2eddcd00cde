"""The cores and memory that this process may use, cgroup limits included."""

import math
import os
from collections.abc import Iterator
from pathlib import Path


def cores(root: Path = Path("/")) -> int:
    quotas = list(_limits(root, "", "cpu.max"))
    periods = _limits(root, "cpu", "cpu.cfs_period_us")
    quotas += [
        a + b for a, b in zip(_limits(root, "cpu", "cpu.cfs_quota_us"), periods, strict=False)
    ]
    shares = [math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdigit()]
    return min([len(os.sched_getaffinity(0)), *shares])


def memory(root: Path = Path("/")) -> int:
    """Bytes: what the machine has available, or the tightest limit on this process."""
    lines = (root / "proc/meminfo").read_text().splitlines()
    available = next(int(line.split()[1]) * 1024 for line in lines if "MemAvailable" in line)
    limits = [*_limits(root, "", "memory.max"), *_limits(root, "memory", "memory.limit_in_bytes")]
    return min([available, *(int(words[0]) for words in limits if words[0].isdigit())])


def _limits(root: Path, controller: str, name: str) -> Iterator[list[str]]:
    """A file's words in our cgroup and in each one above it. Version 2 has no controller name."""
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            for folder in (Path(group), *Path(group).parents):
                file = root / "sys/fs/cgroup" / controller / folder.relative_to("/") / name
                if file.is_file():
                    yield file.read_text().split()
