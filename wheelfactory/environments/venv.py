"""A virtual environment in a box: the target's Python, and packages at `site`."""

import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelfactory import files
from wheelfactory.environments import conda
from wheelfactory.environments.packages import Installer, framework_requirement
from wheelfactory.environments.sandbox import Executor, Sandbox
from wheelfactory.spec.target import Target


@dataclass(frozen=True)
class Venv:
    python: Path
    site: Path  # The same for every Python; site-packages is a link to it.
    env: dict[str, str]
    pins: tuple[str, ...]  # The interpreter's conda packages.


def lock(
    installer: Installer,
    executor: Executor,
    requirements: Sequence[str],
    constraints: Sequence[str] = (),
) -> tuple[str, ...]:
    """Lock `requirements` beside the exact framework. What a supplier has is left out."""
    target, supplier = installer.target, executor.supplier
    if not supplier:
        exact = [framework_requirement(each, target.cuda) for each in target.frameworks]
        return installer.lock([*exact, *requirements], constraints)
    have = dict(supplier.distributions)
    for requirement in map(Requirement, requirements):
        name = canonicalize_name(requirement.name)
        fits = name in have and requirement.specifier.contains(have[name], prereleases=True)
        if not fits and name not in [each.package for each in target.frameworks]:
            have.pop(name, None)
    return installer.lock(requirements, constraints, exclude=sorted(have))


def conda_specs(target: Target) -> list[str]:
    return conda.python_specs(target)


def create(
    sandbox: Sandbox, target: Target, pins: Sequence[str] = (), fresh: Collection[str] = ()
) -> Venv:
    """Around the packages in the box's `site`. `pins` are the interpreter's conda packages.

    Packages named in `fresh` get no kept bytecode, which is matched only by time and size.
    """
    base, pins = _interpreter(sandbox, target, pins)
    bin_folder, library = (
        sandbox.folder / "env/bin",
        sandbox.folder / f"env/lib/python{target.python}",
    )
    library.mkdir(parents=True)
    (library / "site-packages").symlink_to("../../../site")
    _copy_scripts(sandbox.folder / "site/bin", bin_folder, sandbox.root / "env/bin/python")
    for name in ("python", "python3", f"python{target.python}"):
        (bin_folder / name).symlink_to(base)
    (sandbox.folder / "env/pyvenv.cfg").write_text(f"home = {base.parent}\n")
    if supplier := sandbox.executor.supplier:
        lines = [f"import site; site.addsitedir({str(site)!r})\n" for site in supplier.sites]
        (sandbox.folder / "site/supplier.pth").write_text("".join(lines))
    env = _keep_bytecode(sandbox, target, library.relative_to(sandbox.folder), fresh)
    site = sandbox.mount(
        "site", sandbox.folder / "site"
    )  # Read-only: these are links into uv's cache.
    return Venv(sandbox.root / "env/bin/python", site, env, tuple(pins))


def _interpreter(
    sandbox: Sandbox, target: Target, pins: Sequence[str]
) -> tuple[Path, Sequence[str]]:
    if supplier := sandbox.executor.supplier:
        for path in (supplier.prefix, *supplier.sites) if sandbox.executor.venv else ():
            sandbox.share(path)
        return supplier.executable, ()
    specs = pins or conda_specs(target)
    prefix = conda.python(specs, target.machine, sandbox.cache)
    sandbox.mount("include", prefix.path / f"include/python{target.python}")
    return sandbox.mount("python", prefix.path) / f"bin/python{target.python}", prefix.pins


def _copy_scripts(source: Path, destination: Path, python: Path) -> None:
    """uv writes this machine's Python into each script's first line."""
    destination.mkdir()
    for script in filter(Path.is_file, source.glob("*")):
        with script.open("rb") as file:
            if file.read(2) == b"#!" and b"python" in file.readline():
                (destination / script.name).write_bytes(b"#!%s\n%s" % (bytes(python), file.read()))
                (destination / script.name).chmod(0o755)
                continue
        shutil.copy(script, destination)


def _keep_bytecode(
    sandbox: Sandbox, target: Target, library: Path, fresh: Collection[str]
) -> dict[str, str]:
    """Keep the bytecode of installed packages between runs: it is most of a first import."""
    key = files.digest([target.python, [each.version for each in target.frameworks]])[:20]
    kept = sandbox.cache.folder(f"bytecode/{key}")
    inside = sandbox.mount("kept-bytecode", kept, writable=True)
    mirror = sandbox.folder / "bytecode" / sandbox.root.relative_to("/")
    packages = {path.parent.name for path in sandbox.folder.glob("site/*/__init__.py")} - {*fresh}
    links = {mirror / library / "site-packages" / name: name for name in packages}
    for link, name in {**links, mirror / "python": "-standard-library"}.items():
        (kept / name).mkdir(exist_ok=True)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(inside / name)
    return {"PYTHONPYCACHEPREFIX": str(sandbox.root / "bytecode")}
