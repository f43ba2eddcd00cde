import pytest

from tests.support.git import make_repo
from wheelfactory.cache import Cache

TEXT = "".join(f"line {number}\n" for number in range(1, 31))


@pytest.fixture(autouse=True)
def git_settings(tmp_path, monkeypatch):
    """The user's global git settings: an empty file, which a test may fill."""
    path = tmp_path / "gitconfig"
    path.touch()
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(path))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    return path


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "upstream", {"kernel.cu": TEXT})


@pytest.fixture
def empty_cache(tmp_path):
    """Another machine's."""
    return Cache(tmp_path / "other-cache")


@pytest.fixture
def offline(cache):
    return Cache(cache.root, offline=True)
