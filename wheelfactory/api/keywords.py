"""Keyword arguments are the keys of wheelfactory.toml, with underscores."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wheelfactory.errors import InputError
from wheelfactory.spec.documents import suggestion
from wheelfactory.spec.settings import KEYS, Settings, load_settings


def settings_for(settings: Settings | None, keywords: Mapping[str, Any]) -> Settings:
    """`settings` as they are, or else those that a command would load, given `keywords` as flags.

    `config` names the settings file, and `no_matrix` ignores the matrix in it.
    """
    given = {}
    for key, value in keywords.items():
        if isinstance(value, os.PathLike):
            given[key] = os.fspath(value)  # Some keys, such as `to`, hold a path or a URL.
        elif value not in (None, (), []):
            given[key] = value
    if settings:
        if given:
            cause = f"both `settings` and {', '.join(given)} were given"
            raise InputError(cause, "Give only keyword arguments, or only `settings`.")
        return settings
    known = {*KEYS, "config", "no_matrix"}
    for key in keywords:
        if key not in known:
            raise InputError(f"there is no setting {key!r}", suggestion(key, known))
    config = given.pop("config", None)
    return load_settings(given, Path(config) if config else None)
