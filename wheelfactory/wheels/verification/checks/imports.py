"""Check 6: the wheel imports, beside nothing but its requirements and the target's framework."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from wheelfactory.spec.builds.providers import find_provider
from wheelfactory.wheels.attestation.report import Check, CheckFinding, fault, judged, listing
from wheelfactory.wheels.reading import layout, libraries, manylinux
from wheelfactory.wheels.verification.checks import symbols
from wheelfactory.wheels.verification.loading import ImportFailure, Loader, Loading
from wheelfactory.wheels.verification.subject import Subject

MISFIT = "it does not fit the target's libraries", "See the symbols check."
NO_SUCH_LIBRARY = re.compile(r"(\S+): cannot open shared object file")
ONLY_IN_ITS_REPOSITORY = "attempted relative import beyond top-level package"
CLASH = "is already registered"  # pybind11, of a type that two modules bind.
NO_GPU = re.compile(
    r"CUDA driver version is insufficient|CUDA driver is a stub library|Found no NVIDIA driver"
    r"|no CUDA-capable device|No CUDA GPUs are available|CUDA_ERROR_(NO_DEVICE|STUB_LIBRARY)"
    r"|cudaError(InsufficientDriver|NoDevice|StubLibrary)"
)


class Undeclared(CheckFinding):
    """An import failed for want of a package that the wheel does not require."""

    module: str


def check(subject: Subject, loading: Loading, loader: Loader, *, portable: bool = True) -> Check:
    """Check the imports. A `portable` wheel may not count on this system's libraries."""
    loading = _without_clashes(subject, loading, loader)
    found = [*conflicts(subject), *_errors(subject, loading), *_shadowed(subject, loading)]
    if not found:
        found += _first_imports(subject, loading, loader)
    if not found and portable:
        found += _without_system_libraries(subject, loading, loader)
    found += [*_commands(subject, loading), *_side_effects(subject, loading)]
    if not found and not subject.modules:
        return Check(name="import", status="not applicable", summary="no modules")
    return judged("import", found, listing(subject.modules))


def _without_clashes(subject: Subject, loading: Loading, loader: Loader) -> Loading:
    """Excuse a module that imports alone, and not beside another copy or variant of itself."""
    errors = dict(loading.errors)
    for module, failure in loading.errors.items():
        if CLASH in failure.text and not _failures(_imported(subject, loader, [module])):
            del errors[module]
    return loading.model_copy(update={"errors": errors})


def _imported(subject: Subject, loader: Loader, modules: Sequence[str]) -> Loading:
    """Import these modules in a new process."""
    frameworks = [each.name for each in subject.target.frameworks]
    imports = [*subject.expect.preload, *modules]
    return loader.load(needed=subject.needed, frameworks=frameworks, imports=imports)


def conflicts(subject: Subject) -> Iterator[CheckFinding]:
    frameworks = ", ".join(f"{each.package} {each.version}" for each in subject.target.frameworks)
    for requirement in subject.conflicts:
        what = f"it requires {requirement}, and the target has {frameworks}"
        yield fault(what, "it was built for another version", "Use that one, or build for this.")


def _failures(loading: Loading) -> dict[str, ImportFailure]:
    """Collect failures, a dead process included, by what was being imported."""
    if not loading.death:
        return loading.errors
    return {**loading.errors, loading.importing: ImportFailure(text=loading.death, died=True)}


def _errors(subject: Subject, loading: Loading) -> Iterator[CheckFinding]:
    commands = set(layout.commands(subject.wheel).values()) - set(subject.modules)
    said = set()  # A package that fails takes each of its modules along.
    for module, failure in _failures(loading).items():
        if module not in commands and failure.text not in said:
            said.add(failure.text)
            what = f"import {module}: {failure.text}" if module else failure.text
            cause, fix = _why(subject, failure)
            if lacking := _foreign_package(subject, failure):
                yield _lacking(subject, Undeclared(what=what, cause=cause, fix=fix, module=lacking))
            elif NO_SUCH_LIBRARY.search(failure.text):
                yield _lacking(subject, fault(what, cause, fix))
            elif ONLY_IN_ITS_REPOSITORY in failure.text and subject.binaries:
                cause = "the project ships a folder that works only inside its repository"
                yield fault(what, cause, "Use the wheel's extension modules.", warning=True)
            elif NO_GPU.search(failure.text):  # It got as far as its own code, as it should.
                cause = "it uses a GPU as it is imported, and imports are tried without one"
                yield fault(what, cause, "Import it once on a machine with a GPU.", warning=True)
            else:
                yield fault(what, cause, fix)


def _lacking(subject: Subject, finding: CheckFinding) -> CheckFinding:
    """Excuse a missing package or library if a requirement was left out, which may hold it."""
    if not subject.expect.left_out:
        return finding
    cause = f"it is verified without {listing(subject.expect.left_out)}, which the installer builds"
    return fault(finding.what, cause, "Import it once the project is installed.", warning=True)


def _why(subject: Subject, failure: ImportFailure) -> tuple[str, str]:
    """The likely cause and the fix."""
    if failure.died:
        return "its start-up code crashes or hangs", "Import it with -X faulthandler."
    if subject.conflicts:
        return MISFIT
    if package := _foreign_package(subject, failure):
        cause = "it needs a package that its metadata does not require"
        if package in ("torch", "jax"):
            return cause, f"Give --{package} VERSION."
        if provider := find_provider("modules", package):  # Such as pillow for PIL.
            return cause, f"Give --with {shlex.quote(provider.distribution(subject.target.cuda))}."
        return cause, f"Give --with NAME, for the package that holds the module {package}."
    if failure.lacks_module:
        return "the wheel lacks one of its own files", "Look in the build's log for that module."
    if "undefined symbol" in failure.text or "not found (required by" in failure.text:
        return MISFIT
    if found := NO_SUCH_LIBRARY.search(failure.text):
        return symbols.why_missing(found[1], subject.target)
    cause = (
        "it needs a package that it does not require, a path or variable of the builder, or a GPU"
    )
    return cause, "Patch the package, or name the modules to try in a recipe's `imports`."


