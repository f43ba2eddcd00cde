"""Find out before compiling that the wheel would not import beside what it requires."""

import logging
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelfactory.cache import Cache
from wheelfactory.environments.confinement.sandbox import Executor
from wheelfactory.environments.uv.installer import never
from wheelfactory.errors import CheckError
from wheelfactory.spec.builds.build import Build
from wheelfactory.spec.targets.target import Target
from wheelfactory.wheels.verification.checks import symbols
from wheelfactory.wheels.verification.loading import Loader, Loading
from wheelfactory.wheels.verification.runtime import clean_runtime, overriding

log = logging.getLogger(__name__)


def preflight(build: Build, tree: Path, cache: Cache, executor: Executor) -> None:
    """Raise CheckError if a recipe's `check-first` fails where the wheel would be verified.

    Its wheels are given to the dynamic loader. Its scripts are imported, after the framework, with
    the source `tree` beside them as `source`.
    """
    config, expect, target = build.config, build.provenance.expect, build.target
    wheels = [build.fill(each) for each in config.check_first if each not in config.first_scripts]
    names = {canonicalize_name(Requirement(line).name) for line in wheels}
    names -= {framework.package for framework in target.frameworks}
    scripts = [] if "import" in expect.waive else config.first_scripts
    if not names and not scripts:
        return

    wanted, frameworks, preload = wheels, [], []
    if scripts:
        wanted = [*wheels, *expect.requires]
        frameworks, preload = [each.name for each in target.frameworks], [*expect.preload]
    modules = {f"check_first_{number}": name for number, name in enumerate(scripts)}
    unbuilt = map(never, build.provided or ())  # The plan has builds of these.
    executor = overriding(replace(executor, overrides=(*build.locked.overrides, *unbuilt)), expect)
    with (
        cache.scratch() as folder,
        clean_runtime(
            None, target, wanted, cache, executor=executor, share=[folder, tree]
        ) as runtime,
    ):
        (folder / "source").symlink_to(tree.absolute())
        for module, name in modules.items():
            (folder / f"{module}.py").write_text(build.provenance.recipe_files[name])
        loading = Loader(runtime, folder, target, cache if scripts else None).load(
            distributions=sorted(names), frameworks=frameworks, imports=[*preload, *modules]
        )

    if loading.death:  # The same is asked of the finished wheel, where it must be answered.
        log.warning("`check-first` could not be tried before compiling: %s", loading.death)
    _require_symbols(loading, target)
    for module, name in modules.items():
        if failure := loading.errors.get(module):
            # The place that the error names is in a folder that is gone.
            said = failure.text.rpartition(" (at ")[0] or failure.text
            raise CheckError(f"the wheel would not import on this target, as {name} shows", said)


def _require_symbols(loading: Loading, target: Target) -> None:
    """Raise if a library needs more than an installed one has.

    Only that kind of fault is certain, since packages load other libraries and symbols by hand.
    """
    traces = loading.traces or ()
    found = [each for trace in traces for each in symbols.too_old(loading, trace, target)]
    if found:
        text = "\n".join(map(str, dict.fromkeys(found)))
        raise CheckError("a required wheel cannot load on this target", text)
