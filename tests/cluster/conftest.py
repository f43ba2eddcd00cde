import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.conftest import DOWNLOADS
from tests.support.cluster import ADDRESS, Cluster, fresh_cache, many_kernels, start_build
from tests.support.git import make_repo
from tests.support.machine import need, succeeds
from tests.support.projects import write_recipe

KERNELS = 4


@dataclass
class Toy:
    """A project that was built once on this machine, which also fetched all that a build needs."""

    folder: Path
    repo: Path
    cache: Path
    wheel: Path


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    need(importlib.util.find_spec("ray"), "Ray")
    need(succeeds("unshare", "-rnm", "ip", "link", "set", "lo", "up"), "namespaces, and ip")
    folder = tmp_path_factory.mktemp("driver")
    repo = make_repo(folder / "repo", many_kernels(KERNELS))
    write_recipe(folder, repo, 'default-cuda = "13.0"\ndefault-archs = "90"\n')
    (cache := folder / "warm").mkdir()
    DOWNLOADS.mkdir(parents=True, exist_ok=True)
    (cache / "toolchains").symlink_to(DOWNLOADS)
    words = ["build", "toy", "--source", repo, "--python", "3.11,3.12", "--builder", "local"]
    argv = [sys.executable, "-m", "wheelfactory", *words, "--cache-dir", cache]
    argv += ["--cache-remote", folder / "team"]
    done = subprocess.run(argv, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return Toy(folder, repo, cache, next(folder.glob("wheelhouse/*-cp311-*.whl")))


@pytest.fixture(scope="module")
def cluster(toy, tmp_path_factory):
    """Two one-core nodes. The second has a GPU, as far as Ray and nvidia-smi can tell."""
    folder = tmp_path_factory.mktemp("cluster")
    (folder / "nvidia-smi").write_text("#!/bin/sh\necho 9.0\n")
    (folder / "nvidia-smi").chmod(0o755)
    with Cluster(folder, toy.cache, hidden=toy.folder) as made:
        gpu = {"PATH": f"{folder}:{os.environ['PATH']}"}
        made.add("--num-gpus=0")
        made.add("--num-gpus=1", env=gpu)
        yield made


class Driver:
    """A project folder and an empty cache, both out of the nodes' sight."""

    def __init__(self, toy, name, network):
        self.folder, self.network, self.repo = toy.folder / name, network, toy.repo
        self.cache = fresh_cache(self.folder / "cache", toy.cache)
        shutil.copytree(toy.folder / "recipes", self.folder / "recipes")

    def start(self, *words, ray=ADDRESS, env=None):
        given = ["toy", "--source", self.repo, *(["--ray", ray] if ray else []), *words]
        given += [] if "--python" in words else ["--python", "3.11"]
        self.process = start_build(self.network, self.folder, self.cache, *given, env=env)
        return self

    def finish(self, code=0):
        assert self.process.wait(900) == code, self.stderr
        assert "Traceback" not in self.stderr
        text = (self.folder / "stdout").read_text()
        return json.loads(text)["builds"] if text else []

    @property
    def stderr(self):
        return (self.folder / "stderr").read_text()

    def shares(self):
        """How many files each node compiled."""
        found = re.findall(r"(\d+) on (127[\d.]+)", self.stderr)
        return {node: sum(int(n) for n, each in found if each == node) for _, node in found}

    def bytes_of(self, row):
        return (self.folder / row["wheel"]).read_bytes()


@pytest.fixture
def driver(toy, cluster, tmp_path):
    made = Driver(toy, tmp_path.name, cluster.network)
    yield made
    if hasattr(made, "process"):
        made.process.kill()
        made.process.wait()
