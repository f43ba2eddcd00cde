"""Show a build the oldest CPU that its wheel is for, and not the one that builds it."""

import re
from pathlib import Path

from wheelfactory.environments.confinement.sandbox import Sandbox
from wheelfactory.spec.builds.build import Build

X86_LEVELS = (
    "fpu tsc cx8 cmov clflush mmx fxsr sse sse2 syscall nx lm",
    "cx16 lahf_lm popcnt pni ssse3 sse4_1 sse4_2",
    "avx avx2 bmi1 bmi2 f16c fma abm movbe xsave",
    "avx512f avx512bw avx512cd avx512dq avx512vl",
)
"""What x86-64 and its levels v2 to v4 each add, in the words of /proc/cpuinfo."""
TORCH_NAMES = ("default", "default", "avx2", "avx512")
X86 = """processor\t: {number}
vendor_id\t: Generic
cpu family\t: 6
model\t\t: 0
model name\t: Generic x86-64 processor
physical id\t: 0
core id\t\t: {number}
cpu cores\t: {cores}
flags\t\t: {flags}

"""
ARM = """processor\t: {number}
Features\t: fp asimd
CPU implementer\t: 0x00
CPU architecture: 8
CPU variant\t: 0x0
CPU part\t: 0x000
CPU revision\t: 0

"""


def asked_for(build: Build) -> str:
    """The variables in which the user or the recipe may have named a CPU."""
    return " ".join({**build.config.env, **build.provenance.env}.values())


def wants_this_cpu(build: Build) -> bool:
    return any("=native" in value for value in build.provenance.env.values())


def install(build: Build, sandbox: Sandbox, cores: int) -> dict[str, str]:
    """Replace /proc/cpuinfo. Returns the variable that makes torch give the same answer."""
    if wants_this_cpu(build):
        return {}
    level = int(max(re.findall(r"-march=x86-64-v([234])", asked_for(build)), default=1))
    template = X86 if build.target.machine == "x86_64" else ARM
    flags = " ".join(X86_LEVELS[:level])
    entries = (template.format(number=number, cores=cores, flags=flags) for number in range(cores))
    (sandbox.folder / "cpuinfo").write_text("".join(entries))
    sandbox.mounts[Path("/proc/cpuinfo")] = (sandbox.folder / "cpuinfo", False)
    return {"ATEN_CPU_CAPABILITY": TORCH_NAMES[level - 1]}
