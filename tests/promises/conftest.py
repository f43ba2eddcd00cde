import shutil
from pathlib import Path

import pytest

RELEASED = Path(__file__).parent / "released"
"""A project, wheelhouse and index as commit 4445380 wrote or read them. Never edit these."""


@pytest.fixture
def project(tmp_path, monkeypatch):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def wheel(project):
    [path] = project.glob("wheelhouse/*.whl")
    return path
