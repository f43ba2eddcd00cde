"""Write an image's folder for a project, and build the images."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from wheelfactory.api.building import run_plan
from wheelfactory.api.installing import build_with
from wheelfactory.api.projects import raise_failures
from wheelfactory.downstream.images.make import Steps, make_images
from wheelfactory.downstream.images.request import read_request
from wheelfactory.downstream.project_plan import plan_rows
from wheelfactory.downstream.supply import ProjectPins
from wheelfactory.progress import OnProgress
from wheelfactory.spec.settings import Settings

__all__ = ["Steps", "images"]

BUILD_KEYS = ("arch", "toolchain", "env", "revision", "debug_info", "with_", "conda")


def images(
    settings: Settings,
    flags: Mapping[str, Any],
    steps: Steps,
    progress: OnProgress | None = None,
) -> list[str]:
    """The tags of the images that were built. `flags` replace keys of the `[image]` table."""
    request = read_request(settings, flags)
    builder = _Builder(settings, progress) if request.table.build_missing else None
    return make_images(request, steps, builder)


@dataclass(frozen=True)
class _Builder:
    settings: Settings
    progress: OnProgress | None

    def package(self, keywords: Mapping[str, Any]) -> None:
        """Only the target is the image's. The rest, such as `arch`, is as for any build."""
        stated = {key: value for key, value in keywords.items() if key != "mode"}
        stated = {**{key: getattr(self.settings, key) for key in BUILD_KEYS}, **stated}
        mode = keywords.get("mode", self.settings.mode)
        settings = self.settings.model_copy(update={"mode": mode, "exclude": ()})
        build_with(stated, settings, self.progress)

    def project(self, pins: ProjectPins) -> None:
        planned = plan_rows(pins.supplier, pins.resolution, pins.rows)
        raise_failures(run_plan(planned, pins.supplier.settings, self.progress))
