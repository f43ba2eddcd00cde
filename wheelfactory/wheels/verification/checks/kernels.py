"""The first part of a test on a GPU, which every wheel with kernels gets: they must all load."""

import json
from dataclasses import dataclass
from pathlib import Path

from wheelfactory.spec.targets.target import cuda_major
from wheelfactory.wheels.attestation.report import CheckFinding, fault, listing
from wheelfactory.wheels.reading.binaries import Binary
from wheelfactory.wheels.reading.fatbin import Container
from wheelfactory.wheels.verification.runtime import Runtime
from wheelfactory.wheels.verification.subject import Subject

TIME_LIMIT = 1800  # The driver may have to compile PTX.
SCRIPT = Path(__file__).parents[1] / "load_kernels.py"
NO_CODE = "CUDA_ERROR_NO_BINARY_FOR_GPU"
# These say something of the machine, and nothing of the wheel.
MACHINE_ERRORS = (
    *("CUDA_ERROR_OUT_OF_MEMORY", "CUDA_ERROR_UNSUPPORTED_PTX_VERSION"),
    *("CUDA_ERROR_JIT_COMPILER_NOT_FOUND", "CUDA_ERROR_ECC_UNCORRECTABLE"),
)


class CannotTest(Exception):
    """This machine or environment can give no verdict on the wheel. Its text says why."""


@dataclass(frozen=True)
class Loaded:
    summary: str
    findings: list[CheckFinding]
    gpus: tuple[int, ...]  # Those that the driver offered, which CUDA_VISIBLE_DEVICES limits.


def load(subject: Subject, runtime: Runtime, folder: Path) -> Loaded | None:
    """Load the kernels of each source file. None if there are none.

    `folder` must be readable in the runtime.
    """
    own = [binary for binary in subject.binaries if not binary.is_bundled]
    files = [(binary, each) for binary in own for each in binary.gpu_code.containers]
    if not files:
        return None
    images = [(str(runtime.path_of(binary.member)), e.start, e.end) for binary, e in files]
    (folder / "kernels.json").write_text(json.dumps(images))
    (folder / SCRIPT.name).write_bytes(SCRIPT.read_bytes())
    done = runtime.python("-I", folder / SCRIPT.name, folder / "kernels.json", timeout=TIME_LIMIT)
    if done.returncode:
        raise CannotTest(f"the GPU cannot be reached: {done.stderr.strip()[-300:]}")
    answer = json.loads(done.stdout)
    _require_driver(subject, answer["driver"])

    findings = []
    for gpu, results in answer["results"].items():
        for (binary, container), result in zip(files, results, strict=True):
            if result in MACHINE_ERRORS:
                raise CannotTest(f"the driver answers {result}")
            if isinstance(result, str):
                findings.append(_failure(subject, binary, container, gpu, result))
    counts = [each for each in next(iter(answer["results"].values())) if isinstance(each, int)]
    summary = f"source files loaded: {len(counts)}"
    if any(counts):  # An old driver loads a file's kernels, but cannot count them.
        summary += f", kernels: {sum(counts)}"
    return Loaded(summary, findings, tuple(sorted(map(int, answer["results"]))))


def _require_driver(subject: Subject, version: int) -> None:
    """A driver that is too old would condemn every wheel that it is given."""
    cuda = subject.target.cuda
    if cuda and version // 1000 < int(cuda_major(cuda)):
        raise CannotTest(f"the driver is for CUDA {version // 1000}, and the wheel for CUDA {cuda}")


def _failure(
    subject: Subject, binary: Binary, container: Container, gpu: str, error: str
) -> CheckFinding:
    what = f"a source file of {binary.member} does not load on sm_{gpu}: {error}"
    if error != NO_CODE:
        return fault(what, "its GPU code is damaged", "Build it again, with --plain.")
    what += f" (it has {listing(f'sm_{each}' for each in container.archs)})"
    # A test of the package's own shows whether it calls that file on this GPU.
    return fault(
        what,
        "the project compiles that file for other GPUs",
        "If it never calls that file on this GPU, give it a `test-command`, which then decides. "
        "Otherwise patch its architectures.",
        warning=subject.expect.has_own_test,
    )
