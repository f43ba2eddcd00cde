import base64
import json
import subprocess
import sys

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support import keyrings
from tests.support.machine import need, succeeds
from tests.support.projects import host_project
from tests.support.publishing import built, index_at, publish
from tests.support.registry import USER, stand_in
from wheelfactory.errors import InputError, PublishError
from wheelfactory.indexes.install_lines import lines_for_published
from wheelfactory.indexes.registry import client, logins

TOKEN = "s3cret-token"


@pytest.mark.parametrize("status", [401, 403])
def test_a_refused_look_up_is_an_access_failure_and_not_an_empty_index(registry, status):
    registry.anonymous_status = status
    with pytest.raises(PublishError, match=rf"(?s)access refused.*{status}.*No login was found"):
        index_at(registry.url).files("toy")


@pytest.mark.parametrize("source", ["variables", "pypirc", "netrc", "keyring", "url"])
def test_the_token_goes_with_the_first_request(
    registry, source, tmp_path, monkeypatch, use_keyring
):
    url = registry.url
    if source == "variables":
        monkeypatch.setenv("TWINE_USERNAME", USER)
        monkeypatch.setenv("TWINE_PASSWORD", TOKEN)
    elif source == "pypirc":
        (tmp_path / "home/.pypirc").write_text(
            "\ufeff[pypi]\r\npassword = 100%\r\n"
            f"[other]\r\nrepository = {url}x\r\npassword = no\r\n"
            f"[team]\r\nrepository: {url.rstrip('/')}\r\nusername: {USER}\r\npassword: {TOKEN}\r\n"
        )
    elif source == "netrc":
        (tmp_path / "home/.netrc").write_text(f"machine 127.0.0.1 login {USER} password {TOKEN}")
    elif source == "keyring":
        (tmp_path / "token").write_text(TOKEN)
        monkeypatch.setenv("TOKEN_FILE", str(tmp_path / "token"))
        use_keyring(keyrings.Tokens())
    else:
        url = url.replace("//", f"//{USER}:{TOKEN}@")
    index = index_at(url)
    assert index.files("toy") == [] and TOKEN not in f"{index} {index.simple_url()}"
    assert {password for _, _, password in registry.requests} == {TOKEN}


def test_a_service_account_file_is_a_login(registry, tmp_path):
    key = tmp_path / "key.json"
    key.write_text('{"type": "service_account"}')
    registry.user, registry.writers = (
        "_json_key_base64",
        {base64.b64encode(key.read_bytes()).decode()},
    )
    index_at(registry.url, key_file=str(key)).check_upload_access()
    key.write_text('{"type": "authorized_user"}')
    with pytest.raises(InputError, match="not a service-account key"):
        index_at(registry.url, key_file=str(key))


def test_reading_may_be_public_while_uploading_needs_a_login(registry, logged_in, tmp_path, cache):
    registry.public = True
    assert not publish([built(tmp_path)], index_at(registry.url, public=True), cache)[0].error
    sent = {(method, password) for method, _, password in registry.requests}
    assert sent == {("GET", None), ("POST", TOKEN), ("UPLOAD", TOKEN)}


def test_a_reader_hears_that_it_may_not_upload(registry, logged_in):
    registry.readers, registry.writers = {TOKEN}, set()
    with pytest.raises(PublishError, match=r"(?s)403.*uploadArtifacts.*came from TWINE_USERNAME"):
        index_at(registry.url).check_upload_access()


@pytest.mark.slow
def test_a_secret_stays_out_of_the_output_even_if_the_server_repeats_it(registry, cli, tmp_path):
    url = registry.url.replace("//", f"//{USER}:hunter2@")
    done = cli("publish", built(tmp_path), "--to", url, code=1)
    assert "Bad token ****" in done.stderr and "hunter2" not in done.stdout + done.stderr


@pytest.mark.parametrize("password", ["hunter/2", "hunter 2", "hunter@2", "hunter#2"])
def test_a_password_works_as_it_was_pasted_and_is_never_shown(registry, tmp_path, cache, password):
    registry.writers = {password}
    url = registry.url.replace("http://", f"HTTP://{USER}:{password}@")
    index = index_at(url, install_url=f"{url}simple/", channels={"cpu": url})
    [result] = publish([built(tmp_path)], index, cache)
    assert result.status == "published"
    assert "hunter" not in f"{index} {index.config} {lines_for_published(index, [result.file])}"


def test_a_login_in_a_folders_install_url_is_not_printed(tmp_path):
    index = index_at(tmp_path, install_url="https://me:hunter2@example.invalid/")
    assert index.simple_url() == "https://example.invalid/simple/"


def test_a_login_goes_to_no_other_host(registry, logged_in, tmp_path, cache, monkeypatch):
    index = index_at(registry.url)
    publish([wheel := built(tmp_path)], index, cache)
    with stand_in(tmp_path / "elsewhere", public=True) as elsewhere:
        elsewhere.store(wheel.name, wheel.read_bytes())
        [file] = index.files("toy")
        index.download(
            file._replace(url=file.url.replace(registry.url, elsewhere.url)), tmp_path / "b"
        )
        monkeypatch.setenv("TWINE_REPOSITORY_URL", registry.url)
        assert index_at(elsewhere.url).files("toy")
    assert {password for _, _, password in elsewhere.requests} == {None}


