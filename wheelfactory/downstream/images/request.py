"""Which images were asked for, by the flags and the `[image]` table, and the name of each."""

import itertools
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from wheelfactory.errors import InputError
from wheelfactory.spec import documents, matrix
from wheelfactory.spec.image import DEVICES, ImageContents, ImageSettings
from wheelfactory.spec.manifest import split_tag
from wheelfactory.spec.settings import FILE_NAME, Settings
from wheelfactory.spec.target import Framework, cuda_tag, host_machine

MODES = ("pinned", "stable", "nightly")
AXES = ("python", "cuda", "torch", "jax", "platform")
DEFAULT_BASE = "python:{python}-slim-bookworm"
DEFAULT_CUDA = "13.0"
DEFAULT_PYTHON = "3.12"
REFERENCE = re.compile(
    r"([\w.-]+(:\d+)?/)?[a-z0-9][a-z0-9._/-]*(:\w[\w.-]{0,127})?(@sha256:[0-9a-f]{64})?", re.ASCII
)

Table = TypeVar("Table", bound=ImageContents)


@dataclass(frozen=True)
class Image:
    """One cell of the matrix. None leaves the choice to the base image or the project."""

    mode: str
    device: str
    machine: str
    contents: ImageContents
    python: str | None = None
    cuda: str | None = None
    frameworks: tuple[Framework, ...] = ()
    varying: frozenset[str] = frozenset()  # The axes that have several values, and "device".

    @property
    def variant(self) -> str:
        """What tells it from others of its device, CUDA and platform, such as py3.12-torch2.11."""
        parts = [f"py{self.python}"] if "python" in self.varying else []
        parts += [each.name + each.version for each in self.frameworks if each.name in self.varying]
        return "-".join(parts).replace("+", ".")

    @property
    def name(self) -> str:
        """As setup.sh spells it."""
        cuda = self.cuda and cuda_tag(self.cuda)
        return "-".join(filter(None, [self.device, cuda, self.machine, self.variant]))

    @property
    def base_tag(self) -> str:
        template = self.contents.base_image or DEFAULT_BASE
        return self.filled(template, self.cuda or DEFAULT_CUDA, "--base-image")

    def filled(self, template: str, cuda: str, flag: str) -> str:
        reference = template.strip().replace("{cuda}", cuda).replace("{device}", self.device)
        reference = reference.replace("{python}", self.python or DEFAULT_PYTHON)
        if not REFERENCE.fullmatch(reference) or reference.startswith("-"):
            raise InputError(
                f"{flag} {template!r} is not an image's name",
                "Write it like registry/name:tag, in lower case. "
                "It may hold {cuda}, {python} and {device}.",
            )
        return reference


@dataclass(frozen=True)
class Request:
    table: ImageSettings  # With the flags applied, and with absolute paths.
    settings: Settings
    mode: str
    context: Path
    may_be_empty: bool = False  # A derived image, or requirements.d/, names the packages.

    @property
    def folder(self) -> Path:
        return (self.context / self.table.dir).resolve()

    @property
    def inside(self) -> str:
        return self.folder.relative_to(self.context).as_posix()

    @property
    def devices(self) -> tuple[str, ...]:
        return self.table.device or ("gpu",)

    @property
    def has_system_packages(self) -> bool:
        return any(image.contents.system_packages for image in self.asked())

    def asked(self) -> list[Image]:
        images = [image for device in self.devices for image in self.images(self.mode, device)]
        if not images:
            raise InputError("every image is excluded", f"See [[exclude]] in {FILE_NAME}.")
        return images

    def images(self, mode: str, device: str) -> list[Image]:
        """The product of the lists, less `[[exclude]]`."""
        axes = {axis: getattr(self.table, axis) for axis in AXES}
        if device != "gpu":
            axes["cuda"] = ()
        varying = {axis for axis, values in axes.items() if len(values) > 1}
        if len(self.devices) > 1:
            varying.add("device")
        contents = self._contents(device)
        images = []
        cells = itertools.product(*(values or (None,) for values in axes.values()))
        for python, cuda, torch, jax, platform in cells:
            versions = {"torch": torch, "jax": jax}
            frameworks = tuple(Framework(name=k, version=v) for k, v in versions.items() if v)
            machine = platform or host_machine()
            images.append(
                Image(mode, device, machine, contents, python, cuda, frameworks, frozenset(varying))
            )
        return [image for image in images if not self.excludes(image)]

    def excludes(self, image: Image, packages: Iterable[str] = ()) -> bool:
        """A rule that names packages is for the images that ask for one of them."""
        versions = {each.name: each.version for each in image.frameworks}
        cell = (image.python, image.cuda, versions.get("torch"), versions.get("jax"), image.machine)
        options = self.settings.build_options
        requests = (matrix.Request(options, name, *cell) for name in ("", *packages))
        return any(map(matrix.is_excluded, requests))

    def tag_for(self, image: Image) -> str:
        """Where there are several images, the tag's ending tells them apart."""
        project = "-".join(re.findall(r"[a-z0-9]+", self.context.name.lower())) or "project"
        template = self.table.tag or f"{project}:{{device}}-{self.mode}"
        name, tag = split_tag(image.filled(template, image.cuda or image.device, "--tag"))
        endings = {"device": image.device, "cuda": image.cuda and cuda_tag(image.cuda)}
        endings["python"] = f"py{image.python}"
        endings |= {each.name: each.name + each.version for each in image.frameworks}
        endings["platform"] = image.machine
        for axis, ending in endings.items():
            if axis in image.varying and f"{{{axis}}}" not in template:
                tag += f"-{ending}".replace("+", ".")
        return f"{name}:{tag}"

    def _contents(self, device: str) -> ImageContents:
        """A device's table adds to the lists of `[image]`, and replaces its base."""
        common, own = self.table, self.table.only_for(device)
        values: dict[str, Any] = {"base_image": own.base_image or common.base_image}
        for key in ImageContents.model_fields.keys() - values.keys():
            values[key] = (*getattr(common, key), *getattr(own, key))
        if not values["requirements"]:
            usual = self.context / "requirements.txt"
            values["requirements"] = self.settings.requirements
            values["extra"] = values["extra"] or self.settings.extra
            values["group"] = values["group"] or self.settings.group
            if not values["requirements"] and usual.is_file():
                values["requirements"] = (usual,)
        return ImageContents().model_copy(update=values)


