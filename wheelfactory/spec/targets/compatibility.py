"""What is known of CUDA's and the frameworks' releases. What is not listed is never refused."""

from packaging.version import Version

from wheelfactory.spec.targets.archs import FIRST_WITH_FAMILY, FIRST_WITH_SUFFIX, Arch
from wheelfactory.spec.targets.target import Framework, cuda_major, series

TORCH = {  # Series: its oldest and newest Python, and the major CUDA versions of its releases.
    "2.4": ("3.8", "3.12", ("11", "12")),
    **dict.fromkeys(["2.5", "2.6", "2.7"], ("3.9", "3.13", ("11", "12"))),
    "2.8": ("3.9", "3.13", ("12",)),
    **dict.fromkeys(
        ["2.9", "2.10", "2.11", "2.12", "2.13", "2.14"], ("3.10", "3.14", ("12", "13"))
    ),
    **dict.fromkeys(["2.15", "2.16"], ("3.11", "3.15", ())),
}
JAX_OLDEST_PYTHON = {"0.11": "3.12", "0.7": "3.11", "0.5": "3.10"}  # From that jax on.
FIRST_CUDA = {
    88: "13.0",
    100: "12.8",
    101: "12.8",
    103: "12.9",
    110: "13.0",
    120: "12.8",
    121: "12.9",
}


def known_gap(framework: Framework, python: str, cuda: str | None) -> str | None:
    """Why a look-up found no such build. Ask only after one has failed: vendors build others."""
    if framework.name == "torch" and series(framework.version) in TORCH:
        name = f"torch {series(framework.version)}"
        oldest, newest, majors = TORCH[series(framework.version)]
        if not Version(oldest) <= Version(python) <= Version(newest):
            return f"{name} is for Python {oldest} to {newest}, not {python}"
        if cuda and majors and cuda_major(cuda) not in majors:
            return f"{name} is for CUDA {' and '.join(majors)}, not {cuda}"
    if framework.name == "jax":
        for first, oldest in JAX_OLDEST_PYTHON.items():
            if Version(framework.version) >= Version(first) and Version(python) < Version(oldest):
                return f"jax {framework.version} needs Python {oldest} or newer, not {python}"
    return None


def arch_problem(arch: Arch, cuda: str) -> str | None:
    if arch.suffix and arch.number < FIRST_WITH_SUFFIX:
        return f"there is no sm_{arch.name}, only sm_{arch.number}"
    if arch.suffix == "f" and arch.number < FIRST_WITH_FAMILY:
        return f"there is no sm_{arch.name}, only sm_{arch.number} and sm_{arch.number}a"
    first = FIRST_CUDA.get(arch.number, "12.0" if arch.suffix else "11.8")
    if arch.suffix == "f":
        first = max(first, "12.9", key=Version)
    if Version(cuda) < Version(first):
        return f"sm_{arch.name} needs CUDA {first} or newer, not {cuda}"
    if Version(cuda).major >= 13 and (arch.number < 75 or arch.number == 101):
        return f"CUDA {cuda} no longer compiles for sm_{arch.name}"
    return None
