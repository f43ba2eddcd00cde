import json
import os
import re
import time

import pytest

from tests.sources.conftest import TEXT
from tests.support.git import commit, commit_on, git, head, make_repo, write_files
from tests.support.sources import make_sdist, snapshot, write_page
from tests.support.wheels import make_provenance, make_wheel
from wheelfactory.errors import BuildError, InputError
from wheelfactory.pinning.bump import bump
from wheelfactory.pinning.capture import capture
from wheelfactory.planning.modes import resolve_entry
from wheelfactory.sources.tree import source_tree
from wheelfactory.spec.manifest import load_manifest
from wheelfactory.spec.provenance import BuilderRecord
from wheelfactory.spec.settings import Settings

FIXED = TEXT.replace("line 15\n", "fixed\n")
MANIFEST = """\
# Our stack.
format = 1

[sources.Toy]  # The kernels.
url = "../upstream"
ref = "main"  # Tracked.
patches = [
  "pull/7/head",  # Faster.
  # Ours:
  "origin/patch/tables",
]

# No compiling.
[dependencies]
"""


@pytest.fixture
def path(tmp_path, repo):
    commit_on(repo, "refs/pull/7/head", {"kernel.cu": FIXED})
    commit_on(repo, "refs/heads/patch/tables", {"tables.h": "1\n"})
    write_files(tmp_path, {"project/manifest.toml": MANIFEST})
    return tmp_path / "project/manifest.toml"


@pytest.fixture
def move(path, cache):
    def run(*names, relock=False, **values):
        settings = Settings(project=path.parent, cache_dir=cache.root, **values)
        draft = bump(path, settings, names, relock=relock)
        draft.save()
        return "\n".join(map(str, draft.changes))

    return run


def lock_of(path):
    return load_manifest(path).lock.read_text().splitlines()[1:]


def test_bump_pins_freezes_and_keeps_every_comment(path, repo, move):
    assert f"Toy: pinned at {head(repo)[:7]}" in move()
    dated = f"patches/toy/{time.strftime('%Y-%m-%d', time.gmtime())}"
    assert path.read_text() == (
        MANIFEST.replace(
            '"pull/7/head"', f'{{from = "pull/7/head", file = "{dated}-pull-7.patch"}}'
        )
        .replace(
            '"origin/patch/tables"',
            f'{{from = "origin/patch/tables", file = "{dated}-origin-patch-tables.patch"}}',
        )
        .replace(",\n]\n", f',\n]\ncommit = "{head(repo)}"\n')
    )
    before = snapshot(path.parent)
    assert move() == "" and snapshot(path.parent) == before


def test_bump_prints_commit_ranges_and_keeps_the_file_of_a_force_pushed_patch(path, repo, move):
    move()
    old, frozen = head(repo), load_manifest(path).source("toy").patches
    commit(repo, {"a": "1"}, "Add a")
    commit(repo, {"b": "1"}, "Add b")
    commit_on(repo, "refs/heads/patch/tables", {"tables.h": "2\n"})
    said = move()
    assert re.search(rf"{old[:7]}..{head(repo)[:7]} \(2 commits\)\n +\w+ Add b\n +\w+ Add a", said)
    now = load_manifest(path).source("toy").patches
    assert now[0] == frozen[0]
    assert (
        "+1" in (path.parent / frozen[1]).read_text() and "+2" in (path.parent / now[1]).read_text()
    )
    git(repo, "reset", "--hard", old)
    assert "(0 commits; 2 dropped)" in move()


def test_each_mode_takes_its_own_commit_and_patches(path, repo, move, cache, empty_cache):
    with pytest.raises(InputError, match="no commit\nRun `wheelfactory bump`"):
        resolve_entry("toy", load_manifest(path), "pinned", cache)
    move()
    commits = {"pinned": head(repo), "stable": commit(repo), "nightly": commit(repo)}
    git(repo, "tag", "v1.0", commits["stable"])
    commit_on(repo, "refs/heads/patch/tables", {"tables.h": "2\n"}, start=commits["pinned"])
    for mode, wanted in commits.items():
        record = resolve_entry("toy", load_manifest(path), mode, empty_cache)
        tables = (source_tree(record, empty_cache)[0] / "tables.h").read_text()
        assert (record.commit, tables) == (wanted, "1\n" if mode == "pinned" else "2\n")


