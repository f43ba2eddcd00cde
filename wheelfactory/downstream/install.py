"""Put chosen wheels into an environment, without disturbing its framework."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from wheelfactory.downstream import conflicts
from wheelfactory.downstream.catalog import Catalog
from wheelfactory.downstream.choose import Choice, Chooser, NothingFitsError
from wheelfactory.downstream.consumer import Consumer
from wheelfactory.downstream.wishes import Wish
from wheelfactory.environments.packages import index_variables
from wheelfactory.errors import BuildError, CommandError, InputError
from wheelfactory.process import redact, run
from wheelfactory.spec.recipe import Recipe


def troubles(
    choices: Sequence[Choice], consumer: Consumer, recipes: Sequence[Recipe]
) -> tuple[list[str], list[str]]:
    """The leftovers and the failed pairings that these wheels would meet."""
    new = {choice.wheel.name: choice.wheel for choice in choices}
    after = {**consumer.distributions, **{name: str(w.version) for name, w in new.items()}}
    whole = [name for name, wheel in new.items() if not wheel.file.filename.endswith("-any.whl")]
    rivals = [r for r in recipes if conflicts.distribution_of(r) in new]
    return list(conflicts.leftovers(after, rivals, whole)), list(
        conflicts.mispairings(after, recipes)
    )


def choose_or_build(
    chooser: Chooser, wishes: Sequence[Wish], consumer: Consumer, flags: Sequence[str], out: Path
) -> list[Choice]:
    """Run `build` once for each package that has no wheel. `flags` are more of its arguments."""
    built: list[Wish] = []
    while True:
        try:
            return chooser.choose(wishes, consumer)
        except NothingFitsError as error:
            if not error.build or error.wish in built:
                raise
            command = [sys.executable, "-m", "wheelfactory", "build", *error.build, *flags]
            if subprocess.run([*command, "--out", out], stdout=sys.stderr).returncode:
                raise BuildError(f"the build of {error.wish.name} failed") from None
            chooser.catalog.add_wheelhouse(out, error.wish.projects)
            built.append(error.wish)


def install(
    choices: Sequence[Choice],
    consumer: Consumer,
    python: Path,
    catalog: Catalog,
    torch_index: str | None = None,
) -> str:
    """Returns uv's account of what changed. We fetch the wheels, so uv needs no login."""
    from uv import find_uv_bin

    argv = [find_uv_bin(), "pip", "install", "--python", str(python)]
    argv += ["--offline"] * catalog.cache.offline
    for choice in choices:
        argv += _arguments(choice, catalog.download(choice.wheel), torch_index)
        argv += [*choice.framework_pins(consumer), *choice.companions]
    held = [f"{each.package}=={each.version}" for each in consumer.frameworks]
    held += map(str, consumer.limits)
    argv += ["--constraints", "-"] * bool(held)
    done = run(argv, env={**os.environ, **index_variables()}, stdin="\n".join(held), check=False)
    if done.returncode:
        kind = InputError if "externally managed" in done.stderr else CommandError
        raise kind(redact(f"cannot install into {python}:\n{done.stderr.strip()}"))
    return redact(done.stderr.strip())


def _arguments(choice: Choice, path: Path, torch_index: str | None) -> list[str]:
    """By version where the label allows it, so that `pip freeze` gives a pin that works."""
    wheel, backend = choice.wheel, choice.torch_backend
    words = [f"--find-links={path.resolve().parent.as_uri()}", f"{wheel.name}=={wheel.version}"]
    if wheel.file.channel_only or not wheel.version.local:
        words = [f"{wheel.name} @ {path.resolve().as_uri()}"]
    if backend and torch_index:
        url = torch_index.replace("{cuda}", backend)
        return [*words, "--index", url, "--index-strategy=unsafe-first-match"]
    return [*words, *[f"--torch-backend={backend}"] * bool(backend)]
