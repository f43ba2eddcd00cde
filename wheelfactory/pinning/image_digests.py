"""The digest that an image's tag has now. A registry tells it without a pull."""

import base64
import contextlib
import hashlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx

from wheelfactory import network
from wheelfactory.cache import Cache
from wheelfactory.environments import container
from wheelfactory.errors import BuildError, InputError
from wheelfactory.process import run
from wheelfactory.spec.manifest import split_tag

# Lists come first: their digest serves every platform.
MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
HUB = "docker.io"
HUB_SERVER = f"registry-1.{HUB}"
LOOPBACK = ("localhost", "127.0.0.1", "::1")


def full_name(image: str) -> tuple[str, str]:
    """The registry and the repository, with the defaults that engines assume."""
    repository = split_tag(image.partition("@")[0])[0]
    host, slash, rest = repository.partition("/")
    if not slash or not (re.search(r"[.:]", host) or host == "localhost"):
        host, rest = HUB, repository
    return host, f"library/{rest}" if host == HUB and "/" not in rest else rest


def image_digest(image: str, cache: Cache, engine: str = "auto") -> str:
    if not re.fullmatch(r"\w[\w.:/-]*", image):
        raise InputError(f"{image!r} is not an image's tag", "Write it like name:tag.")
    if full_name(image)[0] == "localhost":
        return _local_digest(image, engine)
    return cache.remember(f"the digest of {image}", None, lambda: _remote_digest(image), 0)


def _local_digest(image: str, engine: str) -> str:
    engine = container.require_engine("auto" if engine == "local" else engine, image)
    found = container.identify(engine, image)
    if not found or "@" not in found:
        problem = "has no digest for" if found else "has no image"
        raise InputError(f"{engine} {problem} {image}", "Push it to a registry, and name it there.")
    return found.partition("@")[2]


def _remote_digest(image: str) -> str:
    host, repository = full_name(image)
    headers = {"Accept": ", ".join(MANIFEST_TYPES)}
    try:
        url = httpx.URL(f"https://{HUB_SERVER if host == HUB else host}/v2/{repository}/")
        url = url.copy_with(scheme="http") if url.host in LOOPBACK else url
        url = url.join(f"manifests/{split_tag(image)[1]}")
        with network.client(follow_redirects=True) as client:
            response = network.retry(lambda: client.get(url, headers=headers))
            if response.status_code == 401:
                headers |= _authorization(client, response, _login(host))
                response = network.retry(lambda: client.get(url, headers=headers))
            response.raise_for_status()
    except httpx.HTTPStatusError as error:
        status = error.response.status_code
        fix = f"Log in with `podman login {host}` or `docker login {host}`."
        fix = fix if status in (401, 403) else "Check the name and the tag."
        raise BuildError(f"{host} answered {status} for {image}", fix) from None
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        raise network.unreachable(host, error) from None
    if response.headers.get("Content-Type", "").partition(";")[0] not in MANIFEST_TYPES:
        raise BuildError(f"{host} did not answer with a manifest for {image}", "Check the name.")
    return f"sha256:{hashlib.sha256(response.content).hexdigest()}"


def _authorization(
    client: httpx.Client, refusal: httpx.Response, login: str | None
) -> dict[str, str]:
    """Answer a registry's challenge. Most want a token even for a public image."""
    basic = {"Authorization": f"Basic {login}"} if login else {}
    challenge = refusal.headers.get("WWW-Authenticate", "")
    fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
    if not challenge.lower().startswith("bearer"):
        return basic
    realm = httpx.URL(fields.pop("realm", ""))
    safe = realm.scheme == "https" or realm.host in LOOPBACK
    reply = network.retry(lambda: client.get(realm, params=fields, headers=basic if safe else {}))
    answer = reply.raise_for_status().json()
    return {"Authorization": f"Bearer {answer.get('token') or answer.get('access_token')}"}


def _login(host: str) -> str | None:
    """What `podman login` or `docker login` stored, in base64."""
    for config in _configs():
        for key, entry in config.get("auths", {}).items():
            if re.sub(r"^https?://|index\.(?=docker\.io)|/v[12]/?$", "", key) == host:
                if entry.get("auth"):
                    return str(entry["auth"])
                if login := _ask_helper(config.get("credsStore"), key):
                    return login
        if login := _ask_helper(config.get("credHelpers", {}).get(host), host):
            return login
    return None


def _ask_helper(name: str | None, server: str) -> str | None:
    done = name and run([f"docker-credential-{name}", "get"], stdin=server, check=False, timeout=60)
    if not done or done.returncode:
        return None
    answer = json.loads(done.stdout)
    return base64.b64encode(f"{answer['Username']}:{answer['Secret']}".encode()).decode()


def _configs() -> Iterator[dict[str, Any]]:
    runtime = os.environ.get("XDG_RUNTIME_DIR")
    paths = [
        f"{runtime}/containers/auth.json"
        if runtime
        else f"/run/containers/{os.getuid()}/auth.json",
        "~/.config/containers/auth.json",
        f"{os.environ.get('DOCKER_CONFIG', '~/.docker')}/config.json",
    ]
    for path in [named] if (named := os.environ.get("REGISTRY_AUTH_FILE")) else paths:
        with contextlib.suppress(OSError, ValueError):
            yield json.loads(Path(path).expanduser().read_text())
