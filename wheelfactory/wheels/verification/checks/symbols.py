"""Check 3: the loader finds every library and every symbol, lazily bound ones included."""

import ctypes
import itertools
import re
from collections.abc import Iterator

from wheelfactory.spec.builds.providers import flag_for_library
from wheelfactory.spec.targets.target import FRAMEWORK_PACKAGES, Target
from wheelfactory.wheels.attestation.report import Check, CheckFinding, fault, judged, listing
from wheelfactory.wheels.reading import libraries, manylinux
from wheelfactory.wheels.verification.loading import LoaderTrace, Loading
from wheelfactory.wheels.verification.subject import Subject

UNLINKED = "a source file or a library was left out of the link, or a library is another version"
LINK_IT = "Link what defines it, or have the recipe preload the module that loads it."
NEW_ABI = re.compile(r"std::__cxx11::|\[abi:cxx11\]")
OLD_ABI = re.compile(r"std::(string\b|basic_string<|list<)")
TORCH_NAMES = re.compile(r"\b(at|c10|c10d|torch|caffe2)::|^(aoti_)?torch_|^THP|pybind11::")


class Unlinked(CheckFinding):
    """Symbols that nothing defines. The package may yet load their library by hand."""


def check(subject: Subject, loading: Loading, *, portable: bool = True) -> Check:
    """Check that all symbols resolve. A `portable` wheel may not use this system's libraries."""
    if not subject.binaries:
        return Check(name="symbols", status="not applicable", summary="no binaries")
    if loading.traces is None:
        return Check(name="symbols", status="not run", summary=loading.death)
    found = [*unresolved(loading, subject.target), *_borrowed(subject, loading, portable)]
    found += _unreachable(subject, loading, portable)
    against = [f"{each.name} {each.version}" for each in subject.target.frameworks]
    against += [f"Python {subject.target.python}", *(f"a stub {name}" for name in loading.stubs)]
    return judged("symbols", found, f"against {', '.join(against)}")


def unresolved(loading: Loading, target: Target) -> Iterator[CheckFinding]:
    """Faults of the traced binaries and of what they need, but not the framework's own."""
    for trace in loading.traces or ():
        if trace.error:
            what = f"the loader cannot read {loading.short(trace.path)}: {trace.error}"
            yield fault(what, "the file is damaged, or for another system", "Build it again.")
        elif trace.missing:  # Its symbols would be missing too, and say nothing more.
            yield from _missing(loading.short(trace.path), trace.missing, target)
        else:
            yield from too_old(loading, trace, target)
            yield from _unexplained(loading, trace, target)


def too_old(loading: Loading, trace: LoaderTrace, target: Target) -> Iterator[CheckFinding]:
    """Symbols and versions that a library which was found should have had."""
    lacks = {(asker, library, version) for asker, version, library in trace.versions}
    for asker, symbol, version in trace.undefined:
        if library := _provider(trace, asker, symbol, version):
            lacks.add((asker, library, demangle(symbol)))
    for (asker, library), group in itertools.groupby(sorted(lacks), key=lambda each: each[:2]):
        if asker not in loading.given:
            names = listing((each[2] for each in group), "; ")
            what = f"{loading.short(asker)} needs {names}, which {loading.short(library)} lacks"
            yield fault(what, *_age(loading, library, target))


def demangle(symbol: str) -> str:
    try:
        function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except OSError:
        return symbol
    function.restype = ctypes.c_void_p
    if not symbol.startswith("_Z") or not (text := function(symbol.encode(), None, None, None)):
        return symbol
    name = ctypes.string_at(text).decode(errors="replace")
    ctypes.CDLL(None).free(ctypes.c_void_p(text))
    return name


def why_missing(soname: str, target: Target) -> tuple[str, str]:
    """The likely cause and the fix, for a library that the target lacks."""
    kind = libraries.kind_of(soname)
    if kind == "driver":
        return "there is no NVIDIA driver", "Install one, or run where there is one."
    if kind in ("torch", "jax") and not target.framework(kind):
        return f"it was built against {kind}, and does not say so", f"Give --{kind} VERSION."
    if kind in FRAMEWORK_PACKAGES:
        return f"it was built for another {kind}, or another CUDA", "Build it for this target."
    major = libraries.cuda_major_of(soname)
    if major and target.cuda and not target.cuda.startswith(f"{major}."):
        cause = f"it was built for CUDA {major}, and the target has {target.cuda}"
        return cause, f"Build it for this target, or give --cuda {major}.N."
    flag = flag_for_library(soname, target.cuda)
    if kind == "CUDA":
        cause = "it does not require the wheel that holds the library"
        return cause, f"Add {flag or '--with PACKAGE, naming that wheel'}"
    advice = flag or "--conda PACKAGE, naming the conda-forge package that holds it"
    fix = f"To bundle it, build with {advice}; or adopt with --library-path DIR."
    return "the builder had a library that users do not", fix


def _missing(binary: str, sonames: tuple[str, ...], target: Target) -> Iterator[CheckFinding]:
    groups: dict[tuple[str, str], list[str]] = {}
    for soname in sonames:
        groups.setdefault(why_missing(soname, target), []).append(soname)
    for why, names in groups.items():
        yield fault(f"{binary} needs {listing(names)}, which the target does not have", *why)


