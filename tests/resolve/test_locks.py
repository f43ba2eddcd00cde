"""Locks are read as their own tools would install them, and are never moved."""

import hashlib
import re

import pytest
import tomlkit

from tests.support.downstream import PYTHON, sh
from tests.support.git import head, make_repo, write_files
from tests.support.packages import source_files, toy_index
from wheelfactory.environments.uv.frameworks import Impossible
from wheelfactory.errors import CheckError, InputError
from wheelfactory.files import sha256
from wheelfactory.resolve.packages import Kind

PYPROJECT = """
[project]
name = "app"
version = "1"
requires-python = ">=3.10"
dependencies = [
  "top[more]", "fork", "old; python_version < '3.11'", "mac; sys_platform == 'darwin'",
]
optional-dependencies = {{ one = ["either==1.0"], two = ["either==2.0"], empty = [] }}
[dependency-groups]
dev = ["tool"]
[tool.uv]
conflicts = [[{{ extra = "one" }}, {{ extra = "two" }}]]
sources.fork = {{ git = "{repo}", subdirectory = "py" }}
"""


def versions(packages):
    return {name: each.version for name, each in packages.items()}


@pytest.fixture
def locked(tmp_path, public):
    needs = ["source", "optional; extra == 'more'", "either; extra == 'more'"]
    public.wheel("top", requires=needs, metadata="Provides-Extra: more\n")
    for name in ("old", "mac", "tool", "optional", "either", "fork", "deep"):
        public.wheel(name)
    public.wheel("either", "2.0")
    public.sdist("source", needs=["deep"])
    public.wheel("source", tag="cp310-cp310-manylinux_2_28_x86_64", requires=["deep"])
    repo = make_repo(tmp_path / "fork", {f"py/{k}": v for k, v in source_files("fork").items()})
    write_files(tmp_path, {"pyproject.toml": PYPROJECT.format(repo=repo.as_uri())})
    sh("uv", "lock", cwd=tmp_path)
    public.wheel("top", "9.0")  # No lock may move to it.
    return repo


def test_uv_lock_and_pylock_give_what_uv_exports(tmp_path, locked, resolved, public):
    export = ["uv", "export", "--frozen", "--no-dev", "--no-emit-project", "--quiet"]
    for extras, groups in [(["one"], []), (["two"], ["dev"]), (["Empty"], [])]:
        flags = [*(f"--extra={e}" for e in extras), *(f"--group={g}" for g in groups)]
        if groups:
            export.remove("--no-dev")
        sh(*export, *flags, "--format=pylock.toml", "-o", "pylock.toml", cwd=tmp_path)
        if groups:
            export.append("--no-dev")
        asked = len(public.asked)
        for python in ("3.10", "3.13"):
            ours = resolved("uv.lock", extras=extras, groups=groups, python=python)
            theirs = resolved("pylock.toml", python=python)
            assert {n: (p.requirement, p.wheels, p.sdist) for n, p in ours.items()} == {
                n: (p.requirement, p.wheels, p.sdist) for n, p in theirs.items()
            }
            assert ("old" in ours, "tool" in ours) == (python == "3.10", bool(groups))
        assert len(public.asked) == asked


def test_a_lock_keeps_each_source_and_refuses_what_contradicts_it(tmp_path, locked, resolved):
    packages = resolved("uv.lock", extras=["one"])
    fork = f"fork @ git+{locked.as_uri()}@{head(locked)}#subdirectory=py"
    assert (packages["fork"].requirement, packages["top"].requirement) == (fork, "top==1.0")
    assert packages["top"].needs == ("either", "optional", "source")
    assert not packages["source"].wheels and packages["source"].sdist.sha256

    write_files(tmp_path, {"more.txt": "tool\ntop>=1\n", "other.txt": "top>1\n"})
    assert (
        versions(resolved("uv.lock", "more.txt")).items() >= {"top": "1.0", "tool": "1.0"}.items()
    )
    for error, said, names, more in [
        (InputError, r"other.txt:1.*disagrees with the lock", ["uv.lock", "other.txt"], {}),
        (InputError, "`one` and `two` are incompatible", ["uv.lock"], {"extras": ["one", "two"]}),
        (InputError, "Did you mean 'dev'", ["uv.lock"], {"groups": ["devs"]}),
        (Impossible, "needs Python >=3.10", ["uv.lock"], {"python": "3.9"}),
    ]:
        with pytest.raises(error, match=said):
            resolved(*names, **more)


POETRY = """
[[package]]
name = "Top"
version = "1.0"
optional = false
python-versions = ">=3.8"
groups = ["main"]
files = [{{file = "top-1.0-py3-none-any.whl", hash = "sha256:{top}"}}]
[package.dependencies]
source = "*"
mac = {{version = "*", markers = "sys_platform == \\"darwin\\""}}

[[package]]
name = "source"
version = "1.0"
groups = ["main", "dev"]
markers = {{dev = "python_version < \\"3\\""}}
files = [{{file = "source-1.0.tar.gz", hash = "sha256:{source}"}}]
[package.source]
type = "legacy"
url = "{private}"
reference = "private"

[[package]]
name = "mac"
version = "1.0"
groups = ["main"]
markers = "sys_platform == \\"darwin\\""

[[package]]
name = "fork"
version = "1.0"
optional = true
groups = ["main"]
markers = "extra == \\"more\\""
[package.source]
type = "git"
url = "git@example.invalid:team/fork.git"
reference = "main"
resolved_reference = "{commit}"

[extras]
more = ["fork"]

[metadata]
lock-version = "2.1"
python-versions = "^3.9"
"""
POETRY_PROJECT = """
[tool.poetry.dependencies]
python = "^3.9"
top = "^1.0"
fork = { git = "git@example.invalid:team/fork.git", optional = true }
"""


