"""From a request to images: gather, plan, write, build, check, push."""

import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from wheelfactory import files
from wheelfactory.downstream import conflicts
from wheelfactory.downstream.catalog import Catalog
from wheelfactory.downstream.choose import Chooser
from wheelfactory.downstream.images.components import gather
from wheelfactory.downstream.images.engine import Engine
from wheelfactory.downstream.images.folder import write_folder
from wheelfactory.downstream.images.plans import Base, Planner
from wheelfactory.downstream.images.request import DEFAULT_CUDA, Request, Variant
from wheelfactory.downstream.images.secrets import build_secrets
from wheelfactory.environments import container, probe
from wheelfactory.errors import InputError
from wheelfactory.indexes import DEFAULT_FOLDER, open_index
from wheelfactory.sources.tree import Say
from wheelfactory.spec.manifest import FILE_NAME, RUN_BUMP, Manifest, find_manifest
from wheelfactory.spec.recipe import all_recipes
from wheelfactory.spec.settings import Settings


@dataclass(frozen=True)
class Steps:
    """What to do once the folder is written."""

    build: bool = True
    stage: str = "final"
    network: str | None = None
    refresh: bool = False
    smoke_test: bool = False
    push: bool = False


def make_images(
    request: Request, steps: Steps, index_name: str | None, settings: Settings, say: Say
) -> Iterator[str]:
    """Yields each image's tag when it is done. Nothing is pushed until all are built."""
    components = gather(request.requirements, request.context)
    manifest = find_manifest(settings.manifest, settings.project)
    manifest = manifest or Manifest(path=settings.project / FILE_NAME)
    engine = _engine(request, steps, settings)
    bases = _bases(request, manifest, engine, pull=steps.build)
    wanted = index_name or request.names or settings.to or settings.indexes
    index = open_index(index_name, settings) if wanted else None
    recipes = all_recipes(settings.project)
    chooser = Chooser(Catalog(index, settings.cache), recipes) if index else None
    planner = Planner(
        request, components, manifest, chooser, settings.project, settings.torch_index
    )
    write_folder(planner, bases, _private_paths(settings), settings.cache, say)
    say(f"wrote {request.folder}")
    if not engine or not steps.build:
        return
    tags = []
    for variant, base in bases.items():
        when = _resolved_on(request, steps.refresh)
        tags.append(
            engine.build(
                request, variant, base, build_secrets(index, request.folder), steps.stage, when
            )
        )
        if steps.stage != "open":
            _record(
                engine, tags[-1], request.folder / "resolved" / f"{variant.name}.txt", settings, say
            )
        if steps.smoke_test:
            engine.smoke_test(tags[-1])
    for tag in tags:
        if steps.push:
            engine.push(tag)
        yield tag


def _engine(request: Request, steps: Steps, settings: Settings) -> Engine | None:
    """Also refuse now whatever would otherwise fail after the build."""
    name = "auto" if settings.builder == "local" else settings.builder
    if not steps.build:
        if steps.push or steps.smoke_test:
            raise InputError("--no-build leaves no image to push or test", "Leave one flag out.")
        found = container.find_engine(name)
        return Engine(found, settings.cache) if found else None
    if steps.push and "/" not in (request.tag or ""):
        raise InputError("--push needs a registry", "Give --tag like REGISTRY/NAME:TAG.")
    if steps.smoke_test and (request.device != "gpu" or steps.stage == "open" or not probe.gpus()):
        raise InputError("--smoke-test needs a finished GPU image, and a GPU here", "Leave it out.")
    for machine in request.machines:
        if not container.can_run(machine):
            fix = "Install qemu-user-static, or build on such a machine."
            raise InputError(f"this machine cannot run {machine} programs", fix)
    return Engine(container.require_engine(name, "an image"), settings.cache, steps.network)


def _bases(
    request: Request, manifest: Manifest, engine: Engine | None, pull: bool
) -> dict[Variant, Base]:
    def base(variant: Variant) -> Base:
        reference = _reference(request, variant, manifest)
        if engine and pull:
            container.fetch(engine.name, reference, variant.machine, engine.cache)
        return Base(reference, _facts(reference, engine, request))

    found = {variant: base(variant) for variant in request.variants(DEFAULT_CUDA)}
    facts = next(iter(found.values())).facts
    if facts and facts.cuda and "{cuda}" not in (request.base_image or ""):
        return dict(zip(request.variants(facts.cuda), found.values(), strict=True))
    return found


def _reference(request: Request, variant: Variant, manifest: Manifest) -> str:
    tag = request.base_for(variant)
    if request.mode != "pinned" or "@sha256:" in tag:
        return tag
    if not (pinned := manifest.image(tag)):
        raise InputError(
            f"pinned mode, but the image {tag} can move",
            f'Add "{tag}" = "" under [images] in manifest.toml. {RUN_BUMP}',
        )
    return pinned


def _facts(reference: str, engine: Engine | None, request: Request) -> probe.Probe | None:
    if not engine or not container.identify(engine.name, reference):
        return None
    try:
        facts = probe.probe(reference, engine.name)
    except InputError:
        return None  # It has no Python yet; setup.sh installs the distribution's.
    if request.python not in (None, facts.python):
        fix = "Leave out --python, or choose another --base-image."
        raise InputError(f"{reference} has Python {facts.python}, not {request.python}", fix)
    return facts


def _private_paths(settings: Settings) -> list[Path]:
    keys = (index.key_file for index in settings.indexes.values() if index.key_file)
    own = [settings.out, settings.cache.root, settings.project / DEFAULT_FOLDER / "files"]
    google = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
    return [*own, *(settings.project / key for key in (*keys, google) if key)]


def _resolved_on(request: Request, refresh: bool) -> str:
    """A value that ends the reuse of the dependency layer: daily for nightly, or on request."""
    stamp = request.folder / "resolved" / ".refreshed"
    if refresh:  # Kept, or the next build would go back to the layer before this one.
        files.write(stamp, str(time.time_ns()))
    today = time.strftime("%Y-%m-%d", time.gmtime()) if request.mode == "nightly" else ""
    return today + (f"+{stamp.read_text()}" if stamp.exists() else "")


def _record(engine: Engine, tag: str, path: Path, settings: Settings, say: Say) -> None:
    text = engine.resolved(tag)
    files.write(path, text)
    say(f"what {tag} holds is in {path}")
    found = dict(re.findall(r"(?m)^([\w.-]+)==(\S+)", text))
    for problem in conflicts.problems(found, settings.project):
        say(f"warning: {problem}")
