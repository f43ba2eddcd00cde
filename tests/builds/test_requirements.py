"""A package's own requirements are built too, where they have no wheel."""

import shutil
from types import SimpleNamespace

import pytest

from tests.support.downstream import PYTHON, public_only
from tests.support.git import git, head, make_repo, write_files
from tests.support.packages import source_files, toy_index
from wheelfactory import api
from wheelfactory.planning.needs.estimate import likely_requirements
from wheelfactory.planning.resolve import BuildResolver
from wheelfactory.spec.matrix import Request
from wheelfactory.spec.options import BuildOptions, RunOptions

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def public(tmp_path_factory):
    """`plain` has a wheel, and needs `base`. That has only sdists, and so has `ext`."""
    folder = tmp_path_factory.mktemp("public")
    with toy_index(folder) as index:
        index.add_build_tools()
        index.wheel("lone")
        index.wheel("plain", requires=["base"])
        index.sdist("base")
        index.sdist("base", "2.0")
        index.sdist("ext", built_with=["base"], static=False)
        index.folder = folder
        yield index


@pytest.fixture
def site(public, tmp_path, cache, monkeypatch):
    for name, value in public_only(public.url).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    common = {"cache_dir": cache.root, "builder": "local", "python": PYTHON}

    def package(name="top", **more):
        return str(make_repo(tmp_path / name, source_files(name, **more)))

    def plan(*packages, **settings):
        return api.plan(*packages, **{**common, **settings})

    def build(*packages, **settings):
        rows = api.build(*packages, **{**common, **settings})
        assert not [row.reason for row in rows if row.exit_code]
        return rows

    return SimpleNamespace(package=package, plan=plan, build=build, common=common)


def statuses(rows):
    return [(row.distribution, row.status) for row in rows]


@slow
def test_a_requirement_at_any_depth_is_built_published_and_found_again(site, public, cli, tmp_path):
    top = site.package(needs=["plain", "lone"], code="import base")
    flags = {"env": {"FAST": "1"}, "revision": 2}
    base, row = site.plan(top, **flags)
    assert statuses([base, row]) == [("base", "to build"), ("top", "to build")]
    assert base.why == "top requires it; the default index has no wheel that fits"
    # It is the wheel that `build base` makes, whatever flags its user has.
    assert base.build.expected_name == site.plan("base")[0].build.expected_name
    # What the package runs beside is none of its inputs.
    write_files(tmp_path, {"wheelfactory.toml": "[package.base]\nbuild = false\n"})
    left, alone = site.plan(top, **flags)
    assert (left.status, alone.build.provenance.expect.left_out) == ("left", ("base",))
    assert alone.build.expected_name == row.build.expected_name
    (tmp_path / "wheelfactory.toml").unlink()

    words = [top, "--env=FAST=1", "--revision=2", "--builder=local", "--python", PYTHON]
    site.build(top, **flags)
    assert statuses(site.plan(top, **flags, offline=True)) == [
        ("base", "in wheelhouse"),
        ("top", "in wheelhouse"),
    ]
    cli("build", *words, "--publish")
    shutil.rmtree(tmp_path / "wheelhouse")
    assert statuses(site.plan(top, **flags)) == [("base", "on index"), ("top", "on index")]

    # Another package is verified beside the published wheel.
    other = site.package("other", needs=["base"], code="import base")
    assert statuses(site.build(other)) == [("base", "on index"), ("other", "built")]


@slow
def test_what_only_the_backend_tells_is_found_before_the_wheel_is_made(site, public, tmp_path):
    """`fork` is in git. `ext` cannot even tell its metadata until `base` has a wheel."""
    fork = make_repo(public.folder / "fork", source_files("fork", static=False))
    git(fork, "update-server-info")
    url = public.url.replace("simple/", "fork/.git")
    top = site.package(needs=["ext", f"fork @ git+{url}"], static=False, code="import ext, fork")
    [before] = site.plan(top)

    rows = site.build(top)
    assert statuses(rows) == [(name, "built") for name in ("base", "ext", "fork", "top")]
    base, ext, _, row = (each.build.provenance for each in rows)
    assert ext.built_against == {"base": base.digest}
    assert row.digest == before.build.provenance.digest
    assert row.expect.built_too == ("ext==1.0", f"fork @ git+{url}@{head(fork)}")
    assert not list(tmp_path.glob("wheelhouse/failed/*"))
    assert {each.status for each in site.plan(top)} == {"in wheelhouse"}


