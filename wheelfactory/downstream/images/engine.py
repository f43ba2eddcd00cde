"""Build, test and push with podman or docker."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from wheelfactory.cache import Cache
from wheelfactory.downstream.images.folder import IGNORE_FILE
from wheelfactory.downstream.images.plans import Base
from wheelfactory.downstream.images.request import Request, Variant
from wheelfactory.environments import container
from wheelfactory.errors import BuildError, CheckError, PublishError
from wheelfactory.process import Argv, redact, run
from wheelfactory.spec.target import host_machine, parse_machine


@dataclass(frozen=True)
class Engine:
    name: str
    cache: Cache
    network: str | None = None

    def build(
        self,
        request: Request,
        variant: Variant,
        base: Base,
        secrets: Mapping[str, bytes],
        stage: str = "final",
        resolved_on: str = "",
    ) -> str:
        """Returns the tag. The label says which base it was, whatever the base's tag does next."""
        tag = request.tag_for(variant)
        values = {"BASE_IMAGE": base.reference, "MODE": request.mode, "DEVICE": variant.device}
        values |= {
            "CUDA": variant.cuda or "",
            "RESOLVED_ON": resolved_on if stage != "open" else "",
        }
        argv = [self.name, "build", "--force-rm", f"--target={stage}", f"--tag={tag}"]
        argv += [f"--file={request.folder / 'Dockerfile'}", *self._flags(request, variant)]
        argv += [f"--build-arg={key}={value}" for key, value in values.items() if value]
        exact = container.identify(self.name, base.reference)
        argv += [f"--label=org.opencontainers.image.base.name={exact or base.reference}"]
        with tempfile.TemporaryDirectory() as private:
            for name, content in secrets.items():
                Path(private, name).write_bytes(content)
                argv.append(f"--secret=id={name},src={private}/{name}")
            if _stream([*argv, request.context]):
                fix = "The cause is above. Finished layers are kept for the next try."
                raise BuildError(f"{self.name} could not build {tag}", fix)
        self._check_platform(tag, variant)
        return tag

    def _check_platform(self, tag: str, variant: Variant) -> None:
        """An engine only warns when a base comes for another platform than the one asked for."""
        made = run([self.name, "image", "inspect", "--format={{.Architecture}}", tag]).stdout
        if parse_machine(made) != variant.machine:
            raise BuildError(f"{tag} came out for {made.strip()}", f"Use a {variant.machine} base.")

    def resolved(self, tag: str) -> str:
        argv = [self.name, "run", "--rm", "--network=none", "--entrypoint=cat"]
        return run([*argv, tag, "/opt/image/resolved.txt"]).stdout

    def smoke_test(self, tag: str) -> None:
        gpus = "--device=nvidia.com/gpu=all" if self.name == "podman" else "--gpus=all"
        if _stream([self.name, "run", "--rm", gpus, tag, "python", "/opt/image/check.py", "--gpu"]):
            raise CheckError(f"{tag} failed its smoke tests", "It was kept, and not pushed.")

    def push(self, tag: str) -> None:
        loopback = urlsplit(f"//{tag}").hostname in ("localhost", "127.0.0.1")
        plain = ["--tls-verify=false"] * (loopback and self.name == "podman")  # As docker does.
        if _stream([self.name, "push", *plain, tag]):
            fix = f"Check the name and `{self.name} login`. The same command reuses the image."
            raise PublishError(f"{self.name} could not push {tag}", fix)

    def _flags(self, request: Request, variant: Variant) -> list[str]:
        network = "none" if self.cache.offline else self.network
        flags = [f"--network={network}"] if network else []
        if variant.machine != host_machine():  # The base that is here may be this machine's.
            flags.append(f"--platform={container.PLATFORMS[variant.machine]}")
        elif self.name == "podman":
            flags.append("--pull=never")
        if Path(os.environ.get("SSH_AUTH_SOCK", "")).is_socket() and _uses_ssh(request):
            flags.append("--ssh=default")
        if self.name == "podman":
            flags += ["--layers", f"--ignorefile={request.folder / IGNORE_FILE}"]
        return flags


def _uses_ssh(request: Request) -> bool:
    texts = [*request.folder.glob("requirements.d/*"), *request.folder.glob("modes/*/*.json")]
    return any(b"git+ssh://" in path.read_bytes() for path in texts if path.is_file())


def _stream(argv: Argv) -> int:
    """Show a program's output on stderr as it comes, and return its exit code."""
    env = {"DOCKER_BUILDKIT": "1", **os.environ}
    with subprocess.Popen(
        argv,
        env=env,
        text=True,
        errors="replace",
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        try:
            for line in process.stdout or ():
                print(redact(line), end="", file=sys.stderr, flush=True)
        except BaseException:
            process.terminate()
            raise
    return process.returncode
