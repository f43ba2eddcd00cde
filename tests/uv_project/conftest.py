"""Toy uv projects, a toy public index, and stock uv to judge what `lock` wrote."""

import re
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.conftest import DOWNLOADS
from tests.support.downstream import PYTHON, public_only, sh
from tests.support.git import git, make_repo, write_files
from tests.support.packages import source_files, toy_index
from wheelfactory import api

# A sandbox has none of our variables, so this records each run of a backend outside one.
TELLTALE = "open(os.environ.get('BACKENDS_RUN', os.devnull), 'a').write(NAME + ' ')"
DYNAMIC = {"static": False, "prelude": TELLTALE}
HEAD = f'[project]\nname = "app"\nversion = "1"\nrequires-python = ">={PYTHON}"\n'


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    """`plain` has a wheel and needs `base`, which like `ext` and `kernels` has only an sdist."""
    root = tmp_path_factory.mktemp("uv-world")
    (root / "cache").mkdir()
    DOWNLOADS.mkdir(parents=True, exist_ok=True)
    (root / "cache/toolchains").symlink_to(DOWNLOADS)
    with toy_index(root / "public") as public:
        public.add_build_tools()
        public.wheel("plain", requires=["base"])
        public.wheel("other")
        public.wheel("fork", "9.0")  # A stranger's package of that name.
        public.wheel("model", requires=["kernels"])
        for version in ("2.11.0", "2.12.0"):
            public.wheel("torch", version, {"torch/__init__.py": f"VERSION = {version!r}"})
        public.sdist("base", **DYNAMIC)
        public.sdist("ext", needs=["other; sys_platform == 'darwin'"], **DYNAMIC)
        public.sdist("ext", "2.0", **DYNAMIC)
        public.sdist("kernels", built_with=["torch"], needs=["torch"], **DYNAMIC)

        def repo(name, **more):
            folder = root / "public" / f"{name}-{len(list((root / 'public').iterdir()))}"
            git(make_repo(folder, source_files(name, **{**DYNAMIC, **more})), "update-server-info")
            return folder, public.url.replace("simple/", f"{folder.name}/.git")

        yield SimpleNamespace(root=root, public=public, repo=repo)


@dataclass
class App:
    folder: Path
    settings: dict

    def create(self, pyproject, **more):
        write_files(self.folder, {"pyproject.toml": pyproject, **more})
        self.uv("lock")
        self.backends_run()
        return self.texts()

    def texts(self):
        return {name: (self.folder / name).read_text() for name in ("pyproject.toml", "uv.lock")}

    def edit(self, old, new, name="pyproject.toml"):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def build(self, **keywords):
        results = api.build(requirements="uv.lock", **self.settings, **keywords)
        assert not [each.reason for each in results if each.exit_code]
        if wheels := [each.wheel for each in results if each.status == "built"]:
            sign = {key: keywords[key] for key in keywords.keys() & {"sign"}}
            assert api.publish(*wheels, **self.settings, **sign).ok
        return {e.build.distribution: e.status for e in results if e.build}

    def lock(self, **keywords):
        result = api.lock(**self.settings, **keywords)
        assert not self.backends_run()
        return result

    def uv(self, *words, **options):
        """Stock uv, with a cache as empty as a colleague's."""
        return sh(
            "uv", *words, "--no-cache", "--python", sys.executable, cwd=self.folder, **options
        )

    def taken(self, *flags):
        """What `uv sync` would install: each package's version, with `+` for a label of ours."""
        said = self.uv("sync", "--locked", "--dry-run", *flags).stderr
        found = re.findall(r"(?m)^ \+ ([\w-]+)(?:==| @ )(\S+)", said)
        return {name: re.sub(r"\+.*x[0-9a-f]{6}$", "+", version) for name, version in found}

    def locked(self):
        packages = tomllib.loads(self.texts()["uv.lock"])["package"]
        return {(each["name"], each.get("version"), str(each["source"])) for each in packages}

    def backends_run(self):
        """The backends that ran outside a sandbox since this was last asked."""
        log = self.folder.parent / "backends-run"
        names = log.read_text().split() if log.exists() else []
        log.unlink(missing_ok=True)
        return names


@pytest.fixture
def app(world, tmp_path, monkeypatch):
    for name, value in public_only(world.public.url).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("BACKENDS_RUN", str(tmp_path / "backends-run"))
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    (tmp_path / "app").mkdir()
    monkeypatch.chdir(tmp_path / "app")
    settings = {"cache_dir": world.root / "cache", "builder": "local"}
    return App(tmp_path / "app", {**settings, "out": tmp_path / "out", "to": tmp_path / "index"})
