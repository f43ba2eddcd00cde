"""Choose where a build runs."""

from collections.abc import Callable
from dataclasses import replace

from wheelfactory.environments import container
from wheelfactory.environments.sandbox import Executor
from wheelfactory.errors import InputError
from wheelfactory.spec.build import Build
from wheelfactory.spec.settings import Settings
from wheelfactory.spec.target import host_machine


def choose(
    build: Build, settings: Settings, say: Callable[[str], None]
) -> tuple[Executor, Executor]:
    """The place to compile in, and the one to verify in, which has none of its system packages."""
    record, machine, cache = build.provenance.builder, build.target.machine, settings.cache
    base = Executor(
        None, None, record.supplies_framework, settings.sandbox, build.venv, settings.torch_index
    )
    if not container.can_run(machine):
        raise InputError(
            f"this machine is {host_machine()} and has no emulator for {machine}",
            f"Build on an {machine} machine, or install qemu-user-static.",
        )
    engine, why = _engine(build)
    if not engine:
        say(f"building locally: {why}")
        if not base.isolates(cache):
            say("warning: no sandbox here, so the network is not cut and paths enter the wheel")
        if packages := build.config.system_packages:
            say(f"system packages are only installed in containers: {', '.join(packages)}")
        return base, base
    image = container.fetch(engine, record.image or container.DEFAULT_BASE, machine, cache)
    say(f"building with {engine}, on {image}")
    packages = build.config.system_packages
    builder = container.builder_image(engine, image, machine, packages, settings.project, cache)
    return replace(base, engine=engine, image=builder), replace(base, engine=engine, image=image)


def _engine(build: Build) -> tuple[str | None, str]:
    image, foreign = build.provenance.builder.image, build.target.machine != host_machine()
    if build.builder == "local" or build.venv:
        if foreign or image:
            what = image or build.target.machine
            raise InputError(f"a local build cannot use {what}", "Use --builder podman or docker.")
        return None, "as asked" if build.builder == "local" else f"the framework is in {build.venv}"
    if image or foreign or build.builder != "auto":
        return container.require_engine(build.builder, "this build"), ""
    if not (engine := container.find_engine()):
        return None, "neither podman nor docker answers"
    if build.provenance.builder.toolchain == "system":
        return None, "--toolchain system without an image means this machine's compilers"
    if not container.identify(engine, container.DEFAULT_BASE):
        return None, f"{container.DEFAULT_BASE} is not pulled (--builder {engine} would pull it)"
    return engine, ""
