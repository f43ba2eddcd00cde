"""Every failure that a user can cause or cure. `cli` turns them into output and an exit code."""


class WheelfactoryError(Exception):
    """A cause and, where one is known, the next step."""

    exit_code = 1

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(cause, fix)
        self.cause = cause
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.cause}\n{self.fix}" if self.fix else self.cause


class InputError(WheelfactoryError):
    """A flag, a file or a combination of them cannot be used."""

    exit_code = 2


class CommandError(WheelfactoryError):
    """A program that we ran is missing or failed."""


class BuildError(WheelfactoryError):
    """A source could not be fetched, patched or compiled."""


class CheckError(WheelfactoryError):
    """A wheel did not pass verification."""


class PublishError(WheelfactoryError):
    """An index could not be read or written."""
