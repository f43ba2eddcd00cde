"""Requirements files and pyproject.toml, resolved by the real uv against toy indexes."""

import hashlib

import pytest

from tests.support.downstream import built, published, served
from tests.support.git import git, head, make_repo, write_files
from tests.support.packages import source_files, toy_index
from wheelfactory.environments.uv.frameworks import Impossible
from wheelfactory.environments.uv.guard import MetadataNeeded
from wheelfactory.errors import InputError
from wheelfactory.files import sha256
from wheelfactory.resolve.packages import Kind
from wheelfactory.resolve.query import Query, solve
from wheelfactory.spec.targets.target import Framework, Target

PYPROJECT = """
[project]
name = "App"
dynamic = ["version"]
dependencies = ["Fork>=1", "inner", "member[more]", "bounded", "top"]
optional-dependencies = {{ gpu = ["kernels"], all = ["app[gpu]"] }}
[dependency-groups]
lint = ["linter"]
dev = [{{ include-group = "lint" }}]
[tool.uv]
constraint-dependencies = ["bounded<2"]
override-dependencies = ["held==2.0"]
workspace.members = ["packages/*"]
[tool.uv.sources]
fork = {{ git = "{repo}", tag = "v1" }}
inner = {{ index = "private" }}
deep = {{ index = "private" }}
member = {{ workspace = true }}
[[tool.uv.index]]
name = "private"
url = "{private}"
explicit = true
"""
MEMBER = """
[project]
name = "member"
dynamic = ["version"]
dependencies = ["app"]
optional-dependencies.more = ["optional"]
"""


def test_pyproject_with_sources_never_gets_the_public_namesake(tmp_path, public, resolved):
    for name in ("fork", "inner", "deep", "member", "app", "bounded", "held"):
        public.wheel(name, "2.0")
    for name in ("bounded", "held", "kernels", "linter", "optional"):
        public.wheel(name)
    public.wheel("top", requires=["held<2", "deep"])
    repo = make_repo(tmp_path / "fork", source_files("fork"))
    git(repo, "tag", "v1")
    with toy_index(tmp_path / "private") as private:
        for name in ("inner", "deep", "kernels"):
            private.wheel(name, "0.5")
        text = PYPROJECT.format(repo=repo.as_uri(), private=private.url)
        write_files(tmp_path, {"pyproject.toml": text, "packages/m/pyproject.toml": MEMBER})
        packages = resolved("pyproject.toml", extras=["all"], groups=["dev"])
    assert {name: each.version for name, each in packages.items()} == {
        **dict.fromkeys(["fork", "bounded", "top", "kernels", "linter", "optional"], "1.0"),
        "inner": "0.5",
        "deep": "0.5",
        "held": "2.0",
        "member": "",
    }
    assert packages["fork"].commit == head(repo)
    assert packages["deep"].requirement.startswith(f"deep @ {private.url}deep/")
    assert packages["member"].editable and packages["top"].needs == ("deep", "held")


def test_a_pyproject_under_another_name_has_its_own_settings(tmp_path, public, resolved):
    public.wheel("toy", "1.0")
    public.wheel("toy", "2.0")
    text = "[project]\nname = 'app'\ndependencies = ['toy']\n"
    limit = "[tool.uv]\nconstraint-dependencies = ['toy<2']"
    write_files(tmp_path, {"pyproject.toml": text, "gpu.TOML": text + limit, "empty.toml": ""})
    assert resolved("gpu.TOML")["toy"].version == "1.0"
    with pytest.raises(InputError, match=r"has no \[project\] table"):
        resolved("empty.toml")


def test_hashes_choose_the_file_and_a_wrong_one_is_refused(tmp_path, public, resolved):
    wheel, sdist = public.wheel("toy"), public.sdist("toy")
    for file in (wheel, sdist):
        write_files(tmp_path, {"r.txt": f"toy==1.0 \\\n  --hash=sha256:{sha256(file).upper()}\n"})
        toy = resolved("r.txt")["toy"]
        assert [each.filename for each in (*toy.wheels, toy.sdist) if each] == [file.name]
    asked = len(public.asked)
    resolved("r.txt")
    assert len(public.asked) == asked  # Every line is pinned, so it is a lock.
    for text, said in [
        (f"toy==1.0 --hash=sha256:{'0' * 64}", "r.txt:1.*no hash of a file of toy"),
        ("toy==1.0 --hash=md5:abc", "no usable hash"),
        ("~nobody-at-all/toy", "r.txt:1.*does not exist"),
        (f"./{'x' * 300}", "r.txt:1.*does not exist"),
        ("--require-hashes\ntoy==1.0", "no hash of toy"),
    ]:
        write_files(tmp_path, {"r.txt": text})
        with pytest.raises(InputError, match=said):
            resolved("r.txt")


def test_a_sha512_hash_chooses_the_file_too(tmp_path, public, resolved):
    public.wheel("toy")
    sdist = public.sdist("toy")
    line = "toy==1.0 --hash=sha512:{}"
    write_files(tmp_path, {"r.txt": line.format(hashlib.sha512(sdist.read_bytes()).hexdigest())})
    assert [file.sha256 for file in resolved("r.txt")["toy"].files] == [sha256(sdist)]
    write_files(tmp_path, {"r.txt": line.format("0" * 128)})
    with pytest.raises(InputError, match="no hash of a file of toy"):
        resolved("r.txt")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--use-feature fast-deps", ["1.0", "1.0"]),
        ("--all-releases :all:", ["2.0rc1", "2.0rc1"]),
        ("--all-releases a", ["2.0rc1", "1.0"]),
        ("--all-releases=:all:\n--only-final a", ["1.0", "2.0rc1"]),
    ],
)
def test_pips_options_for_prereleases_are_obeyed(tmp_path, public, resolved, options, expected):
    for name in "ab":
        public.wheel(name, "1.0")
        public.wheel(name, "2.0rc1")
    write_files(tmp_path, {"r.txt": f"{options}\na\nb --config-settings fast=1"})
    assert [each.version for each in resolved("r.txt").values()] == expected


