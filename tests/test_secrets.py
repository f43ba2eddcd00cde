"""A token in a URL or a variable reaches its server, and no file, name or message."""

import contextlib
import functools
import http.server
import json
import logging
import threading
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.downstream import PYTHON, installed, make_venv, public_only, sh
from tests.support.git import make_repo, write_files
from tests.support.packages import make_sdist, source_files, toy_index
from tests.support.projects import built, write_recipe
from tests.support.wheels import make_wheel
from wheelfactory import network, urls
from wheelfactory.compiler.serving.store import TeamServer
from wheelfactory.credentials import holds_credential
from wheelfactory.environments.uv.installer import Installer
from wheelfactory.errors import InputError
from wheelfactory.spec.targets.target import Target

SECRET = "s3cr3t7c1e94d2"
SIGNED = f"X-Amz-Credential=AKIA{SECRET}%2Fs3&X-Amz-Date=20270101&X-Amz-Signature={SECRET}"


@pytest.fixture
def private(tmp_path_factory, monkeypatch):
    """A server that wants the secret in the URL, and a toy index in the place of the public one."""
    folder = tmp_path_factory.mktemp("private")

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            if SECRET not in self.path:
                return self.send_error(403)
            self.path = self.path.removeprefix(f"/{SECRET}")
            return super().send_head()

        def log_message(self, *_):
            pass

    urls.forget_logins()
    handler = functools.partial(Handler, directory=folder)
    with (
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server,
        toy_index(tmp_path_factory.mktemp("public")) as public,
    ):
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        public.add_build_tools()
        for name, value in public_only(public.url).items():
            monkeypatch.setenv(name, value)
        monkeypatch.delenv("UV_CACHE_DIR")  # So that uv's cache is among the files searched.
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("user-cache")))
        url = f"http://127.0.0.1:{server.server_port}"
        wheel = make_wheel(
            folder, "helper", "1.0", {"helper.py": "VERSION = '1.0'"}, verified=False
        )
        sdist = make_sdist(folder, "toy", static=False)
        yield SimpleNamespace(
            url=url, folder=folder, wheel=f"{url}/{wheel.name}", sdist=f"{url}/{sdist.name}"
        )
        server.shutdown()
    urls.forget_logins()


def assert_kept(folder, *outputs):
    """The secret is in no output, and in no name, file or wheel under the folder."""
    assert not [each for each in outputs if SECRET in str(each)]
    for path in folder.rglob("*"):
        assert SECRET not in path.name
        if path.is_file() and not path.is_symlink():
            assert SECRET.encode() not in path.read_bytes(), path
        if path.suffix == ".whl" and path.is_file():
            with zipfile.ZipFile(path) as wheel:
                assert not [n for n in wheel.namelist() if SECRET.encode() in wheel.read(n)], path


def said(done):
    return done.stdout + done.stderr


@pytest.mark.parametrize(
    ("query", "public"),
    [
        (f"?token={SECRET}", ""),
        (f"?ref=v1&private_token={SECRET}#sha256=00", "?ref=v1#sha256=00"),
        (f"?apiKey={SECRET}&auth={SECRET}&access-token={SECRET}&jwt={SECRET}", ""),
        (f"?{SIGNED}&versionId=3", "?versionId=3"),
        (f"?sv=2024&se=2027-01-01T00%3A00Z&sp=r&sig={SECRET}%3D", ""),
        (f"?Expires=1&Signature={SECRET}&Key-Pair-Id=K", ""),
        ("?expires=1&monkey=2&key=wheels/toy.whl&token=${TOKEN}", None),
    ],
)
def test_a_querys_secrets_come_out_and_go_back(query, public):
    urls.forget_logins()
    address = "https://host.invalid/a+b.whl"
    left = address + (query if public is None else public)
    assert urls.redact(f"cannot read `{address}{query}`: no") == f"cannot read `{left}`: no"
    assert urls.take_login(f"x @ {address}{query} ; os_name") == f"x @ {left} ; os_name"
    assert urls.with_url_secrets(left) == address + query
    assert not urls.needs_url_secrets(left.replace("host.", "other."))
    assert not urls.needs_url_secrets("https://host.invalid/another.whl")
    urls.forget_logins()


