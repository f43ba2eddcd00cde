"""A recipe: how one package is built. docs/reference/recipes.md describes every key."""

import functools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pydantic import AfterValidator, BeforeValidator, model_validator

from wheelfactory import files, urls
from wheelfactory.errors import InputError
from wheelfactory.spec import documents
from wheelfactory.spec.documents import Model, Words, parsed_by
from wheelfactory.spec.recipes.conditions import Condition, Facts, Pattern, Specifier
from wheelfactory.spec.recipes.model_traits import TRAITS
from wheelfactory.spec.targets.archs import parse_archs
from wheelfactory.spec.targets.target import parse_cuda, parse_version


class NoSuchRecipe(InputError):
    """A name that is no recipe's."""


def _package_name(text: str) -> None:
    if not re.fullmatch(r"\w[\w.+:=~-]*", text):
        raise ValueError("Not the name of a package")


def _has_version_flag(framework: str) -> None:
    if framework not in ("torch", "jax"):
        raise ValueError("Name torch or jax")


def _has_group(pattern: str) -> None:
    if not re.compile(pattern).groups:
        raise ValueError("Put brackets around the part that is the version")


def _model_condition(text: str) -> None:
    if Requirement(text).name not in TRAITS:
        raise ValueError(f"Start with one of {', '.join(TRAITS)}")


One = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Texts = Annotated[tuple[str, ...], One]
Versioned = Annotated[str, parsed_by(_has_version_flag)]
Requirements = Annotated[tuple[Annotated[str, parsed_by(Requirement)], ...], One]


class BuildConfig(Model):
    """The keys that a variant or a rule may set too. Lists add up, tables merge, the rest wins."""

    # Source
    sdist: str | None = None
    distribution: str | None = None
    subdirectory: str = ""
    version_file: Texts = ()
    version_pattern: Annotated[Pattern, parsed_by(_has_group)] = r"__version__\s*=\s*[\"']([^\"']+)"
    skip_submodules: Texts = ()
    patches: Texts = ()
    refuse: str | None = None
    warn: Texts = ()
    # Environment
    frameworks: Annotated[tuple[Literal["torch", "jax", "paddle"], ...], One] = ()
    default_versions: dict[Versioned, Annotated[str, AfterValidator(parse_version)]] = {}
    uses_cuda: bool = True
    default_cuda: Annotated[str, AfterValidator(parse_cuda)] = "13.0"
    base_image: str | None = None
    system_packages: Annotated[tuple[Annotated[str, parsed_by(_package_name)], ...], One] = ()
    conda_packages: Texts = ()
    gcc: str = "12"
    requires: Requirements = ()
    project_requires: bool = True
    allow_download: Texts = ()
    # Compiling
    env: dict[str, str] = {}
    kernel_switches: dict[str, str] = {}  # Variables, each with the value that keeps the kernels.
    config_settings: dict[str, str] = {}
    default_archs: Annotated[str, parsed_by(parse_archs)] = "80 90 100 120"
    arch_mode: Literal["replace", "filter", "project"] = "replace"
    replace_flags: dict[str, str] = {}
    # Stored recipes have these two. Each only gets a warning.
    precompile: Texts = ()
    stand_in_headers: str | None = None
    left_out_functions: Pattern | None = None
    # The wheel
    abi3: bool = False
    labelled: bool = True
    binaries: Texts = ()
    gpu_code: bool = True
    imports: Texts = ()
    preload: Texts = ()
    run_requires: Texts = ()
    check_first: Texts = ()
    needs: Texts = ()
    external_libraries: Texts = ()
    smoke_test: str | None = None

    @property
    def first_scripts(self) -> list[str]:
        """Those of `check_first` that are files of the recipe. The others are requirements."""
        return [each for each in self.check_first if each.endswith(".py")]


class Variant(BuildConfig):
    aliases: Words = ()
    alone: str | None = None  # Why it cannot be chosen together with another.


class Rule(BuildConfig):
    when: Condition

    @model_validator(mode="after")
    def _one_digest_for_all_pythons(self) -> "Rule":
        changes_the_wheel = self.model_fields_set - {"when", "refuse", "warn"}
        if (self.when.python or self.when.platform) and changes_the_wheel:
            raise ValueError("A rule on python or platform may only refuse or warn")
        return self


