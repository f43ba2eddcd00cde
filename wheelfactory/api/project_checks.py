"""Verify a project's whole set."""

import logging
from typing import Unpack

from wheelfactory.api.installing import lock_for, without_matrix
from wheelfactory.api.keywords import PinKeywords
from wheelfactory.environments.confinement.sandbox import Executor
from wheelfactory.errors import InputError
from wheelfactory.resolve.lock import Lock, LockedPackage, WheelOrigin
from wheelfactory.spec.settings import Settings
from wheelfactory.spec.targets.target import Target
from wheelfactory.wheels.verification.installed import PackageReport, verify_installed

log = logging.getLogger(__name__)


def verify_project(
    *, settings: Settings | None = None, **keywords: Unpack[PinKeywords]
) -> list[PackageReport]:
    """Install a project's set in a sandbox, and check each compiled package, public or yours.

    A package fails if it does not load, or has kernels and none for the target's GPUs.

    :param keywords: Settings, as for `pin`. `requirements` names the project.
    :raises InputError: No project is named, or it cannot be resolved.
    :raises NothingFitsError: The index lacks a wheel. The error gives the build command.
    """
    settings, is_project = without_matrix(settings, keywords, ())
    if not is_project:
        raise InputError("there is nothing to verify", "Name wheels, or a project with -r FILE.")
    _, lock, _ = lock_for((), is_project, settings)
    run_options = settings.run_options
    lock.require_wheels()

    def requirement(each: LockedPackage) -> str:
        if each.wheel:  # We hold the index's login, and uv does not.
            return f"{each.name} @ {each.wheel.download(run_options.cache).resolve().as_uri()}"
        assert each.file
        return f"{each.name} @ {each.file.hashed_url}"

    if others := [each.name for each in lock.packages if not each.file]:
        log.warning("these are built by the installer, and are not checked: %s", ", ".join(others))
    locked = [requirement(each) for each in lock.packages if each.file]
    log.info("installing %d packages for %s", len(locked), lock.environment.describe())
    executor = Executor(sandbox=run_options.sandbox)
    return verify_installed(locked, _target(lock), run_options.cache, executor, not others)


def _target(lock: Lock) -> Target:
    """If no GPU is named or present, the set must serve those that our wheels were built for."""
    target = lock.environment.target
    built = [e.wheel.target for e in lock.of(WheelOrigin.OURS) if e.wheel and e.wheel.target]
    archs = [set(each.archs) for each in built if each.archs]
    if target.archs or not archs:
        return target
    return target.model_copy(update={"archs": tuple(sorted(set.intersection(*archs)))})
