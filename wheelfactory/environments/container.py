"""podman and docker: finding an engine, and the images that builds run in."""

import functools
import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from wheelfactory import files
from wheelfactory.cache import Cache
from wheelfactory.errors import BuildError, InputError
from wheelfactory.process import redact, run
from wheelfactory.spec.target import host_machine

DEFAULT_BASE = "debian:bookworm-slim"
PLATFORMS = {"x86_64": "linux/amd64", "aarch64": "linux/arm64"}
PROXIES = [case(f"{kind}_proxy") for kind in ("http", "https", "no") for case in (str, str.upper)]


@functools.cache
def find_engine(name: str = "auto") -> str | None:
    """`name`, or for `auto` the first of podman and docker, if it answers."""
    for engine in ("podman", "docker") if name == "auto" else (name,):
        if shutil.which(engine) and not run([engine, "ps", "-q"], check=False).returncode:
            return engine
    return None


def require_engine(name: str, why: str) -> str:
    if engine := find_engine(name):
        return engine
    tried = "neither podman nor docker answers" if name == "auto" else f"{name} does not answer"
    raise InputError(f"{why} needs a container engine, and {tried}", "Install or start it.")


@functools.cache
def user_flags(engine: str) -> tuple[str, ...]:
    """Make what a container writes belong to this user. A rootless engine maps root to them."""
    rootless = os.geteuid() != 0 and (
        engine == "podman"
        or "rootless" in run([engine, "info", "--format", "{{.SecurityOptions}}"]).stdout
    )
    return ("--user", "0:0" if rootless else f"{os.geteuid()}:{os.getegid()}")


def can_run(machine: str, binfmt: Path = Path("/proc/sys/fs/binfmt_misc")) -> bool:
    """Whether this kernel runs that machine's programs, natively or through an emulator."""
    entry = binfmt / f"qemu-{machine}"
    return machine == host_machine() or (entry.exists() and "enabled" in entry.read_text())


def identify(engine: str, image: str) -> str | None:
    """A reference that cannot move, or None if the image is not here."""
    if image.startswith("-"):
        raise InputError(f"{image!r} is not an image", "Write it like name:tag.")
    done = run([engine, "image", "inspect", image], check=False)
    if done.returncode:
        return None
    [facts, *_] = json.loads(done.stdout)
    if "@" in image:
        return image
    return str(min(facts.get("RepoDigests") or [facts["Id"]]))


def fetch(engine: str, image: str, machine: str, cache: Cache) -> str:
    """Like `identify`, but pull an image that is missing."""
    if found := identify(engine, image):
        return found
    if image.startswith("localhost/"):
        raise InputError(f"{engine} has no image {image}", f"See `{engine} images`.")
    cache.require_network(f"the image {image}")
    done = run([engine, "pull", "--platform", PLATFORMS[machine], image], check=False)
    if done.returncode:
        raise InputError(
            f"cannot pull {image}: {redact(done.stderr.strip()[-500:])}",
            f"Check the name and `{engine} login`, or use --builder local.",
        )
    return identify(engine, image) or image


def builder_dockerfile(project: Path) -> str:
    return files.read_text(files.data_file("builders", "Dockerfile", project) or Path("Dockerfile"))


def builder_image(
    engine: str, base: str, machine: str, packages: Sequence[str], project: Path, cache: Cache
) -> str:
    """The `builder` stage of builders/Dockerfile: the base and its system packages."""
    import ssl

    dockerfile = builder_dockerfile(project)
    tag = (
        f"localhost/wheelfactory-builder:{files.digest([dockerfile, base, machine, packages])[:16]}"
    )
    with cache.lock(tag):
        if identify(engine, tag):
            return tag
        with cache.scratch() as context:
            (context / "Dockerfile").write_text(dockerfile)
            values = [f"BASE_IMAGE={base}", f"SYSTEM_PACKAGES={' '.join(packages)}"]
            values += filter(os.environ.get, PROXIES)  # By name: a proxy's URL can hold a password.
            argv = [engine, "build", "--target=builder", "--force-rm", "-t", tag]
            argv += [f"--network={'none' if cache.offline else 'host'}"]
            bundle = os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile
            if bundle and (engine == "podman" or os.environ.get("DOCKER_BUILDKIT") != "0"):
                argv += [f"--secret=id=ca-bundle.crt,src={bundle}"]
            argv += ["--layers", "--pull=never"] if engine == "podman" else []
            argv += ["--platform", PLATFORMS[machine]] if machine != host_machine() else []
            # podman keeps cache mounts in TMPDIR, where the first user's would lock out the next.
            env = {**os.environ, "TMPDIR": str(cache.folder("system-packages"))}
            done = run(
                [*argv, *(f"--build-arg={v}" for v in values), context], env=env, check=False
            )
    if done.returncode:
        lines = [line[-200:] for line in (done.stdout + done.stderr).splitlines()]
        said = redact("\n".join(lines[-10:]))
        raise BuildError(
            f"cannot make a builder from {base}:\n{said}", "Check its system packages."
        )
    return tag