@pytest.mark.parametrize("poetry", [1, 2])
def test_poetry_lock(tmp_path, public, resolved, poetry):
    top = public.wheel("top")
    public.wheel("top", "1.1")
    public.wheel("source")  # A stranger's.
    with toy_index(tmp_path / "private") as private:
        source = private.sdist("source", static=False, prelude="raise SystemExit(1)")
        facts = {"top": sha256(top), "source": sha256(source), "commit": "ab" * 20}
        text = POETRY.format(**facts, private=private.url)
        if poetry == 1:
            text = re.sub(r"(?m)^(groups|markers) = .*\n", "", text).replace('"2.1"', '"2.0"')
        write_files(tmp_path, {"poetry.lock": text, "pyproject.toml": POETRY_PROJECT})
        assert versions(resolved("poetry.lock")) == {"top": "1.0", "source": "1.0"}
        packages = resolved("poetry.lock", extras=["more"])
        url = f"{private.url}source/{source.name}#sha256={sha256(source)}"
        assert packages["source"].requirement == f"source @ {url}"
        fork = packages["fork"]
        assert (fork.kind, fork.url) == (Kind.GIT, "ssh://git@example.invalid/team/fork.git")
        write_files(tmp_path, {"poetry.lock": text.replace(sha256(top), "0" * 64)})
        with pytest.raises(InputError, match=r"no file of top 1\.0 with a locked hash"):
            resolved("poetry.lock")
    with pytest.raises(InputError, match=r"-r poetry\.lock"):
        resolved("pyproject.toml")


POETRY_URL = """
[[package]]
name = "toy"
version = "1.0"
groups = ["main"]
markers = "python_version == '{python}'"
files = [{{file = "{name}", hash = "sha256:{sha256}"}}]
source = {{type = "url", url = "{url}"}}
"""


@pytest.mark.parametrize("poetry", [1, 2])
def test_poetry_has_a_url_of_one_package_for_each_python(tmp_path, public, resolved, poetry):
    text, choices, urls = "", [], {}
    for python in ("3.11", "3.12"):
        wheel = public.wheel("toy", tag=f"cp{python.replace('.', '')}-none-any")
        url = urls[python] = f"{public.url}toy/{wheel.name}"
        text += POETRY_URL.format(python=python, name=wheel.name, sha256=sha256(wheel), url=url)
        choices.append(f'{{ url = "{url}", python = "~{python}" }}')
    if poetry == 1:
        text = re.sub(r"(?m)^(groups|markers) = .*\n", "", text)
    text += '[metadata]\nlock-version = "2.1"'
    project = f"[tool.poetry.dependencies]\ntoy = [{', '.join(choices)}]"
    write_files(tmp_path, {"poetry.lock": text, "pyproject.toml": project})

    for python, url in urls.items():
        assert resolved("poetry.lock", python=python)["toy"].wheels[0].url == url


@pytest.mark.parametrize("algorithm", ["sha512", "md5"])
def test_a_lock_with_another_kind_of_hash_is_held_to_it(tmp_path, public, resolved, algorithm):
    wheel = public.wheel("toy")

    def lock(content, algorithm=algorithm):
        hashes = {algorithm: hashlib.new(algorithm.replace("crc", "md5"), content).hexdigest()}
        wheels = [{"url": f"{public.url}toy/{wheel.name}", "hashes": hashes}]
        packages = [{"name": "toy", "version": "1.0", "wheels": wheels}]
        document = {"lock-version": "1.0", "created-by": "test", "packages": packages}
        write_files(tmp_path, {"pylock.toml": tomlkit.dumps(document)})
        return resolved("pylock.toml")["toy"].wheels[0]

    assert lock(wheel.read_bytes()).sha256 == sha256(wheel)
    with pytest.raises(CheckError, match=f"does not have the {algorithm} hash"):
        lock(b"other bytes")
    with pytest.raises(InputError, match="has only crc hashes"):
        lock(b"", "crc")


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("uv.lock", "version = 2", "Upgrade wheelfactory"),
        ("uv.lock", "<<<<<<< HEAD", "not valid TOML"),
        ("uv.lock", "version = 1\n[[package]]\nname = 'a'", "uv cannot read"),
        ("uv.lock", "version = 1\nrequires-python = 'three'", "is not valid"),
        ("pylock.toml", "lock-version = '2.0'\ncreated-by = 'x'\npackages = []", "Upgrade"),
        ("pylock.dev.toml", "packages = 3", "is not valid"),
        ("poetry.lock", "[metadata]\nlock-version = '1.1'", "only 2 can be read"),
        ("Pipfile.lock", "{}", "a file of Pipenv"),
        ("pixi.toml", "[project]\nname = 'a'\n[pypi-dependencies]\nsix = '*'", "a file of pixi"),
        (
            "pyproject.toml",
            "[project]\nname = 'a'\n[tool.pixi.pypi-dependencies]\nsix = '*'",
            "pixi",
        ),
        ("environment.yml", "dependencies:\n  - pip:\n    - six", "a file of conda"),
    ],
)
def test_a_bad_lock_is_named(tmp_path, resolved, name, text, said):
    write_files(tmp_path, {name: text})
    with pytest.raises(InputError, match=said) as error:
        resolved(name, python=PYTHON)
    assert name in str(error.value)