def test_a_repositorys_ref_is_no_part_of_a_token():
    public = urls.redact(f"git+https://host.invalid/r?token={SECRET}@v1#subdirectory=a")
    assert public == "git+https://host.invalid/r@v1#subdirectory=a"


@pytest.mark.slow
def test_the_token_of_a_build_requirement_and_of_a_source(cli, tmp_path, private):
    # The package copies into its wheel all that the installer has recorded of its requirements.
    code = """import glob, site
CODE = "#" + repr([open(f).read() for f in glob.glob(site.getsitepackages()[0] + "/*/*.json")])"""
    make_sdist(private.folder, "toy", prelude=f"{code}\nimport helper")
    words = [f"{private.sdist}?private_token={SECRET}", "--with"]
    first = cli("build", *words, f"helper @ {private.wheel}?token={SECRET}", "--publish", "-v")
    [wheel] = tmp_path.glob("index/files/**/*.whl")
    assert b"file://" in zipfile.ZipFile(wheel).read("toy/__init__.py")
    assert [path.name for path in tmp_path.glob("wheelhouse/badges/*")] == ["toy-1.0.tar.gz.svg"]

    [again] = built(cli, *words, f"helper @ {private.wheel}?{SIGNED}")
    assert (again["status"], Path(again["wheel"]).name) == ("in wheelhouse", wheel.name)
    jobs = cli(
        "plan", *words, f"helper @ {private.wheel}?{SIGNED}", "--revision=1", "--format=github"
    )
    again_with = {"WHEELFACTORY_WITH": f"helper @ {private.wheel}?token={SECRET}"}
    rebuilt = cli("rebuild", wheel, env=again_with)
    assert_kept(tmp_path, said(first), again, said(jobs), said(rebuilt))


@pytest.mark.slow
def test_the_token_of_a_projects_build_requirement(cli, tmp_path, tmp_path_factory, private):
    path = tmp_path_factory.mktemp("project") / "pyproject.toml"
    path.write_text(f"""
        project = {{name = "app", version = "0", dependencies = ["toy"]}}
        [tool.uv]
        sources.toy.url = "{private.sdist}?token={SECRET}"
        extra-build-dependencies.toy = ["helper @ {private.wheel}?token={SECRET}"]
    """)
    done = cli("build", "-r", path, "--publish", "-v")
    assert list(tmp_path.glob("index/files/toy/*/*.whl"))
    assert_kept(tmp_path, said(done))


@pytest.mark.slow
@pytest.mark.parametrize(
    "form",
    ["{url}/{file}?token=${{TOKEN}}", "{url}/{file}?t=${{TOKEN}}", "{url}/${{TOKEN}}/{file}"],
)
def test_a_variable_in_a_projects_url(cli, tmp_path, private, monkeypatch, form):
    wheel, sdist = (
        form.format(url=private.url, file=url.rpartition("/")[2])
        for url in (private.wheel, private.sdist)
    )
    write_files(tmp_path, {"requirements.txt": f"helper @ {wheel}\ntoy @ {sdist}\n"})
    project = ["-r", "requirements.txt", "-v"]
    assert "Set TOKEN" in cli("pin", *project, code=2).stderr
    monkeypatch.setenv("TOKEN", SECRET)
    venv = make_venv(tmp_path / "venv")
    image = ["--no-build", "--device=cpu", f"--python={PYTHON}", "--base-image=localhost/none:1"]
    runs = [
        cli("build", *project, "--publish"),
        cli("pin", *project, "-o", "pins.txt"),
        cli("pin", *project, "-o", "pylock.toml"),
        cli("pin", *project, "--format=uv"),
        cli("install", *project, "--match", venv),
        cli("copy", *project, "--public", "--from=index", "--to=./mirror"),
        cli("image", *project, *image),
        sh("bash", tmp_path / "image/setup.sh"),
    ]
    assert installed(venv).keys() == installed(tmp_path / "image/venv").keys() == {"helper", "toy"}
    assert_kept(tmp_path, *map(said, runs))

    stock = make_venv(tmp_path / "stock")
    sh("uv", "pip", "install", "--python", stock, "-r", tmp_path / "pins.txt")
    assert installed(stock) == installed(venv)


