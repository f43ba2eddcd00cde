import keyring
import pytest

from tests.conftest import DOWNLOADS
from tests.support import index_servers
from tests.support.registry import USER, stand_in
from wheelfactory import network, urls
from wheelfactory.cache import Cache


@pytest.fixture(autouse=True)
def no_real_logins(monkeypatch, tmp_path, downloads):
    """The developer's ~/.pypirc and ~/.netrc stay out of it, and back-off is brief."""
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("NETRC", raising=False)
    monkeypatch.setattr(network, "FIRST_PAUSE", 0.001)
    urls.forget_logins()


@pytest.fixture(scope="session")
def downloads():
    return Cache(DOWNLOADS)


@pytest.fixture
def registry(tmp_path):
    with stand_in(tmp_path / "registry") as state:
        yield state


@pytest.fixture
def logged_in(monkeypatch):
    monkeypatch.setenv("TWINE_USERNAME", USER)
    monkeypatch.setenv("TWINE_PASSWORD", "s3cret-token")


@pytest.fixture
def use_keyring():
    before = keyring.get_keyring()
    yield keyring.set_keyring
    keyring.set_keyring(before)


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory, downloads):
    with index_servers.minio(tmp_path_factory.mktemp("minio"), downloads) as variables:
        yield variables


@pytest.fixture
def bucket(s3_server, monkeypatch, tmp_path):
    for name, value in s3_server.items():
        monkeypatch.setenv(name, value)
    return f"s3://wheels/{tmp_path.name}"
