import json
import re
import subprocess
import sys
from urllib.parse import quote

import pytest

from tests.support.downstream import built as labelled
from tests.support.downstream import git_package, sh
from tests.support.git import head
from tests.support.machine import need, succeeds
from tests.support.publishing import built, index_at, on_page, publish, version_of
from tests.support.wheels import make_wheel
from wheelfactory import files
from wheelfactory.api.curating import plan_prune
from wheelfactory.wheels.reading.archive import read_wheel


@pytest.fixture
def nightlies(tmp_path):
    return [built(tmp_path / "wheelhouse", day=day) for day in range(5)]


def doomed(folder, keep, *constraints):
    planned = plan_prune(keep, to=folder, constraints=list(constraints))
    return {file.filename for file in planned.to_remove}


@pytest.mark.slow
def test_prune_shows_first_and_removes_only_when_told(cli, nightlies, tmp_path, cache):
    folder = tmp_path / "index"
    publish(nightlies, index_at(folder), cache)
    (tmp_path / "pins.txt").write_text(f"Toy=={version_of(nightlies[0])}  # production\n")
    shown = cli("prune", "--keep", "2", "-c", "pins.txt").stdout
    assert shown.splitlines() == [
        f"spare   {nightlies[0].name}  (pinned in pins.txt:1)",
        *(f"remove  {wheel.name}" for wheel in nightlies[1:3]),
    ]
    assert len(on_page(folder)) == 5
    assert cli("prune", "--keep", "2", "-c", "pins.txt", "--yes").stdout == shown
    left = {wheel.name for wheel in (nightlies[0], *nightlies[3:])}
    assert set(on_page(folder)) == set(on_page(folder, root="cu130-torch2.11")) == left
    assert {path.name.partition(".whl")[0] + ".whl" for path in folder.glob("files/*/*/*")} == left


def test_the_pages_after_a_prune_are_those_that_would_be_made_anew(nightlies, tmp_path, cache):
    index, house = index_at(tmp_path / "index"), tmp_path / "wheelhouse"
    # Each of these has a target or facts of its own, which must leave the landing page with it.
    unusual = [built(house, day=-1, archs=("80",)), built(house, day=9, ref="experiment")]
    release = built(house, version="0.9", day=-9, ref="v0.9")
    results = publish([*unusual, release, *nightlies], index, cache)
    by_name = {each.file.filename: each.file for each in results}
    index.yank([by_name[nightlies[2].name]], "two\nlines")
    index.remove("toy", [by_name[wheel.name] for wheel in (*unusual, release, nightlies[0])])
    pages = [*tmp_path.glob("index/**/simple/toy/*"), tmp_path / "index/landing/projects/toy.js"]
    pruned = [page.read_bytes() for page in pages]

    for page in pages:
        page.unlink()
    overview = tmp_path / "index/catalog.json"
    overview.write_text(re.sub(r'"written":\d+', '"written":0', overview.read_text()))
    index.remove("toy", [])
    assert len(pages) == 5
    assert pruned == [page.read_bytes() for page in pages]
    assert set(on_page(tmp_path / "index")) == {wheel.name for wheel in nightlies[1:]}


def test_a_wheelhouse_loses_old_wheels_with_their_statements(cli, nightlies, tmp_path):
    cli("prune", "wheelhouse", "--keep", "1", "--yes")
    left = sorted(path.name for path in (tmp_path / "wheelhouse").iterdir())
    assert left == [nightlies[-1].name, f"{nightlies[-1].name}.intoto.json"]


def test_releases_and_the_last_wheel_of_each_target_stay(nightlies, tmp_path):
    folder = tmp_path / "wheelhouse"
    built(folder, version="0.9", day=-9, ref="v0.9.post1")
    built(folder, day=-1, cuda="12.8")
    built(folder, day=-1, archs=("80",))
    built(folder, day=-1, options={"backward": "false"})
    built(folder, day=-1, tag="cp310-cp310-linux_x86_64")
    built(folder, day=4, revision=1)
    make_wheel(folder, version="0.1")
    assert doomed(folder, 2) == {wheel.name for wheel in nightlies[:3]}