@pytest.mark.parametrize("name", ["requirements.txt", "pyproject.toml"])
@pytest.mark.slow
def test_a_signed_url_in_a_projects_file(cli, tmp_path, tmp_path_factory, private, name):
    line = f"helper @ {private.wheel}?{SIGNED}"
    table = f'project = {{name = "app", version = "0", dependencies = ["{line}"]}}'
    path = tmp_path_factory.mktemp("project") / name
    path.write_text(line if name.endswith(".txt") else table)
    venv = make_venv(tmp_path / "venv")
    pinned = cli("pin", "-r", path)
    assert f"helper @ {private.wheel} " in pinned.stdout and "is left out" in pinned.stderr
    done = cli("install", "-r", path, "--match", venv)
    assert installed(venv) == {"helper": "1.0"}
    assert_kept(tmp_path, said(pinned), said(done))


@pytest.mark.slow
def test_a_token_that_a_derived_image_adds_stays_out_of_it(cli, tmp_path, private):
    write_files(tmp_path, {"requirements.txt": "packaging"})
    cli(
        "image", "--no-build", "--device=cpu", f"--python={PYTHON}", "--base-image=localhost/none:1"
    )
    added = f"helper @ {private.wheel}?token=${{TOKEN}}"
    write_files(tmp_path, {"image/requirements.d/more.txt": added})
    done = sh("bash", tmp_path / "image/setup.sh", env={"TOKEN": SECRET})
    assert "helper" in installed(tmp_path / "image/venv")
    assert_kept(tmp_path, said(done))


def test_a_file_that_lacks_its_stated_hash_is_refused(private, cache):
    line = f"helper @ {private.wheel}?token={SECRET}#sha256={'0' * 64}"
    with pytest.raises(InputError, match="has sha256"):
        Installer(Target(python=PYTHON), cache).lock([line])


