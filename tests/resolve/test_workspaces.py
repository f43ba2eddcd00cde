"""A uv workspace gives the packages that `uv sync` installs."""

import random
import subprocess

import pytest
import tomlkit

from tests.support.downstream import PYTHON, installed, plain_index, sh, web_server
from tests.support.git import write_files
from tests.support.packages import BACKEND, source_files, toy_index
from tests.support.wheels import make_wheel
from wheelfactory import api
from wheelfactory.cli.commands import plan
from wheelfactory.cli.common import keywords_from
from wheelfactory.cli.parser import Parser
from wheelfactory.errors import InputError
from wheelfactory.files import sha256

PLAIN = [f"plain{number}" for number in range(8)]
MARKERS = [
    *["", "", ""],
    "; python_version < '3.11'",
    "; python_version >= '3.11'",
    "; sys_platform == 'darwin'",
    "; sys_platform == 'linux'",
]
EDITABLE = BACKEND + "\nbuild_editable = build_wheel\n"


@pytest.fixture
def private(tmp_path, public, cache, monkeypatch):
    """Both indexes have `bound`. `either` has two versions, and `held` needs the older `capped`."""
    monkeypatch.setenv("WHEELFACTORY_CACHE_DIR", str(cache.root))
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    for number, name in enumerate(PLAIN):
        needs = [f"{PLAIN[number // 2]}; extra == 'more'"] if number else []
        public.wheel(name, requires=needs, metadata="Provides-Extra: more\n")
    for name in ("either", "other", "capped", "bound"):
        public.wheel(name, "1.0")
        public.wheel(name, "2.0")
    public.wheel("held", requires=["capped<2"])
    with toy_index(tmp_path / "private") as index:
        index.wheel("bound", "0.5")
        yield index


def write_member(folder, name, project, tables=None):
    files = {**source_files(name), "backend.py": EDITABLE}
    document = tomlkit.parse(files["pyproject.toml"]).unwrap()
    document["project"] |= {"requires-python": ">=3.10", **project}
    write_files(folder, {**files, "pyproject.toml": tomlkit.dumps({**document, **(tables or {})})})


def generate(folder, rng, private_url):
    """A root and two members. Returns what may be asked of each."""

    def some():
        names = rng.sample([*PLAIN, "held", "bound"], rng.randint(0, 3))
        extras = [rng.choice(["", "[more]"]) if name in PLAIN else "" for name in names]
        return [f"{n}{e}{rng.choice(MARKERS)}" for n, e in zip(names, extras, strict=True)]

    core = {"old": ["either==1.0", *some()], "new": ["either==2.0", *some()]}
    write_member(
        folder / "members/core", "core", {"dependencies": some(), "optional-dependencies": core}
    )
    write_member(
        folder / "members/api",
        "api",
        {"dependencies": some(), "optional-dependencies": {"serve": ["other==1.0", *some()]}},
        {"dependency-groups": {"dev": some(), "docs": some()}},
    )
    write_files(folder, {"members/gone/pyproject.toml": "[project]\nname = 'gone'\nversion = '1'"})

    uv = {
        "workspace": {"members": ["members/*"], "exclude": ["members/gone"]},
        "sources": {"core": {"workspace": True}, "api": {"workspace": True}},
        "index": [{"name": "private", "url": private_url, "explicit": True}],
        "conflicts": [
            [{"package": "core", "extra": "old"}, {"package": "core", "extra": "new"}],
            [{"package": "app", "extra": "serve"}, {"package": "api", "extra": "serve"}],
        ],
    }
    if rng.random() < 0.5:
        uv["sources"]["bound"] = {"index": "private"}
    if rng.random() < 0.5:
        uv["override-dependencies"] = ["capped==2.0"]
    if defaults := rng.choice([None, None, ["lint"], ["dev", "lint"], "all"]):
        uv["default-groups"] = defaults
    members = rng.choice([["core[old]"], ["core[new]", "api"], ["core"], []])
    extras = {"serve": ["other==2.0", *some()], "gpu": some()}
    groups = {"dev": some(), "lint": some(), "test": [{"include-group": "lint"}, *some()]}
    project = {"dependencies": [*members, *some()], "optional-dependencies": extras}
    write_member(folder, "app", project, {"dependency-groups": groups, "tool": {"uv": uv}})
    return {
        "app": (["serve", "gpu"], ["dev", "lint", "test"]),
        "api": (["serve"], ["dev", "docs"]),
    }


def some_flags(rng, parts):
    member = rng.choice(["app", "app", "api"])
    extras, groups = parts[member]
    flags = [f"--package={member}"] if member != "app" else []
    # uv refuses --all-extras wherever extras conflict.
    flags += [f"--extra={name}" for name in rng.sample(extras, rng.randint(0, len(extras)))]
    flags += rng.choice([[], [f"--group={rng.choice(groups)}"]])
    return flags + rng.choice(
        [[], [], ["--no-default-groups"], [f"--no-group={rng.choice(groups)}"]]
    )


def planned(file, flags):
    parser = Parser()
    plan.configure(parser)
    keywords = keywords_from(parser.parse_args(["-r", str(file), *flags]))
    return {each.title for each in api.plan(**keywords)}


