"""What the missing builds would cost on this machine, judged by what their files cost before."""

from collections.abc import Sequence
from dataclasses import replace

from wheelfactory.compiler.serving.history import CompileHistory, Cost
from wheelfactory.environments import machine
from wheelfactory.planning.rows import PlanRow, Price
from wheelfactory.sources.tree import source_tree
from wheelfactory.spec.builds.build import Build
from wheelfactory.spec.options import RunOptions

COMPILED = {".c", ".cc", ".cpp", ".cxx", ".cu", ".pyx", ".rs", ".f", ".f90", ".go", ".zig"}


def priced(rows: Sequence[PlanRow], run_options: RunOptions) -> list[PlanRow]:
    """Give a price to each row that is to be built, unless nothing is known of it."""
    cores, memory = run_options.jobs or machine.cores(), run_options.memory or machine.memory()
    families = set()
    result = []
    for row in rows:
        if row.status == "to build" and row.build:
            # A further Python takes the kernels from the first.
            archs = 0 if row.build.family in families else len(row.build.target.gpu_archs)
            families.add(row.build.family)
            steps = _steps(row.build, archs, run_options)
            row = replace(row, price=None if steps is None else _price(steps, cores, memory))
        result.append(row)
    return result


def _steps(build: Build, archs: int, run_options: RunOptions) -> list[Cost] | None:
    """One for each file and architecture. None for a package that compiles files we do not know."""
    costs = CompileHistory.of(build, run_options.cache).all_costs(build.left_out())
    if costs:
        return [cost for name, cost in costs.items() for _ in range(_times(name, archs))]
    if not build.drafted or build.config.uses_cuda:
        return None
    tree, _ = source_tree(build.provenance.source, run_options.cache)  # Its draft has fetched it.
    is_compiled = any(path.suffix.lower() in COMPILED for path in tree.rglob("*"))
    return None if is_compiled else []


def _times(name: str, archs: int) -> int:
    return archs if name.endswith(".cu") else 1


def _price(steps: Sequence[Cost], cores: int, memory: int) -> Price:
    """The longest of three limits: the cores, the memory, and the longest step."""
    by_cores = sum(step.seconds for step in steps) / cores
    by_memory = sum(step.seconds * min(step.peak, memory) for step in steps) / memory
    seconds = max([by_cores, by_memory, *(step.seconds for step in steps)])
    return Price(seconds, max((step.peak for step in steps), default=0))
