"""Image folders and an image lock that 0.1 wrote, for `six` and a wheel of ours, `kernel`."""

import json
import tarfile
from pathlib import Path

import pytest

from tests.support.downstream import (
    PYTHON,
    built,
    installed,
    plain_index,
    public_only,
    published,
    sh,
    web_server,
)
from tests.support.git import write_files
from tests.support.wheels import make_wheel
from wheelfactory import api, load_settings
from wheelfactory.environments import container
from wheelfactory.images.folder import MARK

pytestmark = pytest.mark.slow
KERNEL = "1.0+cu130.20260114093000.gabc1234.xb3ef99"


@pytest.fixture
def project(tmp_path):
    with tarfile.open(Path(__file__).with_name("released-image-folder.tar.gz")) as archive:
        archive.extractall(tmp_path / "project", filter="data")
    return tmp_path / "project"


@pytest.fixture
def url(tmp_path):
    plain_index(
        tmp_path / "www", make_wheel(tmp_path, "six"), make_wheel(tmp_path, "optax", "0.2.5")
    )
    plain_index(tmp_path / "www/ours", make_wheel(tmp_path, "kernel", KERNEL))
    with web_server(tmp_path / "www") as (url, _):
        yield url


def set_up(project, url):
    index = f"INDEX_URL={url}ours/simple/"  # The one in the plan had another port.
    sh("bash", project / "image/setup.sh", index, env=public_only(f"{url}simple/"))
    return installed(project / "image/venv")


def test_the_first_folder_still_installs_and_is_written_anew(cli, project, url):
    assert set_up(project, url) == {"six": "1.0", "kernel": KERNEL}

    (project / "requirements.txt").write_text("optax\n")
    flags = ["--no-build", "--base-image=example.invalid/base:1", "--python", PYTHON]
    cli("image", *flags, cwd=project, env=public_only(f"{url}simple/"))
    assert set_up(project, url)["optax"] == "0.2.5"


@pytest.fixture
def locked(tmp_path):
    """A project with a lock for its GPU image, and a CPU plan that was made from another file."""
    with tarfile.open(Path(__file__).with_name("released-image-project.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    project = tmp_path / "project"
    published(project / "index", built(tmp_path, "kernel", tag="py3-none", machine="x86_64"))
    with web_server(tmp_path / "www") as (url, _):
        yield project, {**public_only(f"{url}simple/"), "UV_NO_CACHE": "1"}


def test_an_old_lock_pins_the_image_until_bump_replaces_it(cli, tmp_path, locked):
    project, env = locked
    (tmp_path / "www/simple/six/index.html").unlink()
    plain_index(tmp_path / "www", make_wheel(tmp_path, "six", "2.0"))
    published(project / "index", built(tmp_path, "kernel", tag="py3-none", machine="x86_64", day=1))

    def resolved():
        cli("image", "--no-build", "--mode=pinned", cwd=project, env=env)
        plan = project / "image/modes/pinned/gpu-cu130-x86_64.json"
        return json.loads(plan.read_text())["resolved"]

    assert resolved() == [f"kernel=={KERNEL}", "six==1.0"]

    settings = load_settings({"cache_dir": tmp_path / "cache"}, project / "wheelfactory.toml")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(container, "find_engine", lambda name="auto": None)  # The base is nowhere.
        for name, value in env.items():
            patch.setenv(name, value)
        changes = api.bump(relock=True, settings=settings)
    assert [path.name for path in project.glob("constraints/*image*")] == [
        "pylock.image-gpu-cu130-x86_64-py3_11.toml"
    ]
    assert not [each for each in changes if each.old and each.new]
    assert resolved() == [f"kernel=={KERNEL}", "six==1.0"]


def test_an_old_plan_that_stays_works_with_todays_scripts(cli, locked):
    project, env = locked
    cli("image", "--no-build", cwd=project, env=env)

    setup = ["bash", project / "image/setup.sh", "DEVICE=cpu"]
    sh(*setup, env=env)
    assert installed(project / "image/venv") == {"numpy": "1.0"}
    write_files(project, {"image/requirements.d/more.txt": "six"})
    sh(*setup, env=env)
    assert installed(project / "image/venv") == {"numpy": "1.0", "six": "1.0"}


def test_edited_scripts_are_kept_and_an_old_installer_is_named(cli, locked):
    project, env = locked
    scripts = [project / "image" / name for name in ("Dockerfile", "setup.sh", "install.py")]
    for path in scripts:
        path.write_text(path.read_text().replace(MARK, ""))
    before = [path.read_text() for path in scripts]

    assert "Move it away" in cli("image", "--no-build", cwd=project, env=env, code=2).stderr
    assert [path.read_text() for path in scripts] == before

    scripts.pop().unlink()
    cli("image", "--no-build", cwd=project, env=env)
    assert [path.read_text() for path in scripts] == before[:2]
    sh("bash", project / "image/setup.sh", "DEVICE=gpu", "CUDA=13.0", env=env)
    assert installed(project / "image/venv") == {"six": "1.0", "kernel": KERNEL}
