"""What a build may have fetched for it, and requests that carry nothing of the user's."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wheelfactory import network
from wheelfactory.cache import Cache
from wheelfactory.errors import BuildError, shorten
from wheelfactory.spec.builds.addresses import Address

ADVERTISEMENT = "/info/refs"  # What git first asks a repository for.
MAX_REDIRECTS = 10
MAX_BYTES = 16 * 2**30
PRIVATE = "Downloads are fetched with no login, so they must be public. Check the URL."


class NotAllowed(BuildError):
    """No prefix covers a URL."""

    prefix = ""  # One that would.


class Absent(BuildError):
    """The server has no such file or repository."""


@dataclass(frozen=True)
class Upstream:
    cache: Cache
    prefixes: Sequence[Address]
    since: float  # What was fetched after this time is not fetched again.
    # For a pinned download. Its hash is checked, so it may come from wherever it has moved to.
    is_pinned: bool = False

    def require_allowed(self, address: Address, redirected_from: Address | None = None) -> None:
        if self.is_pinned or any(map(address.is_under, self.prefixes)):
            return
        if redirected_from:
            cause = f"{redirected_from.public_url} redirects to {address.location}"
            error = NotAllowed(f"{cause}, which is not allowed")
            error.prefix = address.location.removesuffix(ADVERTISEMENT)
            if error.prefix == address.location:  # A file's name may differ with each request.
                error.prefix = address.location.rpartition("/")[0] + "/"
        else:
            error = NotAllowed(f"the build asked for {address.public_url}, which is not allowed")
            error.prefix = address.location
        raise error

    def get(self, address: Address, to: Path) -> list[Address]:
        """Save a file. Returns the addresses that its server redirected to, in order."""
        redirects: list[Address] = []
        current = address
        while len(redirects) <= MAX_REDIRECTS:
            reply = network.get_anonymously(current.url, to, MAX_BYTES)
            if reply.is_success:
                return redirects
            if not reply.next_request:
                raise _failure(current, reply.status_code, reply.reason_phrase)
            try:
                current = Address.parse(str(reply.next_request.url))
            except ValueError as error:
                raise BuildError(f"{address.public_url} redirects to a URL that {error}") from None
            self.require_allowed(current, redirected_from=address)
            redirects.append(current)
        raise BuildError(f"{address.public_url} redirects more than {MAX_REDIRECTS} times")

    def remember(
        self, kind: str, address: Address, fetch: Callable[[], dict[str, Any]], again: bool = False
    ) -> dict[str, Any]:
        """Return what `fetch` gave in this run or, if offline, in the last one that called it.

        So the wheels of one run are given the same. The result must list its `redirects`.
        """
        what = f"the {kind} {address.public_url}"
        with self.cache.lock(what):  # Builds that run side by side ask at the same moment.
            max_age = 0 if again else time.time() - self.since
            found = self.cache.remember(what, None, fetch, max_age)
        for location in found["redirects"]:  # Another build's prefixes may have allowed these.
            self.require_allowed(Address.parse(location), redirected_from=address)
        return found


def _failure(address: Address, status: int, reason: str) -> BuildError:
    cause = f"cannot fetch {address.location}: {status} {shorten(reason, 40)}"
    if status in network.BUSY:
        return BuildError(cause, "Run the same command again when the server has recovered.")
    if status in (404, 410):
        return Absent(cause, PRIVATE)
    return BuildError(cause, PRIVATE)
