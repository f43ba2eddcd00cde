"""Rules that look at the source's own files."""

import pytest

from tests.support.git import commit, make_repo, write_files
from wheelfactory import api
from wheelfactory.errors import InputError
from wheelfactory.spec.builds.build import Build, parse_recipe
from wheelfactory.spec.builds.digest import input_digest
from wheelfactory.spec.builds.provenance import Provenance

RECIPE = """
uses-cuda = false
[[rules]]
when = { source-has = { "pkg/load.py" = "^new" }, source-lacks = { "absent.py" = "." } }
env = { LOADER = "new" }
[[rules]]
when = { source-lacks = { "pkg/load.py" = "^new" } }
refuse = "its loader is too old"
"""
PATCH = "--- a/pkg/load.py\n+++ b/pkg/load.py\n@@ -1 +1 @@\n-old\n+new\n"


@pytest.fixture
def plan(tmp_path, cache, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path, {"recipes/toy/recipe.toml": RECIPE, "mend.patch": PATCH})

    def build(repo, **settings):
        [row] = api.plan("toy", source=str(repo), cache_dir=cache.root, **settings)
        return row.build

    return build


def test_a_commit_is_judged_by_its_files_and_its_wheel_by_the_record(plan, tmp_path):
    repo = make_repo(tmp_path / "toy", {"setup.py": "", "pkg/load.py": "old\n"})
    with pytest.raises(InputError, match="its loader is too old"):
        plan(repo)
    assert plan(repo, patch="mend.patch").config.refuse is None

    commit(repo, {"pkg/load.py": "# A comment.\nnew\n"})
    build = plan(repo)
    assert build.config.env == {"LOADER": "new"}
    recorded = Provenance.model_validate_json(build.provenance.model_dump_json())
    assert input_digest(Build.from_provenance(recorded)) == build.provenance.digest


@pytest.mark.parametrize("table", ['{ "../x" = "a" }', '{ "/etc/x" = "a" }', '{ "x" = "(" }'])
def test_a_path_outside_the_source_or_a_broken_pattern_is_refused(table):
    with pytest.raises(InputError, match="source-has"):
        parse_recipe(f"[[rules]]\nwhen = {{ source-has = {table} }}", "toy")
