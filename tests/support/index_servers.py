"""Real index servers on loopback: our own, pypiserver, devpi and MinIO."""

import base64
import contextlib
import hashlib
import os
import socket
import subprocess
import sys
import time

import httpx

from wheelfactory.environments import conda
from wheelfactory.process import run

USER, PASSWORD = "alice", "s3cret-token"
SERVERS = ("pypiserver==2.4.3", "passlib", "devpi-server==6.22.0", "pip>=25")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def servers_bin(cache):
    """An environment of their own, since their pins are not ours. It has a current pip too."""

    def make(path):
        run(["uv", "venv", "--relocatable", "--python", sys.executable, path])
        run(["uv", "pip", "install", "--compile-bytecode", "--python", path, *SERVERS])

    return cache.entry("sites", ["index servers", SERVERS, sys.version], make) / "bin"


@contextlib.contextmanager
def running(argv, url, log, env=None):
    """Run a server until the block ends. It is ready when `url` answers."""
    with log.open("w") as output:
        server = subprocess.Popen(
            list(map(str, argv)), stdout=output, stderr=output, env={**os.environ, **(env or {})}
        )
    try:
        deadline = time.monotonic() + 120
        with httpx.Client(timeout=30) as client:
            while not _answers(client, url):
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
        yield
    finally:
        server.kill()
        server.wait()


def _answers(client, url):
    try:
        return client.get(url).status_code < 500
    except httpx.TransportError:
        return False


@contextlib.contextmanager
def served(folder, *flags, env=None):
    """`wheelfactory serve`. Yields the address of the landing page."""
    argv = [sys.executable, "-m", "wheelfactory", "serve", folder, "--port", "0", *flags]
    with subprocess.Popen(
        argv, stdout=subprocess.PIPE, text=True, env={**os.environ, **(env or {})}
    ) as server:
        try:
            line = server.stdout.readline()
            assert line.endswith("/simple/\n")
            yield line.removesuffix("simple/\n")
        finally:
            server.terminate()


@contextlib.contextmanager
def pypiserver(folder, cache):
    """Reading is public, and uploading needs USER and PASSWORD."""
    (folder / "packages").mkdir(parents=True)
    hashed = base64.b64encode(hashlib.sha1(PASSWORD.encode()).digest()).decode()
    (folder / "htpasswd").write_text(f"{USER}:{{SHA}}{hashed}\n")
    port = free_port()
    argv = [servers_bin(cache) / "pypi-server", "run", "--disable-fallback", "-i", "127.0.0.1"]
    argv += ["-p", port, "-P", folder / "htpasswd", folder / "packages"]
    with running(argv, url := f"http://127.0.0.1:{port}/", folder / "log"):
        yield url


@contextlib.contextmanager
def devpi(folder, cache):
    """With no mirror. Its index is volatile, as by default: an upload overwrites."""
    programs, port = servers_bin(cache), free_port()
    state = ["--serverdir", folder / "state"]
    run([programs / "devpi-init", "--no-root-pypi", "--root-passwd", PASSWORD, *state])
    argv = [programs / "devpi-server", *state, "--offline-mode", "--host=127.0.0.1", "--port", port]
    with running(argv, url := f"http://127.0.0.1:{port}/", folder / "log"):
        options = {"headers": {"Accept": "application/json"}, "timeout": 60}
        user = {"password": PASSWORD}
        httpx.put(url + USER, json=user, auth=("root", PASSWORD), **options).raise_for_status()
        index = f"{url}{USER}/dev"
        httpx.put(index, json={"bases": []}, auth=(USER, PASSWORD), **options).raise_for_status()
        yield f"{index}/"


@contextlib.contextmanager
def minio(folder, cache):
    """An S3 server with the bucket `wheels`. Yields the variables that lead to it."""
    (folder / "data/wheels").mkdir(parents=True)
    address = f"127.0.0.1:{free_port()}"
    argv = [conda.tool("minio-server", cache) / "bin/minio", "server", "--quiet"]
    argv += ["--address", address, "--certs-dir", folder / "certs", folder / "data"]
    env = {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": PASSWORD, "HOME": str(folder)}
    env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
    with running(argv, f"http://{address}/minio/health/cluster", folder / "log", env):
        yield {
            "AWS_ENDPOINT_URL": f"http://{address}",
            "AWS_ACCESS_KEY_ID": USER,
            "AWS_SECRET_ACCESS_KEY": PASSWORD,
            "AWS_DEFAULT_REGION": "us-east-1",
        }
