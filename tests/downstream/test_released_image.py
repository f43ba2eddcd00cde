"""An image folder that release 0.1.0 wrote for `six` and a wheel of ours, `kernel`."""

import json
import tarfile
from pathlib import Path

import pytest

from tests.support.downstream import (
    PYTHON,
    installed,
    plain_index,
    public_only,
    sh,
    web_server,
)
from tests.support.wheels import make_wheel
from wheelfactory.downstream.images.folder import TEMPLATE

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


def test_todays_installer_reads_its_plan(project, url):
    (project / "image/install.py").write_text((TEMPLATE / "install.py").read_text())
    assert set_up(project, url) == {"six": "1.0", "kernel": KERNEL}


def test_its_edited_scripts_are_kept_and_read_todays_plans(cli, project, url):
    scripts = [project / "image" / name for name in ("Dockerfile", "setup.sh", "install.py")]
    for path in scripts:
        path.write_text(path.read_text().replace("Written by `wheelfactory image`.", ""))
    before = [path.read_text() for path in scripts]
    (project / "requirements.txt").write_text("optax\n")

    flags = ["--no-build", "--base-image=example.invalid/base:1", "--python", PYTHON]
    cli("image", *flags, cwd=project, env=public_only(f"{url}simple/"))

    assert [path.read_text() for path in scripts] == before
    assert json.loads(next(project.glob("image/modes/stable/gpu*")).read_text())["format"] == 1
    assert set_up(project, url) == {"optax": "0.2.5"}
