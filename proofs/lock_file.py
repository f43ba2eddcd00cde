"""Take a uv project from an empty index to `uv run` with no compiler, and then to a new torch.

    python -m proofs.lock_file FOLDER

It needs the image that .ci/setup makes.
"""

import re
import ssl
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from proofs.repositories import commit_all
from wheelfactory import files
from wheelfactory.environments import conda
from wheelfactory.spec.settings import load_settings
from wheelfactory.spec.targets.target import Target, host_machine

IMAGE = "localhost/slim:bookworm"
PROJECT = """\
[project]
name = "trainer"
version = "1"
requires-python = "==3.12.*"
dependencies = [
    "torch==2.11.0",
    "causal-conv1d==1.5.3.post1",
    "torch-scatter==2.1.2",
    "psycopg2",
    "answer @ git+{repository}",
]

# Without these, `uv lock` would run the two setup.py files, which need torch.
[tool.uv]
dependency-metadata = [
    {{ name = "causal-conv1d", version = "1.5.3.post1", requires-dist = ["torch", "packaging", "ninja"] }},
    {{ name = "torch-scatter", version = "2.1.2" }},
]
"""  # noqa: E501
GIT_DEPENDENCY = {
    "pyproject.toml": """\
[project]
name = "answer"
version = "42"

[tool.setuptools]
ext-modules = [{ name = "answer", sources = ["answer.c"] }]
""",
    "answer.c": """\
#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "answer"};
PyMODINIT_FUNC PyInit_answer(void) { return PyModule_Create(&module); }
""",
}
TORCHES = ("2.11.0", "2.13.0")
IN_THE_CONTAINER = """
if command -v cc || command -v gcc || command -v nvcc || command -v wheelfactory; then exit 1; fi
uv run --locked python -c '
import torch, causal_conv1d, torch_scatter, psycopg2, answer
total = torch_scatter.scatter_sum(torch.ones(3), torch.tensor([0, 0, 1]))
assert total.tolist() == [2, 1]
print("imported beside torch", torch.__version__)'
"""


def python_312() -> Path:
    """The prefix of a Python from conda-forge."""
    specs = conda.python_specs(Target(python="3.12"))
    return conda.python(specs, host_machine(), load_settings().cache).path


def write_lock(folder: Path) -> Path:
    repository, project = folder / "answer", folder / "trainer"
    for name, text in GIT_DEPENDENCY.items():
        files.write(repository / name, text)
    commit_all(repository)
    files.write(project / "pyproject.toml", PROJECT.format(repository=repository.as_uri()))
    lock = [find_uv_bin(), "lock", "--quiet", f"--python={python_312()}/bin/python"]
    subprocess.run(lock, cwd=project, check=True)
    return project / "uv.lock"


def uv_run_in_container(project: Path) -> None:
    """It has stock uv and a Python, and reaches the package index for the public wheels."""
    volumes = {project: project, python_312(): "/python", find_uv_bin(): "/usr/bin/uv"}
    volumes[ssl.get_default_verify_paths().cafile] = "/certificates.pem"
    variables = {"UV_PYTHON": "/python/bin/python", "UV_PROJECT_ENVIRONMENT": "/venv"}
    variables["SSL_CERT_FILE"] = "/certificates.pem"

    container = ["podman", "run", "--rm", "--network=host", "--pull=never", f"--workdir={project}"]
    container += [f"--volume={outside}:{inside}:ro" for outside, inside in volumes.items()]
    container += [f"--env={name}={value}" for name, value in variables.items()]
    subprocess.run([*container, IMAGE, "sh", "-ec", IN_THE_CONTAINER], check=True)


def main(folder: Path) -> None:
    folder.mkdir(parents=True)
    project = write_lock(folder).parent

    def wheelfactory(line: str) -> None:
        print(f"$ wheelfactory {line}", flush=True)
        argv = [sys.executable, "-m", "wheelfactory", *line.split()]
        subprocess.run(argv, cwd=project, check=True)

    for torch in TORCHES:
        wheelfactory(f"plan -r pyproject.toml --arch 90 --torch {torch}")
        pyproject = project / "pyproject.toml"
        files.write(
            pyproject, re.sub(r'"torch==[\d.]+"', f'"torch=={torch}"', pyproject.read_text())
        )
        wheelfactory("build -r uv.lock --arch 90 --publish")
        wheelfactory("lock")
        wheelfactory("lock --check")
        wheelfactory("verify -r uv.lock --arch 90")
        uv_run_in_container(project)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
