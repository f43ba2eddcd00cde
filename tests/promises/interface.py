"""Describe what programs rely on, in a form that two releases can be compared in."""

import argparse
import importlib
import inspect


def flags_of(command):
    """Each flag, and whether it takes a value."""
    parser = argparse.ArgumentParser()
    importlib.import_module(f"wheelfactory.cli.commands.{command}").configure(parser)
    return {flag: action.nargs != 0 for action in parser._actions for flag in action.option_strings}


def parameters_of(name):
    """Whether each parameter of `module:function` is required. `*` marks keyword-only ones."""
    module, _, path = name.partition(":")
    value = importlib.import_module(f"wheelfactory.{module}")
    for part in path.split("."):
        value = getattr(value, part)
    return {
        ("*" if each.kind is each.KEYWORD_ONLY else "") + each.name: each.default is each.empty
        for each in inspect.signature(value).parameters.values()
    }


def key_paths(value, prefix=""):
    """Every key of a JSON value, such as `builds[].target.python`."""
    paths = set()
    if isinstance(value, dict):
        for key, inner in value.items():
            paths |= {f"{prefix}{key}", *key_paths(inner, f"{prefix}{key}.")}
    if isinstance(value, list):
        for inner in value:
            paths |= key_paths(inner, f"{prefix.rstrip('.')}[].")
    return paths
