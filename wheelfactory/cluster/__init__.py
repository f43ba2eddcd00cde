"""Builds on a Ray cluster. Only `run` may be imported where Ray is not installed."""

import contextlib
import importlib.util
import sys

from wheelfactory.cluster.connection import connected
from wheelfactory.errors import InputError
from wheelfactory.planning.plan import Item
from wheelfactory.progress import OnProgress, Task
from wheelfactory.spec.settings import Settings


def run(
    items: list[Item], settings: Settings, *, on_progress: OnProgress | None = None
) -> list[Item]:
    """As `runner.run`, on the cluster that `settings.ray` names."""
    if not importlib.util.find_spec("ray"):
        raise InputError("--ray needs Ray", "Install it: pip install 'wheelfactory[ray]'.")
    # Ray reports a dead node on stdout, which is for results.
    with contextlib.redirect_stdout(sys.stderr), connected(settings):
        from wheelfactory.cluster.driver import drive

        return drive(items, settings, Task("ray"), on_progress)
