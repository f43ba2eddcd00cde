"""Install a lock's files, each checked against its hash. Nothing is resolved.

uv builds only the editable folders, and what `build = false` leaves to it.
"""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfactory import urls
from wheelfactory.cache import Cache
from wheelfactory.environments import uv
from wheelfactory.environments.probe import probe
from wheelfactory.errors import CommandError, InputError
from wheelfactory.resolve.consumers.builds import index_of
from wheelfactory.resolve.consumers.export import hashed_requirement
from wheelfactory.resolve.consumers.rows import reachable
from wheelfactory.resolve.lock import Lock, WheelOrigin
from wheelfactory.spec.targets.target import FRAMEWORK_PACKAGES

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

    common = ["--no-deps", f"--python={python}"]
    if provider := lock.project.uv_settings.get("keyring-provider"):
        common.append(f"--keyring-provider={provider}")
    # To uv, an installed 1.0+label satisfies ==1.0, and a bare version any file of that version.
    installed = probe(str(python)).distributions
    replaced = [e.name for e in lock.packages if installed.get(e.name, e.version) != e.version]
    again = [f"--reinstall-package={name}" for name in replaced]
    # The hash says which file is meant, so an extra index need not hide the default one.
    any_index = "--index-strategy=unsafe-first-match"
    by_hash = [*common, "--require-hashes", "--only-binary=:all:", *again]

    copied = _copy_from_builds(lock, installed, [*by_hash, any_index], cache)
    public = [hashed_requirement(e) for e in lock.of(WheelOrigin.PUBLIC) if e.name not in copied]
    if public:
        _install([*by_hash, any_index], public, python, cache)
    if ours:
        _install([*by_hash, *links], ours, python, cache)

    # These come last, since their builds may need the others. uv checks each hash that is given.
    if left := [hashed_requirement(each) for each in lock.of(WheelOrigin.LEFT)]:
        _install([*common, any_index, *again], left, python, cache, builds_for=lock)
    if editable := [f"--editable={each.package.folder}" for each in lock.of(WheelOrigin.LOCAL)]:
        _install([*common, *editable], (), python, cache, builds_for=lock)


def _copy_from_builds(
    lock: Lock, installed: Mapping[str, str], arguments: Sequence[str], cache: Cache
) -> set[str]:
    """Install the framework and its libraries from the cache of builds, if that has them all.

    They are gigabytes, and uv's own cache is another folder. Returns the names that were installed.
    """
    needs = {each.name: each.package.needs or () for each in lock.packages}
    frameworks = needs.keys() & {*FRAMEWORK_PACKAGES, *FRAMEWORK_PACKAGES.values()}
    names = frameworks.union(*(reachable(name, needs) for name in frameworks))
    wanted = [each for each in lock.of(WheelOrigin.PUBLIC) if each.name in names]
    wanted = [each for each in wanted if installed.get(each.name) != each.version]
    if not wanted or "UV_CACHE_DIR" in os.environ:  # With that variable, there is only one cache.
        return set()

    # uv files a download under its index, and so would not find it by its URL.
    indexes = dict.fromkeys(filter(None, (index_of(each.package) for each in wanted)))
    lines = [f"--extra-index-url {urls.redact(url)}" for url in indexes]
    for each in wanted:
        hashes = [f"--hash=sha256:{file.sha256}" for file in each.package.wheels if file.sha256]
        lines.append(" ".join([f"{each.name}=={each.version}", *hashes]))

    with uv.pip(cache, uv.environment(cache, has_own_indexes=True)) as pip:
        # Through a link, an edit in the environment would reach later builds.
        arguments = [*arguments, "--offline", "--link-mode=copy"]
        done = pip.run("install", [*arguments, *pip.write({"--requirements": lines})])
    if done.returncode:
        log.debug("the cache of builds lacks the framework: %s", urls.redact(done.stderr))
        return set()
    log.info("%s", urls.redact(done.stderr.strip()))
    return {each.name for each in wanted}


def _uv_build_settings(lock: Lock) -> str:
    """Write a uv.toml with the project's settings for builds."""
    import tomlkit  # Slow to import.

    def pinned(entry: str | Mapping[str, Any]) -> str:
        """Give `match-runtime` its version, which uv cannot see since nothing is resolved."""
        if isinstance(entry, str):
            return entry
        requirement = Requirement(entry["requirement"])
        version = lock.versions.get(canonicalize_name(requirement.name))
        if entry.get("match-runtime") and version:
            requirement.specifier = SpecifierSet(f"=={Version(version).public}")
        return str(requirement)

    settings = dict(lock.project.uv_build_settings)
    if extra := settings.get(key := "extra-build-dependencies"):
        settings[key] = {name: list(map(pinned, entries)) for name, entries in extra.items()}
    return tomlkit.dumps(settings)


def _install(
    arguments: Sequence[str],
    lines: Sequence[str],
    python: Path,
    cache: Cache,
    builds_for: Lock | None = None,
) -> None:
    """Run uv. What it builds from source gets the settings of the project `builds_for`."""
    variables = uv.environment(cache, has_own_indexes=True, user_cache=True)
    inputs = {"--requirements": lines}
    with uv.pip(cache, variables) as pip:
        if builds_for:
            inputs["--build-constraints"] = builds_for.project.build_constraints
            (pip.folder / "uv.toml").write_text(_uv_build_settings(builds_for))
        done = pip.run("install", [*arguments, *pip.write(inputs)])
    said = urls.redact(done.stderr.strip())
    if done.returncode:
        kind = InputError if "externally managed" in said else CommandError
        raise kind(f"cannot install into {python}:\n{said}")
    log.info("%s", said)
