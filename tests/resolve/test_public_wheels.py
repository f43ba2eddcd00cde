import pytest

from wheelfactory.resolve.packages import File
from wheelfactory.resolve.public_wheels import mismatch
from wheelfactory.spec.targets.target import Framework, Target

TARGET = Target(python="3.12", cuda="12.8", frameworks=[Framework(name="torch", version="2.10.0")])


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("2.8.3+cu12torch2.4cxx11abiFALSE", "torch 2.4, not 2.10"),
        ("2.8.3+cu12torch2.1", "torch 2.1, not 2.10"),
        ("2.1.2+pt24cu121", "torch 2.4, not 2.10"),
        ("0.2+cu124torch2.5", "torch 2.5, not 2.10"),
        ("2.8.3+cu13torch2.10cxx11abiTRUE", "CUDA 13, not 12"),
        ("0.25.0+cu130", "CUDA 13, not 12"),
        ("2.8.3+cu12torch2.10cxx11abiTRUE", None),
        ("2.1.2+pt210cu126", None),
        ("0.21+torch2100cu128", None),
        ("0.25.0+cu126", None),
        ("1.0+opt2", None),
        ("1.0+cpu", None),
        ("1.0", None),
    ],
)
def test_a_label_tells_another_torch_or_cuda_major(version, expected):
    assert mismatch(File(f"a-{version}-cp312-cp312-linux_x86_64.whl", ""), TARGET) == expected
