"""One build with nothing left to choose. Its provenance says all of it."""

import functools
import re
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion

from wheelfactory import files
from wheelfactory.spec import documents
from wheelfactory.spec.builds.provenance import Additions, Download, Provenance, Shim
from wheelfactory.spec.builds.providers import held_to_cuda
from wheelfactory.spec.recipes.conditions import Facts
from wheelfactory.spec.recipes.recipe import BuildConfig, Option, Recipe
from wheelfactory.spec.targets.archs import Arch
from wheelfactory.spec.targets.label import Label, make_label
from wheelfactory.spec.targets.target import Target

RECIPE_FILE = "recipe.toml"
NOTHING = Additions()


def parse_recipe(text: str, name: str) -> Recipe:
    data = {"name": name, **documents.parse_toml(text, f"the recipe of {name}")}
    return documents.validate(Recipe, data, f"the recipe of {name}")


@dataclass(frozen=True)
class LockedSet:
    """What a project's lock says of the packages that a build is made and verified beside."""

    wheels: tuple[str, ...] = ()  # A requirement for each that has a wheel, but for
    overrides: tuple[str, ...] = ()  # those whose version the project has overridden.
    without_wheels: tuple[str, ...] = ()  # The names of the rest.
    left: tuple[str, ...] = ()  # Of these, the build's own needs that are left to the installer.
    versions: Mapping[str, str] = field(default_factory=dict)  # Of `overrides`, by name.
    frameworks: Mapping[str, str] = field(default_factory=dict)  # Their requirements, by package.

    def to_verify_on(self, target: Target, built: Collection[str]) -> "LockedSet":
        """Return the set that a wheel is verified beside, once these packages are `built`.

        A wheel that only requires a framework has none in its target, and gets the project's.
        """
        own = {each.package for each in target.frameworks}
        others = [line for name, line in self.frameworks.items() if name not in own]
        unbuilt = tuple(name for name in self.without_wheels if name not in built)
        return replace(self, overrides=(*self.overrides, *others), without_wheels=unbuilt)


NO_LOCK = LockedSet()


def pinned_versions(constraints: Iterable[str]) -> dict[str, str]:
    """Return the version of each package that these lines allow only one version of."""
    versions: dict[str, str] = {}
    for constraint in map(Requirement, constraints):
        name = canonicalize_name(constraint.name)
        for clause in constraint.specifier:
            if clause.operator == "==" and not clause.version.endswith("*"):
                versions[name] = clause.version
    return versions


