"""An image's plan: the exact files that setup.sh installs, and what a derived image must keep."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from wheelfactory import urls
from wheelfactory.downstream.images.carried import Carried
from wheelfactory.downstream.images.lock import (
    exact_version,
    is_pinned_by,
    refuse_floating,
    with_locked_files,
)
from wheelfactory.downstream.images.request import Image
from wheelfactory.downstream.images.resolver import Resolver
from wheelfactory.downstream.supply import Origin, ProjectPins, Row
from wheelfactory.downstream.wanted import recipe_for
from wheelfactory.environments.private_files import download
from wheelfactory.errors import InputError
from wheelfactory.indexes.install_lines import root_for
from wheelfactory.project import Kind
from wheelfactory.project.model import File, path_of
from wheelfactory.project.questions import name_of
from wheelfactory.spec import locks
from wheelfactory.spec.manifest import canonical

FORMAT = 1
CUDA_WHEEL = re.compile(r"nvidia-(cu|nccl|nv)|jax-cuda|cuda-(toolkit|bindings)")


@dataclass(frozen=True)
class Plan:
    image: Image  # With its CUDA settled.
    document: dict[str, Any]  # modes/MODE/NAME.json
    carried: Mapping[str, Path] = field(default_factory=dict)  # By name in modes/MODE/files/.


@dataclass
class PlanWriter:
    resolver: Resolver
    pins: ProjectPins

    def __post_init__(self) -> None:
        self.inputs = self.resolver.inputs
        self.sources = self.resolver.redirects.sources
        self.rows = [with_locked_files(row, self.inputs.lock) for row in self.pins.rows]
        self.carried = Carried(self.inputs.image.mode, self.inputs.request.settings.cache)
        # The project as it was read still has the `${VARIABLE}` of each login.
        supplier = replace(self.pins.supplier, project=self.inputs.project)
        self.with_variables = replace(self.pins, supplier=supplier).with_variables

    def plan(self) -> Plan:
        image, base = self.inputs.image, self.inputs.base
        self._refuse_compiling()
        self._refuse_cuda_on_tpu()
        system = image.contents.system_packages
        if image.mode == "pinned":
            self._refuse_floating()
            system = self.inputs.lock.system_packages(image, base.reference)
        cuda = self.pins.target.cuda or self.inputs.target.cuda
        code = [row for row in self.rows if self._is_code(row)]
        rows = [row for row in self.rows if row not in code]
        from_base = base.packages_of(self.resolver.from_base)
        document = {
            "format": FORMAT,
            "mode": image.mode,
            "device": image.device,
            "cuda": cuda if image.device == "gpu" else None,
            "python": self.inputs.target.python,
            "base-image": base.reference,
            "system-packages": list(system),
            "wheels": [self._line(row) for row in rows],
            "resolved": [self._as_constraint(row) for row in rows],
            "ours": [row.package.name for row in rows if self._is_served(row)],
            "projects": [self._inside_context(row) for row in code],
            "build-constraints": self._build_constraints(),
            "from-base": from_base,
            "base-sites": list(map(str, base.facts.sites)) if base.facts and from_base else [],
            **self._for_derived_images(rows, code),
            "origins": self.carried.origins,
            "files": sorted(self.carried.files),
        }
        for row in rows:
            if row.origin is Origin.BUILD:
                self.resolver.notices.append(
                    f"{row.package.name} has no wheel, so the image builds it from source. "
                    "--build-missing builds it first, out here"
                )
        return Plan(replace(image, cuda=document["cuda"]), document, self.carried.files)

    def _line(self, row: Row) -> str:
        """Only the default index is asked by version, so no other can be mistaken for it."""
        package = row.package
        own = package.wheels or (row.file or package.sdist,)
        if url := self._url(row):
            return f"{package.name} @ {url}"
        hashes = [f"--hash=sha256:{file.sha256}" for file in own if file and file.sha256]
        return " ".join([f"{package.name}=={package.version}", *hashes])

    def _url(self, row: Row) -> str:
        """With its hash or commit. Empty for a release on the default index."""
        package = row.package
        if row.origin is Origin.BUILD and self._must_carry_source(row):
            return self._carried_source(package.name, row)
        file = row.file or package.sdist
        if file and file.url.startswith("file:"):
            return self.carried.file(
                path_of(file.url), package.subdirectory if not row.file else ""
            )
        if file and self._needs_token(row, file):
            # An installer would write the token into the image, beside the installed package.
            path = download(file.url, file.sha256, self.carried.cache)
            return self.carried.file(path, package.subdirectory if not row.file else "")
        if row.choice and file:
            return file.hashed_url
        return self.with_variables(package.requirement.partition(" @ ")[2])

    def _needs_token(self, row: Row, file: File) -> bool:
        is_by_version = row.package.kind is Kind.INDEX and not row.package.index
        return urls.needs_url_secrets(file.url) and not is_by_version

    def _must_carry_source(self, row: Row) -> bool:
        """A container can neither reach a path of this machine nor apply our patches."""
        package = row.package
        if package.kind is Kind.GIT:
            return self.inputs.request.table.vendor or package.url.startswith("file:")
        return package.kind is Kind.FOLDER and package.name in self.sources

    def _carried_source(self, name: str, row: Row | None = None) -> str:
        if row and name not in self.sources:
            package = row.package
            return self.carried.commit(name, package.url, package.commit, package.subdirectory)
        manifest = self.inputs.manifest
        return self.carried.source(name, manifest.record(name), manifest.subdirectory(name))

    def _as_constraint(self, row: Row) -> str:
        package = row.package
        if row.origin is not Origin.BUILD or package.kind is Kind.INDEX:
            return f"{package.name}=={row.version}"
        return f"{package.name} @ {self._url(row)}"

    def _is_code(self, row: Row) -> bool:
        """A local project without a wheel goes in with the code, so an edit costs no layer."""
        package = row.package
        return package.kind is Kind.FOLDER and not row.file and package.name not in self.sources

    def _inside_context(self, row: Row) -> str:
        context, folder = self.inputs.request.context, row.package.folder
        if not folder.is_relative_to(context):
            raise InputError(
                f"{row.package.name} is in {folder}, which is not a folder of {context}",
                "Give --context a folder that holds both, or require it without -e and "
                "add --build-missing.",
            )
        return f"./{folder.relative_to(context).as_posix()}"

    def _is_served(self, row: Row) -> bool:
        return bool(row.choice and not row.choice.wheel.file.url.startswith("file:"))

    def _refuse_compiling(self) -> None:
        """Other packages without a wheel may be pure Python, which an image can build."""
        refused = [row for row in self.rows if row.origin is Origin.BUILD and self._compiles(row)]
        for row in refused:
            if (name := row.package.name) in self.sources:
                environment = self.pins.environment
                cause = f"no wheel of the manifest's {name} fits {environment.describe()}"
                wanted = self.pins.supplier.wanted(row.package)
                for wheel, reasons in self.resolver.chooser.nearest(wanted, environment, 1):
                    cause += f"\n  nearest: {wheel.file.filename}: {reasons}"
                raise self.resolver.missing(name, cause, environment)
        replace(self.pins, rows=tuple(refused)).require_wheels()

    def _compiles(self, row: Row) -> bool:
        name, redirects = row.package.name, self.resolver.redirects
        if self._is_code(row):
            return False
        if row.package.is_own or name in self.resolver.catalog.versions:
            return True
        if name in self.sources.keys() - redirects.by_url and self.inputs.manifest.is_source(name):
            return True
        if any(wheel.is_ours and wheel.cuda for wheel in self.inputs.catalog.wheels(name)):
            return True
        recipe = recipe_for(name, self.resolver.chooser.recipes)
        return self.inputs.image.device == "gpu" and bool(recipe and recipe.uses_cuda)

    def _refuse_cuda_on_tpu(self) -> None:
        pins = [f"{row.package.name}=={row.version}" for row in self.rows]
        cuda = [pin for pin in pins if CUDA_WHEEL.match(pin) or re.search(r"\+cu\d", pin)]
        if cuda and self.inputs.image.device == "tpu":
            raise InputError(
                f"the device is tpu, but the requirements bring in {', '.join(cuda)}",
                "Move what needs CUDA to the requirements of [image.gpu].",
            )

    def _refuse_floating(self) -> None:
        lock, project = self.inputs.lock, self.inputs.project
        stated = [*project.requirements, *project.constraints, *project.overrides]
        floating = []
        for row in self.rows:
            name = row.package.name
            lines = lock.of(name)
            if not lock.is_whole:
                lines += [line for line in stated if name_of(line) == name]
            is_labelled = any(each and each.local for each in map(exact_version, lock.of(name)))
            has_one_source = name in self.sources or name in self.resolver.locked
            if row.package.kind is Kind.FOLDER or (has_one_source and not is_labelled):
                continue
            if not is_pinned_by(row, lines):
                floating.append(row)
        refuse_floating(floating, lock)

    def _build_constraints(self) -> list[str]:
        lock = self.inputs.lock
        if lock.is_whole:
            return list(lock.build)
        return [str(pin) for line in lock.lines for pin in locks.pins(line.text)]

    def _for_derived_images(self, rows: list[Row], code: list[Row]) -> dict[str, Any]:
        """With files in requirements.d/, uv resolves again: within these limits and sources."""
        project = self.pins.supplier.project
        by_url = {row.package.name: url for row in rows if (url := self._url(row))}
        local = [row.package.name for row in code]
        fixed = {*by_url, *local}
        requirements = [
            name_of(line) + "".join(re.findall(r"^[\w.-]+(\[.*?\])", line.text))
            if name_of(line) in fixed
            else line.text
            for line in project.requirements
            if name_of(line) not in (*local, *project.excludes)
        ]
        requirements += [
            self._as_constraint(r)
            for r in rows
            if r.package.name in self.resolver.locked and r.package.name not in fixed
        ]
        requirements += list(by_url)
        constraints = [line.text for line in project.constraints if name_of(line) not in fixed]
        constraints += [f"{name} @ {url}" for name, url in by_url.items()]
        git = self._manifest_urls()
        if self.inputs.image.mode != "stable":  # There, a bare name means the release.
            constraints += [f"{name} @ {url}" for name, url in git.items() if name not in fixed]
        if self.inputs.image.mode == "pinned":
            constraints += [self._as_constraint(r) for r in rows if r.package.name not in fixed]
        overrides = [line.text for line in project.overrides if name_of(line) not in fixed]
        overrides += [
            f"{name} @ {by_url[name]}" for name in map(name_of, project.overrides) if name in by_url
        ]
        torch = self.pins.target.framework("torch")
        torch_index = self.inputs.request.settings.torch_index
        return {
            "requirements": list(dict.fromkeys(requirements)),
            "constraints": list(dict.fromkeys(constraints)),
            "overrides": overrides,
            "excludes": sorted({*project.excludes, *local}),
            "git": git | {name: url for name, url in by_url.items() if name in self.sources},
            "index-flags": self._index_flags(),
            "torch-backend": None if not torch or "torch" in by_url else torch.variant or None,
            "torch-index": torch_index and urls.redact(torch_index),
        }

    def _manifest_urls(self) -> dict[str, str]:
        """Of the dependencies that this image lacks, and that a derived one may ask for."""
        manifest, found = self.inputs.manifest, {}
        for key, entry in manifest.manifest.dependencies.items():
            name = canonical(key)
            if name in self.sources or (self.inputs.image.mode == "pinned" and entry.floating):
                continue
            url = manifest.url(name)
            is_in_reach = not entry.patches and not url.startswith("git+file:")
            if is_in_reach and not self.inputs.request.table.vendor:
                found[name] = url
            elif manifest.is_python_project(name):
                found[name] = self._carried_source(name)
        return found

    def _index_flags(self) -> list[str]:
        index = self.inputs.catalog.index
        chosen = [row.choice.wheel.file for row in self.rows if row.choice and self._is_served(row)]
        pairs = (tuple(index.source_flags(file.project, root_for(index, file))) for file in chosen)
        return [word for pair in dict.fromkeys(pairs) for word in pair]
