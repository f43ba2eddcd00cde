"""Compile CUDA packages once, prove that they load, and publish them to a private index."""

from typing import TYPE_CHECKING

__version__ = "0.2.0"
__all__ = ["__version__", "load_settings"]

if TYPE_CHECKING:
    from wheelfactory.spec.settings import load_settings
else:

    def __getattr__(name):
        """Import the settings on first use, since `wheelfactory --help` needs none."""
        if name != "load_settings":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        return import_module("wheelfactory.spec.settings").load_settings
