"""Python packages, locked and installed by uv.

uv always runs on this machine, whatever the target. The user's index, proxy and CA settings apply
as they are, and no credential enters a sandbox. Only wheels are installed: nothing is compiled.
"""

import os
import re
import sys
import sysconfig
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from subprocess import CompletedProcess

from wheelfactory import files, network, urls
from wheelfactory.cache import DAY, Cache
from wheelfactory.environments import conda
from wheelfactory.environments.package_indexes import (
    by_url,
    index_variables,
    indexes_of_user_files,
    run_with_torch_index,
)
from wheelfactory.environments.private_files import PrivateFiles, refuse_foreign_variables
from wheelfactory.errors import BuildError, InputError
from wheelfactory.process import Argv, run
from wheelfactory.spec.target import Framework, Target, host_machine

UNREACHABLE_SECONDS = 60
"""An index that did not answer is not asked again for this long, so a matrix waits only once."""


class Unresolvable(InputError):
    """The indexes answered, and have no wheels that satisfy the requirements."""


class IndexUnreachable(InputError):
    """An index did not answer, so nothing is known of what it has."""


_unreachable: dict[str, tuple[float, IndexUnreachable]] = {}  # By the indexes that were asked.


def framework_requirement(framework: Framework, cuda: str | None) -> str:
    """What installs a framework, whether its version is exact or a series."""
    if framework.name != "jax":
        return framework.package + framework.specifier
    plugin = f"[cuda{cuda[:2]}]" if cuda else ""
    return f"jax{plugin}{framework.specifier}"


def uv_environment(cache: Cache, has_own_indexes: bool = False) -> dict[str, str]:
    defaults = {
        "UV_CACHE_DIR": str(cache.root / "uv"),
        "UV_HTTP_TIMEOUT": str(round(network.STALL_SECONDS)),  # For each read, not each download.
    }
    variables = {**defaults, **os.environ, **index_variables(has_own_indexes)}
    if bundle := network.ca_file(cache.folder("lookups")):
        variables["SSL_CERT_FILE"] = bundle
    return variables


def uv_target_flags(target: Target, cache: Cache) -> list[str]:
    """Make `uv pip` choose wheels for `target`, and not for this machine and this Python."""
    python = Path(sys.executable)
    # uv has no flag for free-threading: it asks the interpreter.
    if target.free_threaded != bool(sysconfig.get_config_var("Py_GIL_DISABLED")):
        python = conda.python(conda.python_specs(target), host_machine(), cache).path / "bin/python"
    return ["--python", str(python), *_platform_flags(target)]


def _uv_program() -> str:
    from uv import find_uv_bin  # Only a run that is not answered from the cache needs it.

    return find_uv_bin()


def _platform_flags(target: Target) -> list[str]:
    platform = f"{target.machine}-manylinux_2_39"
    return ["--python-version", target.python_version, "--python-platform", platform]


