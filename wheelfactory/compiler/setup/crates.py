"""Rust in a build that has no network: the locked crates are fetched before the sandbox starts."""

import os
import shutil
from pathlib import Path

from wheelfactory import files, process
from wheelfactory.cache import Cache
from wheelfactory.environments import conda
from wheelfactory.environments.confinement.sandbox import Sandbox
from wheelfactory.errors import BuildError, CommandError
from wheelfactory.spec.documents import parse_toml
from wheelfactory.spec.pyproject import parse_pyproject

RUST_BACKENDS = {"maturin", "setuptools-rust", "setuptools_rust"}
ADDRESS_KEYS = {"registries": ("index",), "source": ("registry", "replace-with", "directory")}
"""The keys of a project's .cargo/config.toml that say where crates are. Others name programs."""


def uses_rust(project: Path) -> bool:
    path = project / "pyproject.toml"
    if not path.is_file():
        return False
    requires = parse_pyproject(files.read_text(path)).requires
    return any(each.name.lower() in RUST_BACKENDS for each in requires)


def provide(tree: Path, sandbox: Sandbox) -> dict[str, str]:
    """Mount the crates of each Cargo.lock in `tree`. Returns the variables that cargo needs."""
    locks = _locks(tree)
    addresses = _addresses(tree, locks)
    is_vendored = any(key.endswith(".directory") for key in addresses)
    if any(map(_has_crates, locks)) and not is_vendored:
        key = [[str(lock.relative_to(tree)), files.sha256(lock)] for lock in locks]
        fetched = sandbox.cache.entry(
            "crates", key, lambda path: _fetch(tree, locks, path, sandbox.cache)
        )
        crates = sandbox.mount("crates", fetched / "vendor")
        config = (fetched / "config.toml").read_text().replace('"vendor"', f'"{crates}"')
        # The project's own settings beat these, so a mirror that they name is replaced in turn.
        for mirror in (key for key in addresses if key.endswith(".registry")):
            config += f'\n[{mirror.removesuffix(".registry")}]\nreplace-with = "vendored-sources"\n'
        # cargo reads this from any folder above the project. Its own home must be writable.
        files.write(sandbox.folder / ".cargo/config.toml", config)
    return {"CARGO_NET_OFFLINE": "true"}


def _locks(tree: Path) -> list[Path]:
    """Find the outermost Cargo.lock files. Inner ones are for examples and vendored crates."""
    found = [path for path in tree.rglob("Cargo.lock") if path.with_name("Cargo.toml").is_file()]
    depth = min((len(path.parts) for path in found), default=0)
    return sorted(path for path in found if len(path.parts) == depth)


def _has_crates(lock: Path) -> bool:
    """Whether a lock has crates to fetch. The project's own have no `source`."""
    return "\nsource = " in files.read_text(lock)


def _fetch(tree: Path, locks: list[Path], folder: Path, cache: Cache) -> None:
    """Fetch crates with `cargo vendor`, which checks their hashes and runs no code.

    It runs in an empty folder, where it reads the user's own cargo settings (mirrors and logins)
    and not the project's, which could name a program to run.
    """
    cache.require_network("a crate of Cargo.lock")
    programs = conda.tool("rust", cache) / "bin"
    folder.mkdir()
    with cache.scratch() as scratch:
        # An sdist's lock may name workspace members that the sdist leaves out, which cargo then
        # drops from it. So it gets a copy, and no --locked; it still keeps every locked version.
        copy = shutil.copytree(tree, scratch / "src", symlinks=True)
        manifests = [copy / lock.relative_to(tree).with_name("Cargo.toml") for lock in locks]
        argv = [str(programs / "cargo"), "vendor", "--respect-source-config", "--versioned-dirs"]
        argv += [f"--manifest-path={manifests[0]}", *(f"--sync={each}" for each in manifests[1:])]
        argv += [f'--config={key}="{value}"' for key, value in _addresses(tree, locks).items()]
        env = {**os.environ, "RUSTC": str(programs / "rustc")}
        try:
            done = process.run([*argv, "vendor"], cwd=folder, env=env)
        except CommandError as error:
            raise BuildError(
                f"cannot fetch the crates of Cargo.lock: {error.cause}",
                "Check the network. cargo's own settings, in ~/.cargo/config.toml, name a mirror.",
            ) from None
    (folder / "config.toml").write_text(done.stdout)


def _addresses(tree: Path, locks: list[Path]) -> dict[str, str]:
    """Where the project's own cargo settings say that crates are, by dotted key."""
    found: dict[str, str] = {}
    for folder in dict.fromkeys([tree, *(lock.parent for lock in locks)]):
        path = folder / ".cargo/config.toml"
        settings = parse_toml(files.read_text(path), path) if path.is_file() else {}
        for table, keys in ADDRESS_KEYS.items():
            for name, entry in settings.get(table, {}).items():
                found |= {f"{table}.{name}.{key}": entry[key] for key in keys if key in entry}
    return found
