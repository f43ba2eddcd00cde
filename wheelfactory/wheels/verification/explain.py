"""What a wheel was built for, and whether it will load here. The wheel is not imported."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from packaging.utils import canonicalize_name

from wheelfactory.environments import probe
from wheelfactory.spec.builds.provenance import Provenance
from wheelfactory.spec.documents import Model
from wheelfactory.spec.options import RunOptions
from wheelfactory.spec.targets.archs import Arch
from wheelfactory.spec.targets.target import FRAMEWORK_PACKAGES, Framework, Target
from wheelfactory.wheels.abi import stable_abi
from wheelfactory.wheels.attestation.statement import Statement, read_statement
from wheelfactory.wheels.reading import infer, manylinux
from wheelfactory.wheels.reading.archive import Wheel, read_wheel, refusing_corruption
from wheelfactory.wheels.reading.binaries import Binary, gpu_code_of, unpack_binaries
from wheelfactory.wheels.reading.fatbin import GpuCode
from wheelfactory.wheels.verification.checks import symbols
from wheelfactory.wheels.verification.loading import Loader
from wheelfactory.wheels.verification.runtime import current_runtime
from wheelfactory.wheels.verification.subject import Subject


class Verdict(Model):
    answer: Literal["yes", "no", "unknown"]
    reasons: tuple[str, ...] = ()


class BinaryFacts(Model):
    path: str
    needs: tuple[str, ...]
    rpath: tuple[str, ...]
    sass: tuple[str, ...]
    ptx: tuple[str, ...]


class Explanation(Model):
    format: Literal[1] = 1
    name: str
    version: str
    tags: tuple[str, ...]
    requires: tuple[str, ...]
    cuda: str | None
    frameworks: dict[str, str | None]  # None: it is linked, and its version is not stated.
    glibc: str | None  # The floor of the binaries, whatever the tag says.
    gpu_code: str
    binaries: tuple[BinaryFacts, ...]
    provenance: Provenance | None
    statement: Statement | None
    loads_here: Verdict
    runs_on_gpu: Verdict


def explain(path: Path, python: Path, run_options: RunOptions) -> Explanation:
    """Describe a wheel, and whether it loads in the environment of `python`."""
    wheel = read_wheel(path)
    with refusing_corruption(path), tempfile.TemporaryDirectory(prefix="wheelfactory-") as folder:
        binaries = unpack_binaries(wheel, Path(folder, "binaries"))
        target, code = wheel.provenance and wheel.provenance.target, gpu_code_of(binaries)
        return Explanation(
            name=wheel.name,
            version=str(wheel.version),
            tags=tuple(sorted(map(str, wheel.tags))),
            requires=tuple(map(str, wheel.requirements)),
            cuda=target.cuda if target else infer.stated_cuda(wheel, binaries),
            frameworks=_frameworks(wheel, binaries),
            glibc=_floor(binaries),
            gpu_code=str(code),
            binaries=tuple(map(_facts, binaries)),
            provenance=wheel.provenance,
            statement=read_statement(path),
            loads_here=_loads(wheel, binaries, python, Path(folder), run_options),
            runs_on_gpu=gpu_verdict(code, probe.gpus(), target.gpu_archs if target else ()),
        )


def gpu_verdict(code: GpuCode, gpus: Sequence[int], asked: Sequence[Arch] = ()) -> Verdict:
    """Whether the code runs on those GPUs. `asked` is what the wheel was built for, if known."""
    if not code or not gpus:
        return Verdict(answer="unknown", reasons=("no GPU here" if code else "it has no kernels",))

    def how(gpu: int) -> str:
        if code.runs_on(gpu) and not code.serves(gpu, asked):
            return f"sm_{gpu} has code for only some of the kernels"
        if code.runs_natively(gpu):
            return f"sm_{gpu} has machine code"
        if code.runs_on(gpu):
            return f"sm_{gpu} has only PTX, which a driver as new as the wheel's CUDA can compile"
        return f"sm_{gpu} has no code: calls will fail with `no kernel image is available`"

    serves_all = all(code.serves(gpu, asked) for gpu in gpus)
    return Verdict(answer="yes" if serves_all else "no", reasons=tuple(map(how, gpus)))


def _frameworks(wheel: Wheel, binaries: Sequence[Binary]) -> dict[str, str | None]:
    if wheel.provenance:
        return {each.name: each.version for each in wheel.provenance.target.frameworks}
    stated = {name: infer.stated_framework(wheel, name) for name in FRAMEWORK_PACKAGES}
    linked = infer.linked_frameworks(binaries)
    return {name: version for name, version in stated.items() if version or name in linked}


def _floor(binaries: Sequence[Binary]) -> str | None:
    machine = next((b.machine for b in binaries if b.machine in ("x86_64", "aarch64")), None)
    glibc = manylinux.floor(binaries, machine) if machine else None
    return f"2.{glibc}" if glibc else None


def _facts(binary: Binary) -> BinaryFacts:
    code = binary.gpu_code
    sass, ptx = (tuple(arch.name for arch in sorted(each)) for each in (code.sass, code.ptx))
    return BinaryFacts(
        path=binary.member, needs=binary.needed, rpath=binary.rpath, sass=sass, ptx=ptx
    )


def _loads(
    wheel: Wheel, binaries: Sequence[Binary], python: Path, folder: Path, run_options: RunOptions
) -> Verdict:
    here, used = probe.probe(str(python)), _frameworks(wheel, binaries)
    frameworks = tuple(each for each in here.target.frameworks if each.name in used)
    target = Target(python=here.target.python, machine=here.target.machine, frameworks=frameworks)
    subject = Subject(
        wheel, binaries, target, infer.infer_expectations(wheel, binaries, infer.Hints())
    )
    reasons = [*_platform_misfits(wheel, here.target), *_framework_misfits(subject, used)]
    if reasons:
        return Verdict(answer="no", reasons=tuple(reasons))
    verdict = Verdict(answer="yes")
    if binaries:
        verdict = _ask_loader(subject, python, folder, run_options)
    names = (canonicalize_name(each.name) for each in subject.active_requirements)
    if absent := ", ".join(name for name in names if name not in here.distributions):
        reasons = [*verdict.reasons, f"pip will also install {absent}"]
        return verdict.model_copy(update={"reasons": tuple(reasons)})
    return verdict


def _platform_misfits(wheel: Wheel, here: Target) -> Iterator[str]:
    def fits(platform: str) -> bool:
        if not platform.endswith(here.machine):
            return False
        if floor := manylinux.glibc_of_tag(platform):
            return not here.glibc or floor <= manylinux.minor(here.glibc)
        return platform.startswith("linux_")

    if not infer.accepts_python(wheel, here.python):
        yield f"it is not for Python {here.python}"
    if "any" not in wheel.platforms and not any(map(fits, wheel.platforms)):
        yield f"it is for {', '.join(wheel.platforms)}; this is {here.machine}, glibc {here.glibc}"


def _framework_misfits(subject: Subject, used: dict[str, str | None]) -> Iterator[str]:
    for name, version in used.items():
        if not (here := subject.target.framework(name)):
            yield f"it needs {name}, which is not installed"
        elif version and not _fits(subject.wheel, Framework(name=name, version=version), here):
            yield f"it was built for {name} {version}, and {here.version} is installed"


def _fits(wheel: Wheel, built_for: Framework, here: Framework) -> bool:
    if built_for.tag == here.tag:
        return True
    oldest = stable_abi.declared_floor(wheel)
    return oldest is not None and here.name == oldest.name and stable_abi.serves(oldest, here)


def _ask_loader(subject: Subject, python: Path, folder: Path, run_options: RunOptions) -> Verdict:
    with current_runtime(subject.wheel, python, run_options, folder) as runtime:
        loading = subject.load(Loader(runtime, folder, subject.target), run_its_code=False)
    if loading.traces is None:
        return Verdict(answer="unknown", reasons=(loading.death,))
    found = list(symbols.unresolved(loading, subject.target))
    reasons = [f"{finding.what} ({finding.cause})" for finding in found]
    if found and all(isinstance(finding, symbols.Unlinked) for finding in found):
        reasons.append("the package may load those by hand; `wheelfactory verify` imports it")
        return Verdict(answer="unknown", reasons=tuple(reasons))
    return Verdict(answer="no" if found else "yes", reasons=tuple(reasons))