def write_inputs(inputs: Mapping[str, Sequence[str]], folder: Path) -> list[str]:
    """Put the lines for each flag of `uv pip compile` in a file. Returns the arguments."""
    argv = []
    for number, (flag, lines) in enumerate(inputs.items()):
        if not lines:
            continue
        (folder / f"{number}.txt").write_text("\n".join(lines))
        if flag:
            argv.append(flag)
        argv.append(f"{number}.txt")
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
        overrides: Sequence[str] = (),
    ) -> tuple[str, ...]:
        """Every package that `requirements` needs, as name==version, but those in `exclude`.

        One that was required by URL is `name @ URL`. Raises Unresolvable or IndexUnreachable.
        """
        if not requirements:
            return ()
        refuse_foreign_variables(requirements)
        inputs: dict[str, Sequence[str]] = {
            "": requirements,
            "--constraints": constraints,
            "--excludes": exclude,
        }
        if overrides:
            inputs["--overrides"] = overrides
        inputs = {flag: list(map(urls.take_query_secrets, each)) for flag, each in inputs.items()}
        local = sorted(path.name for folder in self.find_links for path in folder.glob("*.whl"))
        key = [inputs, *self.identity(), local]
        what = f"the lock for {', '.join(inputs[''][:4])}"
        if local and self.cache.offline:  # uv's own cache may answer, and these wheels change.
            return tuple(self._compile(inputs))
        return tuple(self.cache.remember(what, key, lambda: self._compile(inputs), max_age))

    def identity(self) -> tuple[list[str], dict[str, str]]:
        """What decides, beside its name and version, which file a package comes from."""
        flags = _platform_flags(self.target)
        if self._variant and not self.torch_index:
            flags += ["--torch-backend", self._variant]
        if self.target.free_threaded:
            flags.append("free-threaded")
        variables = {
            **os.environ,
            **index_variables(),
        }  # `uv_environment` reads the certificates too.
        indexes = {
            name: urls.redact(value)
            for name, value in variables.items()
            if "INDEX" in name and "PASS" not in name
        }
        if self._variant and self.torch_index:
            indexes["torch-index"] = urls.redact(self.torch_index).replace("{cuda}", self._variant)
        if of_files := indexes_of_user_files():
            indexes["uv.toml"] = " ".join(of_files)
        return flags, indexes

    def install(self, locked: Sequence[str], site: Path) -> None:
        """Hard links from uv's cache, so a warm torch takes about a second."""
        site.mkdir(parents=True, exist_ok=True)
        if not locked:
            return
        argv: Argv = ["install", "--no-deps", "--target", site.resolve()]
        done = self._uv([*argv, "--offline"], {"--requirements": locked})
        if done.returncode and not self.cache.offline:
            done = self._uv(argv, {"--requirements": locked})
        if done.returncode:
            fix = "Run once without --offline." if self.cache.offline else "Check the index."
            raise BuildError(f"cannot install packages:\n{urls.redact(done.stderr.strip())}", fix)

    def forget(self, names: Sequence[str]) -> None:
        """Remove these packages from uv's cache, so that they are downloaded again."""
        self.cache.require_network(f"a whole copy of {', '.join(names)}")
        # Without --force, uv would wait for every other uv that uses the cache.
        run([_uv_program(), "cache", "clean", "--force", *names], env=uv_environment(self.cache))

    @property
    def _variant(self) -> str:
        torch = self.target.framework("torch")
        return torch.variant if torch else ""

    def _compile(self, inputs: dict[str, Sequence[str]]) -> list[str]:
        indexes = files.digest([str(self.cache.root), self._variant, self.identity()[1]])
        if indexes in _unreachable:
            since, earlier = _unreachable[indexes]
            if time.monotonic() - since < UNREACHABLE_SECONDS:
                raise earlier
        argv = ["compile", "--no-header", "--no-annotate"]
        if self.cache.offline:
            argv.append("--offline")
        done = self._uv(argv, inputs)
        if not done.returncode:
            return urls.take_query_secrets(done.stdout).splitlines()
        error = self._explain(urls.redact(done.stderr.strip()))
        if isinstance(error, IndexUnreachable):
            _unreachable[indexes] = time.monotonic(), error
        raise error

    def _explain(self, said: str) -> InputError:
        """uv's exit code does not tell a dead index from a missing wheel. Only its text does."""
        if unreachable := re.search(r"Failed to fetch: `?([^\s`]+)", said):
            fix = "Check the network, the proxy and the index's login."
            if self._variant:
                fix += " `torch-index` names a mirror of PyTorch's."
            why = said.splitlines()[-1].split(": ", 1)[-1]
            return IndexUnreachable(f"cannot read {unreachable[1]}: {why}", fix)
        where = f"Python {self.target.python} on {self.target.machine}"
        return Unresolvable(
            f"no wheels satisfy the requirements for {where}:\n{said}",
            "Choose other versions, loosen the constraints, or build the missing wheel first.",
        )

    def _uv(self, argv: Argv, inputs: Mapping[str, Sequence[str]]) -> CompletedProcess[str]:
        """Run `uv pip` on the lines for each flag. What it prints has their public URLs."""
        links = [f"--find-links={folder.resolve()}" for folder in self.find_links]
        flags = ["--quiet", "--no-build", *uv_target_flags(self.target, self.cache), *links]
        private = PrivateFiles(self.cache)
        given = {flag: list(map(private.for_uv, lines)) for flag, lines in inputs.items()}
        wanted = inputs.get("") or inputs["--requirements"]
        with self.cache.scratch() as folder:
            command = [_uv_program(), "pip", *argv, *flags, *write_inputs(given, folder)]

            def run_uv(more: list[str], variables: dict[str, str]) -> CompletedProcess[str]:
                words = more if "" in inputs else [f"--requirements={path}" for path in more]
                env = {**uv_environment(self.cache), **private.variables, **variables}
                return run([*command, *words], cwd=folder, env=env, check=False)

            stated = by_url(line for lines in inputs.values() for line in lines)
            done, *_ = run_with_torch_index(
                run_uv, self._variant, self.torch_index, wanted, folder, stated
            )
        done.stdout, done.stderr = private.restored(done.stdout), private.restored(done.stderr)
        return done