def test_a_keyring_that_raises_on_load_means_no_prompt_and_no_hang(
    registry, cli, tmp_path, request
):
    env = {"PYTHON_KEYRING_BACKEND": "tests.support.keyrings.Broken"}
    env["PYTHONPATH"] = str(request.config.rootpath)
    done = cli("publish", built(tmp_path), "--to", registry.url, env=env, code=1)
    assert "the keyring failed: no D-Bus session" in done.stderr and not registry.upload_count


@pytest.mark.slow
@pytest.mark.parametrize("public", [True, False])
def test_build_finds_a_missing_login_before_compiling(registry, cli, tmp_path, request, public):
    """Whether the look-up is refused, or only the upload would be."""
    registry.public = public
    env = {"PYTHON_KEYRING_BACKEND": "tests.support.keyrings.Broken"}
    env |= {"PYTHONPATH": str(request.config.rootpath), "WHEELFACTORY_TO": registry.url}
    project = host_project(tmp_path / "toy")
    done = cli("build", project, "--builder=local", "--publish", env=env, code=1)
    assert "access refused" in done.stderr and "no D-Bus session" in done.stderr
    assert not list(tmp_path.rglob("*.whl"))


def test_a_locked_keyring_is_given_up_on(registry, use_keyring, monkeypatch):
    use_keyring(keyrings.Locked())
    monkeypatch.setattr(logins, "KEYRING_SECONDS", 0.05)
    with pytest.raises(PublishError, match="keyring did not answer"):
        index_at(registry.url).check_upload_access()


def test_a_token_that_expires_between_uploads_is_refreshed(registry, use_keyring, tmp_path, cache):
    use_keyring(keyrings.Minting())
    registry.writers, registry.one_upload_per_token = {f"token-{n}" for n in range(1, 5)}, True
    registry.public = True
    index = index_at(registry.url, public=True)
    for day in (0, 1):
        assert publish([built(tmp_path, day=day)], index, cache)[0].status == "published"
    uploads = [password for method, _, password in registry.requests if method == "UPLOAD"]
    assert uploads == ["token-1", "token-2"]


def test_a_token_from_before_a_long_build_is_not_used(registry, use_keyring, monkeypatch):
    use_keyring(keyrings.Minting())
    registry.writers = {"token-1", "token-2"}
    index = index_at(registry.url)
    index.check_upload_access()
    monkeypatch.setattr(client, "LOGIN_SECONDS", 0)
    index.check_upload_access()
    assert [each[2] for each in registry.requests[-2:]] == ["token-1", "token-2"]


def test_a_401_in_an_upload_refreshes_the_token_once(registry, use_keyring, tmp_path, cache):
    use_keyring(keyrings.Minting())
    registry.writers = {f"token-{n}" for n in range(1, 9)}
    wheel = built(tmp_path)
    registry.faults = [401] * 3
    assert "401" in publish([wheel], index_at(registry.url), cache)[0].error
    assert registry.upload_count == 2
    assert publish([wheel], index_at(registry.url), cache)[0].status == "published"
    assert registry.upload_count == 4


GOOGLE = """
import fcntl, http.server, socket, struct, threading
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH14x", b"lo", 0x1))  # Bring loopback up.

class Tokens(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"access_token": "minted", "expires_in": 3600}')

server = http.server.HTTPServer(("127.0.0.1", 8123), Tokens)
threading.Thread(target=server.serve_forever, daemon=True).start()
from wheelfactory.indexes.registry.logins import find_login
login = find_login("https://us-python.pkg.dev/acme/wheels/")
print(login.username, login.password, login.problem)
"""


@pytest.mark.slow
def test_googles_own_keyring_backend_gives_a_token(tmp_path):
    """With no network but loopback, no gcloud, and a throw-away key for our own token server."""
    need(succeeds("unshare", "-rn", "true"), "network namespaces")
    formats = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    pem = rsa.generate_private_key(65537, 2048).private_bytes(
        *formats, serialization.NoEncryption()
    )
    key = {"type": "service_account", "client_email": "ci@example.invalid", "project_id": "acme"}
    key |= {"private_key": pem.decode(), "token_uri": "http://127.0.0.1:8123/token"}
    (tmp_path / "key.json").write_text(json.dumps(key))
    env = [f"GOOGLE_APPLICATION_CREDENTIALS={tmp_path}/key.json", f"PATH={tmp_path}"]
    env += ["PYTHON_KEYRING_BACKEND=keyrings.gauth.GooglePythonAuth"]
    argv = ["unshare", "-rn", "env", *env, sys.executable, "-c", GOOGLE]
    assert subprocess.check_output(argv, text=True).split() == [USER, "minted"]
