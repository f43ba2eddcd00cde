"""Write an image's folder for a project, and build the images."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Unpack

from wheelfactory.api.building import run_plan
from wheelfactory.api.installing import build_with
from wheelfactory.api.keywords import ImageKeywords, given_values, settings_for
from wheelfactory.api.projects import raise_failures
from wheelfactory.downstream.images.make import Steps, make_images
from wheelfactory.downstream.images.request import read_request
from wheelfactory.downstream.project_plan import plan_rows
from wheelfactory.downstream.supply import ProjectPins
from wheelfactory.progress import OnProgress
from wheelfactory.spec.image import ImageSettings
from wheelfactory.spec.settings import Settings

BUILD_KEYS = ("arch", "toolchain", "env", "revision", "debug_info", "with_", "conda")


def image(
    *packages: str,
    no_build: bool = False,
    stage: Literal["open", "dependencies", "final"] = "final",
    refresh: bool = False,
    smoke_test: bool = False,
    push: bool = False,
    progress: OnProgress | None = None,
    settings: Settings | None = None,
    **keywords: Unpack[ImageKeywords],
) -> list[str]:
    """Write a Dockerfile and setup.sh for a project, and build its images. Returns their tags.

    The container engine writes to the terminal.

    :param packages: Wheels from the index, besides the requirements.
    :param no_build: Only write the files.
    :param stage: The stage of the Dockerfile to build.
    :param refresh: Take newer versions although no file has changed.
    :param smoke_test: Run the wheels' smoke tests on this machine's GPU.
    :param push: Push the images to the registry that `tag` names.
    :param progress: Told how the builds of `build_missing` advance.
    :param keywords: Keys of the `[image]` table, with `imports` for `import`, and settings.
    :raises InputError: A value cannot be used, or the requirements cannot be resolved.
    :raises NothingFitsError: The index lacks a wheel.
    :raises BuildError: A missing wheel could not be built.
    """
    given = {"packages": packages, **keywords}
    # The mode is that of the missing wheels' builds too, so it stays a setting.
    table_keys = ImageSettings.model_fields.keys() - {"mode"}
    table = {key: given.pop(key) for key in table_keys if key in given}
    settings = settings_for(settings, given)
    steps = Steps(not no_build, stage, refresh, smoke_test, push)
    request = read_request(settings, given_values(table))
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
