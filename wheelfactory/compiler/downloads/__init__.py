"""The repositories and files that a build asks for."""

from wheelfactory.compiler.outcome.logs import Log
from wheelfactory.errors import BuildError
from wheelfactory.spec.builds.provenance import Download


class Downloads:
    """Those of one build."""

    def given(self) -> list[Download]:
        return []

    def explain(self, log: Log) -> BuildError | None:
        """The error to show, if the build failed for want of a download."""
        return None