def test_every_way_to_pin_a_wheel_spares_it(nightlies, tmp_path):
    a, b, c, d, _ = nightlies
    pins = tmp_path / "pins.txt"
    pins.write_text(
        f"toy @ https://example.invalid/{a.name.replace('+', '%2B')}#sha256=00\n"
        f"toy=={version_of(b)} \\\n  --hash=sha256:{files.sha256(b)}\n"
        f"./wheelhouse/{c.name}\ntoy>=0.5\nother==1.0\n"
    )
    assert doomed(a.parent, 1, pins) == {d.name}
    pins.write_text("toy==1.0")
    assert doomed(a.parent, 1, pins) == set()


def test_a_yanked_nightly_does_not_count_as_kept(nightlies, tmp_path, cache):
    index = index_at(tmp_path / "index")
    results = publish(nightlies, index, cache)
    index.yank([results[-1].file])
    assert doomed(tmp_path / "index", 1) == {wheel.name for wheel in nightlies[:3]}


def test_the_manifest_and_image_folders_spare_what_they_pin(nightlies, tmp_path, monkeypatch):
    a, b, c, d, _ = nightlies
    monkeypatch.chdir(tmp_path)
    commit = read_wheel(a).provenance.source.commit
    files.write(tmp_path / "manifest.toml", f'[sources.toy]\nurl = "../toy"\ncommit = "{commit}"')
    plans = {
        "docker/train": f"toy=={version_of(b)}",
        ".elsewhere/far/away": f"toy @ https://example.invalid/{quote(c.name)}#sha256=00",
    }
    for folder, pin in plans.items():
        files.write(tmp_path / folder / "modes/pinned/gpu.json", json.dumps({"wheels": [pin]}))
    assert doomed(a.parent, 1) == {c.name, d.name}
    planned = plan_prune(1, to=a.parent, images=[".elsewhere/far/away"])
    assert [file.filename for file in planned.to_remove] == [d.name]
    assert planned.spared[0][1] == str(tmp_path / "manifest.toml")


@pytest.mark.slow
def test_prune_frees_a_full_disk(nightlies, tmp_path, cache):
    need(succeeds("unshare", "-rm", "true"), "mount namespaces")
    publish(nightlies, index_at(tmp_path / "index"), cache)
    script = """
        mkdir disk; mount -t tmpfs -o size=1m tmpfs disk; cp -r index disk
        ! cat /dev/zero > disk/filler
        "$0" -m wheelfactory prune disk/index --keep 1 --yes
        cp -r disk/index after
    """
    subprocess.run(
        ["unshare", "-rm", "sh", "-ec", script, sys.executable], cwd=tmp_path, check=True
    )
    assert list(on_page(tmp_path / "after")) == [nightlies[-1].name]
    assert [path.name for path in (tmp_path / "after").rglob("*.whl")] == [nightlies[-1].name]
    assert len(index_at(tmp_path / "after").events("toy")) == 1


def test_an_interrupted_prune_is_finished_by_the_next(cli, nightlies, tmp_path, cache):
    index = index_at(tmp_path / "index")
    results = publish(nightlies, index, cache)
    index.catalog.change("toy", lambda record: record.drop(each.file for each in results[:4]))
    cli("prune", "--keep", "1", "--yes")
    assert list(on_page(tmp_path / "index")) == [nightlies[4].name]
    assert [path.name for path in (tmp_path / "index").rglob("*.whl")] == [nightlies[4].name]


