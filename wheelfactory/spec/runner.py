"""A `[[runner]]` table of wheelfactory.toml: which CI machine builds which wheels."""

from typing import Annotated

from packaging.utils import canonicalize_name
from pydantic import AfterValidator, Field

from wheelfactory.spec.documents import Model, Words
from wheelfactory.spec.target import parse_machine


def _machines(words: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(parse_machine, words))


class Runner(Model):
    runs_on: Annotated[Words, Field(min_length=1)]  # The labels that the machine must have.
    packages: Words = ()  # Empty: any.
    platform: Annotated[Words, AfterValidator(_machines)] = ()

    def takes(self, names: list[str], machine: str) -> bool:
        """Whether it is for a package that goes by any of these names, built for that machine."""
        if self.platform and machine not in self.platform:
            return False
        wanted = set(map(canonicalize_name, self.packages))
        return not wanted or not wanted.isdisjoint(map(canonicalize_name, names))