def test_a_package_cannot_ask_for_the_users_variable(private, cache, monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    installer, line = (
        Installer(Target(python=PYTHON), cache),
        f"helper @ {private.wheel}?a=${{TOKEN}}",
    )
    with pytest.raises(InputError, match="would send"):
        installer.lock([line])
    assert installer.lock([urls.take_login(line)]) == (line,)  # As --with takes it.


def test_a_servers_token_serves_its_files_and_is_not_logged(private, caplog):
    caplog.set_level(logging.INFO)
    write_files(private.folder, {"cache/ab/cdef": "object"})
    with contextlib.closing(TeamServer(f"{private.url}/cache?token={SECRET}", print)) as server:
        assert server.get("abcdef") == b"object"
    assert network.get(private.wheel).status_code == 403
    assert "cache/ab/cdef" in caplog.text and SECRET not in caplog.text


def test_settings_and_errors_show_no_token(cli, tmp_path, private):
    url = f"{private.url}/absent?token={SECRET}"
    variables = {"WHEELFACTORY_TORCH_INDEX": url, "WHEELFACTORY_CACHE_REMOTE": url}
    source = f"{private.url}/absent.tar.gz?token={SECRET}"
    runs = [
        cli("build", source, "--patch", f"{url}#fix", "-v", "--json", env=variables, code=1),
        cli("publish", "--env", f"API_TOKEN={SECRET}", code=2),
        cli("plan", "toy", "--env", f"API_TOKEN:{SECRET}", code=2),
    ]
    assert "torch-index" in runs[0].stderr and "404" in runs[0].stderr
    assert_kept(tmp_path, *map(said, runs))


@pytest.mark.parametrize(
    "variable",
    [
        *("API_TOKEN=abc", "hf_token=abc", "PGPASSWORD=123456", "AWS_SECRET_ACCESS_KEY=abc"),
        *("WANDB_API_KEY=abc", "CLIENT_SECRET=abc", "GITHUB_PAT=ghp_0123456789abcdef"),
        *("HF_TOKEN_READ=hf_0123456789abcdef", "CMAKE_ARGS=-DA=1 -DAPI_TOKEN:STRING=abc"),
        "HEADER=Authorization: Bearer 0123456789abcdef",
    ],
)
def test_a_credential_is_known_by_its_name(variable):
    assert holds_credential(*variable.split("=", 1))


@pytest.mark.parametrize(
    "variable",
    [
        *("MAX_TOKENS=4096", "USE_TOKENIZER=1", "TOKENIZERS_PARALLELISM=false", "USE_TOKEN=1"),
        *("EOS_TOKEN=50256", "TOKEN_LIMIT=4096", "CACHE_KEY=nightly", "LLVM_PASS=inline"),
        *("KEY_DIM=128", "API_TOKEN=", "CMAKE_ARGS=-DUSE_AUTH=ON -DMAX_TOKEN=512"),
    ],
)
def test_an_ordinary_variable_is_no_credential(variable):
    assert not holds_credential(*variable.split("=", 1))


@pytest.mark.slow
@pytest.mark.parametrize("place", ["flag", "file", "include", "recipe"])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("API_TOKEN", SECRET),
        ("MIRROR", f"https://me:{SECRET}@host.invalid/"),
        ("MIRROR", f"https://host.invalid/?token={SECRET}"),
    ],
)
def test_a_secret_variable_is_refused(cli, tmp_path, tmp_path_factory, place, name, value):
    project = tmp_path_factory.mktemp("project")
    table = f'env.{name} = "{value}"\n'
    repo = make_repo(project / "source", source_files("toy"))
    write_recipe(project, repo, f"uses-cuda = false\n{table if place == 'recipe' else ''}")
    texts = {
        "file": f'packages = "toy"\n{table}',
        "include": f'[[include]]\npackages = "toy"\n{table}',
    }
    write_files(project, {"wheelfactory.toml": texts.get(place, 'packages = "toy"')})
    words = ["--config", project / "wheelfactory.toml", "--out", tmp_path, "-v"]
    flags = ["--env", f"{name}={value}"] if place == "flag" else []
    done = cli("build", *words, *flags, code=2)
    assert f"{name} in" in done.stderr and "needs no secret" in done.stderr
    assert_kept(tmp_path, said(done), said(cli("recipes", *words)))


def test_ordinary_variables_are_planned(cli, tmp_path):
    make_repo(tmp_path / "toy", source_files("toy"))
    done = cli("plan", "./toy", "--env=MAX_TOKENS=4096", "--env=USE_TOKENIZER=1", "--format=json")
    assert json.loads(done.stdout)["builds"][0]["status"] == "to build"


def test_a_source_that_holds_the_signing_key_is_refused(cli, tmp_path):
    write_files(tmp_path / "toy", {**source_files("toy"), "keys/release.pem": SECRET})
    signing = {"WHEELFACTORY_SIGN": "toy/keys/release.pem"}
    assert "Move it out of" in cli("plan", "./toy", env=signing, code=2).stderr
    (tmp_path / "toy/keys").rename(tmp_path / "keys")
    make_repo(tmp_path / "toy", {".gitignore": "keys\n"})
    (tmp_path / "keys").rename(tmp_path / "toy/keys")  # An ignored file is in no commit.
    cli("plan", "./toy", env=signing)
