"""Python packages, locked and installed by uv.

uv always runs on this machine, whatever the target. The user's index, proxy and CA settings apply
as they are, and no credential enters a sandbox. Only wheels are installed: nothing is compiled.
"""

import configparser
import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from subprocess import CompletedProcess

from wheelfactory.cache import DAY, Cache
from wheelfactory.errors import BuildError, InputError
from wheelfactory.process import Argv, redact, run
from wheelfactory.spec.target import Framework, Target

PIP_CONFIGS = ("/etc/pip.conf", "~/.pip/pip.conf", "~/.config/pip/pip.conf")


def framework_requirement(framework: Framework, cuda: str | None) -> str:
    if framework.name == "jax":
        return f"jax{f'[cuda{cuda[:2]}]' if cuda else ''}=={framework.version}"
    return f"{framework.package}=={framework.version}"


def index_variables() -> dict[str, str]:
    """pip's index settings under uv's names, for those that the user has not given to uv."""
    config = configparser.RawConfigParser(strict=False)
    config.read([*map(os.path.expanduser, PIP_CONFIGS), os.environ.get("PIP_CONFIG_FILE", "")])

    def pip(key: str) -> str:
        variable = "PIP_" + key.upper().replace("-", "_")
        return os.environ.get(variable) or config.get("global", key, fallback="")

    wanted = {"UV_INDEX_URL": pip("index-url"), "SSL_CERT_FILE": pip("cert")}
    if extra := " ".join(url for url in pip("extra-index-url").split() if url.startswith("http")):
        wanted |= {"UV_EXTRA_INDEX_URL": extra, "UV_INDEX_STRATEGY": "unsafe-best-match"}
    return {name: value for name, value in wanted.items() if value and name not in os.environ}


def uv_environment(cache: Cache) -> dict[str, str]:
    return {"UV_CACHE_DIR": str(cache.root / "uv"), **os.environ, **index_variables()}


def write_inputs(inputs: Mapping[str, Sequence[str]], folder: Path) -> list[str]:
    """Put the lines for each flag of `uv pip compile` in a file. Returns the arguments."""
    argv: list[str] = []
    for number, (flag, lines) in enumerate(inputs.items()):
        if lines:
            (folder / f"{number}.txt").write_text("\n".join(lines))
            argv += filter(None, [flag, f"{number}.txt"])
    return argv


@dataclass(frozen=True)
class Installer:
    target: Target
    cache: Cache
    torch_index: str | None = None  # A URL in which {cuda} stands for cu128 and the like.
    find_links: tuple[Path, ...] = ()

    def lock(
        self,
        requirements: Sequence[str],
        constraints: Sequence[str] = (),
        exclude: Sequence[str] = (),
        max_age: float = DAY,
    ) -> tuple[str, ...]:
        """Every package that `requirements` needs, as name==version, but those in `exclude`."""
        if not requirements:
            return ()
        inputs = {"": requirements, "--constraints": constraints, "--excludes": exclude}
        local = sorted(path.name for folder in self.find_links for path in folder.glob("*.whl"))
        key = [inputs, *self.identity(), local]
        what = f"the lock for {', '.join(requirements[:4])}"
        if local and self.cache.offline:  # uv's own cache may answer, and these wheels change.
            return tuple(self._compile(inputs))
        return tuple(self.cache.remember(what, key, lambda: self._compile(inputs), max_age))

    def identity(self) -> tuple[list[str], dict[str, str]]:
        """What decides, beside its name and version, which file a package comes from."""
        indexes = {k: redact(v) for k, v in self._env().items() if "INDEX" in k and "PASS" not in k}
        return self._target_flags(), indexes

    def install(self, locked: Sequence[str], site: Path) -> None:
        """Hard links from uv's cache, so a warm torch takes about a second."""
        site.mkdir(parents=True, exist_ok=True)
        if not locked:
            return
        argv: Argv = ["install", "--no-deps", "--target", site, "-r", "-"]
        done = self._uv([*argv, "--offline"], site, "\n".join(locked))
        if done.returncode and not self.cache.offline:
            done = self._uv(argv, site, "\n".join(locked))
        if done.returncode:
            fix = "Run once without --offline." if self.cache.offline else "Check the index."
            raise BuildError(f"cannot install packages:\n{redact(done.stderr.strip())}", fix)

    def _compile(self, inputs: dict[str, Sequence[str]]) -> list[str]:
        with self.cache.scratch() as folder:
            argv = ["compile", "--no-header", "--no-annotate", *["--offline"] * self.cache.offline]
            done = self._uv([*argv, *write_inputs(inputs, folder)], folder)
        if done.returncode:
            raise self._unresolved(done.stderr.strip())
        return done.stdout.splitlines()

    def _unresolved(self, said: str) -> InputError:
        if unreachable := re.search(r"Failed to fetch: `?([^\s`]+)", said):
            fix = "Check the network, the proxy and the index's login."
            fix += " `torch-index` names a mirror of PyTorch's." * bool(self._torch_backend())
            why = said.splitlines()[-1].split(": ", 1)[-1]
            return InputError(redact(f"cannot read {unreachable[1]}: {why}"), fix)
        return InputError(
            f"no wheels satisfy the requirements on Python {self.target.python}:\n{redact(said)}",
            "Choose other versions, loosen the constraints, or build the missing wheel first.",
        )

    def _uv(self, argv: Argv, cwd: Path, stdin: str = "") -> CompletedProcess[str]:
        from uv import find_uv_bin

        links = [f"--find-links={folder.resolve()}" for folder in self.find_links]
        flags = ["--quiet", "--no-build", "--python", sys.executable, *self._target_flags(), *links]
        command = [find_uv_bin(), "pip", *argv, *flags]
        return run(command, cwd=cwd, env=self._env(), stdin=stdin, check=False)

    def _target_flags(self) -> list[str]:
        platform = f"{self.target.machine}-manylinux_2_39"
        flags = ["--python-version", self.target.python, "--python-platform", platform]
        backend = self._torch_backend()
        return flags + (["--torch-backend", backend] if backend and not self.torch_index else [])

    def _torch_backend(self) -> str:
        """`cu128` for torch 2.11.0+cu128. PyPI's own variant has no such suffix."""
        torch = self.target.framework("torch")
        local = torch.version.partition("+")[2] if torch else ""
        return local if local.startswith(("cu", "cpu")) else ""

    def _env(self) -> dict[str, str]:
        env = uv_environment(self.cache)
        if self.torch_index and (backend := self._torch_backend()):
            url = self.torch_index.replace("{cuda}", backend)
            env["UV_INDEX"] = f"{url} {env.get('UV_INDEX', '')}".strip()
            env["UV_INDEX_STRATEGY"] = "unsafe-first-match"
        return env
