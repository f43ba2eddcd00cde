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
from wheelfactory.spec.build import Build
from wheelfactory.spec.settings import Settings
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
    choices: dict[str, Any]  # The driver's settings that apply on a node too.
    dockerfile: str
    wheels: dict[str, Any]  # Those of ours that it is built against, in Ray's object store.

    @classmethod
    def of(cls, build: Build, settings: Settings) -> "BuildPayload":
        choices = {
            "offline": settings.offline,
            "plain": settings.plain,
            "sandbox": settings.sandbox,
            "torch_index": settings.torch_index and redact(settings.torch_index),
        }
        paths = [path for folder in build.find_links for path in folder.glob("*.whl")]
        wheels = {path.name: ray.put(path.read_bytes()) for path in paths}
        dockerfile = builder_dockerfile(settings.project)
        return cls(replace(build, find_links=()), choices, dockerfile, wheels)

    def with_wheels(self, settings: Settings) -> Build:
        """On a node: the build, with those wheels in a folder that lasts as `settings` do."""
        if not self.wheels:
            return self.build
        folder = settings.project / "built-against"
        for name, content in self.wheels.items():
            files.write(folder / name, ray.get(content))
        return replace(self.build, find_links=(folder,))

    @contextlib.contextmanager
    def settings(self) -> Iterator[Settings]:
        """On a node: its own cache, and a project and a wheelhouse that last for the block."""
        base = node_settings().model_copy(update=self.choices)
        with base.cache.scratch() as folder:
            files.write(folder / "builders/Dockerfile", self.dockerfile)
            yield base.model_copy(update={"project": folder, "out": folder / "out"})


def node_settings() -> Settings:
    folder = os.environ.get("WHEELFACTORY_CACHE_DIR")
    return Settings(cache_dir=Path(folder) if folder else None)
