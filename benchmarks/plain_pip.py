"""The peer: `pip wheel --no-build-isolation` with the machine's own nvcc, g++ and Python."""

import os
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from pypi_simple import PyPISimple

from benchmarks.measure import Sample, timed

# Gives the peer our architecture list, so that both sides compile the same kernels.
SM_90_ONLY = """#!/bin/bash
kept=()
while (($#)); do
  if [[ $1 == -gencode ]]; then shift; else kept+=("$1"); fi
  shift
done
exec nvcc "${kept[@]}" -gencode arch=compute_90,code=sm_90
"""


@dataclass(frozen=True)
class Project:
    name: str
    version: str
    requires: tuple[str, ...]
    env: dict[str, str] = field(default_factory=dict)


TE_ENV = {"NVTE_NO_LOCAL_VERSION": "1", "NVTE_WITH_NCCL_EP": "0"}
TE_REQUIRES = ("pybind11[global]", "nvidia-cudnn-frontend")
CAUSAL_CONV1D = Project(
    "causal-conv1d", "1.5.3.post1", ("torch==2.11.0",), {"CAUSAL_CONV1D_FORCE_BUILD": "TRUE"}
)
TE_JAX = Project("transformer-engine-jax", "2.21.0", ("jax[cuda13]==0.11.2", *TE_REQUIRES), TE_ENV)
TE_TORCH = Project(
    "transformer-engine-torch",
    "2.21.0",
    ("torch==2.15.0", *TE_REQUIRES),
    {**TE_ENV, "NVTE_PYTORCH_FORCE_BUILD": "TRUE"},
)


def sdist(project: Project, work: Path) -> Path:
    """Download the file itself: `pip download` would run its setup.py, which calls GitHub."""
    path = work / "sdists" / f"{project.name}-{project.version}.tar.gz"
    if not path.exists():
        with PyPISimple() as client:
            files = client.get_project_page(project.name).packages
            [file] = [f for f in files if (f.version, f.package_type) == (project.version, "sdist")]
            client.download_package(file, path)
    return path


def environment(project: Project, python: str, work: Path) -> Path:
    venv = work / "venvs" / f"{project.name}-{python}"
    if not venv.exists():
        subprocess.run(["uv", "venv", "-q", "--python", python, venv], check=True)
    tools = ["pip", "setuptools", "wheel", "packaging", "ninja", "numpy"]
    subprocess.run(
        ["uv", "pip", "install", "-q", "-p", venv, *tools, *project.requires], check=True
    )
    return venv


def variables(project: Project, venv: Path, work: Path, one_arch: bool) -> dict[str, str]:
    headers = sorted(venv.glob("lib/*/site-packages/nvidia/*/include"))
    env = {
        **project.env,
        "PATH": f"{venv / 'bin'}:{os.environ['PATH']}",
        "CUDA_HOME": os.environ.get("CUDA_HOME", "/usr/local/cuda"),
        "CPATH": ":".join(map(str, headers)),
        "LIBRARY_PATH": str(venv),
        "MAX_JOBS": str(len(os.sched_getaffinity(0))),
    }
    for nccl in venv.glob("lib/*/site-packages/nvidia/nccl/lib/libnccl.so.2"):
        (venv / "libnccl.so").unlink(missing_ok=True)
        (venv / "libnccl.so").symlink_to(nccl)
    if one_arch:
        shim = work / "sm_90-only"
        shim.write_text(SM_90_ONLY)
        shim.chmod(0o755)
        env["PYTORCH_NVCC"] = str(shim)
    return env


def build(project: Project, python: str, work: Path, log: Path, one_arch: bool = True) -> Sample:
    """Time one build with every core, its environment installed beforehand and no network."""
    venv = environment(project, python, work)
    out = work / "peer-wheels" / log.stem
    shutil.rmtree(out, ignore_errors=True)
    pip = [venv / "bin/pip", "wheel", "--no-build-isolation", "--no-deps", "--no-index"]
    argv = ["unshare", "-rn", *pip, "--no-cache-dir", "-v", "-w", out, sdist(project, work)]
    return timed(argv, log, variables(project, venv, work, one_arch))
