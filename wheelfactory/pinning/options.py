"""What `bump` is given of the settings."""

from dataclasses import dataclass, replace
from pathlib import Path

from wheelfactory.images.request import ImageRequest
from wheelfactory.resolve.policy import Context
from wheelfactory.resolve.project import ProjectFiles
from wheelfactory.spec.matrix import Matrix
from wheelfactory.spec.options import BuildOptions, IndexOptions, RunOptions


@dataclass(frozen=True)
class BumpOptions:
    matrix: Matrix
    files: ProjectFiles  # What `build -r` builds.
    images: ImageRequest | None  # Those of the [image] table, in pinned mode.
    run: RunOptions
    indexes: IndexOptions

    @property
    def context(self) -> Context:
        """The resolver's context for build locks, in which our index has no say."""
        return Context.of(None, self.matrix.options, self.run, self.indexes)

    def pinned_to(self, manifest: Path, out: Path | None = None) -> "BumpOptions":
        """Return options for pinned builds of another manifest, perhaps into another wheelhouse."""

        def pinned(options: BuildOptions) -> BuildOptions:
            return replace(options, manifest=manifest, mode="pinned")

        include = tuple(replace(each, options=pinned(each.options)) for each in self.matrix.include)
        matrix = replace(self.matrix, options=pinned(self.matrix.options), include=include)
        run = replace(self.run, out=out or self.run.out)
        images = self.images and replace(self.images, build=matrix.options, run=run)
        return replace(self, matrix=matrix, run=run, images=images)
