"""What the user asked for: names of recipes or distributions, a commit, and options."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from wheelfactory.downstream import conflicts
from wheelfactory.errors import InputError
from wheelfactory.spec.provenance import SourceRecord
from wheelfactory.spec.recipe import Recipe


@dataclass(frozen=True)
class Wish:
    """One package that was asked for."""

    name: str  # As `build` takes it.
    projects: tuple[str, ...]  # The distributions that it may be published as.
    specifier: SpecifierSet = field(default_factory=SpecifierSet)
    extras: tuple[str, ...] = ()
    githash: str | None = None
    options: Mapping[str, str] = field(default_factory=dict)
    has_recipe: bool = False
    releases_first: bool = False
    source: SourceRecord | None = None  # What the manifest pins, with its patches.


def parse_wishes(
    names: Sequence[str],
    recipes: Sequence[Recipe],
    githash: str | None = None,
    options: Mapping[str, str] | None = None,
) -> list[Wish]:
    """Each name is a recipe's or a distribution's, with extras and a specifier if need be."""
    githash = githash and githash.strip().lower()
    if githash is not None and not re.fullmatch(r"[0-9a-f]{4,40}", githash):
        raise InputError(f"{githash!r} is not a git hash", "Give 4 to 40 of its characters.")
    wanted = [_requirement(name) for name in dict.fromkeys(names)]
    found = [_recipe_for(each.name, recipes) for each in wanted]
    known = {key for recipe in found if recipe for key in recipe.options}
    wishes = []
    for requirement, recipe in zip(wanted, found, strict=True):
        name, given = requirement.name, dict(options or {})
        if recipe and (known or all(found)):  # An option that no recipe has is refused here.
            others = known - set(recipe.options)
            given = {k: v for k, v in given.items() if canonicalize_name(k) not in others}
            given = _non_default(recipe, given)
        projects = _projects(recipe) if recipe and name in recipe.names() else (name,)
        extras = tuple(sorted(requirement.extras))
        name = recipe.name if recipe else name
        wishes.append(
            Wish(name, projects, requirement.specifier, extras, githash, given, bool(recipe))
        )
    return wishes


def _requirement(text: str) -> Requirement:
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        requirement = None
    if not requirement or requirement.url or requirement.marker:
        raise InputError(f"{text!r} is not a package", "Write it like name or 'name==1.0'.")
    requirement.name = canonicalize_name(requirement.name)
    return requirement


def _recipe_for(name: str, recipes: Sequence[Recipe]) -> Recipe | None:
    by_name = (recipe for recipe in recipes if name in recipe.names())
    return next(by_name, None) or next((r for r in recipes if name in _projects(r)), None)


def _projects(recipe: Recipe) -> tuple[str, ...]:
    others = (canonicalize_name(each.distribution) for each in recipe.layers if each.distribution)
    return tuple(dict.fromkeys([conflicts.distribution_of(recipe), *others]))


def _non_default(recipe: Recipe, given: Mapping[str, str]) -> dict[str, str]:
    chosen = recipe.choose_options(given)
    changed = (key for key, values in chosen.items() if values != recipe.options[key].defaults)
    return {key: ",".join(chosen[key]) or "none" for key in changed}