def _unreachable(subject: Subject, loading: Loading, portable: bool) -> Iterator[CheckFinding]:
    """Libraries that are installed, where the loader does not look and no import loads them."""
    modules = {str(binary.installed) for binary in subject.binaries if binary.module}
    for trace in loading.traces or ():
        binary = loading.short(trace.path)
        # Another maker's plain library may be there for a package that loads its needs by hand.
        is_doubtful = not (subject.wheel.provenance or trace.is_program or binary in modules)
        for name, path in trace.unreachable.items():
            if not manylinux.is_system_library(name, subject.target.machine):
                yield fault(
                    f"{binary} needs {name}, and no RPATH leads to {loading.short(path)}",
                    "the builder found the library through LD_LIBRARY_PATH or an absolute path",
                    "Link it with an RPATH that starts at $ORIGIN, or run `wheelfactory adopt`.",
                    warning=is_doubtful or not portable,
                )


def _provider(trace: LoaderTrace, asker: str, symbol: str, version: str) -> str | None:
    """The library that a symbol belongs to: NVIDIA's version by soname, and all prefix by name."""
    if version in trace.libraries:
        return trace.libraries[version]
    stems = {libraries.stem(name)[3:]: path for name, path in trace.libraries.items()}
    prefixes = {stem: path for stem, path in stems.items() if len(stem) > 3 and stem != "torch"}
    prefixes |= {"cu": stems.get("cuda", ""), "cuda": stems.get("cudart", "")}
    fitting = [prefix for prefix in prefixes if re.match(rf"_*{re.escape(prefix)}[A-Z_]", symbol)]
    library = prefixes[max(fitting, key=len)] if fitting else ""
    return library if library not in ("", asker) else None


def _age(loading: Loading, library: str, target: Target) -> tuple[str, str]:
    """The likely cause and the fix."""
    if library not in loading.owners:
        cause = "it was built against a newer version of that library"
        return cause, "Build it against the target's version, or choose a newer target."
    name, version = loading.owners[library]
    name = name.replace("_", "-")
    beside = ", ".join(f"{each.name} {each.version}" for each in target.frameworks)
    cause = f"{name} {version} is too old"
    if beside:
        cause = f"{name} {version}, which is installed beside {beside}, is too old"
    return cause, f"Choose a target that allows a newer {name}, or a build made for {version}."


def _unexplained(loading: Loading, trace: LoaderTrace, target: Target) -> Iterator[CheckFinding]:
    groups: dict[tuple[str, tuple[str, str] | None], list[str]] = {}
    for asker, symbol, version in trace.undefined:
        if asker not in loading.given and not _provider(trace, asker, symbol, version):
            name = demangle(symbol)
            why = _why(name, loading.cxx11_abi, target)
            groups.setdefault((asker, why), []).append(f"{name}@{version}" if version else name)
    for (asker, why), names in groups.items():
        what = f"{loading.short(asker)} has undefined symbols: {listing(names, '; ')}"
        yield fault(what, *why) if why else Unlinked(what=what, cause=UNLINKED, fix=LINK_IT)


def _cxx11_abi(name: str) -> bool | None:
    """Whether a symbol is of the C++11 ABI. None if its name is the same under both."""
    if NEW_ABI.search(name):
        return True
    return False if OLD_ABI.search(name) else None


def _why(name: str, torch_abi: bool | None, target: Target) -> tuple[str, str] | None:
    torch = target.framework("torch")
    abi = _cxx11_abi(name)
    # Beside no torch, only the old ABI is suspect: every compiler defaults to the new one.
    is_suspect = torch or torch_abi is not None or not abi
    if abi is not None and abi != torch_abi and is_suspect:
        other = f"torch {torch.version}" if torch else "the library that defines it"
        cause = f"it was compiled with _GLIBCXX_USE_CXX11_ABI={abi:d}, and {other} with {not abi:d}"
        return cause, "Build it again without forcing the C++ ABI flag."
    if torch and TORCH_NAMES.search(name):
        cause = f"it was built against a torch other than {torch.version}"
        return cause, "Use it with that torch, or build it for this one."
    if re.match(r"_?Py[A-Z_]", name):
        return f"it was built for a Python other than {target.python}", "Build it for this one."
    return None


def _borrowed(subject: Subject, loading: Loading, portable: bool) -> Iterator[CheckFinding]:
    """Libraries that were found, but only because this machine happens to have them."""
    found = {name: path for trace in loading.traces or () for name, path in trace.libraries.items()}
    for binary in subject.binaries:
        for name in filter(found.__contains__, binary.needed):
            kind = libraries.kind_of(name)
            if not (
                loading.is_installed(found[name])
                or manylinux.is_system_library(name, subject.target.machine)
                or libraries.matches(name, subject.expect.external_libraries)
                or kind in ("driver", "Python")
                or (kind and not portable)
            ):
                what = f"{binary.member} needs {name}, found only as this system's {found[name]}"
                yield fault(what, *why_missing(name, subject.target), warning=not portable)