class Option(Model):
    """A choice of some of `values`. In what it leaves out, {value} is each one not chosen."""

    description: str = ""
    values: Words
    default: Words | None = None  # None: all of them.
    leaves_out: Texts = ()
    omitted_env: dict[str, str] = {}
    omitted_defines: dict[str, str] = {}  # A value, and the macro that turns it off.
    for_model: dict[str, Annotated[str, parsed_by(_model_condition)]] = {}
    at_least_one: bool = False
    versions: dict[str, Specifier] = {}  # The package's versions that have a value, if not all.

    @model_validator(mode="after")
    def _values_can_be_chosen(self) -> "Option":
        if not all(re.fullmatch(r"(?!none$)[a-z0-9][a-z0-9_.-]*", each) for each in self.values):
            raise ValueError("Write each value as one word in lower case, other than `none`")
        if unknown := {*self.defaults, *self.versions, *self.omitted_defines, *self.for_model} - {
            *self.values
        }:
            raise ValueError(f"Add {', '.join(sorted(unknown))} to `values`")
        return self

    @property
    def defaults(self) -> tuple[str, ...]:
        return self.values if self.default is None else self.default


class Pairing(Model):
    """At `versions`, this package uses `package` only if `accepts` holds its version."""

    versions: Specifier = ""
    package: str
    accepts: Specifier
    labels: bool = True  # False: a label on the newest accepted version sorts above it.


PROOF_LEVELS = {
    "gpu": "run on a GPU",
    "imported": "compiled and imported",
    "started": "first kernel compiled",
    "read": "only read",
}
"""From the strongest to the weakest."""


class Proof(Model):
    """How far a recipe was tried, and on what."""

    level: Literal["gpu", "imported", "started", "read"]
    of: str  # The source and the target.
    note: str = ""


class Recipe(BuildConfig):
    format: Literal[1] = 1
    name: Annotated[str, parsed_by(_package_name)]
    description: str = ""
    aliases: Words = ()
    license: str | None = None  # The package's, as an SPDX expression.
    git: Annotated[str, AfterValidator(urls.take_login)] | None = None
    variants: dict[str, Variant] = {}  # The first is the default.
    options: dict[str, Option] = {}
    rules: tuple[Rule, ...] = ()
    conflicts: Texts = ()
    pairings: tuple[Pairing, ...] = ()
    # The releases whose kernels, which would compile at first use, this wheel holds.
    precompiles: Annotated[str, parsed_by(Requirement)] | None = None
    proofs: tuple[Proof, ...] = ()
    folder: Path | None = None  # This and the file's text are set by loading.
    text: str = ""

    @model_validator(mode="after")
    def _rules_can_apply(self) -> "Recipe":
        """Refuse a rule with a misspelt name, which would never apply."""
        for name in self.options:
            if name != (spelling := canonicalize_name(name)):
                raise InputError(f"the option {name!r} cannot be chosen", f"Name it {spelling}.")
        for rule in self.rules:
            for name in rule.when.variant:
                _require_known("variant", name, self.variants)
            for name, value in rule.when.option.items():
                _require_known("option", name, self.options)
                _require_known(f"value of {name}", value, self.options[name].values)
        return self

    def config(self, facts: Facts) -> BuildConfig:
        """Merge the recipe, the chosen variants and each rule that applies, in order."""
        chosen = [self.variants[name] for name in facts.variants]
        merged: dict[str, Any] = {}
        for layer in (self, *chosen, *(rule for rule in self.rules if facts.meet(rule.when))):
            for key in layer.model_fields_set & BuildConfig.model_fields.keys():
                value = getattr(layer, key)
                if isinstance(value, tuple):
                    value = tuple(dict.fromkeys(merged.get(key, ()) + value))
                merged[key] = {**merged.get(key, {}), **value} if isinstance(value, dict) else value
        if absent := next(self._absent_values(facts), None):
            merged.setdefault("refuse", absent)
        for variant in chosen:
            if variant.alone and len(chosen) > 1:
                merged["refuse"] = variant.alone
        return BuildConfig.model_construct(**merged)

    def _absent_values(self, facts: Facts) -> Iterator[str]:
        """What was asked for by name, and this version of the package does not have."""
        version = facts.versions.get("version")
        for name, chosen in facts.options.items():
            option = self.options[name]
            for value, versions in option.versions.items() if chosen != option.defaults else ():
                if version and value in chosen and not facts.meet(Condition(version=versions)):
                    yield f"{self.name} {version} has no {name} {value} (only {versions} has)"

    def choose_variants(self, words: Sequence[str]) -> tuple[str, ...]:
        names = {each: name for name, v in self.variants.items() for each in (name, *v.aliases)}
        for word in words:
            if word not in names:
                fix = documents.suggestion(word, names) if names else "Leave out --framework."
                raise InputError(f"{self.name} has no framework variant {word!r}", fix)
        return tuple(name for name in self.variants if name in map(names.get, words))

    def choose_options(self, given: Mapping[str, str]) -> dict[str, tuple[str, ...]]:
        """The values of every option, in the recipe's order."""
        chosen = {name: option.defaults for name, option in self.options.items()}
        for key, text in given.items():
            if (name := str(canonicalize_name(key))) not in self.options:
                fix = documents.suggestion(name, self.options) if self.options else "It has none."
                raise InputError(f"{self.name} has no option {key!r}", fix)
            option, words = self.options[name], re.findall(r"[^,;\s]+", text.lower())
            if words == ["none"] and not (option.leaves_out or option.at_least_one):
                words = []
            elif not words or set(words) - set(option.values):
                fix = f"Choose from: {', '.join(option.values)}."
                raise InputError(f"{text!r} is not a value of the option {name}", fix)
            chosen[name] = tuple(value for value in option.values if value in words)
        return chosen

    @property
    def layers(self) -> tuple[BuildConfig, ...]:
        """Everything that can set a key, whether or not it applies."""
        return (self, *self.variants.values(), *self.rules)

    @property
    def best_proof(self) -> str | None:
        """The strongest level that any of its proofs reached."""
        reached = {proof.level for proof in self.proofs}
        return next((level for level in PROOF_LEVELS if level in reached), None)

    def all_requirements(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(line for layer in self.layers for line in layer.requires))

    def packages_in_rules(self) -> set[str]:
        """The other packages whose versions its rules look at."""
        conditions = [rule.when for rule in self.rules]
        return {name for when in conditions for name in (*when.packages, *when.unless_packages)}

    def patterns_in_rules(self, source: str) -> set[tuple[str, str]]:
        """The files that its rules look at in a source of that kind, each with a pattern."""
        conditions = [rule.when for rule in self.rules if rule.when.source in (None, source)]
        tables = [table for when in conditions for table in (when.source_has, when.source_lacks)]
        return {pair for table in tables for pair in table.items()}

    def names(self) -> set[str]:
        return {canonicalize_name(name) for name in (self.name, *self.aliases)}

    def distributions(self) -> set[str]:
        """The names of what it builds, or builds from, in any of its rules."""
        names = (name for layer in self.layers for name in (layer.distribution, layer.sdist))
        found: set[str] = {canonicalize_name(name) for name in names if name}
        return found - {self.goes_beside}

    @property
    def goes_beside(self) -> str | None:
        """The package that it precompiles, if the wheel is installed beside that one's own."""
        if not self.precompiles or not self.distribution:
            return None
        name = canonicalize_name(Requirement(self.precompiles).name)
        return None if name == canonicalize_name(self.distribution) else name

    def has_kernels_of(self, name: str, version: str) -> bool:
        """Whether it compiles ahead of time what that release would compile at first use."""
        if not self.precompiles:
            return False
        releases = Requirement(self.precompiles)
        is_named = canonicalize_name(releases.name) == name
        return is_named and bool(version) and releases.specifier.contains(version, prereleases=True)

    def read(self, name: str) -> str:
        """A file of the recipe's folder."""
        return files.read_text((self.folder or Path()) / name)


