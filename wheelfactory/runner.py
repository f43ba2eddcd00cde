"""Run the builds of a plan side by side, on one budget. One that fails does not stop the rest."""

import logging
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelfactory import files
from wheelfactory.compiler.compile import Compiler
from wheelfactory.compiler.scheduler import Scheduler
from wheelfactory.compiler.store import Store
from wheelfactory.environments import machine
from wheelfactory.errors import BuildError, WheelfactoryError
from wheelfactory.indexes import open_index
from wheelfactory.pipeline import Pipeline
from wheelfactory.planning.plan import Item, in_order, in_wheelhouse
from wheelfactory.progress import OnProgress, Progress, Task, duration
from wheelfactory.spec.build import Build
from wheelfactory.spec.settings import Settings

log = logging.getLogger(__name__)

BUILD_OVERHEAD = 2**29  # What a build holds outside its compiles: setup.py with torch imported.


def builds_at_once(settings: Settings) -> int:
    """Several even on few cores: while one file holds a core, other builds have work to offer."""
    by_memory = (settings.memory or machine.memory()) // (8 * BUILD_OVERHEAD)
    return max(1, min(by_memory, max(4, (settings.jobs or machine.cores()) // 2)))


def local_pipeline(settings: Settings, builds: int = 1) -> Pipeline:
    budget = settings.memory or machine.memory()
    budget = max(budget // 2, budget - min(builds, builds_at_once(settings)) * BUILD_OVERHEAD)
    scheduler = Scheduler(settings.jobs or machine.cores(), budget)
    store = Store(settings.cache, settings.cache_size, settings.cache_remote)
    return Pipeline(settings, Compiler(scheduler, store))


def run(
    items: list[Item],
    settings: Settings,
    pipeline: Pipeline | None = None,
    at_once: int = 0,
    on_progress: OnProgress | None = None,
) -> list[Item]:
    """The items again, in their order, with what became of each."""
    todo = in_order(items)
    files.output_folder(settings.out)
    runner = _Runner(items, settings, pipeline or local_pipeline(settings, len(todo)), on_progress)
    with runner.progress.shown(), ThreadPoolExecutor(at_once or builds_at_once(settings)) as pool:
        try:
            for item in todo:
                runner.futures[id(item)] = pool.submit(runner.attempt, item)
            return [runner.result(item) for item in items]
        except BaseException:
            runner.pipeline.compiler.cancelled.set()
            pool.shutdown(cancel_futures=True)
            raise


class _Runner:
    def __init__(
        self,
        items: list[Item],
        settings: Settings,
        pipeline: Pipeline,
        on_progress: OnProgress | None,
    ) -> None:
        self.items, self.settings, self.pipeline = items, settings, pipeline
        self.progress = Progress(on_progress)
        self.futures: dict[int, Future[Item]] = {}

    def result(self, item: Item) -> Item:
        return self.futures[id(item)].result() if id(item) in self.futures else item

    def attempt(self, item: Item) -> Item:
        build = item.build
        assert build
        if wheel := self._shared_wheel(build):
            return replace(item, status="in wheelhouse", wheel=wheel)
        with self.progress.task(build.title) as task:
            try:
                wheel = self.pipeline.run(build, task, lambda: self._requirements(build))
                item = replace(item, status="built", wheel=wheel)
            except (WheelfactoryError, OSError) as error:
                code = getattr(error, "exit_code", 1)
                item = replace(item, status="failed", reason=str(error), exit_code=code)
            counts = task.stats.counts() if task.stats else None
            if not self.pipeline.compiler.cancelled.is_set():
                if item.reason:
                    log.error("[%s] %s", task.title, item.reason)
                else:
                    task.say(_summary(task, counts))
            log_file = self.pipeline.log(build)
            return replace(
                item,
                seconds=task.seconds,
                counts=counts,
                log=log_file if log_file.exists() else None,
            )

    def _shared_wheel(self, build: Build) -> Path | None:
        """An abi3 wheel is built once, for the oldest Python."""
        if build.config.abi3:
            oldest = next(
                i for i in in_order(self.items) if i.build and i.build.family == build.family
            )
            if oldest.build is not build:
                self.result(oldest)
        return in_wheelhouse(build, self.settings.out)

    def _requirements(self, build: Build) -> list[Path]:
        """Wait for the recipes that `build` needs, and fetch those that are only on the index."""
        folders = []
        for item in self.items:
            other = item.build
            if not other or other.recipe.names().isdisjoint(
                map(canonicalize_name, build.config.needs)
            ):
                continue
            if (other.target.python, other.target.channel) != (
                build.target.python,
                build.target.channel,
            ):
                continue
            if (done := self.result(item)).status == "failed":
                raise BuildError(f"it needs {item.title}, which failed")
            if done.status == "on index" and done.wheel:
                index, folder = (
                    open_index(None, self.settings),
                    self.settings.cache.folder("downloads"),
                )
                listed = index.files(other.distribution, other.target.channel)
                index.download(next(f for f in listed if f.filename == done.wheel.name), folder)
                folders.append(folder)
        return folders


def _summary(task: Task, counts: dict[str, int] | None) -> str:
    text = f"built in {duration(task.seconds)}"
    cached = "; compiler cache: {hits} hits, {misses} misses, {uncacheable} uncacheable"
    return text + (cached.format(**counts) if counts else "")
