"""The GPU code that a wheel of ours holds, which may differ from what its build asked for."""

import tempfile
from pathlib import Path

from wheelfactory.spec.targets.archs import Kernels
from wheelfactory.wheels.reading.archive import Wheel


def kernels_of(wheel: Wheel) -> Kernels:
    """Read a wheel's kernels from its provenance or, as for format 1, from its binaries."""
    provenance = wheel.provenance
    if not provenance or not provenance.target.archs:
        return ()
    if provenance.kernels:
        return provenance.kernels
    from wheelfactory.wheels.reading.binaries import gpu_code_of, unpack_binaries  # Slow to import.

    with tempfile.TemporaryDirectory(prefix="wheelfactory-") as folder:
        return gpu_code_of(unpack_binaries(wheel, Path(folder))).kernels
