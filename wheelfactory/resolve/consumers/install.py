"""Install a lock's files, each checked against its hash. Nothing is resolved or compiled."""

import logging
from collections.abc import Sequence
from pathlib import Path

from wheelfactory import urls
from wheelfactory.cache import Cache
from wheelfactory.environments import uv
from wheelfactory.environments.probe import probe
from wheelfactory.errors import CommandError, InputError
from wheelfactory.resolve.consumers.export import hashed_requirement
from wheelfactory.resolve.lock import Lock, WheelOrigin

log = logging.getLogger(__name__)


def install(lock: Lock, python: Path, cache: Cache) -> None:
    # We fetch our own wheels, so uv needs no login for them, and no index can offer another file.
    ours, links = [], ["--no-index"]
    for each in lock.packages:
        if not each.wheel:
            continue
        path = each.wheel.download(cache).resolve()
        if each.wheel.version.local and not each.wheel.file.channel_only:
            links.append(f"--find-links={path.parent.as_uri()}")
            pin = f"{each.name}=={each.version}"  # So that `pip freeze` gives a pin that works.
        else:
            pin = f"{each.name} @ {path.as_uri()}"
        ours.append(f"{pin} --hash=sha256:{each.wheel.file.sha256}")
    public = [hashed_requirement(each) for each in lock.of(WheelOrigin.PUBLIC)]

    common = ["--no-deps", f"--python={python}"]
    if provider := lock.project.uv_settings.get("keyring-provider"):
        common.append(f"--keyring-provider={provider}")
    # To uv, an installed 1.0+label satisfies ==1.0, and a bare version any file of that version.
    installed = probe(str(python)).distributions
    replaced = [e.name for e in lock.packages if installed.get(e.name, e.version) != e.version]
    by_hash = [*common, "--require-hashes", "--only-binary=:all:"]
    by_hash += [f"--reinstall-package={name}" for name in replaced]

    if public:
        # The hash says which file is meant, so an extra index need not hide the default one.
        _install([*by_hash, "--index-strategy=unsafe-first-match"], public, python, cache)
    if ours:
        _install([*by_hash, *links], ours, python, cache)
    if editable := [f"--editable={each.package.folder}" for each in lock.of(WheelOrigin.LOCAL)]:
        _install([*common, *editable], (), python, cache)


def _install(arguments: Sequence[str], lines: Sequence[str], python: Path, cache: Cache) -> None:
    variables = uv.environment(cache, has_own_indexes=True, user_cache=True)
    with uv.pip(cache, variables) as pip:
        done = pip.run("install", [*arguments, *pip.write({"--requirements": lines})])
    said = urls.redact(done.stderr.strip())
    if done.returncode:
        kind = InputError if "externally managed" in said else CommandError
        raise kind(f"cannot install into {python}:\n{said}")
    log.info("%s", said)
