"""A virtual environment in a sandbox: the target's Python, and packages at `site`."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelfactory.environments import conda
from wheelfactory.environments.conda import python_specs as conda_specs
from wheelfactory.environments.confinement import emulation
from wheelfactory.environments.confinement.sandbox import Executor, Sandbox
from wheelfactory.environments.probe import Probe
from wheelfactory.environments.uv.installer import Installer, framework_requirement
from wheelfactory.spec.targets.target import Target

SUPPLIED_FOLDERS = ("bin", "lib", "lib64", "include")  # Beside them may be pip.conf or .condarc.


@dataclass(frozen=True)
class Venv:
    """Paths are as the sandbox's commands see them."""

    python: Path
    site: Path  # The same for every Python; site-packages is a link to it.
    pins: tuple[str, ...]  # The interpreter's conda packages.
    helper_python: Path  # Of the same version and with the same packages, but never emulated.
    native_base: Path  # The interpreter behind that one, outside the environment.

    @property
    def emulated(self) -> bool:
        return self.python != self.helper_python


def lock(
    installer: Installer,
    executor: Executor,
    requirements: Sequence[str],
    constraints: Sequence[str] = (),
) -> tuple[str, ...]:
    """Lock `requirements` beside the exact framework. What a supplier has is left out."""
    target, supplier = installer.target, executor.supplier
    constraints = (*constraints, *executor.constraints)
    if not supplier:
        exact = [framework_requirement(each, target.cuda) for each in target.frameworks]
        return installer.lock([*exact, *requirements], constraints, overrides=executor.overrides)
    exclude = sorted(supplied(supplier, requirements, target))
    return installer.lock(requirements, constraints, exclude, overrides=executor.overrides)


def supplied(supplier: Probe, requirements: Sequence[str], target: Target) -> set[str]:
    """Name the packages to take from a supplier: all that no requirement rules out."""
    have = dict(supplier.distributions)
    for requirement in map(Requirement, requirements):
        name = canonicalize_name(requirement.name)
        fits = name in have and requirement.specifier.contains(have[name], prereleases=True)
        if not fits and name not in [each.package for each in target.frameworks]:
            have.pop(name, None)
    return set(have)


def create(sandbox: Sandbox, target: Target, pins: Sequence[str] = ()) -> Venv:
    """Around the packages in the sandbox's `site`. `pins` are the interpreter's conda packages.

    If the target is another machine, its Python runs under emulation, and so does any program of
    that machine that it starts.
    """
    executor = sandbox.executor
    if executor.emulates(target):
        emulation.require(target.machine, on=executor.machine)
    base, pins = _interpreter(sandbox, target, pins)
    native_base = base
    python = helper = _lay_out(sandbox, "env", base, target, executor.emulates(target))
    if executor.emulates(target):
        native = conda.python(conda_specs(target), executor.machine, sandbox.cache)
        native_base = sandbox.mount("native-python", native.path) / f"bin/python{target.python}"
        helper = _lay_out(sandbox, "native-env", native_base, target, emulated=False)
        emulation.compile_bytecode_natively(sandbox, helper)
    _copy_scripts(sandbox.folder / "site/bin", sandbox.folder / "env/bin", python)
    if supplier := executor.supplier:
        lines = [f"import site; site.addsitedir({str(site)!r})\n" for site in supplier.sites]
        (sandbox.folder / "site/supplier.pth").write_text("".join(lines))
    return Venv(python, sandbox.root / "site", tuple(pins), helper, native_base)


def _interpreter(
    sandbox: Sandbox, target: Target, pins: Sequence[str]
) -> tuple[Path, Sequence[str]]:
    if supplier := sandbox.executor.supplier:
        if sandbox.executor.venv:
            folders = [supplier.prefix / name for name in SUPPLIED_FOLDERS]
            for path in filter(Path.exists, [*folders, *supplier.sites]):
                sandbox.share(path)
        return supplier.executable, ()
    prefix = conda.python(
        pins or conda_specs(target), target.machine, sandbox.cache, sandbox.can_mount
    )
    sandbox.mount("include", prefix.path / f"include/python{target.python}")
    return sandbox.mount("python", prefix.path) / f"bin/python{target.python}", prefix.pins


def _lay_out(sandbox: Sandbox, name: str, base: Path, target: Target, emulated: bool) -> Path:
    """Make the folder `name` a virtual environment of the interpreter `base`."""
    folder = sandbox.folder / name
    library = folder / f"lib/python{target.python}"
    library.mkdir(parents=True)
    (library / "site-packages").symlink_to("../../../site")
    (folder / "pyvenv.cfg").write_text(f"home = {base.parent}\n")
    (folder / "bin").mkdir()
    for program in {"python", "python3", f"python{target.python}"}:
        if emulated:
            emulation.wrap(sandbox, f"{name}/bin/{program}", base)
        else:
            (folder / "bin" / program).symlink_to(base)
    return sandbox.root / name / "bin/python"


def _copy_scripts(source: Path, destination: Path, python: Path) -> None:
    """Copy scripts, with `python` in place of the interpreter that uv wrote in their first line."""
    for script in filter(Path.is_file, source.glob("*")):
        copy = destination / script.name
        if copy.exists() or copy.is_symlink():
            continue
        with script.open("rb") as file:
            if file.read(2) == b"#!" and b"python" in file.readline():
                copy.write_bytes(b"#!%s\n%s" % (bytes(python), file.read()))
                copy.chmod(0o755)
                continue
        shutil.copy(script, copy)
