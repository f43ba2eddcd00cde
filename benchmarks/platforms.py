"""causal-conv1d for arm64, cross-compiled, beside the x86-64 build of the same run."""

from pathlib import Path

from benchmarks import device_code, ours
from benchmarks.measure import Row, Run, Sample

TARGET = "--python 3.12 --torch 2.11.0 --arch 90"
CAUSAL = f"causal-conv1d --version 1.5.3.post1 {TARGET}"


def rows(run: Run) -> list[Row]:
    def build(name: str, cache: str, platform: str, cold: bool = True) -> Sample:
        def take(log: Path) -> Sample:
            ours.warm_up(run, "torch", f"{TARGET} --platform {platform}")
            return ours.build(run, cache, f"{CAUSAL} --platform {platform}", log, cold)

        return run.sample(name, take)

    x86 = build("platforms-x86", "platforms-x86", "linux/amd64")
    cold = build("platforms-arm", "platforms-arm", "linux/arm64")
    second = build("platforms-second", "platforms-x86", "linux/arm64", cold=False)
    [first_wheel] = ours.wheelhouse(run, "platforms-x86").glob("*.whl")
    [other_wheel] = ours.wheelhouse(run, "platforms-arm").glob("*.whl")
    kernels, differing = device_code.compare(first_wheel, other_wheel)
    return [
        Row(
            "causal-conv1d for arm64, cold",
            "our x86-64 build",
            x86.seconds,
            cold.seconds,
            "at most 1.5× its time",
            cold.seconds <= 1.5 * x86.seconds,
            f"{kernels} kernels; {len(differing)} sections differ",
        ),
        Row(
            "causal-conv1d for arm64, after x86-64",
            "our cold arm64 build",
            cold.seconds,
            second.seconds,
            "faster",
            second.seconds < cold.seconds,
            f"{second.counts['device_steps']} runs of cicc and ptxas, and cold "
            f"{cold.counts['device_steps']}",
        ),
    ]
