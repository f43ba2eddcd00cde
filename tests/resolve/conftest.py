import pytest

from tests.support.downstream import PYTHON, public_only
from tests.support.packages import toy_index
from wheelfactory.resolve.environment import Environment
from wheelfactory.resolve.policy import Context, Policy
from wheelfactory.resolve.project import ProjectFiles
from wheelfactory.resolve.readers import read_project
from wheelfactory.resolve.resolver import resolve
from wheelfactory.spec.settings import Settings
from wheelfactory.spec.targets.target import Target, host_machine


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

    def run(*names, extras=(), groups=(), all_extras=False, **target):
        paths = tuple(tmp_path / name for name in names)
        files = ProjectFiles(paths, extras, groups, all_extras=all_extras, base=tmp_path)
        project = read_project(files)
        target = Target(**{"python": PYTHON, "machine": host_machine(), **target})
        context = Context.of(
            None, settings.build_options, settings.run_options, settings.index_options
        )
        run.lock = resolve(project, Environment(target), context, Policy(for_building=True))
        return {each.name: each.package for each in run.lock.packages}

    return run
