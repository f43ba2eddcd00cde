"""The libraries that a wheel must link and never hold, and where pip installs them."""

import fnmatch
import re
from collections.abc import Iterable

from wheelfactory.spec.targets.target import cuda_major

DRIVER = ("libcuda", "libnvidia-*")
TORCH = (
    "libtorch", "libtorch_cpu", "libtorch_cuda*", "libtorch_python", "libtorch_global_deps",
    "libtorch_nvshmem", "libc10", "libc10_cuda", "libcaffe2_nvrtc", "libshm",
)  # fmt: skip
JAX = ("libjax_common",)
PADDLE = ("libpaddle", "libphi", "libphi_*")

TOOLKIT = {
    "libcudart": "cuda_runtime", "libcublas": "cublas", "libcublasLt": "cublas",
    "libnvblas": "cublas", "libcufft": "cufft", "libcufftw": "cufft", "libcurand": "curand",
    "libcusolver": "cusolver", "libcusolverMg": "cusolver", "libcusparse": "cusparse",
    "libnvrtc": "cuda_nvrtc", "libnvrtc-builtins": "cuda_nvrtc", "libnvJitLink": "nvjitlink",
    "libnvToolsExt": "nvtx", "libnvtx3interop": "nvtx", "libcupti": "cuda_cupti",
    "libnvperf_*": "cuda_cupti", "libcufile": "cufile", "libcufile_rdma": "cufile",
    "libnvjpeg": "nvjpeg", "libnpp*": "npp", "libnvfatbin": "nvfatbin",
}  # fmt: skip
"""Each has its own folder under site-packages/nvidia up to CUDA 12. From 13 they share one."""

BESIDE_TOOLKIT = {
    "libcudnn": "cudnn", "libcudnn_*": "cudnn", "libnccl": "nccl",
    "libcusparseLt": "cusparselt", "libnvshmem_host": "nvshmem",
}  # fmt: skip

KINDS = {
    "driver": DRIVER,
    "torch": TORCH,
    "jax": JAX,
    "paddle": PADDLE,
    "CUDA": (*TOOLKIT, *BESIDE_TOOLKIT),
    "Python": ("libpython3*",),
}
OPENMP = "libgomp.so.1"
PRIVATE_COPY = re.compile(r"[-.][0-9a-f]{8}(?=\.so)")


def kind_of(soname: str) -> str | None:
    """A key of KINDS, whatever the library's version, or None for an ordinary library."""
    return next((kind for kind, stems in KINDS.items() if matches(stem(soname), stems)), None)


def stem(soname: str) -> str:
    """Return a library's stem: `libcudart` for `libcudart.so.13`, or for a renamed copy of it."""
    found = re.match(r"(.+?)\.so(\.|$)", PRIVATE_COPY.sub("", soname))
    return found[1] if found else ""


def cuda_major_of(soname: str) -> str | None:
    """Read the CUDA major version from a soname: `13` for libcudart.so.13.

    Most libraries of the toolkit have numbers of their own, and give None.
    """
    found = re.fullmatch(r"lib(?:cudart|cublas|cublasLt|nvJitLink)\.so\.(1\d)(?:\.\d+)*", soname)
    return found[1] if found else None


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def pip_folders(soname: str, cuda: str | None) -> list[str]:
    """Where under site-packages the library is, when torch's or NVIDIA's wheels bring it."""
    if PRIVATE_COPY.search(soname):
        return []
    if kind_of(soname) == "torch":
        return ["torch/lib"]
    major = int(cuda_major(cuda)) if cuda else 0
    for pattern, folder in {**TOOLKIT, **BESIDE_TOOLKIT}.items():
        if matches(stem(soname), [pattern]):
            own, shared = [f"nvidia/{folder}/lib"], [f"nvidia/cu{major or 13}/lib"]
            if pattern in BESIDE_TOOLKIT or 0 < major < 13:
                return own
            return shared if major else own + shared
    return []
