"""Which package provides a header, a library, a program or a module. The data is beside this."""

import functools
import re
import tomllib
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from wheelfactory.spec.builds.provenance import Additions

Kind = Literal["headers", "libraries", "programs", "modules"]
USUAL_CUDA = "13.0"


@dataclass(frozen=True)
class Provider:
    """A row of providers.toml, whose first lines explain the keys."""

    toolkit: str = ""
    pip: str = ""
    conda: str = ""
    supplied: Literal["always", "if fatal", "never"] = "if fatal"

    @property
    def is_cuda(self) -> bool:
        return bool(re.match(r"nvidia-|cuda-|libcu\w+-static", self.pip or self.conda))

    def distribution(self, cuda: str | None) -> str:
        """The name on the package index. Empty for a conda-forge package."""
        major = int((cuda or USUAL_CUDA).partition(".")[0])
        if self.toolkit and major < 13:
            return f"{self.pip}-cu{major}"
        return self.pip.replace("{cu}", f"-cu{major}").replace("{major}", str(major))

    def additions(self, cuda: str | None) -> Additions:
        """What a build needs added, to have it."""
        if self.conda:
            return Additions(conda=(self.conda,))
        if self.toolkit:
            line = held_to_cuda(f"cuda-toolkit[{self.toolkit}]", cuda or USUAL_CUDA)
            return Additions(requires=(line,))
        return Additions(requires=(self.distribution(cuda),))

    def flag(self, cuda: str | None) -> str:
        return f"--conda {self.conda}" if self.conda else f"--with {self.distribution(cuda)}"


def held_to_cuda(line: str, cuda: str | None) -> str:
    """Give an unversioned `cuda-toolkit` requirement this CUDA's version."""
    requirement = Requirement(line)
    is_open = not (requirement.specifier or requirement.url)
    if not (cuda and is_open and canonicalize_name(requirement.name) == "cuda-toolkit"):
        return line
    requirement.specifier = SpecifierSet(f"=={cuda}.*")
    return str(requirement)


def find_provider(kind: Kind, name: str) -> Provider | None:
    """Find what provides a name. A library is named as the linker's -l has it."""
    for row in _table():
        if any(fnmatchcase(name, pattern) for pattern in row.get(kind, ())):
            keys = row.keys() & Provider.__dataclass_fields__.keys()
            return Provider(**{key: row[key] for key in keys})
    return None


def provider_of_soname(soname: str) -> Provider | None:
    """Find what provides a library such as `libcublas.so.13`."""
    match = re.match(r"lib(.+?)\.so(\.|$)", soname)
    return find_provider("libraries", match[1]) if match else None


def flag_for_library(soname: str, cuda: str | None) -> str | None:
    """The flag of `build` that brings a library, such as `--conda libpq`."""
    provider = provider_of_soname(soname)
    return provider.flag(cuda) if provider else None


@functools.cache
def _table() -> list[dict[str, Any]]:
    return list(tomllib.loads(Path(__file__).with_suffix(".toml").read_text())["providers"])