def test_the_lines_of_a_requirements_file_are_all_obeyed(tmp_path, public, resolved):
    for name, version in [("a", "1.0"), ("a", "2.0"), ("b", "9.0"), ("c", "1.0"), ("d", "1.0")]:
        public.wheel(name, version)
    public.wheel("c", "2.0rc1")
    public.sdist("c", "2.0rc1")
    with toy_index(tmp_path / "extra") as extra:
        extra.wheel("b")
        path = extra.wheel("file")
        lines = [f"--extra-index-url {extra.url}", "--pre", "--no-binary c", "-r sub/more.txt"]
        lines += ["b", "c", "-e ./own", str(path), "gone; os_name == 'nt'"]
        files = {"r.txt": "\n".join(lines), "sub/more.txt": "a\n-c limits.txt"}
        files |= {f"own/{k}": v for k, v in source_files("own", needs=["d"]).items()}
        write_files(tmp_path, {**files, "sub/limits.txt": "a<2\nunused==1"})
        packages = resolved("r.txt")
    assert {name: each.version for name, each in packages.items()} == {
        **dict.fromkeys(["a", "b", "d", "own", "file"], "1.0"),
        "c": "2.0rc1",
    }
    assert not packages["c"].wheels and packages["file"].kind is Kind.ARCHIVE


def test_uv_runs_no_code_and_passes_over_no_sdist(tmp_path, public, cache):
    public.wheel("toy", "1.0")
    public.sdist("toy", "2.0", static=False, prelude=f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(MetadataNeeded, match=r"toy==2\.0"):
        solve(Query(Target(python="3.12"), ["toy"]), cache)
    assert not (tmp_path / "ran").exists()


def test_the_framework_and_cuda_come_from_the_file(tmp_path, public, resolved, settings):
    for version in ("2.10.0", "2.11.0"):
        public.wheel("torch", version, requires=["nvidia-cuda-runtime==13.0.96"])
    public.wheel("nvidia-cuda-runtime", "13.0.96")
    write_files(tmp_path, {"open.txt": "torch", "old.txt": "torch==2.10.0"})

    def found(name, **target):
        resolved(name, **target)
        target = resolved.lock.target
        return target.framework("torch").version, target.cuda

    series = [Framework(name="torch", version="2.10")]
    assert found("open.txt") == ("2.11.0", "13.0")
    assert found("old.txt") == found("open.txt", frameworks=series) == ("2.10.0", "13.0")
    with pytest.raises(Impossible, match=r"has torch 2\.10\.0, not 2\.11"):
        found("old.txt", frameworks=[Framework(name="torch", version="2.11")])
    with toy_index(tmp_path / "torch/cu128") as mirror:
        mirror.wheel("torch", "2.11.0+cu128")
        object.__setattr__(settings, "torch_index", mirror.url)
        assert found("open.txt", cuda="12.8") == ("2.11.0+cu128", "12.8")
        with pytest.raises(Impossible, match=r"CUDA 13\.0, not CUDA 12\.8"):
            found("old.txt", cuda="12.8")


@pytest.mark.slow
def test_a_login_in_a_variable_is_used_and_kept_nowhere(tmp_path, public, resolved, monkeypatch):
    published(tmp_path / "private", built(tmp_path, cuda=None))
    with served(tmp_path / "private", "hunter2") as url:
        text = f"--extra-index-url {url.replace('://', '://ci:${TOKEN}@')}\ntoy==1.0"
        write_files(tmp_path, {"r.txt": text})
        with pytest.raises(InputError, match="Set TOKEN"):
            resolved("r.txt")
        monkeypatch.setenv("TOKEN", "hunter2")
        assert "hunter2" not in repr(resolved("r.txt")["toy"].wheels[0])
    kept = [path for path in (tmp_path / "cache/lookups").iterdir() if path.is_file()]
    assert kept and not any(b"hunter2" in path.read_bytes() for path in kept)


@pytest.mark.parametrize(
    ("tables", "said"),
    [
        ("[tool.uv.sources]\ntoy = { index = 'mine' }", "index 'mine', which is not declared"),
        ("[tool.uv.sources]\ntoy = { got = 'x' }", "unknown key"),
        ("[tool.uv.sources]\ntoy = { path = 'gone' }", "has no pyproject.toml"),
        ("[tool.uv.sources]\ntoy = { workspace = true }", "no member of the workspace is toy"),
        ("[tool.uv.sources]\ntoy = { index = 'a', marker = 'nonsense' }", "is not valid"),
        ("[tool.uv]\nconstraint-dependencies = ['a=1']", "is not a requirement"),
        ("", "cannot be met"),
    ],
)
def test_a_bad_pyproject_is_refused(tmp_path, public, resolved, tables, said):
    text = f"[project]\nname = 'app'\nversion = '1'\ndependencies = ['toy']\n{tables}"
    write_files(tmp_path, {"pyproject.toml": text})
    with pytest.raises(InputError, match=said):
        resolved("pyproject.toml")
