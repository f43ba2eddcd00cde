"""Check 6: the wheel imports, beside nothing but its requirements and the target's framework."""

from collections.abc import Iterator

from wheelfactory.wheels.loading import Loading
from wheelfactory.wheels.report import Check, Finding, fault, judged, listing
from wheelfactory.wheels.subject import Subject

MISFIT = "it does not fit the target's libraries", "See the symbols check."


def check(subject: Subject, loading: Loading) -> Check:
    found = [*conflicts(subject), *_errors(subject, loading), *_shadowed(subject, loading)]
    if not found and not subject.modules:
        return Check(name="import", status="not applicable", summary="no modules")
    return judged("import", found, listing(subject.modules))


def conflicts(subject: Subject) -> Iterator[Finding]:
    frameworks = ", ".join(f"{each.package} {each.version}" for each in subject.target.frameworks)
    for requirement in subject.conflicts:
        what = f"it requires {requirement}, and the target has {frameworks}"
        yield fault(what, "it was built for another version", "Use that one, or build for this.")


def _errors(subject: Subject, loading: Loading) -> Iterator[Finding]:
    for module, error in loading.errors.items():
        yield fault(f"import {module}: {error}", *(MISFIT if subject.conflicts else _why(error)))
    if loading.death:
        what = f"import {loading.importing}: " * bool(loading.importing) + loading.death
        yield fault(what, "its start-up code crashes or hangs", "Import it with -X faulthandler.")


def _why(error: str) -> tuple[str, str]:
    if error.startswith("ModuleNotFoundError"):
        cause = "it needs a package that its metadata does not require, or lacks a file"
        return cause, "Add the package to the recipe's run-time requirements, or give --with."
    if "undefined symbol" in error or "not found (required by" in error:
        return MISFIT
    if "cannot open shared object file" in error:
        cause = "the library is not installed, or no RPATH leads to it"
        return cause, "Require the wheel that holds it, or preload a module that loads it."
    cause = (
        "it needs a package that it does not require, a path or variable of the builder, or a GPU"
    )
    return cause, "Patch the package, or have the recipe import another of its modules."


def _shadowed(subject: Subject, loading: Loading) -> Iterator[Finding]:
    """An import proves nothing if another copy of the package answered it."""
    own = {binary.module for binary in subject.binaries}
    for module, path in loading.imported.items():
        if module in own and not path.startswith(f"{loading.sites[0]}/"):
            what = f"import {module} loaded {path or 'a built-in'}, and not the wheel's file"
            yield fault(what, "another package has that name", "Remove it from the environment.")