def test_a_merged_pull_request_and_a_deleted_branch_do_not_stop_a_bump(path, repo, move, cache):
    move()
    git(repo, "merge", "refs/pull/7/head")
    git(repo, "branch", "-D", "patch/tables")
    assert "pull/7/head is merged" in move()
    tree, _ = source_tree(resolve_entry("toy", load_manifest(path), "pinned", cache), cache)
    assert (tree / "kernel.cu").read_text() == FIXED and (tree / "tables.h").exists()


def test_a_conflict_or_an_impossible_lock_changes_nothing(path, repo, move, packages):
    move(relock=True)
    commit(repo, {"a": "1"})
    path.write_text('requirements = ["wheel>=2"]\n' + path.read_text())
    before = snapshot(path.parent)
    with pytest.raises(InputError, match="cannot be locked"):
        move(relock=True)
    commit(repo, {"kernel.cu": TEXT.replace("line 15\n", "upstream\n")})
    with pytest.raises(BuildError, match=r"Toy: the patch pull/7/head .*\n  kernel.cu, lines"):
        move()
    assert snapshot(path.parent) == before


def test_a_write_that_fails_or_an_edit_meanwhile_changes_nothing(path, cache, packages):
    draft = bump(path, Settings(project=path.parent, cache_dir=cache.root))
    (path.parent / "patches").touch()
    before = snapshot(path.parent)
    with pytest.raises(OSError):
        draft.save()
    assert snapshot(path.parent) == before
    path.write_text(MANIFEST + "# New.\n")
    with pytest.raises(InputError, match="edited meanwhile"):
        draft.save()


def test_the_lock_covers_the_manifest_the_recipe_and_the_project(path, repo, move, packages):
    for name in ("listed", "filed", "backend", "tool", "needed", "triton"):
        packages(name, "1.0")
    for version in ("2.10.0", "2.10.1", "2.11.0"):
        packages("torch", version, ["triton"])
    packages("listed", "2.0", ["toy", "needed; sys_platform == 'darwin'"])
    commit(repo, {"pyproject.toml": '[build-system]\nrequires = ["backend"]\n'})
    path.write_text('requirements = ["listed"]\nrequirement-files = ["more.txt"]\n' + MANIFEST)
    recipe = 'requires = ["tool"]\nframeworks = ["torch"]\n'
    write_files(path.parent, {"more.txt": "filed\n", "recipes/toy/recipe.toml": recipe})
    move(relock=True, torch="2.10")
    assert set(lock_of(path)) >= {
        *("backend==1.0", "filed==1.0", "listed==2.0", "tool==1.0", "torch==2.10.1", "triton==1.0"),
        "needed==1.0 ; sys_platform == 'darwin'",
    }
    packages("tool", "1.1")
    assert move("toy", relock=True, torch="2.10") == ""
    assert move(relock=True, torch="2.10") == "tool: 1.0 -> 1.1"
    assert "torch: 2.10.1 -> removed" in move(relock=True, torch="2.10,2.11")


def test_a_git_dependency_is_pinned_and_its_requirements_locked(path, move, packages, tmp_path):
    packages("needed", "1.0")
    project = '[project]\nname = "helper"\nversion = "1"\ndependencies = ["needed"]\n'
    helper = make_repo(tmp_path / "helper", {"pyproject.toml": project})
    path.write_text('[dependencies.helper]\nurl = "../helper"\n')
    move(relock=True)
    assert load_manifest(path).dependencies["helper"].commit == head(helper)
    assert lock_of(path) == ["needed==1.0"]


