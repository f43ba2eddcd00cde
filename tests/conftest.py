import os
import subprocess
import sys
from pathlib import Path

import pytest
from platformdirs import user_cache_path

from tests.support.machine import BASE_IMAGE, need, succeeds
from wheelfactory.cache import Cache

# Cloud libraries probe the metadata address when they find no credentials. Port 9 is closed.
os.environ.update(
    NO_GCE_CHECK="true",
    GCE_METADATA_HOST="127.0.0.1:9",
    GCE_METADATA_IP="127.0.0.1:9",
    AWS_EC2_METADATA_DISABLED="true",
    PYTHON_KEYRING_BACKEND="keyring.backends.null.Keyring",
    RAY_USAGE_STATS_ENABLED="0",
    UV_SYSTEM_CERTS="1",
    GIT_AUTHOR_NAME="test",
    GIT_AUTHOR_EMAIL="test@example.invalid",
    GIT_COMMITTER_NAME="test",
    GIT_COMMITTER_EMAIL="test@example.invalid",
    PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
)
for name in [name for name in os.environ if name.startswith(("WHEELFACTORY_", "TWINE_"))]:
    del os.environ[name]

DOWNLOADS = user_cache_path("wheelfactory-tests")
os.environ.setdefault("UV_CACHE_DIR", str(user_cache_path("uv")))


@pytest.fixture
def cache(tmp_path):
    """An empty cache, but for toolchains and Python packages, which all tests share."""
    root = tmp_path / "cache"
    root.mkdir()
    DOWNLOADS.mkdir(parents=True, exist_ok=True)
    (root / "toolchains").symlink_to(DOWNLOADS)
    return Cache(root)


@pytest.fixture
def cli(tmp_path, cache):
    """Run the real command in `tmp_path`, and check its exit code."""

    def run(*words, code=0, env=None, cwd=tmp_path):
        done = subprocess.run(
            [sys.executable, "-m", "wheelfactory", *map(str, words)],
            cwd=cwd,
            env={**os.environ, "WHEELFACTORY_CACHE_DIR": str(cache.root), **(env or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == code, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def base_image():
    """A local image with g++, git and Python, which .ci/run makes."""
    need(succeeds("podman", "image", "exists", BASE_IMAGE), f"podman and the image {BASE_IMAGE}")
    return BASE_IMAGE