@slow
def test_a_package_is_built_against_the_version_that_it_runs_beside(site):
    top = site.package(built_with=["base"], needs=["base<2"])
    base, row = site.plan(top)
    assert base.build.version == "1.0"
    assert row.build.provenance.built_against == {"base": base.build.provenance.digest}


@slow
def test_a_build_requirement_that_the_backend_names_is_built(site):
    asks = "def get_requires_for_build_wheel(config_settings=None): return ['base']"
    top = site.package(prelude=asks)
    rows = site.build(top)
    assert statuses(rows) == [("base", "built"), ("top", "built")]
    assert [each.wheel.name for each in site.plan(top)] == [each.wheel.name for each in rows]


@slow
def test_a_wheel_that_the_user_has_built_or_named_is_taken(site, public, cache):
    private, top = site.package("private", needs=["lone"]), site.package(needs=["private"])
    [row] = site.plan(top)
    assert row.status == "failed"
    assert "top's requirements cannot be met" in row.reason

    named, row = site.plan(top, private)
    assert (named.distribution, row.needs) == ("private", (named.key,))
    site.build(private, env={"FAST": "1"})
    assert statuses(site.plan(top)) == [("private", "in wheelhouse"), ("top", "to build")]

    # A finished wheel whose requirements all had wheels costs no look-up, on any machine.
    shutil.rmtree(cache.root / "lookups")
    asked = len(public.asked)
    assert statuses(site.plan(private, env={"FAST": "1"})) == [("private", "in wheelhouse")]
    assert len(public.asked) == asked


@slow
def test_each_cell_of_a_matrix_gets_the_requirement_with_its_recipe_and_table(site, tmp_path):
    recipe = 'sdist = "base"\nuses-cuda = false\n[env]\nFROM = "recipe"\n'
    table = '[package.base]\nenv = { OWN = "1" }\n'
    write_files(tmp_path, {"recipes/base/recipe.toml": recipe, "wheelfactory.toml": table})
    top = site.package(needs=["base<2"])
    rows = site.plan(top, python=["3.11", "3.12"])
    assert [row.title for row in rows] == [
        f"{name} cpu {python}" for python in ("cp311", "cp312") for name in ("base", "top")
    ]
    assert [row.needs for row in rows] == [(), (rows[0].key,), (), (rows[2].key,)]
    base = rows[0].build
    assert (base.version, base.config.env) == ("1.0", {"FROM": "recipe"})
    assert base.provenance.env == {"OWN": "1"}
    # The package's own job builds what it requires.
    [job] = api.github_matrix(top, **site.common).jobs
    assert job.args[0] == top


@pytest.mark.parametrize(
    "files",
    [
        {"setup.py": "setup(install_requires=['one>=1', 'two'], tests_require=['no'])"},
        {"setup.py": "NEEDS = ['one>=1']\nsetup(install_requires=NEEDS + more('two.txt'))"},
        {"setup.py": "with open('all.txt') as f: x = f.read()\nsetup(install_requires=x.split())"},
        {"setup.py": "print 'old'", "setup.cfg": "[options]\ninstall_requires =\n one>=1\n two\n"},
    ],
)
def test_a_plan_estimates_what_setup_py_requires(files, tmp_path, cache):
    lists = {"two.txt": "two  # Why.\n", "all.txt": "-r other.txt\none>=1\n\ntwo\n"}
    write_files(tmp_path / "top", files | lists)
    request = Request(BuildOptions(), str(tmp_path / "top"), python=PYTHON)
    [build] = BuildResolver(request.options, RunOptions(cache, project=tmp_path)).builds(request)
    assert sorted(map(str, likely_requirements(build, cache))) == ["one>=1", "two"]
