"""A toy public index, with wheels and with sdists whose backend needs no download."""

import contextlib
import importlib.metadata
import io
import tarfile
from types import SimpleNamespace

from tests.support.downstream import web_server
from tests.support.wheels import make_wheel
from wheelfactory.files import sha256

BACKEND = """
import base64, hashlib, importlib, os, zipfile
from facts import BUILT_WITH, CODE, NAME, NEEDS, PRELUDE, VERSION
exec(PRELUDE)
INFO = f"{NAME}-{VERSION}.dist-info"
HEAD = ["Metadata-Version: 2.1", f"Name: {NAME}", f"Version: {VERSION}"]
METADATA = "\\n".join([*HEAD, *(f"Requires-Dist: {each}" for each in NEEDS), ""])

def prepare_metadata_for_build_wheel(folder, config_settings=None):
    os.makedirs(f"{folder}/{INFO}")
    with open(f"{folder}/{INFO}/METADATA", "w") as file:
        file.write(METADATA)
    return INFO

def build_wheel(folder, config_settings=None, metadata_directory=None):
    seen = {name: importlib.import_module(name).VERSION for name in BUILT_WITH}
    files = {
        f"{NAME}/__init__.py": f"VERSION = {VERSION!r}\\nBUILT_WITH = {seen!r}\\n{CODE}\\n",
        f"{INFO}/METADATA": METADATA,
        f"{INFO}/WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n",
    }
    record = ""
    for name, text in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode()
        record += f"{name},sha256={digest.rstrip('=')},{len(text)}\\n"
    files[f"{INFO}/RECORD"] = f"{record}{INFO}/RECORD,,\\n"
    with zipfile.ZipFile(f"{folder}/{NAME}-{VERSION}-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return f"{NAME}-{VERSION}-py3-none-any.whl"
"""


def source_files(name, version="1.0", needs=(), built_with=(), code="", prelude="", static=True):
    """Unless `static`, only the backend tells what it needs. It runs `prelude` when imported."""
    pyproject = f"""
        [build-system]
        requires = {list(built_with)}
        build-backend = "backend"
        backend-path = ["."]
        [project]
        name = "{name}"
        version = "{version}"
        {f"dependencies = {list(needs)}" if static else 'dynamic = ["dependencies"]'}
    """
    facts = {"NAME": name, "VERSION": version, "NEEDS": list(needs), "CODE": code}
    facts |= {"BUILT_WITH": list(built_with), "PRELUDE": prelude}
    text = "".join(f"{key} = {value!r}\n" for key, value in facts.items())
    return {"pyproject.toml": pyproject, "backend.py": BACKEND, "facts.py": text}


def make_sdist(folder, name, version="1.0", recorded=(), **more):
    """`recorded` are the requirements in its PKG-INFO, which is too old to be relied on."""
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Dist: {each}" for each in recorded]
    members = {**source_files(name, version, **more), "PKG-INFO": "\n".join([*lines, ""])}
    path = folder / f"{name}-{version}.tar.gz"
    folder.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz") as archive:
        for member, text in members.items():
            info = tarfile.TarInfo(f"{name}-{version}/{member}")
            info.size = len(text.encode())
            archive.addfile(info, io.BytesIO(text.encode()))
    return path


@contextlib.contextmanager
def toy_index(folder):
    """An index whose pages list hashes. `wheel` and `sdist` add a file to it."""

    def listed(path):
        files = sorted(each for each in path.parent.iterdir() if each.name != "index.html")
        links = [f'<a href="{f.name}#sha256={sha256(f)}">{f.name}</a>' for f in files]
        (path.parent / "index.html").write_text("\n".join(links))
        return path

    def wheel(name, *args, **more):
        return listed(make_wheel(folder / "simple" / name, name, *args, verified=False, **more))

    def sdist(name, *args, **more):
        return listed(make_sdist(folder / "simple" / name, name, *args, **more))

    def add_build_tools():
        """Every build needs these. They are packed again from this environment."""
        for name in ("build", "packaging", "pyproject-hooks"):
            own = importlib.metadata.distribution(name)
            code = {str(f): f.read_binary() for f in own.files if f.suffix == ".py"}
            wheel(name, own.version, code, requires=own.requires or ())

    with web_server(folder) as (url, asked):
        adders = {"wheel": wheel, "sdist": sdist, "add_build_tools": add_build_tools}
        yield SimpleNamespace(url=f"{url}simple/", asked=asked, **adders)
