import http.client
import json
from urllib.parse import urlsplit

import httpx
import pytest

from tests.support.index_servers import served, servers_bin
from tests.support.publishing import built, index_at, publish, run_line, version_of
from wheelfactory import urls
from wheelfactory.cache import Cache
from wheelfactory.errors import InputError, PublishError
from wheelfactory.indexes.static.server import HTML, JSON

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    top = tmp_path_factory.mktemp("site")
    wheel = built(top, "toy-kernels")
    publish([wheel], index_at(top / "index"), Cache(top / "cache"))
    (top / "secret").write_text("secret")
    (top / "index/notes.txt").write_text("secret")
    (top / "index/files/.hidden").write_text("secret")
    (top / "index/files/link").symlink_to(top / "secret")
    with served(top / "index") as url:
        yield url, top / "index", wheel


@pytest.mark.quick
def test_it_listens_on_loopback_and_installers_use_it(site, tmp_path, downloads):
    url, _, wheel = site
    assert urlsplit(url).hostname == "127.0.0.1"
    for tool in ("pip", f"{servers_bin(downloads)}/pip", "uv pip"):
        line = f"{tool} install --extra-index-url {url}simple/ Toy.Kernels=={version_of(wheel)}"
        assert run_line(line, tmp_path) == {"toy_kernels": version_of(wheel)}


@pytest.mark.parametrize(
    ("accept", "kind"),
    [
        ("*/*", "text/html"),
        (f"{JSON}, {HTML}; q=0.1, text/html; q=0.01", JSON),
        (f"{JSON};q=0.2, {HTML}", HTML),
        (f"{JSON};q=0", "text/html"),
        (f"{JSON};q=high", "text/html"),
        ("application/vnd.pypi.simple.latest+json", JSON),
    ],
)
def test_json_is_chosen_by_negotiation(site, accept, kind):
    for path in ("simple/", "cu130-torch2.11/simple/toy-kernels/"):
        reply = httpx.get(site[0] + path, headers={"Accept": accept})
        assert reply.headers["Content-Type"].split(";")[0] == kind
        assert reply.text.startswith("{" if kind == JSON else "<!DOCTYPE html>")
        assert reply.headers["Vary"] == "Accept" and "toy-kernels" in reply.text


def test_other_spellings_of_a_page_lead_to_it(site):
    for path in ("simple/Toy_Kernels/", "simple/Toy_Kernels", "simple/toy-kernels"):
        reply = httpx.get(site[0] + path, follow_redirects=True)
        assert (reply.status_code, reply.url.path) == (200, "/simple/toy-kernels/")


def test_a_wheel_is_served_in_ranges(site):
    url, _, wheel = site
    [file] = index_at(url).files("toy-kernels")
    assert httpx.head(file.url).headers["Accept-Ranges"] == "bytes"
    tail = httpx.get(file.url, headers={"Range": "bytes=-100"})
    assert (tail.status_code, tail.content) == (206, wheel.read_bytes()[-100:])
    assert httpx.get(file.url, headers={"Range": "bytes=0-1,5-6"}).content == wheel.read_bytes()


@pytest.mark.parametrize(
    "path",
    [
        "/../secret",
        "/files/../../secret",
        "/files/%2e%2e%2f%2e%2e%2fsecret",
        "/files/link",
        "/files/.hidden",
        "/notes.txt",
        "/files/",
        "/files/%00",
        "/simple/absent/",
        "/files/" + "x" * 5000,
    ],
)
def test_nothing_but_the_index_is_served(site, path):
    connection = http.client.HTTPConnection(urlsplit(site[0]).netloc)  # It sends a path as given.
    connection.request("GET", path)
    assert connection.getresponse().status == 404
    connection.close()


def test_it_is_read_only(site, tmp_path, cache):
    assert {httpx.request(m, site[0]).status_code for m in ("POST", "PUT", "DELETE")} == {405}
    with pytest.raises(InputError, match="cannot be changed over HTTP"):
        publish([built(tmp_path)], index_at(site[0]), cache)


def test_over_http_the_index_knows_all_that_its_folder_does(site, tmp_path, cli):
    url, folder, wheel = site
    [local] = index_at(folder).files("toy-kernels")
    for spelling in (url, f"{url}simple", f"{url}cu130-torch2.11/simple/"):
        index = index_at(spelling)
        [remote] = index.files("toy-kernels")
        assert remote._replace(url=local.url) == local and index.provenance(remote)
    assert index.download(remote, tmp_path).read_bytes() == wheel.read_bytes()
    assert json.loads(cli("list", "--index", url, "--json").stdout)["wheels"][0]["commit"]


def test_a_login_guards_every_file(site, tmp_path):
    (tmp_path / "password").write_bytes("pä:ss\r\n".encode())
    with served(site[1], "--user", "alice", "--password-file", tmp_path / "password") as url:
        [file] = index_at(url.replace("//", "//alice:p%C3%A4%3Ass@")).files("toy-kernels")
        for address in (url, file.url, f"{url}catalog.json"):
            logins = (None, ("alice", "wrong"), ("bob", "pä:ss"), ("alice", "pä:ss"))
            assert [httpx.get(address, auth=a).status_code for a in logins] == [401, 401, 401, 200]
        urls.forget_logins()
        with pytest.raises(PublishError, match="access refused"):
            index_at(url).files("toy-kernels")


def test_bad_input_is_refused_before_listening(site, cli):
    assert "publish" in cli("serve", code=2).stderr
    assert "password" in cli("serve", site[1], "--user", "alice", code=2).stderr
    assert "--port" in cli("serve", site[1], "--port", urlsplit(site[0]).port, code=2).stderr
