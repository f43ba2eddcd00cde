"""What a node is sent of a build: no path of the driver's, and no credential."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray

from wheelfactory import files
from wheelfactory.cache import Cache
from wheelfactory.environments.container import builder_dockerfile
from wheelfactory.process import run
from wheelfactory.spec.builds.build import Build
from wheelfactory.spec.options import RunOptions
from wheelfactory.urls import redact


@dataclass(frozen=True)
class SourceArchive:
    """A pristine source tree in Ray's object store. A node fetches it once, and keeps it."""

    name: str
    archive: Any

    @classmethod
    def send(cls, tree: Path, cache: Cache) -> "SourceArchive":
        with cache.scratch() as folder:
            run(["tar", "-cf", folder / "tree.tar", "-C", tree, "."])
            return cls(tree.parent.name, ray.put((folder / "tree.tar").read_bytes()))

    def receive(self, cache: Cache) -> Path:
        def unpack(folder: Path) -> None:
            folder.mkdir()
            with cache.scratch() as scratch:
                (scratch / "tree.tar").write_bytes(ray.get(self.archive))
                run(["tar", "-xpf", scratch / "tree.tar", "--no-same-owner", "-C", folder])

        return cache.entry("trees", ["received", self.name], unpack)


@dataclass(frozen=True)
class BuildPayload:
    build: Build
    dockerfile: str
    wheels: dict[str, Any]  # Those of ours that it is built against, in Ray's object store.
    # The driver's options that apply on a node too:
    offline: bool
    plain: bool
    sandbox: bool
    torch_index: str | None

    @classmethod
    def of(cls, build: Build, run_options: RunOptions) -> "BuildPayload":
        paths = [path for folder in build.find_links for path in folder.glob("*.whl")]
        wheels = {path.name: ray.put(path.read_bytes()) for path in paths}
        return cls(
            replace(build, find_links=()),
            builder_dockerfile(run_options.project),
            wheels,
            offline=run_options.cache.offline,
            plain=run_options.plain,
            sandbox=run_options.sandbox,
            torch_index=run_options.torch_index and redact(run_options.torch_index),
        )

    def with_wheels(self, project: Path) -> Build:
        """On a node, save the wheels under `project`, and return a build that finds them."""
        if not self.wheels:
            return self.build
        folder = project / "built-against"
        for name, content in self.wheels.items():
            files.write(folder / name, ray.get(content))
        return replace(self.build, find_links=(folder,))

    @contextlib.contextmanager
    def on_node(self) -> Iterator[RunOptions]:
        """Yield a node's options: its own cache, and a temporary project and wheelhouse."""
        cache_dir = os.environ.get("WHEELFACTORY_CACHE_DIR")
        cache = Cache.at(Path(cache_dir) if cache_dir else None, self.offline)
        with cache.scratch() as folder:
            files.write(folder / "builders/Dockerfile", self.dockerfile)
            yield RunOptions(
                cache,
                out=folder / "out",
                sandbox=self.sandbox,
                plain=self.plain,
                torch_index=self.torch_index,
                project=folder,
            )
