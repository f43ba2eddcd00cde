"""Which images were asked for, and the name and base of each."""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path

from wheelfactory.errors import InputError
from wheelfactory.spec.manifest import split_tag
from wheelfactory.spec.target import Framework, cuda_tag

MODES = ("pinned", "stable", "nightly")
DEVICES = ("gpu", "tpu", "cpu")
DEFAULT_CUDA = "13.0"
DEFAULT_PYTHON = "3.12"
REFERENCE = re.compile(
    r"([\w.-]+(:\d+)?/)?[a-z0-9][a-z0-9._/-]*(:\w[\w.-]{0,127})?(@sha256:[0-9a-f]{64})?", re.ASCII
)


@dataclass(frozen=True)
class Variant:
    device: str
    cuda: str | None
    machine: str

    @property
    def name(self) -> str:
        """As setup.sh spells it."""
        return "-".join(
            filter(None, [self.device, self.cuda and cuda_tag(self.cuda), self.machine])
        )


@dataclass(frozen=True)
class Request:
    device: str
    mode: str
    cudas: tuple[str, ...]  # Empty: the base image's, else the default.
    machines: tuple[str, ...]
    context: Path
    folder: Path
    names: tuple[str, ...] = ()
    requirements: tuple[Path, ...] = ()
    constraints: tuple[Path, ...] = ()
    frameworks: tuple[Framework, ...] = ()
    python: str | None = None
    base_image: str | None = None
    tag: str | None = None
    imports: tuple[str, ...] = ()
    vendor: bool = False

    def __post_init__(self) -> None:
        if self.cudas and self.device != "gpu":
            raise InputError(f"a {self.device} image has no CUDA", "Leave out --cuda.")
        if not self.context.is_dir():
            raise InputError(f"{self.context} is not a folder", "Give --context your project's.")
        if self.context not in self.folder.parents or not re.fullmatch(r"\w[\w./-]*", self.inside):
            raise InputError(
                f"cannot keep the image's files in {self.folder}",
                f"Give --dir a folder inside {self.context}, named with letters and digits.",
            )
        for name in self.imports:
            if not all(part.isidentifier() for part in name.split(".")):
                raise InputError(f"{name!r} is not a module", "Write it like package.module.")
        for variant in self.variants(DEFAULT_CUDA):
            self.base_for(variant), self.tag_for(variant)

    @property
    def inside(self) -> str:
        return self.folder.relative_to(self.context).as_posix()

    def variants(self, default_cuda: str, device: str | None = None) -> list[Variant]:
        device = device or self.device
        cudas = (self.cudas or (default_cuda,)) if device == "gpu" else (None,)
        return [Variant(device, *each) for each in itertools.product(cudas, self.machines)]

    def base_for(self, variant: Variant) -> str:
        default = f"python:{self.python or DEFAULT_PYTHON}-slim-bookworm"
        return _filled(self.base_image or default, variant.cuda or DEFAULT_CUDA, "--base-image")

    def tag_for(self, variant: Variant) -> str:
        """Where there are several images, the tag's ending tells them apart."""
        project = "-".join(re.findall(r"[a-z0-9]+", self.context.name.lower())) or "project"
        template = self.tag or f"{project}:{self.device}-{self.mode}"
        name, tag = split_tag(_filled(template, variant.cuda or variant.device, "--tag"))
        if variant.cuda and len(self.cudas) > 1 and "{cuda}" not in template:
            tag += f"-{cuda_tag(variant.cuda)}"
        return f"{name}:{tag}" + f"-{variant.machine}" * (len(self.machines) > 1)


def _filled(template: str, cuda: str, flag: str) -> str:
    reference = template.strip().replace("{cuda}", cuda)
    if not REFERENCE.fullmatch(reference) or reference.startswith("-"):
        fix = "Write it like registry/name:tag, in lower case; {cuda} stands for 13.0 and the like."
        raise InputError(f"{flag} {template!r} is not an image's name", fix)
    return reference
