import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.support.git import commit
from tests.support.projects import built, host_project, write_recipe
from wheelfactory.ci.badge import badge
from wheelfactory.ci.summary import markdown


def verdict(folder, name="toy"):
    root = ElementTree.parse(folder / "wheelhouse/badges" / f"{name}.svg").getroot()
    return root.get("aria-label").removeprefix(f"{name}: ")


def summary(folder):
    return json.loads((folder / "wheelhouse/summary.json").read_text())


@pytest.fixture
def repo(tmp_path):
    write_recipe(tmp_path, made := host_project(tmp_path / "toy-repo"), "uses-cuda = false\n")
    return made


@pytest.mark.slow
def test_summaries_and_badge_follow_each_run(cli, tmp_path, repo):
    env = {"GITHUB_RUN_ID": "8841", "GITHUB_STEP_SUMMARY": str(tmp_path / "page.md")}
    [row] = built(cli, "toy", env=env)
    written, page = summary(tmp_path), (tmp_path / "page.md").read_text()
    assert (written["format"], written["ok"], written["ci_run"]) == (1, True, "8841")
    assert written["builds"][0]["wheel"] == row["wheel"]
    assert page == (tmp_path / "wheelhouse/summary.md").read_text()
    assert "CI run 8841" in page and os.path.basename(row["wheel"]) in page
    assert verdict(tmp_path) == "passing"

    cli("build", "toy", "--ref", "no-such-branch", code=2)
    assert verdict(tmp_path) == "failing"
    assert "no-such-branch" in summary(tmp_path)["error"]

    assert built(cli, "toy")[0]["status"] == "in wheelhouse"
    assert verdict(tmp_path) == "passing"

    commit(repo, {"answer.cpp": "int answer() { return undeclared; }\n"})
    built(cli, "toy", code=1)
    assert verdict(tmp_path) == "failing" and not summary(tmp_path)["ok"]
    assert "undeclared" in (tmp_path / "wheelhouse/summary.md").read_text()


@pytest.mark.slow
def test_a_killed_run_leaves_a_failure(tmp_path, cache, repo):
    words = ["build", "toy", "--builder", "local", "--cache-dir", cache.root]
    argv = [sys.executable, "-m", "wheelfactory", *words]
    with subprocess.Popen(argv, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "] source" in line)
        process.kill()
    assert verdict(tmp_path) == "failing"
    assert summary(tmp_path)["error"] == "the run did not finish"
    assert "not built" in (tmp_path / "wheelhouse/summary.md").read_text()


def test_only_ci_gets_a_wheelhouse_for_a_run_that_never_started(cli, tmp_path, repo, monkeypatch):
    for name in ("GITHUB_RUN_ID", "CI_PIPELINE_ID", "BUILDKITE_BUILD_ID", "BUILD_ID"):
        monkeypatch.delenv(name, raising=False)
    cli("build", "toy", "--dry-run", env={"GITHUB_RUN_ID": "1"})
    cli("build", "toy", "--ref", "missing", code=2)
    assert not (tmp_path / "wheelhouse").exists()
    cli("build", "toy", "--ref", "missing", code=2, env={"GITHUB_RUN_ID": "1"})
    assert verdict(tmp_path) == "failing"


def test_names_and_errors_stay_text():
    name = '<script>"a&b'
    assert ElementTree.fromstring(badge(name, True)).get("aria-label") == f"{name}: passing"
    row = {"title": "a|b <img>", "status": "failed", "wheel": None, "reason": "[x](y)\n# z"}
    row |= {"seconds": 0, "compiler_cache": None}
    run = {"ok": False, "error": None, "ci_run": None, "started": "now", "seconds": 1}
    text = markdown({**run, "builds": [row]})
    assert r"| a\|b \<img\> | failed | \[x\](y) |" in text
    assert "\n    [x](y)\n    # z\n" in text
