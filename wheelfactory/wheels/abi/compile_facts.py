"""What a wheel's compiles read, which its binaries no longer show."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class CompileFacts:
    site: Path  # The site-packages that it was built beside.
    # The headers of installed packages, by their path there. None: not known for every compile.
    headers: frozenset[str] | None
    defines: frozenset[str]  # The value of every -D.
    versions: dict[str, str]  # Of the installed packages, by name.

    def values_of(self, macro: str) -> list[str]:
        """What the compiles defined that macro as."""
        pairs = (define.partition("=") for define in sorted(self.defines))
        return [value for name, _, value in pairs if name == macro]