@pytest.mark.slow
def test_bad_input_removes_nothing(cli, nightlies, registry, logged_in):
    assert "Keep 1" in cli("prune", "wheelhouse", "--keep", "0", "--yes", code=2).stderr
    assert "typo" in cli("prune", "wheelhouse", "--keep=1", "--yes", "-c", "typo", code=2).stderr
    assert "cleanup policies" in cli("prune", registry.url, "--keep", "1", code=2).stderr
    assert all(wheel.exists() for wheel in nightlies)


LOCKS = {
    "uv.lock": 'name = "toy"\nversion = "1.0"\nsource = {{ git = "https://x.invalid/x#{commit}" }}',
    "app/pylock.prod.toml": 'name = "toy"\nversion = "1.0"\nvcs.commit-id = "{commit}"',
    "poetry.lock": 'name = "toy"\nversion = "{version}"',
    "services/a/uv.lock": 'wheels = [{{ url = "https://x.invalid/1", hash = "sha256:{sha256}" }}]',
    "pyproject.toml": 'toy = {{ git = "https://x.invalid/x", rev = "{commit:.8}" }}',
    "requirements.txt": "toy @ git+https://x.invalid/x@{commit}",
    "requirements/gpu.txt": "-e git+ssh://git@x.invalid/x@{commit:.7}#egg=toy",
    "constraints.txt": "--an-option-of-another-tool\ntoy == {version}",
}


@pytest.mark.parametrize("name", LOCKS)
def test_the_projects_locks_spare_what_they_pin(nightlies, tmp_path, monkeypatch, name):
    old = nightlies[1]
    commit = read_wheel(old).provenance.source.commit
    text = LOCKS[name].format(commit=commit, version=version_of(old), sha256=files.sha256(old))
    files.write(tmp_path / "project" / name, text)
    monkeypatch.chdir(tmp_path / "project")
    assert doomed(old.parent, 1) == {nightlies[day].name for day in (0, 2, 3)}


@pytest.mark.slow
def test_a_real_uv_lock_spares_its_commit_wherever_it_is_named(cli, tmp_path):
    repo = git_package(tmp_path / "toy", "toy", "")
    far = tmp_path / "a/b/c"
    project = (
        f'project = {{name = "app", version = "0", dependencies = ["toy @ git+{repo.as_uri()}"]}}'
    )
    files.write(far / "pyproject.toml", project)
    sh("uv", "lock", "--no-index", "--python", sys.executable, cwd=far)
    old = labelled(tmp_path / "wheelhouse", commit=head(repo))
    labelled(tmp_path / "wheelhouse", commit="2222222", day=1)

    def verdict(*flags):
        return cli("prune", "wheelhouse", "--keep=1", *flags).stdout.split()[:2]

    assert verdict() == ["remove", old.name]
    assert verdict("-c", far / "uv.lock") == verdict("-r", far / "uv.lock") == ["spare", old.name]
    files.write(tmp_path / "wheelfactory.toml", 'requirements = "a/b/c/uv.lock"')
    files.write(tmp_path / "other.txt", "six")
    assert verdict("-r", "other.txt") == ["spare", old.name]


@pytest.mark.slow
@pytest.mark.parametrize("place", ["wheelhouse", "index"])
def test_upstreams_nightlies_replace_no_fork_patch_or_variable(
    nightlies, tmp_path, cache, monkeypatch, place
):
    folder = tmp_path / "wheelhouse"
    built(folder, day=-1, location="https://example.invalid/fork")
    built(folder, day=-2, patch="2026-01-02-fp8.patch")
    built(folder, day=-3, patch="long-context.patch")
    built(folder, day=-4, env={"FAST": "0"})
    built(folder, day=-5, ref="production")
    replaced = built(folder, day=-6, patch="2026-01-01-fp8.patch")
    publish(sorted(folder.glob("*.whl")), index_at(tmp_path / "index"), cache)
    files.write(tmp_path / "requirements.txt", "toy @ git+https://example.invalid/x@production")
    monkeypatch.chdir(tmp_path)
    assert doomed(tmp_path / place, 1) == {wheel.name for wheel in (replaced, *nightlies[:4])}
