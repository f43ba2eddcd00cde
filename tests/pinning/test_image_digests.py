import hashlib
import json
import os
import re
import shutil
import subprocess

import httpx
import pytest

from tests.support.machine import need
from tests.support.sources import LOGIN, PASSWORD, USER, Files, serve
from wheelfactory.errors import BuildError
from wheelfactory.pinning.image_digests import MANIFEST_TYPES, full_name, image_digest
from wheelfactory.spec.manifest import load_manifest

INDEX, _, IMAGE, _ = MANIFEST_TYPES


@pytest.fixture(autouse=True)
def logins(tmp_path, monkeypatch):
    monkeypatch.setenv("REGISTRY_AUTH_FILE", str(path := tmp_path / "auth.json"))
    return path


@pytest.fixture
def registry(tmp_path):
    need(shutil.which("docker-registry"), "docker-registry")
    storage = {"filesystem": {"rootdirectory": str(tmp_path / "storage")}}
    config = {"version": 0.1, "storage": storage, "http": {"addr": "127.0.0.1:0"}}
    (tmp_path / "registry.yml").write_text(json.dumps(config))
    # It would read REGISTRY_AUTH_FILE as a setting of its own.
    argv = [
        "env",
        "-u",
        "REGISTRY_AUTH_FILE",
        "docker-registry",
        "serve",
        tmp_path / "registry.yml",
    ]
    with subprocess.Popen(
        argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as server:
        try:
            lines = (re.search(r"listening on ([\d.:]+)", line) for line in server.stdout)
            yield next(filter(None, lines))[1]
        finally:
            server.terminate()


def push(host, content):
    """Tag a list of one image as base:nightly, and return the digest that the registry gave it."""
    with httpx.Client(base_url=f"http://{host}/v2/base/") as client:

        def put(url, data, kind):
            digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
            headers = {"Content-Type": kind}
            answer = client.put(url.replace("DIGEST", digest), content=data, headers=headers)
            digest = answer.raise_for_status().headers["Docker-Content-Digest"]
            return {"mediaType": kind, "digest": digest, "size": len(data)}

        def manifest(name, kind, **keys):
            data = json.dumps({"schemaVersion": 2, "mediaType": kind, **keys}).encode()
            return put(f"manifests/{name}", data, kind)

        upload = client.post("blobs/uploads/").headers["Location"]
        config = put(f"{upload}&digest=DIGEST", content, "application/vnd.oci.image.config.v1+json")
        image = manifest("DIGEST", IMAGE, config=config, layers=[])
        return manifest("nightly", INDEX, manifests=[image])["digest"]


@pytest.mark.slow
def test_an_images_pin_stays_when_its_tag_moves_until_the_next_bump(
    registry, cli, tmp_path, cache, packages
):
    tag, path = f"{registry}/base:nightly", tmp_path / "manifest.toml"
    first = push(registry, b'{"night": 1}')
    path.write_text('requirements = ["wheel"]\n')
    cli("bump", "--image", tag)
    assert "wheel==1.0" in load_manifest(path).lock.read_text()
    second = push(registry, b'{"night": 2}')
    assert load_manifest(path).image(tag) == f"{registry}/base@{first}"
    assert f"{first[:19]} -> {second[:19]}" in cli("bump").stdout
    assert load_manifest(path).image(tag) == f"{registry}/base@{second}"
    with pytest.raises(BuildError, match="404"):
        image_digest(f"{registry}/base:absent", cache)


class TokenRegistry(Files):
    """As the large registries do: a login buys a token, and only the token opens a manifest."""

    def do_GET(self):
        given = self.headers["Authorization"]
        if self.path == "/token?scope=repository%3Abase%3Apull":
            allowed, body = given == LOGIN, b'{"token": "ticket"}'
        else:
            allowed, body = given == "Bearer ticket", b"{}"
        self.send_response(200 if allowed else 401)
        realm = f'realm="http://{self.headers["Host"]}/token"'
        self.send_header("WWW-Authenticate", f'Bearer {realm},scope="repository:base:pull"')
        self.send_header("Content-Type", INDEX)
        self.end_headers()
        self.wfile.write(body)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["auths", "credHelpers"])
def test_a_private_registry_takes_the_engines_login(tmp_path, cache, logins, monkeypatch, way):
    answer = json.dumps({"Username": USER, "Secret": PASSWORD})
    (helper := tmp_path / "docker-credential-toy").write_text(f"#!/bin/sh\necho '{answer}'\n")
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with serve(TokenRegistry, tmp_path) as url:
        host = url.removeprefix("http://")
        with pytest.raises(BuildError, match=f"podman login {host}"):
            image_digest(f"{host}/base", cache)
        entry = {"auth": LOGIN.split()[1]} if way == "auths" else "toy"
        logins.write_text(json.dumps({way: {host: entry}}))
        assert image_digest(f"{host}/base", cache) == f"sha256:{hashlib.sha256(b'{}').hexdigest()}"


@pytest.mark.parametrize(
    ("image", "parts"),
    [
        ("ubuntu:24.04", ("docker.io", "library/ubuntu")),
        ("nvidia/cuda:13.0.1-devel", ("docker.io", "nvidia/cuda")),
        ("localhost:5000/a/b", ("localhost:5000", "a/b")),
        ("registry.invalid/a@sha256:00", ("registry.invalid", "a")),
    ],
)
def test_an_images_registry_and_repository(image, parts):
    assert full_name(image) == parts
