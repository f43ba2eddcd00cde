import pytest

from tests.support.git import make_repo
from tests.support.sources import write_page
from tests.support.wheels import make_wheel
from wheelfactory.cache import Cache
from wheelfactory.pinning.needs import BASE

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


@pytest.fixture
def packages(tmp_path, monkeypatch):
    """Offer a toy wheel on the only index that uv sees."""
    root = tmp_path / "packages"
    for name in ("PIP_EXTRA_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("UV_INDEX_URL", root.as_uri())

    def offer(name, version, requires=()):
        (root / name).mkdir(parents=True, exist_ok=True)
        make_wheel(root / name, name, version, provenance=None, verified=False, requires=requires)
        write_page(root / name)

    for name in BASE:
        offer(name, "80.0" if name == "setuptools" else "1.0")
    return offer
