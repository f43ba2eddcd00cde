import pytest

from tests.spec.test_digest import make_build


@pytest.mark.parametrize(
    ("written", "installed"),
    [
        ("cuda-toolkit[cublas]", "cuda-toolkit[cublas]==13.0.*"),
        ("CUDA_Toolkit[nvml]", "CUDA_Toolkit[nvml]==13.0.*"),
        ("cuda-toolkit[cublas]>=13.1", "cuda-toolkit[cublas]>=13.1"),
        ("nvidia-cublas", "nvidia-cublas"),
    ],
)
def test_a_toolkit_with_no_version_gets_the_targets(written, installed):
    assert make_build(f'requires = ["{written}"]').requires() == [installed]
