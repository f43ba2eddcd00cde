"""Take a uv.lock from an empty index to a container that has no compiler and no network.

    python -m proofs.lock_file FOLDER

It needs the image that .ci/setup makes.
"""

import subprocess
import sys
from pathlib import Path
from typing import Any

from uv import find_uv_bin

from proofs.repositories import commit_all
from wheelfactory import api, files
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
IN_THE_CONTAINER = """
if command -v cc || command -v gcc || command -v nvcc; then exit 1; fi
/python/bin/python -m venv /venv
/venv/bin/pip install --quiet --no-compile --only-binary :all: --no-deps -r /mirror/requirements/*.txt
/venv/bin/python -c 'import torch, causal_conv1d, torch_scatter, psycopg2, answer'
"""  # noqa: E501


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


def main(folder: Path) -> None:
    folder.mkdir(parents=True)
    index, mirror, wheelhouse = folder / "index", folder / "mirror", folder / "wheelhouse"
    lock = write_lock(folder)
    target: dict[str, Any] = {"requirements": [lock], "python": "3.12", "arch": "90"}

    for result in api.build(to=index, out=wheelhouse, **target):
        print(f"{result.title}: {result.status} {result.reason or ''}")
    key, public_key = folder / "key.pem", folder / "key.pub"
    subprocess.run(["openssl", "genpkey", "-algorithm", "ed25519", "-out", key], check=True)
    subprocess.run(["openssl", "pkey", "-in", key, "-pubout", "-out", public_key], check=True)
    assert api.publish(*wheelhouse.glob("*.whl"), to=index, sign=key).ok
    assert api.copy(from_=index, to=mirror, public=True, trust=public_key, **target).ok

    volumes = [f"--volume={mirror}:/mirror:ro", f"--volume={python_312()}:/python:ro"]
    container = ["podman", "run", "--rm", "--network=none", *volumes, IMAGE]
    subprocess.run([*container, "sh", "-ec", IN_THE_CONTAINER], check=True)
    print("every package was installed and imported, with no compiler and no network")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