def _require_known(kind: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        fix = documents.suggestion(name, known) if known else "The recipe has none."
        raise InputError(f"a rule names the unknown {kind} {name!r}", fix)


def load_recipe(path: Path) -> Recipe:
    """Load a recipe file, or a folder's recipe.toml."""
    file = path / "recipe.toml" if path.is_dir() else path
    return _parsed(file, file.resolve().parent, files.read_text(file))


@functools.cache  # Each package of a project is looked for among all recipes.
def _parsed(file: Path, folder: Path, text: str) -> Recipe:
    data = {"name": folder.name, **documents.read_toml(file)}
    # The text goes into each wheel's provenance, so no login may stay in it.
    loaded = {"folder": folder, "text": urls.take_login(text)}
    return documents.validate(Recipe, {**data, **loaded}, file)


def _folders(project: Path) -> dict[str, Path]:
    roots = reversed(files.data_folders("recipes", project))
    paths = (path.parent for root in roots for path in sorted(root.glob("*/recipe.toml")))
    return {canonicalize_name(path.name): path for path in paths}


def all_recipes(project: Path) -> list[Recipe]:
    return [load_recipe(path) for _, path in sorted(_folders(project).items())]


def recipe_for(name: str, recipes: Sequence[Recipe]) -> Recipe | None:
    """Find a recipe by its name or an alias, else by a distribution that it builds."""
    wanted = canonicalize_name(name)
    by_name = (each for each in recipes if wanted in each.names())
    by_distribution = (each for each in recipes if wanted in each.distributions())
    return next(by_name, None) or next(by_distribution, None)


def find_recipe(name: str, project: Path) -> Recipe:
    """Find a recipe by name or alias, in any spelling. The project's come before ours."""
    wanted = canonicalize_name(name)
    if folder := _folders(project).get(wanted):
        return load_recipe(folder)
    recipes = {each: recipe for recipe in all_recipes(project) for each in recipe.names()}
    if wanted not in recipes:
        fix = f"{documents.suggestion(wanted, recipes)} A git URL or a path needs no recipe."
        raise NoSuchRecipe(f"there is no recipe named {name!r}", fix)
    return recipes[wanted]
