"""Kernels that a package would compile at first use are compiled ahead, for a GPU target."""

import http.server
import re
import threading
from random import randbytes

import pytest

from tests.support.downstream import PYTHON, installed, make_venv
from tests.support.git import write_files
from tests.support.wheels import make_wheel
from tests.uv_project.conftest import HEAD
from wheelfactory import api
from wheelfactory.errors import NothingFitsError
from wheelfactory.resolve.packages import File
from wheelfactory.resolve.public_wheels import opened

pytestmark = pytest.mark.slow

GPU = "nvidia-cuda-runtime"
RECIPES = {
    "recipes/splats/recipe.toml": 'sdist = "splats"\nprecompiles = "splats>=1"\nuses-cuda = false',
    "recipes/serve/recipe.toml": """
        sdist = "serve"
        distribution = "cubins"
        precompiles = "serve"
        uses-cuda = false
        env = { PART = "cubins" }
    """,
    "wheelfactory.toml": "",
}
# One source gives either wheel.
AS_KERNELS = "if 'PART' in os.environ: NAME, NEEDS = os.environ['PART'], ['serve==1.0']"


@pytest.fixture(scope="module", autouse=True)
def packages(world):
    public = world.public
    public.wheel(GPU, "13.0.96")
    public.wheel("triton")
    public.wheel("loose", files={"loose/a.cu": "", "loose/b.cu": ""})
    for version in ("0.9", "1.0"):
        public.wheel("splats", version, {"splats/__init__.py": "", "splats/a.cu": ""})
        public.sdist("splats", version)
    public.wheel("serve", requires=["other>=1"])
    public.sdist("serve", needs=["other>=1"], prelude=AS_KERNELS, static=False)


def plan(app, *requirements, settings=""):
    write_files(app.folder, {**RECIPES, "in.txt": "\n".join(requirements)})
    write_files(app.folder, {"wheelfactory.toml": settings})
    return {row.distribution: row for row in api.plan(requirements="in.txt", **app.settings)}


def test_a_plan_says_what_compiles_when_it_runs(app, cli):
    rows = plan(app, GPU, "triton", "loose", "other")
    assert "needs a C compiler" in rows["triton"].first_use
    assert "2 .cu files and no binary" in rows["loose"].first_use
    assert not rows["other"].first_use
    said = cli("plan", "-r", "in.txt", cwd=app.folder).stdout
    assert re.search(r"At first use:\n  loose may compile.*\n  triton compiles", said)
    assert not any(row.first_use for row in plan(app, "triton", "loose").values())


@pytest.mark.parametrize(
    ("requirements", "settings", "statuses"),
    [
        ([GPU, "splats", "serve"], "", {"splats": "to build", "cubins": "to build"}),
        (["splats", "serve"], "", {}),
        ([GPU, "splats==0.9"], "", {}),
        ([GPU, "splats"], "[package.splats]\nbuild = false", {}),
        ([GPU, "serve"], "[package.serve]\nbuild = false", {}),
        ([GPU, "serve"], "[package.cubins]\nbuild = false", {}),
    ],
)
def test_which_kernels_are_compiled_ahead(app, requirements, settings, statuses):
    rows = plan(app, *requirements, settings=settings)
    assert {name: row.status for name, row in rows.items() if row.status != "public"} == statuses


def test_a_project_installs_the_kernels_with_the_rest(app, tmp_path):
    plan(app, GPU, "splats", "serve")
    project = {"requirements": "in.txt", **app.settings}
    with pytest.raises(NothingFitsError, match="serve would compile these kernels at first use"):
        api.pin(**project)
    venv = make_venv(tmp_path / "venv")
    api.install(match=venv, build_missing=True, **project)
    versions = installed(venv)
    assert versions["serve"] == "1.0"
    assert versions["splats"].startswith("1.0+") and versions["cubins"].startswith("1.0+")


def test_uv_installs_the_kernels_wherever_it_installs_their_package(app):
    extras = f'dependencies = ["{GPU}", "splats"]\noptional-dependencies.serving = ["serve"]\n'
    before = app.create(HEAD + extras, **RECIPES)
    on_mac = app.taken("--extra=serving", "--python-platform", "macos")
    assert app.build(extra="serving", python=PYTHON) == {"splats": "built", "cubins": "built"}
    app.lock(extra="serving")

    assert app.taken() == {GPU: "13.0.96", "splats": "1.0+"}
    assert app.taken("--extra=serving")["cubins"] == "1.0+"
    assert app.taken("--extra=serving", "--python-platform", "macos") == on_mac
    assert "other>=1" in app.texts()["pyproject.toml"]
    assert not app.lock(check=True).changed
    assert set(app.build(extra="serving").values()) == {"in wheelhouse"}
    app.lock(undo=True)
    assert app.texts() == before


def test_a_wheel_is_read_by_ranges(tmp_path):
    members = {f"toy/{number:040}.py": "" for number in range(2000)}
    content = make_wheel(tmp_path, files={"toy/big": randbytes(2**21), **members}).read_bytes()
    sent = []

    class Ranges(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            start = int(first) if first else len(content) - int(last)
            sent.append(part := content[start : int(last) + 1 if first else None])
            self.send_response(206)
            self.send_header(
                "Content-Range", f"bytes {start}-{start + len(part) - 1}/{len(content)}"
            )
            self.end_headers()
            self.wfile.write(part)

    with http.server.HTTPServer(("127.0.0.1", 0), Ranges) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        with opened(File.at(f"http://127.0.0.1:{server.server_port}/toy.whl")) as archive:
            assert set(members) < set(archive.namelist())
            assert b"Name: toy" in archive.read("toy-1.0.dist-info/METADATA")
        server.shutdown()
    assert sum(map(len, sent)) < len(content) / 4
