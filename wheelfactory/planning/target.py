"""What a request is built for, once defaults and framework versions are looked up."""

from dataclasses import dataclass, replace

from packaging.version import Version

from wheelfactory.cache import DAY
from wheelfactory.environments import container, probe
from wheelfactory.environments.packages import Installer
from wheelfactory.environments.probe import Probe
from wheelfactory.errors import InputError
from wheelfactory.spec import compatibility
from wheelfactory.spec.archs import Arch, parse_archs
from wheelfactory.spec.manifest import Manifest
from wheelfactory.spec.matrix import Request
from wheelfactory.spec.recipe import BuildConfig
from wheelfactory.spec.target import FRAMEWORK_PACKAGES, Framework, Target, cuda_tag, host_machine


class Impossible(InputError):
    """A combination that does not exist: skipped in a matrix, refused when asked for alone."""


@dataclass(frozen=True)
class Example:
    """The environment that the user named with --match or --base-image."""

    probe: Probe | None = None
    image: str | None = None  # A reference that cannot move.
    venv: str | None = None


def active_environment() -> Probe:
    return probe.probe(str(probe.active_python()))


def find_example(request: Request, config: BuildConfig, manifest: Manifest | None) -> Example:
    settings = request.settings
    if settings.match and (venv := probe.local_path(settings.match)):
        if settings.base_image:
            raise InputError("--match and --base-image both name an environment", "Give only one.")
        return Example(probe.probe(settings.match), venv=venv)
    image = settings.base_image or settings.match
    if (
        not image
        and settings.builder in ("podman", "docker")
        and not (request.torch or request.jax)
    ):
        image = config.base_image
    if not image:
        return Example()
    if settings.builder == "local":
        raise InputError(f"the image {image} needs a container", "Leave out --builder local.")
    engine = container.require_engine(settings.builder, f"the image {image}")
    pinned = (
        image if "@" in image else manifest and settings.mode != "nightly" and manifest.image(image)
    )
    if settings.mode == "pinned" and not pinned and not image.startswith("localhost/"):
        fix = "List it in manifest.toml and run `wheelfactory bump`, or name it by digest."
        raise InputError(f"--mode pinned: the image {image} floats", fix)
    fixed = container.fetch(
        engine, pinned or image, request.platform or host_machine(), settings.cache
    )
    try:
        return Example(probe.probe(fixed, engine), image=fixed)
    except InputError:
        if settings.match:
            raise
        return Example(image=fixed)  # A base needs no Python of its own.


def with_defaults(request: Request, config: BuildConfig, example: Example) -> Request:
    """Fill in from the example, else the active environment, else the recipe."""
    open_frameworks = [name for name in config.frameworks if not getattr(request, name, None)]
    seen = example.probe
    if not seen and (open_frameworks or not request.python):
        seen = active_environment()
    use_seen = seen and (example.probe or request.settings.mode != "pinned")
    found = {each.name: each.version for each in seen.frameworks} if seen and use_seen else {}
    inherited = [name for name in open_frameworks if name in found]
    defaults = {} if request.settings.mode in ("pinned", "nightly") else config.default_versions

    def version(name: str) -> str | None:
        given = getattr(request, name)
        default = given or (
            found[name].removesuffix("+cpu") if name in found else defaults.get(name)
        )
        return str(default) if default and name in config.frameworks else None

    cuda = request.cuda or (seen.cuda if seen and (inherited or example.probe) else None)
    return replace(
        request,
        python=request.python or (seen.python if seen else None),
        cuda=cuda if config.uses_cuda else None,
        torch=version("torch"),
        jax=version("jax"),
        platform=request.platform or (example.probe.machine if example.probe else host_machine()),
    )