@dataclass(frozen=True)
class Build:
    provenance: Provenance
    recipe: Recipe
    version: str | None  # The source's public version, if the recipe says where it is.
    builder: str = "auto"
    venv: str | None = None  # A matched environment whose framework no index has.
    mirror: str | None = None  # Where to fetch the source, if not where the provenance says.
    constraints: tuple[str, ...] = ()  # The mode's and the user's.
    pinned: bool = False  # Whether `constraints` must pin every build requirement.
    conda_date: date | None = None  # Compilers and Python are the newest from before that day.
    find_links: tuple[Path, ...] = ()  # Folders with the wheels of ours that it is built against.
    needed: tuple[str, ...] = ()  # The file names of the wheels of ours that it runs beside.
    locked: LockedSet = NO_LOCK  # A project's versions, beside which the wheel is verified.
    drafted: bool = False  # Whether the recipe is our guess.
    wanted_name: str | None = None  # What the user asked for, which the wheel is held to.
    wanted_version: str = ""  # Likewise, as a specifier.
    supplied: Additions = NOTHING  # What we added because the build stopped for want of it.
    # The requirements that the plan sees to. If another has no wheel, the build stops before it
    # compiles, so that the plan can be completed. None if the plan is final.
    provided: tuple[str, ...] | None = None
    allow_download: tuple[str, ...] = ()  # The user's URL prefixes, beside the recipe's.
    # A download from after this time is not fetched again, so the wheels of a run get the same.
    planned_at: float = field(default_factory=time.time, compare=False, repr=False)

    @classmethod
    def from_provenance(cls, provenance: Provenance, builder: str = "auto") -> "Build":
        recipe = parse_recipe(provenance.recipe_files[RECIPE_FILE], provenance.package)
        return cls(provenance, recipe, provenance.source.version, builder)

    def updated(self, **fields: object) -> "Build":
        """The same build, with these fields of its provenance replaced."""
        return replace(self, provenance=self.provenance.model_copy(update=fields))

    def with_found(self, shims: Iterable[Shim], downloads: Iterable[Download]) -> "Build":
        """The same build, with the inputs that its compile found, in its record and its digest."""
        shims = tuple(sorted(shims, key=lambda shim: shim.name))
        downloads = tuple(sorted(downloads, key=lambda download: download.url))
        digest = self.provenance.planned_digest
        records = [each.model_dump() for each in (*shims, *downloads)]
        if found := [*records, *sorted(self.provenance.forgotten)]:
            digest += f"+{files.digest(found)}"
        return self.updated(shims=shims, downloads=downloads, digest=digest)

    @property
    def target(self) -> Target:
        return self.provenance.target

    @property
    def variants(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.provenance.variant or "").split(",")))

    @functools.cached_property
    def options(self) -> dict[str, tuple[str, ...]]:
        return self.recipe.choose_options(self.provenance.options)

    @functools.cached_property
    def config(self) -> BuildConfig:
        """The recipe's keys as they apply to this build, with what the user added to them."""
        target, provenance = self.target, self.provenance
        versions = {"version": self.version, "cuda": target.cuda, "python": target.python_version}
        versions |= {framework.name: framework.version for framework in target.frameworks}
        facts = Facts(
            variants=self.variants,
            options=self.options,
            source="sdist" if provenance.source.kind == "sdist" else "git",
            platform=target.machine,
            versions=versions,
            archs=tuple(arch.number for arch in target.gpu_archs),
            arch_names=tuple(arch.name for arch in target.gpu_archs),
            vendor=provenance.builder.supplies_framework,
            packages=pinned_versions(provenance.constraints),
            image=bool(provenance.builder.image),
            source_has=provenance.source_has,
        )
        config = self.recipe.config(facts)

        changes: dict[str, object] = {}
        if provenance.subdirectory:
            changes["subdirectory"] = provenance.subdirectory
        if provenance.added.requires:
            changes["requires"] = config.requires + provenance.added.requires
        if provenance.added.conda:
            changes["conda_packages"] = config.conda_packages + provenance.added.conda
        return config.model_copy(update=changes)

    @functools.cached_property
    def label(self) -> Label:
        provenance, source = self.provenance, self.provenance.source
        return make_label(
            provenance.label_template,
            self.target,
            provenance.digest,
            commit=source.commit,
            commit_time=source.commit_time,
            revision=provenance.revision,
            dirty=source.dirty,
        )

    @property
    def distribution(self) -> str:
        """The distribution's name. If the recipe gives none, a guess for index look-ups."""
        return canonicalize_name(self.config.distribution or self.recipe.name)

    @property
    def title(self) -> str:
        target = self.target
        words = [self.recipe.name, target.channel, target.python_tag]
        if target.machine != "x86_64":
            words.append(target.machine)
        return " ".join(words)

    @property
    def slug(self) -> str:
        return f"{self.title.replace(' ', '-')}-{self.provenance.digest[:6]}"

    @property
    def family(self) -> tuple[str, str]:
        """A key shared by builds that differ only in Python, and so share their kernels."""
        return self.provenance.planned_digest, self.target.machine

    @property
    def expected_name(self) -> str:
        """The file's name, with * for what only the compile can tell."""
        version = "+".join(filter(None, [self.version or "*", self.label.local]))
        tags = f"{self.target.interpreter_tag}-*"
        if self.target.free_threaded:
            tags = f"{self.target.interpreter_tag}-{self.target.python_tag}"
        elif self.config.abi3:
            tags = "*-abi3"
        words = [self.distribution.replace("-", "_"), version, self.label.build_tag, tags]
        return f"{'-'.join(filter(None, words))}-*_{self.target.machine}.whl"

    def fill(self, text: str, **paths: object) -> str:
        """Put this build's values in a recipe's text. Other braces stay as they are."""
        target, archs = self.target, self.target.gpu_archs
        values = {
            "version": self.version or "",
            "variants": ",".join(self.variants),
            "cuda": target.cuda or "",
            "cuda-major": (target.cuda or "")[:2],
            "archs": ";".join(dict.fromkeys(arch.name for arch in archs)),
            "archs-plain": ";".join(dict.fromkeys(str(arch.number) for arch in archs)),
            "archs-dotted": ";".join(map(_dotted, archs)),
            **{f"option.{name}": ",".join(chosen) for name, chosen in self.options.items()},
            **paths,
        }
        return re.sub(r"\{([\w.-]+)\}", lambda found: str(values.get(found[1], found[0])), text)

    def requires(self) -> list[str]:
        """The build requirements of the recipe and of --with."""
        return [held_to_cuda(self.fill(line), self.target.cuda) for line in self.config.requires]

    def requirements_to_install(self, declared: Iterable[Requirement]) -> list[str]:
        """Return all that the build environment needs beside the target's frameworks.

        `declared` are pyproject.toml's build requirements. They cannot choose another framework.
        """
        wanted = ["build"]
        if self.provenance.builder.toolchain == "system":
            wanted.append("ninja")  # conda-forge's toolchain has its own.
        chosen = self.target.framework_names
        others = [str(each) for each in declared if canonicalize_name(each.name) not in chosen]
        return [*wanted, *self.requires(), *others, *self.supplied.requires]

    def omitted(self) -> Iterator[tuple[Option, str]]:
        """Each value of an option that was not chosen."""
        for name, option in self.recipe.options.items():
            for value in option.values:
                if value not in self.options[name]:
                    yield option, value

    def defines(self) -> list[str]:
        """The macros that turn off what the options leave out."""
        macros = (option.omitted_defines.get(value) for option, value in self.omitted())
        return list(filter(None, macros))

    def left_out(self) -> list[str]:
        """Globs over the source files that the options leave out."""
        return [
            pattern.replace("{value}", value)
            for option, value in self.omitted()
            for pattern in option.leaves_out
        ]

    def name_problem(self, name: str) -> str | None:
        """Why a distribution of that name is not what was planned or asked for."""
        for expected in filter(None, [self.config.distribution, self.wanted_name]):
            if canonicalize_name(name) != canonicalize_name(expected):
                return f"this source builds {name}, not {expected}"
        return None

    def version_problem(self, version: str) -> str | None:
        """Why that public version is not what was asked for."""
        if SpecifierSet(self.wanted_version).contains(version, prereleases=True):
            return None
        return f"this source builds version {version}, not {self.wanted_version.lstrip('=')}"

    def is_made_by(self, filename: str | Path) -> bool:
        """Whether a wheel of that name has these inputs, and installs on this Python."""
        try:
            name, version, build, tags = parse_wheel_filename(Path(filename).name)
        except (InvalidWheelFilename, InvalidVersion):
            return False
        label = Label(version.local or "", "".join(map(str, build)))
        if self.label not in (label, label.as_planned()):
            return False
        if self.name_problem(name) or self.version_problem(version.public):
            return False
        machine = self.target.machine
        fitting = [tag for tag in tags if tag.platform == "any" or tag.platform.endswith(machine)]
        return self.target.python_accepts(fitting)


def _dotted(arch: Arch) -> str:
    return f"{arch.dotted}+PTX" if arch.ptx else arch.dotted
