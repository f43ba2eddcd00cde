"""A tree must answer the project's question to git as a full clone does."""

import pytest

from tests.support.git import commit, git, head, write_files
from wheelfactory.errors import InputError
from wheelfactory.sources.resolve import resolve_git
from wheelfactory.sources.tree import source_tree
from wheelfactory.sources.versions import with_version_tags

SCM = "[tool.setuptools_scm]\n"
ONLY_V = SCM + 'git_describe_command = ["git", "describe", "--tags", "--match", "v*"]\n'
DESCRIBE = 'run([\n    "git",\n    "describe",\n])\n'


def resolve(location, cache, subdirectory="", **names):
    return with_version_tags(resolve_git(str(location), cache, **names), cache, subdirectory)


def release_and_schema(repo, files):
    commit(repo, files)
    git(repo, "tag", "--annotate", "v2.4.0", "-m", "Release")
    commit(repo, {"a": "1"})
    git(repo, "tag", "schema-v0.3.0")
    commit(repo, {"a": "2"})


@pytest.mark.parametrize(
    ("files", "subdirectory"),
    [
        ({"pyproject.toml": ONLY_V}, ""),
        ({"python/pyproject.toml": ONLY_V}, "python"),
        ({"setup.py": "from tools import ver", "tools/ver.py": DESCRIBE}, ""),
        ({"setup.py": "exec(open(join('p', '_version.py')))", "p/_version.py": DESCRIBE}, ""),
        ({"meson.build": "run_command('v.sh')", "ci/v.sh": "git describe --match 'v*'"}, ""),
        ({"CMakeLists.txt": "include(V)", "cmake/V.cmake": "${GIT_EXECUTABLE} describe"}, ""),
        ({"pyproject.toml": '[tool.pdm.version]\nsource = "scm"\n'}, ""),
        ({"pyproject.toml": '[build-system]\nrequires = ["some-new-versioner"]\n'}, ""),
        ({"setup.cfg": "[versioneer]\ntag_prefix = v\n"}, ""),
    ],
)
def test_the_projects_own_tag_is_there_whatever_its_tool(
    repo, cache, empty_cache, files, subdirectory
):
    release_and_schema(repo, files)
    record = resolve(repo.as_uri(), cache, subdirectory)
    questions = [["describe"], ["describe", "--tags", "--match=v*"], ["tag"]]
    answers = [git(repo, *question) for question in questions]
    git(repo, "tag", "--annotate", "v2.5.0", "-m", "Made after the build")
    tree, _ = source_tree(record, empty_cache)
    assert [git(tree, *question) for question in questions] == answers


@pytest.mark.parametrize(
    ("files", "tag"),
    [
        ({"pyproject.toml": SCM}, "v2.5.0"),
        ({"pyproject.toml": ONLY_V}, "v2.5.0"),
        ({"setup.cfg": "[versioneer]\ntag_prefix = v\n"}, "v2.5.0"),
        ({"setup.py": "run(['git', 'rev-parse', 'HEAD'])", "ci/release.py": DESCRIBE}, None),
        ({"CMakeLists.txt": "FetchContent_Declare(x GIT_TAG v1)", "sub/pyproject.toml": SCM}, None),
        ({"pyproject.toml": "[project]\nversion = '1'\n", "setup.py": DESCRIBE}, None),
    ],
)
def test_other_tags_stay_out_of_the_name_where_they_cannot_matter(repo, cache, files, tag):
    commit(repo, files)
    for name in ("v2.4.0", "nightly-20260101", "v2.5.0"):
        commit(repo, {"a": name})
        git(repo, "tag", name)
    record = resolve(repo, cache)
    assert (record.tag, record.tags) == (tag, None)


def test_a_project_with_no_tag_yet_can_count_its_commits(repo, cache):
    commit(repo, {"pyproject.toml": SCM})
    tree, _ = source_tree(resolve(repo.as_uri(), cache), cache)
    assert git(tree, "rev-list", "--count", "HEAD") == "2"


def test_uncommitted_files_can_bring_the_tool(repo, cache):
    release_and_schema(repo, {})
    write_files(repo, {"pyproject.toml": ONLY_V})
    assert "v2.4.0" in resolve(repo, cache, dirty=True).tags


@pytest.mark.parametrize("remote", [True, False])
def test_a_tag_that_is_added_or_moved_later_is_seen(repo, cache, remote):
    location = repo.as_uri() if remote else repo
    commit(repo, {"pyproject.toml": SCM})
    assert resolve(location, cache, githash=head(repo)).tag is None
    for where in ("HEAD^", "HEAD"):
        git(repo, "tag", "--force", "v1.0", where)
        tree, _ = source_tree(resolve(location, cache, githash=head(repo)), cache)
        assert git(tree, "describe", "--tags") == git(repo, "describe", "--tags")


def test_a_shallow_clone_is_refused_until_it_has_its_history(repo, cache, tmp_path):
    release_and_schema(repo, {"pyproject.toml": SCM})
    git(tmp_path, "clone", "--quiet", "--depth=1", repo.as_uri(), "shallow")
    clone = tmp_path / "shallow"
    source_tree(resolve_git(str(clone), cache), cache)  # As drafting a recipe does.
    with pytest.raises(InputError, match="git fetch --unshallow"):
        resolve(clone, cache)
    git(clone, "fetch", "--quiet", "--unshallow", "--tags")
    tree, _ = source_tree(resolve(clone, cache), cache)
    assert git(tree, "describe", "--tags") == git(repo, "describe", "--tags")


def test_a_shallow_clone_of_a_release_is_enough(repo, cache, tmp_path):
    release_and_schema(repo, {"pyproject.toml": ONLY_V})
    git(tmp_path, "clone", "--quiet", "--depth=1", "--branch=v2.4.0", repo.as_uri(), "shallow")
    tree, _ = source_tree(resolve(tmp_path / "shallow", cache), cache)
    assert git(tree, "describe") == "v2.4.0"


def test_a_folder_without_its_history_is_refused_in_a_clone_and_warned_of_elsewhere(
    repo, cache, tmp_path, caplog
):
    commit(repo, {"python/pyproject.toml": SCM})
    with pytest.raises(InputError, match=f"'git.{repo.as_uri()}#subdirectory=python'"):
        resolve(repo / "python", cache)
    write_files(tmp_path / "unpacked", {"pyproject.toml": SCM, "PKG-INFO": "Version: 1"})
    resolve(tmp_path / "unpacked", cache)
    assert not caplog.text
    (tmp_path / "unpacked/PKG-INFO").unlink()
    resolve(tmp_path / "unpacked", cache)
    assert "has no git history" in caplog.text
