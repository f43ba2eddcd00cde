"""Put chosen wheels into an environment, without disturbing its framework."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from subprocess import CompletedProcess

from uv import find_uv_bin

from wheelfactory import urls
from wheelfactory.downstream.catalog import Catalog
from wheelfactory.downstream.choose import Choice
from wheelfactory.downstream.environment import Environment
from wheelfactory.downstream.supply import Origin, ProjectPins
from wheelfactory.environments.package_indexes import (
    index_variables,
    run_with_torch_index,
    variables_in_this_folder,
)
from wheelfactory.environments.private_files import PrivateFiles
from wheelfactory.environments.probe import probe
from wheelfactory.errors import CommandError, InputError
from wheelfactory.process import run

log = logging.getLogger(__name__)


def install(
    choices: Sequence[Choice],
    environment: Environment,
    python: Path,
    catalog: Catalog,
    torch_index: str | None = None,
) -> None:
    """We fetch the wheels, so uv needs no login. It adds their dependencies."""
    arguments = []
    variant = ""
    for choice in choices:
        arguments += _arguments(choice, catalog.download(choice.wheel))
        arguments += [*choice.framework_pins(environment), *choice.companions]
        variant = variant or choice.torch_backend or ""
    held = [f"{each.package}=={each.version}" for each in environment.frameworks]
    held += map(str, environment.limits)
    if held:
        arguments += ["--constraints", "-"]
    if catalog.cache.offline:
        arguments.append("--offline")
    # The cache is the user's, since the installed files link to it.
    variables = {**os.environ, **variables_in_this_folder()}
    stdin = "\n".join(held)

    def try_out(inputs: list[str], more: dict[str, str]) -> CompletedProcess[str]:
        if not torch_index or not variant:  # There is nothing to find out.
            return CompletedProcess([], 0, "", "")
        words = [*arguments, *(f"--requirements={path}" for path in inputs), "--dry-run"]
        return _run_uv(words, python, variables | more, stdin)

    with catalog.cache.scratch() as folder:
        _, inputs, more = run_with_torch_index(try_out, variant, torch_index, arguments, folder)
        arguments += [f"--requirements={path}" for path in inputs]
        uv_install(arguments, python, variables | more, stdin)


def install_project(pins: ProjectPins, python: Path, catalog: Catalog) -> None:
    """Exactly the pinned files, each checked against its hash. Nothing is resolved or compiled."""
    # What is asked for by version is on the default index.
    variables = {**os.environ, **index_variables(has_own_indexes=True)}
    private = PrivateFiles(catalog.cache)
    installed = probe(str(python)).distributions
    common = ["--no-deps"]
    if catalog.cache.offline:
        common.append("--offline")
    if provider := pins.supplier.project.uv_settings.get("keyring-provider"):
        common.append(f"--keyring-provider={provider}")
    arguments = [*common, "--require-hashes", "--only-binary=:all:", "--requirements=-"]
    lines = []
    for row in pins.rows:
        name = row.package.name
        if row.choice:
            *flags, pin = _arguments(row.choice, catalog.download(row.choice.wheel))
            arguments += flags
            lines.append(f"{pin} --hash=sha256:{row.choice.wheel.file.sha256}")
        elif row.file:
            lines.append(private.for_uv(urls.redact_userinfo(pins.line(row))))
        # To uv, an installed 1.0+label satisfies ==1.0.
        if row.file and installed.get(name, row.version) != row.version:
            arguments.append(f"--reinstall-package={name}")
    # Not in the project's folder, where uv would apply its overrides a second time.
    with catalog.cache.scratch() as folder:
        if lines:
            uv_install(arguments, python, variables | private.variables, "\n".join(lines), folder)
        editable = [f"--editable={row.package.folder}" for row in pins.of(Origin.LOCAL)]
        if editable:
            uv_install([*common, *editable], python, variables, cwd=folder)


def uv_install(
    arguments: Sequence[str],
    python: Path,
    variables: Mapping[str, str],
    stdin: str = "",
    cwd: Path | None = None,
) -> None:
    done = _run_uv(arguments, python, variables, stdin, cwd)
    said = urls.redact(done.stderr.strip())
    if done.returncode:
        # uv has one exit code for all its failures.
        kind = InputError if "externally managed" in said else CommandError
        raise kind(f"cannot install into {python}:\n{said}")
    log.info("%s", said)


def _run_uv(
    arguments: Sequence[str],
    python: Path,
    variables: Mapping[str, str],
    stdin: str,
    cwd: Path | None = None,
) -> CompletedProcess[str]:
    argv = [find_uv_bin(), "pip", "install", "--python", str(python), *arguments]
    return run(argv, env=variables, stdin=stdin, cwd=cwd, check=False)


def _arguments(choice: Choice, path: Path) -> list[str]:
    """By version where the label allows it, so that `pip freeze` gives a pin that works."""
    wheel = choice.wheel
    if wheel.file.channel_only or not wheel.version.local:
        return [f"{wheel.name} @ {path.resolve().as_uri()}"]
    return [f"--find-links={path.resolve().parent.as_uri()}", f"{wheel.name}=={wheel.version}"]