def test_a_recipe_is_added_by_name_and_an_sdist_moves_by_version(path, move, packages, tmp_path):
    write_files(path.parent, {"recipes/toy/recipe.toml": 'sdist = "toy"\n', "manifest.toml": None})
    for version, said in (("1.0", "not pinned -> 1.0"), ("1.1", "1.0 -> 1.1")):
        write_page(make_sdist(tmp_path / "packages/toy", version).parent)
        assert move("TOY") == f"toy: {said}"
    assert not load_manifest(path).source("toy").floating
    with pytest.raises(InputError, match="Did you mean 'toy'"):
        move("tyo")


def test_the_command_keeps_line_ends_and_a_dry_run_writes_nothing(path, repo, cli):
    path.write_bytes(MANIFEST.replace("\n", "\r\n").encode("utf-16"))
    before = snapshot(path.parent)
    done = cli("bump", "--dry-run", "--no-lock", "--json", cwd=path.parent)
    assert json.loads(done.stdout)["changes"][0]["new"] == head(repo)
    assert snapshot(path.parent) == before
    cli("bump", "--no-lock", "--manifest", os.path.relpath(path, path.parent.parent))
    assert path.read_bytes().count(b"\r\n") == path.read_bytes().count(b"\n") > 10


def test_a_nightly_wheel_is_pinned_afterwards(path, repo, move, cache, empty_cache, tmp_path):
    move()
    built = commit(repo, {"a": "1"})
    commit_on(repo, "refs/heads/patch/tables", {"tables.h": "nightly\n"})
    source = resolve_entry("toy", load_manifest(path), "nightly", cache)
    digest = "sha256:" + "ab" * 32
    builder = BuilderRecord(
        image=f"docker.io/library/ubuntu@{digest}", requirements=("wheel==0.5",)
    )
    provenance = make_provenance("toy", source=source, builder=builder)
    wheel = make_wheel(tmp_path, "toy", "1.0", provenance=provenance)
    commit(repo, {"a": "2"})
    commit_on(repo, "refs/heads/patch/tables", {"tables.h": "later\n"})
    write_files(path.parent, {"constraints/pinned.txt": "other==1\nwheel==0.4\n"})
    settings = Settings(project=path.parent)
    with pytest.raises(InputError, match="--image"):
        capture(path, wheel, settings)
    capture(path, wheel, settings, ["ubuntu:24.04"]).save()
    manifest = load_manifest(path)
    pinned = resolve_entry("toy", manifest, "pinned", empty_cache)
    assert pinned.commit == built and manifest.source("toy").ref == "main"
    assert [each.sha256 for each in pinned.patches] == [each.sha256 for each in source.patches]
    assert manifest.source("toy").live_patches == ("pull/7/head", "origin/patch/tables")
    assert manifest.image("ubuntu:24.04") == f"ubuntu@{digest}"
    assert {"other==1", "wheel==0.5"} <= set(lock_of(path)) and "wheel==0.4" not in lock_of(path)
    assert not capture(path, wheel, settings).modified
    with pytest.raises(InputError, match="no commit or sdist"):
        capture(path, make_wheel(tmp_path, "foreign", "1.0", provenance=None), settings)


def test_the_framework_is_the_newest_default_of_the_recipes_rules(path, move, packages, tmp_path):
    for version in ("2.10.0", "2.11.0", "2.12.0"):
        packages("torch", version)
    common = 'frameworks = ["torch"]\ndefault-versions = { torch = "2.10" }\n'
    rule = '[[rules]]\nwhen = { version = ">=1" }\ndefault-versions = { torch = "2.11" }\n'
    path.unlink()
    for name, rules in (("old", ""), ("new", rule)):
        write_page(make_sdist(tmp_path / "packages" / name, name=name).parent)
        write_files(
            path.parent, {f"recipes/{name}/recipe.toml": f'sdist = "{name}"\n{common}{rules}'}
        )
    move("old", "new", relock=True)
    assert "torch==2.11.0" in lock_of(path)
