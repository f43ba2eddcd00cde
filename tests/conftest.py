import os
import pwd
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from platformdirs import user_cache_path

from tests.support.machine import BASE_IMAGE, need, succeeds
from wheelfactory.cache import Cache
from wheelfactory.environments import conda
from wheelfactory.spec.targets.target import host_machine

# Cloud libraries probe the metadata address when they find no credentials. Port 9 is closed.
os.environ.update(
    NO_GCE_CHECK="true",
    GCE_METADATA_HOST="127.0.0.1:9",
    GCE_METADATA_IP="127.0.0.1:9",
    AWS_EC2_METADATA_DISABLED="true",
    PYTHON_KEYRING_BACKEND="keyring.backends.null.Keyring",
    RAY_USAGE_STATS_ENABLED="0",
    UV_SYSTEM_CERTS="1",
    UV_PYTHON_DOWNLOADS="never",
    GIT_AUTHOR_NAME="test",
    GIT_AUTHOR_EMAIL="test@example.invalid",
    GIT_COMMITTER_NAME="test",
    GIT_COMMITTER_EMAIL="test@example.invalid",
    PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
)
for name in [name for name in os.environ if name.startswith(("WHEELFACTORY_", "TWINE_"))]:
    del os.environ[name]

CHECKOUT = Path(__file__).parents[1]
USER = "wheelfactory-test"
DOWNLOADS = user_cache_path("wheelfactory-tests")
MACHINE = host_machine()
TOOLCHAIN = "cuda-version=13.0 cuda-nvcc-impl cuda-cudart-dev cuda-driver-dev "
TOOLCHAIN += f"gxx_impl_linux-{'64' if MACHINE == 'x86_64' else MACHINE}=12 "
TOOLCHAIN += f"sysroot_linux-{'64' if MACHINE == 'x86_64' else MACHINE}=2.28"
os.environ.setdefault("UV_CACHE_DIR", str(user_cache_path("uv")))


def pytest_itemcollected(item):
    """`-m quick` runs every test that is not slow, and the few slow ones that are marked quick."""
    if not item.get_closest_marker("slow"):
        item.add_marker("quick")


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
    """Run the real command in `tmp_path`, and check its exit code. `under` starts it."""

    def run(*words, code=0, env=None, cwd=tmp_path, under=()):
        done = subprocess.run(
            [*under, sys.executable, "-m", "wheelfactory", *map(str, words)],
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


@pytest.fixture
def nvcc(cache, tmp_path):
    """Run conda-forge's nvcc in `tmp_path`."""
    prefix = conda.tool(TOOLCHAIN, cache)

    def run(*flags):
        host = prefix / f"bin/{MACHINE}-conda-linux-gnu-g++"
        argv = [prefix / "bin/nvcc", "-ccbin", host, "-Xcompiler=-fPIC", *flags]
        subprocess.run(argv, cwd=tmp_path, check=True)

    return run


@pytest.fixture(scope="session")
def base_image():
    """A local image with g++, git and Python, which .ci/run makes."""
    need(succeeds("podman", "image", "exists", BASE_IMAGE), f"podman and the image {BASE_IMAGE}")
    return BASE_IMAGE


@pytest.fixture
def ordinary_user(base_image):
    """Run the command as a user without root, whom .ci/run makes, in a folder of theirs."""
    need(
        os.geteuid() == 0 and USER in {user.pw_name for user in pwd.getpwall()},
        f"root, and a user {USER}",
    )
    user = pwd.getpwnam(USER)
    home = Path(user.pw_dir)
    kept = (
        "CONTAINERS_CONF",
        "PIP_CERT",
        "SSL_CERT_FILE",
        "UV_SYSTEM_CERTS",
        "UV_INDEX_URL",
        "PIP_INDEX_URL",
    )
    env = {key: os.environ[key] for key in kept if key in os.environ}
    env |= {"HOME": str(home), "PATH": "/usr/bin:/bin", "PYTHONPATH": str(home / "code")}
    shutil.rmtree(home / "code", ignore_errors=True)
    for name in ("wheelfactory", "builders", "constraints"):
        shutil.copytree(CHECKOUT / name, home / "code" / name)

    def run(*words, under=()):
        argv = [*under, home / "venv/bin/python", "-m", "wheelfactory", *words]
        ids = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        return subprocess.run(argv, cwd=home, env=env, capture_output=True, text=True, **ids)

    for name in ("toy", "wheelhouse"):
        shutil.rmtree(home / name, ignore_errors=True)
    return run, home, user.pw_uid