@pytest.mark.slow
@pytest.mark.parametrize("seed", [pytest.param(0, marks=pytest.mark.quick), *range(1, 16)])
def test_a_generated_workspace_gives_what_uv_sync_installs(tmp_path, private, seed):
    rng = random.Random(seed)
    folder = tmp_path / "app"
    parts = generate(folder, rng, private.url)
    sh("uv", "lock", "--python", PYTHON, cwd=folder)

    for _ in range(3):
        flags = some_flags(rng, parts)
        sync = ["uv", "sync", "--frozen", "--no-install-project", "--python", PYTHON, *flags]
        done = subprocess.run(sync, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            assert "incompatible with the declared conflicts" in done.stderr
            with pytest.raises(InputError, match="incompatible with the declared conflicts"):
                planned(folder / "uv.lock", flags)
            continue
        theirs = {f"{name}=={version}" for name, version in installed(folder / ".venv").items()}
        for file in ("uv.lock", "pyproject.toml"):
            assert planned(folder / file, flags) == theirs, (file, flags)


@pytest.fixture
def app(tmp_path, private, monkeypatch):
    def write(tables=None, dependencies=("plain0",)):
        groups = {"dependency-groups": {"dev": ["plain1"], "lint": ["plain2"]}}
        project = {"dependencies": list(dependencies), "optional-dependencies": {"a": ["plain3"]}}
        write_member(tmp_path, "app", project, {**groups, **(tables or {})})
        sh("uv", "lock", "--python", PYTHON, cwd=tmp_path)

    monkeypatch.chdir(tmp_path)
    return write


def pinned(file, **keywords):
    return [each.name[-1] for each in api.pin(requirements=file, **keywords).wheels]


@pytest.mark.slow
@pytest.mark.parametrize("file", ["uv.lock", "pyproject.toml"])
def test_dev_is_built_and_not_pinned_unless_it_is_a_stated_default(app, file):
    app()
    assert [each.title for each in api.plan(requirements=file)] == ["plain0==1.0", "plain1==1.0"]
    assert pinned(file) == ["0"]
    assert pinned(file, all_extras=True, group="dev") == ["0", "1", "3"]

    app({"tool": {"uv": {"default-groups": ["dev", "lint"]}}})
    assert pinned(file) == ["0", "1", "2"]
    assert pinned(file, no_group="dev") == ["0", "2"]
    assert pinned(file, no_default_groups=True) == ["0"]
    with pytest.raises(InputError, match="Did you mean 'lint'"):
        pinned(file, no_group="lnt")
    with pytest.raises(InputError, match="no workspace member 'nobody'"):
        pinned(file, member="nobody")


@pytest.mark.parametrize("file", ["uv.lock", "pyproject.toml"])
def test_a_member_can_be_chosen_and_an_excluded_one_cannot(tmp_path, app, file):
    for name, needs in (("one", "plain4"), ("two", "plain5")):
        write_member(tmp_path / "members" / name, name, {"dependencies": [needs]})
    app({"tool": {"uv": {"workspace": {"members": ["members/*"], "exclude": ["members/two"]}}}})
    assert pinned(file, member="One") == ["4"]
    with pytest.raises(InputError, match="no workspace member 'two'"):
        pinned(file, member="two")


@pytest.mark.slow
@pytest.mark.parametrize(
    "text", ["3.10\n", "# Ours\r\n3.10.14\r\n", "cpython@3.10", "cpython-3.10.1-linux-x86_64-gnu"]
)
def test_the_projects_python_version_file_is_the_default(tmp_path, app, text):
    app(dependencies=["plain0; python_version < '3.11'", "plain1; python_version >= '3.11'"])
    write_files(tmp_path, {".python-version": text})
    assert pinned("uv.lock") == pinned("pyproject.toml") == ["0"]
    assert pinned("uv.lock", python="3.12") == ["1"]


@pytest.mark.parametrize("revision", ["", "revision = 3\n", "revision = 5\n"])
def test_a_lock_is_read_under_another_name_and_without_its_project(tmp_path, app, revision):
    app()
    version, _, rest = (tmp_path / "uv.lock").read_text().split("\n", 2)
    write_files(tmp_path, {"deploy/gpu.uv.lock": f"{version}\n{revision}{rest}"})
    assert pinned("deploy/gpu.uv.lock", extra="a", group="lint") == ["0", "2", "3"]


@pytest.mark.parametrize("file", ["uv.lock", "pyproject.toml"])
def test_a_marker_may_follow_a_url_without_a_space(tmp_path, app, file):
    url = make_wheel(tmp_path / "links", "near").as_uri()
    app(dependencies=["plain0", f"near @ {url}; sys_platform == 'darwin'"])
    assert pinned(file) == ["0"]


def test_files_without_hashes_are_not_downloaded_to_read_the_lock(tmp_path, app):
    make_wheel(tmp_path / "links", "near")
    plain_index(tmp_path / "www", make_wheel(tmp_path, "far"))
    with web_server(tmp_path / "www") as (url, asked):
        uv = {"find-links": ["links"], "index": [{"url": f"{url}simple/"}]}
        app({"tool": {"uv": uv}}, dependencies=["near", "far"])
        asked.clear()
        planned = api.plan(requirements="uv.lock", no_default_groups=True)
        assert [each.status for each in planned] == ["public"] * 2 and not asked
        far, near = api.pin(requirements="uv.lock").wheels
    assert near.url == (tmp_path / "links" / near.filename).as_uri()
    assert far.sha256 == sha256(tmp_path / far.filename)
