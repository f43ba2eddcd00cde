"""A project to write an image's folder in, and one web server for its indexes and repositories."""

import json
import logging
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.downstream import PYTHON, installed, plain_index, public_only, sh, web_server
from tests.support.git import write_files
from tests.support.wheels import make_wheel
from wheelfactory.cli.commands import image
from wheelfactory.cli.parser import Parser
from wheelfactory.environments import container
from wheelfactory.errors import WheelfactoryError
from wheelfactory.images import make
from wheelfactory.spec.image import DEVICES

BASE = "example.invalid/base:1"
IMAGES = f'[images]\n"{BASE}" = "sha256:{"0" * 64}"\n'
JAX = ["jax-cuda13-plugin ; extra == 'cuda13'", "libtpu ; extra == 'tpu'"]
USUAL = ("--base-image", BASE, "--python", PYTHON)


@dataclass
class Site:
    www: Path
    url: str
    project: Path
    caplog: pytest.LogCaptureFixture
    monkeypatch: pytest.MonkeyPatch

    @property
    def venv(self):
        return self.project / "image/venv"

    @property
    def ours(self):
        return f"--index={self.url}ours/"

    def write(self, files, *flags, code=0, usual=USUAL, others=False):
        """`image --no-build`, in this process. Only with `others` are other modes resolved too."""
        write_files(self.project, files)
        parser = Parser()
        image.configure(parser)
        self.caplog.clear()
        self.monkeypatch.setattr(make, "DEVICES", DEVICES if others else ())
        try:
            result, said = image.run(parser.parse_args(["--no-build", *usual, *flags])), ""
        except WheelfactoryError as error:
            result, said = error.exit_code, str(error)
        said = "\n".join([*self.caplog.messages, said])
        assert result == code, said
        return said

    def setup(self, *words, code=0, env=None):
        done = sh("bash", self.project / "image/setup.sh", *words, code=code, env=env)
        return done.stdout + done.stderr

    def installs(self, *words, **options):
        self.setup(*words, **options)
        return installed(self.venv)

    def plan(self, mode="stable", name="gpu-cu130-*"):
        [path] = self.project.glob(f"image/modes/{mode}/{name}.json")
        return json.loads(path.read_text())

    def value_of(self, module):
        return sh(self.venv / "bin/python", "-c", f"import {module}; print({module}.V)").stdout[:-1]


@pytest.fixture
def site(tmp_path, cache, caplog, monkeypatch):
    www, project, wheels = tmp_path / "www", tmp_path / "project", tmp_path / "wheels"
    public = [make_wheel(wheels, "numpy", version) for version in ("1.26", "2.4", "3.0")]
    public += [make_wheel(wheels, n) for n in ("six", "libtpu", "jax-cuda13-plugin", "kernel")]
    extras = "Provides-Extra: cuda13\nProvides-Extra: tpu\n"
    plain_index(www, *public, make_wheel(wheels, "jax", "0.10.2", requires=JAX, metadata=extras))
    project.mkdir()
    monkeypatch.chdir(project)
    monkeypatch.setattr(container, "find_engine", lambda name="auto": None)  # BASE is nowhere.
    caplog.set_level(logging.INFO, "wheelfactory")
    with web_server(www) as (url, _):
        env = {**public_only(f"{url}simple/"), "UV_NO_CACHE": "1"}  # It would hide a new release.
        env |= {"WHEELFACTORY_CACHE_DIR": os.fspath(cache.root), "WHEELFACTORY_BUILDER": "local"}
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        yield Site(www, url, project, caplog, monkeypatch)
