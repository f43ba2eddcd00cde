"""wheelfactory as a library: values in, values out. It prints nothing and never exits.

    from wheelfactory import api

    results = api.build("causal-conv1d", python=["3.11", "3.12"], arch="90")
    api.publish(*[each.wheel for each in results if each.status == "built"], to="./index")

Keyword arguments are the keys of wheelfactory.toml, with underscores. Bad input raises
`errors.InputError`. Messages go to the `wheelfactory` logger.
"""

import importlib
import logging
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wheelfactory.api.building import BuildResult, build, plan
    from wheelfactory.api.copying import CopyReport, copy
    from wheelfactory.api.installing import InstallResult, PinnedWheel, PinResult, install, pin
    from wheelfactory.api.publishing import PublishReport, publish
    from wheelfactory.api.verifying import VerifyResult, adopt, inspect, verify

__all__ = [
    "BuildResult",
    "CopyReport",
    "InstallResult",
    "PinResult",
    "PinnedWheel",
    "PublishReport",
    "VerifyResult",
    "adopt",
    "build",
    "copy",
    "inspect",
    "install",
    "pin",
    "plan",
    "publish",
    "verify",
]

_MODULES = {
    "building": ("BuildResult", "build", "plan"),
    "copying": ("CopyReport", "copy"),
    "installing": ("InstallResult", "PinnedWheel", "PinResult", "install", "pin"),
    "publishing": ("PublishReport", "publish"),
    "verifying": ("VerifyResult", "adopt", "inspect", "verify"),
}

# Without a handler of its own, `logging` would print warnings in a program that set none up.
logging.getLogger("wheelfactory").addHandler(logging.NullHandler())


def __getattr__(name: str) -> Any:
    """Import on first use: a command starts sooner, and `verify --gpu` needs few dependencies."""
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
