"""Why a wheel does not fit. Each rule yields reasons, and is silent on what is not known."""

import re
from collections.abc import Iterator, Mapping

from packaging.version import Version

from wheelfactory.downstream.catalog import Candidate
from wheelfactory.downstream.consumer import Consumer
from wheelfactory.downstream.wishes import Wish
from wheelfactory.spec.target import Framework
from wheelfactory.wheels.manylinux import glibc_of_tag


def misfits(wheel: Candidate, wish: Wish, consumer: Consumer) -> list[str]:
    return [
        *_identity(wheel, wish, consumer),
        *_source(wheel, wish),
        *_options(wheel, wish),
        *_platform(wheel, consumer),
        *_cuda(wheel, consumer),
        *(reason for built in wheel.frameworks for reason in _framework(built, wheel, consumer)),
        *_gpus(wheel, consumer),
    ]


def _identity(wheel: Candidate, wish: Wish, consumer: Consumer) -> Iterator[str]:
    if wheel.file.yanked:
        yield "it was yanked"
    limits = [each for each in consumer.limits if each.name == wheel.name]
    for specifier in (wish.specifier, *(each.specifier for each in limits)):
        if not specifier.contains(wheel.version, prereleases=True):
            yield f"its version is not {specifier}"
    if any(each.url and str(wheel.file.sha256) not in each.url for each in limits):
        yield "the constraints name another file"
    if (wanted := wish.githash) and (wheel.commit or wheel.target):
        known = wheel.commit or "none"
        if not (known.startswith(wanted) or wanted.startswith(known)):
            yield f"it is not from commit {wanted[:12]}"


def _source(wheel: Candidate, wish: Wish) -> Iterator[str]:
    if not wish.source or not wheel.provenance:
        return
    made = wheel.provenance.source
    if wish.source.sha256 not in (None, made.sha256):
        yield "it is not from the manifest's sdist"
    for patch in wish.source.patches:
        if patch.sha256 not in (each.sha256 for each in made.patches):
            yield f"it lacks the patch {patch.name}"


def _options(wheel: Candidate, wish: Wish) -> Iterator[str]:
    made = wheel.file
    if not wheel.target or _sets(made.options) == _sets(wish.options):
        return
    flags = " ".join(f"--option {key}={value}" for key, value in made.options.items())
    if wish.options:
        yield f"it was built with {flags or 'no option'}"
    elif made.reduced:
        yield f"it leaves kernels out; ask for it with {flags}"


def _sets(options: Mapping[str, str]) -> dict[str, set[str]]:
    return {
        key.lower().replace("_", "-"): set(re.findall(r"[^,;\s]+", value.lower())) - {"none"}
        for key, value in options.items()
    }


def _platform(wheel: Candidate, consumer: Consumer) -> Iterator[str]:
    if not {(tag.interpreter, tag.abi) for tag in wheel.tags} & consumer.python_tags():
        made_for = min(tag.interpreter for tag in wheel.tags)
        yield f"it is for {made_for}, not Python {consumer.python}"
    platforms = {tag.platform for tag in wheel.tags}
    ours = [p for p in platforms if re.fullmatch(rf"any|(many)?linux.*_{consumer.machine}", p)]
    floor = min((glibc_of_tag(platform) or 0 for platform in ours), default=None)
    if floor is None:
        yield f"it is for {min(platforms)}, not {consumer.machine}"
    elif consumer.glibc and floor > Version(consumer.glibc).minor:
        yield f"it needs glibc 2.{floor}, not {consumer.glibc}"


def _cuda(wheel: Candidate, consumer: Consumer) -> Iterator[str]:
    """torch's interface can differ between two CUDA minors. Others need only the same major."""
    with_torch = any(each.name == "torch" for each in wheel.frameworks)
    if wheel.cuda and consumer.no_cuda:
        yield f"it needs CUDA {wheel.cuda}, and there is none"
    elif wheel.cuda and consumer.cuda:
        parts = 2 if with_torch else 1
        if wheel.cuda.split(".")[:parts] != consumer.cuda.split(".")[:parts]:
            yield f"it is for CUDA {wheel.cuda}, not {consumer.cuda}"


def _framework(built: Framework, wheel: Candidate, consumer: Consumer) -> Iterator[str]:
    if there := consumer.framework(built.name):
        if not _same_interface(built, there, exact=bool(wheel.target)):
            yield f"it is for {built.name} {built.version}, not {there.version}"
    elif not consumer.may_add_framework:
        yield f"it needs {built.name} {built.version}, which is not installed"
    elif _is_vendor_build(built):
        yield f"it needs the image that holds {built.name} {built.version}"
    elif not any(map(consumer.allowed(built).contains, _kin(built, consumer))):
        yield f"it is for {built.name} {built.version}, not {consumer.allowed(built)}"


def _kin(built: Framework, consumer: Consumer) -> list[str]:
    """Versions that have this build's interface: enough of them to try a specifier on."""
    named = [each.version.removesuffix(".*") for each in consumer.allowed(built)]
    others = (Framework(name=built.name, version=version) for version in named)
    same = [other.version for other in others if other.compatible == built.compatible]
    return [built.version, *same, *[f"{built.compatible}.99"] * (built.name == "torch")]


def _same_interface(built: Framework, there: Framework, exact: bool) -> bool:
    if exact and (_is_vendor_build(built) or _is_vendor_build(there)):
        return Version(built.version) == Version(there.version)
    return f"{built.compatible}.".startswith(f"{there.compatible}.")


def _is_vendor_build(framework: Framework) -> bool:
    """A nightly or a vendor's build shares its interface with no other."""
    version = Version(framework.version)
    return version.is_prerelease or not re.fullmatch(r"(cu\d+|cpu)?", version.local or "")


def _gpus(wheel: Candidate, consumer: Consumer) -> Iterator[str]:
    archs = wheel.target.gpu_archs if wheel.target else ()
    for gpu in consumer.gpus if archs else ():
        if not any(arch.serves(gpu) for arch in archs):
            yield f"it has kernels for {', '.join(map(str, archs))}, and none runs on sm_{gpu}"
