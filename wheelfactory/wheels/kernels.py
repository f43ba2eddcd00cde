"""The GPU code that a wheel of ours holds, which may differ from what its build asked for."""

import tempfile
from pathlib import Path

from wheelfactory.spec.archs import Kernels
from wheelfactory.wheels.archive import Wheel


def kernels_of(wheel: Wheel) -> Kernels:
    """From its provenance. Where that does not tell, as in format 1, its binaries are read."""
    provenance = wheel.provenance
    if not provenance or not provenance.target.archs:
        return ()
    if provenance.kernels:
        return provenance.kernels
    from wheelfactory.wheels.binaries import gpu_code_of, unpack_binaries  # Slow to import.

    with tempfile.TemporaryDirectory(prefix="wheelfactory-") as folder:
        return gpu_code_of(unpack_binaries(wheel, Path(folder))).kernels
