"""Labelled toy wheels on real indexes, and environments to install them into."""

import contextlib
import functools
import http.server
import os
import ssl
import subprocess
import sys
import threading

from tests.support.git import git, make_repo
from tests.support.publishing import publish
from tests.support.wheels import make_provenance, make_wheel
from wheelfactory.cache import Cache
from wheelfactory.files import digest
from wheelfactory.indexes import open_index
from wheelfactory.spec.builds.provenance import SourceRecord
from wheelfactory.spec.options import IndexOptions
from wheelfactory.spec.targets.label import DEFAULT_TEMPLATE, make_label
from wheelfactory.spec.targets.target import Framework, Target, host_machine
from wheelfactory.wheels.abi import stable_abi

PYTHON = f"3.{sys.version_info.minor}"
SLIM_IMAGE = "localhost/slim:bookworm"  # Python 3.11 and git, and no compiler.
PASSWORD = 'pass "word" 7c1e94d2'


def built(
    folder,
    name="toy",
    version="1.0",
    *,
    cuda="13.0",
    torch=None,
    jax=None,
    python=PYTHON,
    glibc="2_28",
    machine=None,
    archs=("80", "90"),
    commit="abc1234",
    day=0,
    label=DEFAULT_TEMPLATE,
    files=None,
    requires=(),
    patches=(),
    stable=False,
    tag=None,
    **fields,
):
    """A wheel that is named and described as `build` would have done it."""
    machine = machine or host_machine()
    frameworks = [Framework(name=k, version=v) for k, v in [("torch", torch), ("jax", jax)] if v]
    target = Target(
        python=python, machine=machine, cuda=cuda, frameworks=frameworks, archs=archs * bool(cuda)
    )
    source = SourceRecord(
        kind="git",
        location=f"https://example.invalid/{name}.git",
        commit=commit.ljust(40, "0"),
        commit_time=1768383000 + day * 86400,
        patches=patches,
    )
    inputs = digest([cuda, torch, jax, archs, commit, str(patches), str(fields)])
    made = make_label(
        label,
        target,
        inputs,
        commit=source.commit,
        commit_time=source.commit_time,
        revision=fields.get("revision", 0),
    )
    provenance = make_provenance(
        name, digest=inputs, label_template=label, source=source, target=target, **fields
    )
    tag = tag or f"{target.interpreter_tag}-{target.python_tag}"
    pins = [stable_abi.requirement(each) if stable else each.requirement for each in frameworks]
    return make_wheel(
        folder,
        name,
        f"{version}+{made.local}".rstrip("+"),
        files or {f"{name.replace('-', '_')}/__init__.py": f"INPUTS = {inputs!r}\n"},
        provenance=provenance,
        tag=f"{tag}-manylinux_{glibc}_{machine}",
        build_tag=made.build_tag,
        metadata="Provides-Extra: more\n",
        requires=[*requires, *pins],
    )


def version_of(wheel):
    return wheel.name.split("-")[1]


def published(folder, *wheels):
    """The static index in `folder`, with these wheels added."""
    index = open_index(str(folder), IndexOptions())
    results = publish(list(wheels), index, Cache(folder.parent / "publisher-cache"))
    assert not [result.error for result in results if result.error]
    return index


def toy_torch(folder, version="2.11.0", cuda="13.0"):
    files = {"torch/__init__.py": "", "torch/version.py": f"cuda = {cuda!r}\n"}
    return make_wheel(folder, "torch", version, files, verified=False)


def sh(*argv, code=0, env=None, cwd=None):
    done = subprocess.run(
        list(map(str, argv)),
        env={**os.environ, **(env or {})},
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done


def make_venv(folder, *wheels):
    sh("uv", "venv", "--no-project", "--python", sys.executable, folder)
    if wheels:
        sh("uv", "pip", "install", "--python", folder, "--no-index", "--no-deps", *wheels)
    return folder


def installed(venv):
    listed = sh("uv", "pip", "list", "--format=freeze", "--python", venv).stdout
    return dict(line.split("==") for line in listed.split())


def plain_index(folder, *wheels):
    """Simple pages with no provenance and no hashes, as the barest registry has them."""
    for wheel in wheels:
        project = folder / "simple" / wheel.name.split("-")[0].replace("_", "-")
        project.mkdir(parents=True, exist_ok=True)
        (project / wheel.name).write_bytes(wheel.read_bytes())
    return folder


def public_only(url):
    """The variables that put `url` in the place of the public index, for pip and uv."""
    return {
        "PIP_INDEX_URL": url,
        "UV_INDEX_URL": url,
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_FIND_LINKS": "",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    }


@contextlib.contextmanager
def web_server(folder, tls=None):
    """Yields the folder's URL, and the paths that were asked for. `tls`: a certificate and key."""
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

        def end_headers(self):
            # Ports are reused, and uv would take an earlier test's page from its cache.
            self.send_header("Cache-Control", "no-cache")
            super().end_headers()

    folder.mkdir(parents=True, exist_ok=True)
    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}/", asked
        server.shutdown()


@contextlib.contextmanager
def served(folder, password=None):
    """`wheelfactory serve`. Yields the simple URL. The login's user is `ci`."""
    argv = [sys.executable, "-m", "wheelfactory", "serve", folder, "--port=0"]
    with subprocess.Popen(
        argv + ["--user=ci"] * bool(password),
        env={**os.environ, "WHEELFACTORY_SERVE_PASSWORD": password or ""},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


BACKEND = """
import tomllib, zipfile
def build_wheel(folder, config_settings=None, metadata_directory=None):
    project = tomllib.load(open("pyproject.toml", "rb"))["project"]
    name, info = project["name"], project["name"] + "-1.0.dist-info/"
    extras = project["optional-dependencies"]
    needs = project["dependencies"] + [f"{n} ; extra == '{e}'" for e in extras for n in extras[e]]
    head = [f"Name: {name}", "Version: 1.0", *(f"Provides-Extra: {e}" for e in extras)]
    lines = ["Metadata-Version: 2.1", *head, *(f"Requires-Dist: {n}" for n in needs), ""]
    with zipfile.ZipFile(f"{folder}/{name}-1.0-py3-none-any.whl", "w") as wheel:
        wheel.write(name + ".py")
        wheel.writestr(info + "METADATA", "\\n".join(lines))
        wheel.writestr(info + "WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr(info + "RECORD", "")
    return f"{name}-1.0-py3-none-any.whl"
build_editable = build_wheel
"""


def project_files(name, code, needs=(), extra=()):
    """A project that builds with no download. Its one extra is `more`."""
    pyproject = f"""
        [build-system]
        requires = []
        build-backend = "backend"
        backend-path = ["."]
        [project]
        name = "{name}"
        version = "1.0"
        dependencies = {list(needs)}
        optional-dependencies.more = {list(extra)}
    """
    return {"pyproject.toml": pyproject, "backend.py": BACKEND, f"{name}.py": code}


def git_package(folder, name, code, **more):
    """A repository that a plain web server can offer at FOLDER/.git."""
    repo = make_repo(folder, project_files(name, code, **more))
    git(repo, "update-server-info")
    return repo
