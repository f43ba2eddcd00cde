import pytest

from tests.support.downstream import PYTHON, public_only
from tests.support.packages import toy_index
from wheelfactory.project import read_project, resolve
from wheelfactory.spec.settings import Settings
from wheelfactory.spec.target import Target, host_machine


@pytest.fixture
def public(tmp_path, monkeypatch):
    """A toy index in the place of the default one."""
    with toy_index(tmp_path / "public") as index:
        for name, value in public_only(index.url).items():
            monkeypatch.setenv(name, value)
        yield index


@pytest.fixture
def settings(cache, tmp_path):
    return Settings(cache_dir=cache.root, project=tmp_path, out=tmp_path / "wheelhouse")


@pytest.fixture
def resolved(tmp_path, settings):
    """Resolve files of `tmp_path`, and return the packages by name."""

    def run(*names, extras=(), groups=(), **target):
        project = read_project([tmp_path / name for name in names], extras, groups, tmp_path)
        target = Target(**{"python": PYTHON, "machine": host_machine(), **target})
        run.resolution = resolve(project, target, settings)
        return {each.name: each for each in run.resolution.packages}

    return run
