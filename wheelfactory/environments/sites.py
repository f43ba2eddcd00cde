"""Installed packages that pass from one task to the next.

torch is 20,000 files. Even as hard links, making and deleting them costs seconds, twice a build.
A sandbox sees them read-only, so when a task ends its folder can be renamed into the cache whole.
"""

import contextlib
import os
from collections.abc import Iterator, Sequence

from wheelfactory import files
from wheelfactory.environments.packages import Installer
from wheelfactory.environments.sandbox import Sandbox


@contextlib.contextmanager
def borrowed(
    sandbox: Sandbox,
    installer: Installer,
    locked: Sequence[str],
    adding: frozenset[str] = frozenset(),
) -> Iterator[None]:
    """Put `locked` in the box's `site` folder. The caller may add the top-level names `adding`."""
    site, pool = sandbox.folder / "site", sandbox.cache.folder("sites")
    key = files.digest([locked, installer.identity()])[:20]
    for spare in pool.glob(f"{key}-*"):
        with contextlib.suppress(OSError):  # Another run was quicker.
            spare.rename(site)
            break
    else:
        installer.install(locked, site)
    own = set(os.listdir(site))
    yield
    if (
        sandbox.executor.isolates(sandbox.cache)
        and not installer.find_links
        and own.isdisjoint(adding)
    ):
        for name in set(os.listdir(site)) - own:
            files.remove(site / name)
        os.utime(site)
        with contextlib.suppress(OSError):
            site.rename(pool / f"{key}-{os.urandom(4).hex()}")