def read_request(settings: Settings, flags: Mapping[str, Any] | None = None) -> Request:
    """`flags` has the keys of `[image]`. Each replaces that key, in the devices' tables too."""
    given = {key: value for key, value in (flags or {}).items() if value not in (None, [], ())}
    stated = _anchored(documents.validate(ImageSettings, given, "command line"), Path.cwd())
    changes = {key: getattr(stated, key) for key in stated.model_fields_set}
    table = _from_settings(settings)
    for device in DEVICES:
        replaced = {key: each for key, each in ImageContents() if key in stated.model_fields_set}
        changes[device] = table.only_for(device).model_copy(update=replaced)
    table = table.model_copy(update=changes)
    mode = table.mode or settings.mode or "stable"
    request = Request(table, settings, mode, (table.context or Path()).resolve())
    if stated.cuda and "gpu" not in request.devices:
        raise InputError(f"a {request.devices[0]} image has no CUDA", "Leave out --cuda.")
    _check_places(request)
    for image in request.asked():
        image.base_tag, request.tag_for(image)
    return request


def _from_settings(settings: Settings) -> ImageSettings:
    """Without a table, the top of the file describes builds alone, and gives only constraints."""
    if settings.image is None:
        return ImageSettings().model_copy(update={"constraints": settings.constraints})
    table = _anchored(settings.image, settings.project)
    changes = {axis: getattr(table, axis) or getattr(settings, axis) for axis in AXES}
    changes["constraints"] = (*settings.constraints, *table.constraints)
    changes["context"] = table.context or settings.project
    for device in DEVICES:
        changes[device] = _anchored(table.only_for(device), settings.project)
    for own, general in (("mode", "mode"), ("index", "to")):  # A flag or a variable beats a file.
        if settings.is_for_this_run(general):
            changes[own] = None
    return table.model_copy(update=changes)


def _anchored(table: Table, folder: Path) -> Table:
    def absolute(path: Path) -> Path:
        return Path(os.path.abspath(folder / path.expanduser()))

    changes: dict[str, Any] = {}
    for key in table.model_fields_set & {"requirements", "constraints"}:
        changes[key] = tuple(map(absolute, getattr(table, key)))
    if isinstance(table, ImageSettings) and table.context:
        changes["context"] = absolute(table.context)
    return table.model_copy(update=changes)


def _check_places(request: Request) -> None:
    context, folder = request.context, request.folder
    if not context.is_dir():
        raise InputError(f"{context} is not a folder", "Give --context your project's.")
    if context not in folder.parents or not re.fullmatch(r"\w[\w./-]*", request.inside):
        raise InputError(
            f"cannot keep the image's files in {folder}",
            f"Give --dir a folder inside {context}, named with letters and digits.",
        )