def _foreign_package(subject: Subject, failure: ImportFailure) -> str:
    """The top-level package that was not found, unless the wheel itself should have had it."""
    package = failure.lacks_module.partition(".")[0]
    own = {name.partition(".")[0] for name in layout.top_level_names(subject.wheel)}
    return "" if package in own else package


def _shadowed(subject: Subject, loading: Loading) -> Iterator[CheckFinding]:
    """Report imports that something other than the wheel's own file answered."""
    for module, path in loading.imported.items():
        files = [str(each.installed) for each in subject.binaries if each.module == module]
        if files:
            is_own = path in [f"{loading.sites[0]}/{file}" for file in files]
        else:
            is_stated = module not in subject.modules or bool(subject.expect.imports)
            is_own = is_stated or path.startswith(f"{loading.sites[0]}/")
        if not is_own:
            what = f"import {module} loaded {loading.short(path) or 'a built-in'}, not its own file"
            yield fault(what, "another module has that name", "Rename or remove one of them.")


def _first_imports(subject: Subject, loading: Loading, loader: Loader) -> Iterator[CheckFinding]:
    """Check that the wheel loads whichever of its packages a user imports first.

    If a binary loads only after something else has, try each way in as a user's first line.
    """
    needy = {loading.short(trace.path) for trace in loading.traces or () if trace.needs_help}
    if not needy:
        return
    frameworks = [each.name for each in subject.target.frameworks]
    tries = {}
    for module in subject.modules:
        files = {str(each.installed) for each in subject.binaries if each.module == module}
        if not files:
            # Of a wheel from elsewhere, the habit of importing the framework first is accepted.
            tries[module] = [] if subject.built_by_us else frameworks
        elif files & needy and "." in module:  # One outside any package is a package's to import.
            tries[module] = frameworks
    for module, before in tries.items():
        if module == subject.modules[0] and before == frameworks:
            continue  # That was the first try.
        imports = [*subject.expect.preload, module]
        again = loader.load(needed=subject.needed, frameworks=before, imports=imports)
        for failure in _failures(again).values():
            yield fault(
                f"import {module} fails unless another import comes first: {failure.text}",
                "a binary counts on a library or symbol that only that import loads",
                "Link the library that it needs, or name that import in a recipe's `preload`.",
            )


def _without_system_libraries(
    subject: Subject, loading: Loading, loader: Loader
) -> Iterator[CheckFinding]:
    """Check whether the imports need the libraries of this system that they opened."""
    names = {path: _soname(path) for path in loading.system_libraries}
    if any(libraries.matches(name, subject.expect.external_libraries) for name in names.values()):
        return  # What such a library loads in turn is its own affair.
    linked = {path for trace in loading.traces or () for path in trace.libraries.values()}
    opened = [
        path
        for path, name in names.items()
        if path not in linked and not _is_everywhere(name, subject.target.machine)
    ]
    if not opened:
        return
    what = f"importing it opens this system's {listing(opened)}"
    why = symbols.why_missing(names[opened[0]], subject.target)
    if not loader.runtime.hide(opened):
        yield fault(f"{what}, and only a sandbox can show whether it must", *why, warning=True)
        return
    if not (failed := _failures(_imported(subject, loader, subject.modules))):
        return
    what += f"; without, import {listing(failed)} fails"
    own = tuple(f"/{each.installed}" for each in subject.binaries)
    if all(each.binary and not each.binary.endswith(own) for each in failed.values()):
        cause = "a package that it requires links them, as opencv-python does"
        yield fault(what, cause, "Install them wherever that package runs.", warning=True)
    else:
        yield fault(what, *why)


def _soname(path: str) -> str:
    """Derive a library's soname from its path: `libz.so.1` for libz.so.1.2.13."""
    return re.sub(r"(\.so\.\d+)[.\d]*$", r"\1", PurePosixPath(path).name)


def _is_everywhere(soname: str, machine: str) -> bool:
    if soname.startswith("libnss_") or libraries.kind_of(soname) == "driver":
        return True
    return manylinux.is_system_library(soname, machine)


def _commands(subject: Subject, loading: Loading) -> Iterator[CheckFinding]:
    failures = _failures(loading)
    for name, entry in layout.commands(subject.wheel).items():
        if failure := failures.get(entry):
            # Many commands serve an optional feature, or do their work as they are imported.
            is_doubtful = failure.exited or _foreign_package(subject, failure)
            yield fault(
                f"the command {name} cannot start: import {entry}: {failure.text}",
                *_why(subject, failure),
                warning=bool(is_doubtful or subject.expect.imports),
            )


def _side_effects(subject: Subject, loading: Loading) -> Iterator[CheckFinding]:
    """Warn of what imports changed. The wheel works, and a requirement may be the cause."""
    if module := loading.switched_on.get("gil"):
        yield fault(
            f"import {module} turns the GIL back on",
            "an extension that it loads does not declare that it can run without",
            "Threads will take turns. PYTHON_GIL=0 keeps the GIL off, at your own risk.",
            warning=True,
        )
    if module := loading.switched_on.get("flush-to-zero"):
        yield fault(
            f"import {module} makes the whole process flush subnormal numbers to zero",
            "a library that it loads was linked with -ffast-math, or sets the mode itself",
            "Other packages' results can change. Link that library without the flag.",
            warning=True,
        )
