"""What a wheel is built for: Python, platform, CUDA, framework and GPU architectures."""

import platform
import re
from typing import Annotated

from packaging.version import InvalidVersion, Version
from pydantic import AfterValidator

from wheelfactory.errors import InputError
from wheelfactory.spec.archs import Arch, parse_archs
from wheelfactory.spec.documents import Model

MACHINES = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
FRAMEWORK_PACKAGES = {"torch": "torch", "jax": "jaxlib", "paddle": "paddlepaddle-gpu"}
"""The distribution that holds each framework's binary interface."""


def parse_python(text: str) -> str:
    match = re.fullmatch(r"(?:cp|py|python)?3\.?(\d\d?)(?:\.\d+)?", text.strip().lower())
    if not match or int(match[1]) < 8:
        raise InputError(f"{text!r} is not a Python from 3.8 on", "Write it like 3.12 or cp312.")
    return f"3.{match[1]}"


def parse_cuda(text: str) -> str:
    match = re.fullmatch(r"(?:cuda|cu)?(1\d)\.?(\d)(?:\.\d+)?", text.strip().lower())
    if not match:
        raise InputError(f"{text!r} is not a CUDA version", "Write it like 13.0 or cu130.")
    return f"{match[1]}.{match[2]}"


def parse_machine(text: str) -> str:
    word = re.sub(r"^linux[/_-]|/v8$", "", text.strip().lower())
    if word not in MACHINES:
        raise InputError(f"{text!r} is not a platform", "Write linux/amd64 or linux/arm64.")
    return MACHINES[word]


def parse_glibc(text: str) -> str:
    match = re.fullmatch(r"(?:manylinux_)?2[._](\d\d)", text.strip().lower())
    if not match:
        raise InputError(f"{text!r} is not a glibc version", "Write it like 2.28.")
    return f"2.{match[1]}"


def parse_version(text: str) -> str:
    try:
        return str(Version(text))
    except InvalidVersion:
        raise InputError(f"{text!r} is not a version", "Write it like 2.11 or 2.11.0.") from None


def host_machine() -> str:
    return parse_machine(platform.machine())


def series(version: str) -> str:
    """`2.11` for `2.11.0+cu130`."""
    parsed = Version(version)
    return f"{parsed.major}.{parsed.minor}"


def cuda_tag(cuda: str) -> str:
    return "cu" + cuda.replace(".", "")


class Framework(Model):
    name: str  # A key of FRAMEWORK_PACKAGES.
    version: str  # The exact build, such as 2.6.0+cu124 or 2.10.0a0+b4e4ee81d3.

    @property
    def package(self) -> str:
        return FRAMEWORK_PACKAGES[self.name]

    @property
    def compatible(self) -> str:
        """The versions that share this binary interface: a torch series, or one jaxlib."""
        return series(self.version) if self.name == "torch" else Version(self.version).base_version

    @property
    def tag(self) -> str:
        return self.name + self.compatible

    @property
    def requirement(self) -> str:
        """What a wheel declares. Unlike `>=`, this form accepts a vendor's pre-release."""
        return f"{self.package}=={self.compatible}.*"


class Target(Model):
    python: Annotated[str, AfterValidator(parse_python)]
    machine: Annotated[str, AfterValidator(parse_machine)] = "x86_64"
    cuda: Annotated[str, AfterValidator(parse_cuda)] | None = None
    frameworks: tuple[Framework, ...] = ()
    archs: tuple[str, ...] = ()  # Each as `str(Arch)` spells it.
    glibc: str | None = None  # The newest allowed. None: aim at 2.28, and tag the true floor.

    @property
    def gpu_archs(self) -> tuple[Arch, ...]:
        return parse_archs(self.archs)

    @property
    def python_tag(self) -> str:
        return "cp" + self.python.replace(".", "")

    @property
    def channel(self) -> str:
        """Such as `cu130-torch2.11`: wheels of one channel can be installed side by side."""
        cuda = cuda_tag(self.cuda) if self.cuda else "cpu"
        return "-".join([cuda, *(framework.tag for framework in self.frameworks)])

    def framework(self, name: str) -> Framework | None:
        return next((each for each in self.frameworks if each.name == name), None)