def supplied_frameworks(
    request: Request, config: BuildConfig, example: Example
) -> tuple[Framework, ...]:
    """The example's own frameworks, if the build is to use them and not an index's."""
    have = {each.name: each for each in example.probe.frameworks} if example.probe else {}
    if not example.probe or not config.frameworks or not set(config.frameworks) <= have.keys():
        if request.settings.match and config.frameworks:
            missing = " or ".join(name for name in config.frameworks if name not in have)
            raise InputError(f"{request.settings.match} has no {missing}", "Install it there.")
        return ()
    wanted: list[tuple[str | None, str | None]] = [
        (request.python, example.probe.python),
        (request.platform, example.probe.machine),
    ]
    wanted += [(getattr(request, name, None), have[name].version) for name in config.frameworks]
    wanted += [(request.cuda, example.probe.cuda)] if "torch" in config.frameworks else []
    for asked, there in wanted:
        if (
            asked
            and there
            and not f"{there}.".replace("+", ".").startswith(f"{asked}.".replace("+", "."))
        ):
            where = example.image or example.venv
            raise Impossible(f"{where} has {there}, not {asked}", "Leave that choice to it.")
    frameworks = tuple(have[name] for name in config.frameworks)
    return frameworks if example.image or not all(map(_on_an_index, frameworks)) else ()


def _on_an_index(framework: Framework) -> bool:
    version = Version(framework.version)
    return not version.is_prerelease and (version.local or "cu").startswith(("cu", "cpu"))


def make_target(
    request: Request,
    config: BuildConfig,
    supplied: tuple[Framework, ...],
    constraints: tuple[str, ...],
) -> Target:
    settings = request.settings
    if problem := request.problem(config.frameworks):
        raise Impossible(problem, "Choose another combination.")
    target = Target(
        python=request.python or "", machine=request.platform or "", glibc=settings.glibc
    )
    frameworks, cuda = list(supplied), request.cuda
    for name in () if supplied else sorted(config.frameworks, reverse=True):
        framework, cuda = _look_up(name, request, target, cuda, config, constraints)
        frameworks.append(framework)
    cuda = (cuda or config.default_cuda) if config.uses_cuda else None
    archs = _archs(settings.arch, config, cuda) if cuda else ()
    values = {"cuda": cuda, "frameworks": tuple(frameworks), "archs": tuple(map(str, archs))}
    return target.model_copy(update=values)


def _look_up(
    name: str,
    request: Request,
    target: Target,
    cuda: str | None,
    config: BuildConfig,
    constraints: tuple[str, ...],
) -> tuple[Framework, str | None]:
    """The exact version. torch is PyPI's if that has the right CUDA, else PyTorch's own."""
    settings, package = request.settings, FRAMEWORK_PACKAGES[name]
    wanted, _, local = (getattr(request, name, None) or "").partition("+")
    exact = wanted.count(".") >= 2
    requirement = package + (f"=={wanted}{'' if exact else '.*'}" if wanted else "")

    def lock(variant: str) -> dict[str, str]:
        asked = (Framework(name=name, version=f"0+{variant}"),) if variant else ()
        installer = Installer(
            target.model_copy(update={"frameworks": asked}), settings.cache, settings.torch_index
        )
        lines = installer.lock([requirement], constraints, max_age=float("inf") if exact else DAY)
        return dict(line.split("==") for line in lines)

    if name != "torch":
        return Framework(name=name, version=lock("")[package]), cuda
    cuda = cuda or (f"{local[2:-1]}.{local[-1]}" if local.startswith("cu") else None)
    locked = lock("")
    if not config.uses_cuda:
        return Framework(name=name, version=locked[package]), None
    own = probe.cuda_of(locked)
    cuda = cuda or own or config.default_cuda
    if cuda != own:
        locked = lock(cuda_tag(cuda))
    return Framework(name=name, version=locked[package]), cuda


def _archs(asked: tuple[str, ...], config: BuildConfig, cuda: str) -> tuple[Arch, ...]:
    if not asked:
        listed = parse_archs(config.default_archs)
        return tuple(arch for arch in listed if not compatibility.arch_problem(arch, cuda))
    archs = tuple(map(Arch, probe.gpus())) if asked == ("native",) else parse_archs(asked)
    if not archs:
        raise InputError("--arch native: this machine has no GPU", "Name one, like --arch 90.")
    for arch in archs:
        if problem := compatibility.arch_problem(arch, cuda):
            raise Impossible(problem, "Change --arch or --cuda.")
    return archs
