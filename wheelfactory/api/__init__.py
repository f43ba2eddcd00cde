"""wheelfactory as a library: values in, values out. It prints nothing and never exits.

    from wheelfactory import api

    results = api.build("causal-conv1d", python=["3.11", "3.12"], arch="90")
    api.publish(*[each.wheel for each in results if each.status == "built"], to="./index")

Keyword arguments are the keys of wheelfactory.toml, with underscores. Bad input raises
`errors.InputError`. Messages go to the `wheelfactory` logger.
"""

import importlib
import logging
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wheelfactory.api.building import BuildResult, Job, JobMatrix, build, github_matrix, plan
    from wheelfactory.api.bumping import bump
    from wheelfactory.api.caching import CacheUsage, cache_usage, prune_cache
    from wheelfactory.api.copying import CopyReport, copy
    from wheelfactory.api.curating import (
        History,
        ListedWheel,
        Listing,
        history,
        list_wheels,
        plan_prune,
        yank,
    )
    from wheelfactory.api.diagnosing import RebuildResult, doctor, rebuild, shell
    from wheelfactory.api.images import image
    from wheelfactory.api.installing import InstallResult, PinnedWheel, PinResult, install, pin
    from wheelfactory.api.locking import lock
    from wheelfactory.api.project_checks import verify_project
    from wheelfactory.api.publishing import PublishReport, publish
    from wheelfactory.api.recipes import check_recipes, list_recipes, new_recipe, read_recipe
    from wheelfactory.api.scaffolding import InitResult, init
    from wheelfactory.api.serving import serve
    from wheelfactory.api.verifying import VerifyResult, adopt, inspect, verify, verify_index
    from wheelfactory.indexes.index_file import IndexFile
    from wheelfactory.indexes.operations.prune import PrunePlan
    from wheelfactory.maintenance.doctor import Finding
    from wheelfactory.maintenance.recipe_check import RecipeCheck
    from wheelfactory.pinning.draft import Change
    from wheelfactory.spec.recipes.recipe import Recipe
    from wheelfactory.spec.settings import Settings, load_settings
    from wheelfactory.uv_project.locking import LockedWheel, LockResult
    from wheelfactory.wheels.verification.explain import Explanation
    from wheelfactory.wheels.verification.installed import PackageReport

__all__ = [
    "BuildResult",
    "CacheUsage",
    "Change",
    "CopyReport",
    "Explanation",
    "Finding",
    "History",
    "IndexFile",
    "InitResult",
    "InstallResult",
    "Job",
    "JobMatrix",
    "ListedWheel",
    "Listing",
    "LockResult",
    "LockedWheel",
    "PackageReport",
    "PinResult",
    "PinnedWheel",
    "PrunePlan",
    "PublishReport",
    "RebuildResult",
    "Recipe",
    "RecipeCheck",
    "Settings",
    "VerifyResult",
    "adopt",
    "build",
    "bump",
    "cache_usage",
    "check_recipes",
    "copy",
    "doctor",
    "github_matrix",
    "history",
    "image",
    "init",
    "inspect",
    "install",
    "list_recipes",
    "list_wheels",
    "load_settings",
    "lock",
    "new_recipe",
    "pin",
    "plan",
    "plan_prune",
    "prune_cache",
    "publish",
    "read_recipe",
    "rebuild",
    "serve",
    "shell",
    "verify",
    "verify_index",
    "verify_project",
    "yank",
]  # fmt: skip

_MODULES = {
    "api.building": "BuildResult Job JobMatrix build github_matrix plan",
    "api.bumping": "bump",
    "api.caching": "CacheUsage cache_usage prune_cache",
    "api.copying": "CopyReport copy",
    "api.curating": "History ListedWheel Listing history list_wheels plan_prune yank",
    "api.diagnosing": "RebuildResult doctor rebuild shell",
    "api.images": "image",
    "api.installing": "InstallResult PinnedWheel PinResult install pin",
    "api.locking": "lock",
    "api.publishing": "PublishReport publish",
    "api.recipes": "check_recipes list_recipes new_recipe read_recipe",
    "api.scaffolding": "InitResult init",
    "api.project_checks": "verify_project",
    "api.serving": "serve",
    "api.verifying": "VerifyResult adopt inspect verify verify_index",
    "indexes.index_file": "IndexFile",
    "indexes.operations.prune": "PrunePlan",
    "maintenance.doctor": "Finding",
    "maintenance.recipe_check": "RecipeCheck",
    "pinning.draft": "Change",
    "spec.recipes.recipe": "Recipe",
    "spec.settings": "Settings load_settings",
    "uv_project.locking": "LockResult LockedWheel",
    "wheels.verification.explain": "Explanation",
    "wheels.verification.installed": "PackageReport",
}

# Without a handler of its own, `logging` would print warnings in a program that set none up.
logging.getLogger("wheelfactory").addHandler(logging.NullHandler())


if not TYPE_CHECKING:  # A type checker would accept any name from a module with `__getattr__`.

    def __getattr__(name):
        """Import on first use: a command starts sooner, and `verify --gpu` needs fewer packages."""
        for module, names in _MODULES.items():
            if name in names.split():
                return getattr(importlib.import_module(f"wheelfactory.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
