"""The folder that `image --no-build` writes, with setup.sh run on this machine."""

import sys
from types import SimpleNamespace

import pytest

from tests.support.downstream import (
    PYTHON,
    built,
    git_package,
    installed,
    make_venv,
    plain_index,
    project_files,
    public_only,
    published,
    sh,
    version_of,
    web_server,
)
from tests.support.git import commit, git, head, write_files
from tests.support.wheels import make_wheel
from wheelfactory.spec.provenance import Expectations

pytestmark = pytest.mark.slow
BASE = "example.invalid/base:1"
IMAGES = f'[images]\n"{BASE}" = "sha256:{"0" * 64}"\n'
JAX = ["jax-cuda13-plugin ; extra == 'cuda13'", "libtpu ; extra == 'tpu'"]


@pytest.fixture
def site(tmp_path, cli):
    """One web server for a public index, our index and git, and a project to write a folder in."""
    www, project, wheels = tmp_path / "www", tmp_path / "project", tmp_path / "wheels"
    public = [make_wheel(wheels, "numpy", version) for version in ("1.26", "2.4", "3.0")]
    public += [make_wheel(wheels, n) for n in ("six", "libtpu", "jax-cuda13-plugin", "kernel")]
    extras = "Provides-Extra: cuda13\nProvides-Extra: tpu\n"
    plain_index(www, *public, make_wheel(wheels, "jax", "0.10.2", requires=JAX, metadata=extras))
    with web_server(www) as (url, _):
        env = {**public_only(f"{url}simple/"), "UV_CACHE_DIR": str(tmp_path / "uv")}

        def write(files, *flags, code=0):
            write_files(project, files)
            words = ["--no-build", "--base-image", BASE, "--python", PYTHON, *flags]
            return cli("image", *words, cwd=project, code=code).stderr

        def setup(*words, code=0):
            done = sh("bash", project / "image/setup.sh", *words, env=env, code=code)
            return done.stdout + done.stderr

        yield SimpleNamespace(
            www=www, url=url, project=project, venv=project / "image/venv", env=env,
            write=write, setup=setup,
        )  # fmt: skip


def value_of(module, venv):
    return sh(venv / "bin/python", "-c", f"import {module}; print({module}.V)").stdout.strip()


def test_mode_and_device_choose_what_is_installed_and_nothing_else_stays(tmp_path, site):
    release = built(tmp_path, "kernel", "1.0")
    nightly = built(tmp_path, "kernel", "1.1.dev0", day=1)
    published(site.www / "ours", release, nightly, built(tmp_path, "kernel", cuda="12.8", day=2))
    site.write({"requirements.txt": "numpy\njax\nkernel\n"}, "--index", f"{site.url}ours/simple/")

    assert "MODE=stable DEVICE=gpu CUDA=13.0" in site.setup()
    common = {"jax": "0.10.2", "jax-cuda13-plugin": "1.0"}
    assert installed(site.venv) == {**common, "numpy": "2.4", "kernel": version_of(release)}
    assert f"kernel=={version_of(release)}" in (site.project / "image/resolved.txt").read_text()

    assert "ok: import kernel" in site.setup("mode=Nightly")
    assert installed(site.venv) == {**common, "numpy": "3.0", "kernel": version_of(nightly)}

    site.setup("DEVICE=tpu")
    assert installed(site.venv) == {"jax": "0.10.2", "libtpu": "1.0", "numpy": "2.4"}

    assert "nothing pins kernel" in site.setup("MODE=pinned", code=1)
    assert "Choose gpu, tpu or cpu" in site.setup("DEVICE=npu", code=2)
    (site.project / "image/requirements.d/more.txt").write_text("jax-cuda13-plugin")
    assert "bring in jax-cuda13-plugin" in site.setup("DEVICE=tpu", code=1)


def test_pinned_mode_refuses_what_floats_and_takes_the_manifests_commit(tmp_path, site):
    old = built(tmp_path, "kernel", commit="1111111")
    published(site.www / "ours", old, built(tmp_path, "kernel", commit="2222222", day=1))
    flags = ["kernel", "--mode=pinned", "--index", f"{site.url}ours/"]
    assert "can move" in site.write({"requirements.txt": "numpy\nsix==1\n"}, *flags, code=2)
    assert "nothing pins kernel" in site.write({"manifest.toml": IMAGES}, *flags, code=2)

    source = f'[sources.kernel]\nurl = "https://example.invalid/k"\ncommit = "{"1111111":0<40}"\n'
    patch = {"fix.patch": "--- a/x\n+++ b/x\n@@ -1 +1 @@\n-a\n+b\n"}
    patched = {"manifest.toml": f'{IMAGES}{source}patches = ["fix.patch"]', **patch}
    assert "lacks the patch" in site.write(patched, *flags, code=1)
    site.write({"manifest.toml": IMAGES + source}, *flags)
    assert "base@sha256:0000" in (site.project / "image/Dockerfile").read_text()
    assert "nothing pins these:\nnumpy==3.0\nList" in site.setup(code=1)

    site.write({"constraints/pinned.txt": "numpy==1.26.0\n"}, *flags)
    site.setup()
    assert installed(site.venv) == {"kernel": version_of(old), "numpy": "1.26", "six": "1.0"}


def test_what_floated_can_be_pinned_afterwards(tmp_path, site):
    published(site.www / "ours", first := built(tmp_path, "kernel"))
    flags = ["kernel", "--index", f"{site.url}ours/"]
    site.write({"requirements.txt": "six", "manifest.toml": IMAGES}, "--mode=nightly", *flags)
    site.setup()
    lock = {"lock.txt": (site.project / "image/resolved.txt").read_text()}
    published(site.www / "ours", built(tmp_path, "kernel", day=1))
    plain_index(site.www, make_wheel(tmp_path, "six", "2.0"))
    site.write(lock, "--mode=pinned", "-c", "lock.txt", *flags)
    site.setup(f"VENV={tmp_path / 'again'}")
    assert installed(tmp_path / "again") == {"six": "1.0", "kernel": version_of(first)}


def test_different_git_urls_for_one_package_give_the_manifests_pin(tmp_path, site):
    lib = git_package(site.www / "lib", "lib", "V = 'pinned'", extra=["six"])
    pin = head(lib)
    commit(lib, {"lib.py": "V = 'tip'"})
    git(lib, "update-server-info")
    git_package(site.www / "fork", "lib", "V = 'fork'")
    urls = {name: f"git+{site.url}{name}/.git" for name in ("lib", "fork", "user")}
    git_package(site.www / "user", "user", "", needs=[f"lib @ {urls['fork']}"])
    parts = {"a.txt": f"lib[more] @ {urls['lib']}@main", "b.txt": f"-e {urls['fork']}#egg=Lib"}
    flags = ["-r", "a.txt", "-r", "b.txt", "--device=cpu"]
    assert "take lib from different URLs" in site.write(parts, *flags, code=2)

    manifest = f'[dependencies.lib]\nurl = "{urls["lib"]}"\nref = "main"\ncommit = "{pin}"\n'
    said = site.write({"manifest.toml": manifest}, *flags)
    assert "a.txt:1 asks for" in said and "b.txt:1 asks for" in said and pin in said
    gathered = site.project / "image/requirements.d"
    venv, both = make_venv(tmp_path / "by-pip"), ["-r", "01-a.txt", "-r", "02-b.txt"]
    sh(sys.executable, "-m", "pip", "--python", venv, "install", *both, cwd=gathered, env=site.env)
    assert value_of("lib", venv) == "pinned"

    # A derived image's file, and a package that itself asks for the fork.
    added = f"lib @ {urls['fork']}\r\nuser @ {urls['user']}\r\n"
    (gathered / "derived.txt").write_bytes(added.encode("utf-16"))
    said = site.setup()
    assert "derived.txt asks for lib" in said and "a dependency asks for lib" in said
    assert value_of("lib", site.venv) == "pinned" and "six" in installed(site.venv)
    site.setup("MODE=nightly")
    assert value_of("lib", site.venv) == "tip"
    assert head(lib) in (site.project / "image/resolved.txt").read_text()


def test_a_patched_source_travels_in_the_folder(tmp_path, site):
    lib = git_package(tmp_path / "lib", "lib", "V = 'upstream'\n")
    patch = "--- a/lib.py\n+++ b/lib.py\n@@ -1 +1 @@\n-V = 'upstream'\n+V = 'patched'\n"
    manifest = f'[sources.lib]\nurl = "{lib}"\ncommit = "{head(lib)}"\npatches = ["fix.patch"]\n'
    wanted = "lib @ git+https://example.invalid/lib"
    site.write({"manifest.toml": manifest, "fix.patch": patch, "requirements.txt": wanted})
    pin = head(lib)
    lib.rename(tmp_path / "gone")
    site.setup()
    assert value_of("lib", site.venv) == "patched"
    assert pin in (site.project / "image/resolved.txt").read_text()


def test_a_failed_import_or_smoke_test_fails(tmp_path, site):
    smoke = Expectations(
        preload=["gc:disable"],
        smoke_test="import gc; gc.disable(); import kernel; assert kernel.V == 2, 'wrong sum'",
    )
    wheels = [
        built(
            tmp_path,
            "kernel",
            files={"kernel.py": "import gc; V = 1; assert not gc.isenabled()"},
            expect=smoke,
        )
    ]
    wheels.append(built(tmp_path, "broken", files={"broken.py": "import absent"}))
    published(site.www / "ours", *wheels)
    site.write({"main.py": ""}, "kernel", "broken", "--index", f"{site.url}ours/")
    said = site.setup(code=1)
    assert (
        "ok: import kernel" in said and "FAILED: import broken" in said and "wrong sum" not in said
    )
    check = [site.venv / "bin/python", site.project / "image/check.py", "--gpu"]
    assert "wrong sum" in sh(*check, code=1).stdout


def test_a_wheel_of_ours_that_only_a_dependency_asks_for_must_be_named(tmp_path, site):
    fits, newer = built(tmp_path, "kernel"), built(tmp_path, "kernel", "2.0", cuda="12.8")
    published(site.www / "ours", fits, newer, built(tmp_path, "model", requires=["kernel"]))
    site.write({"main.py": ""}, "model", "--index", f"{site.url}ours/")
    assert f"{version_of(newer)} has merely the highest label" in site.setup(code=1)
    site.write({}, "model", "kernel", "--index", f"{site.url}ours/")
    site.setup()
    assert installed(site.venv)["kernel"] == version_of(fits)


def test_torch_comes_from_the_index_of_the_cuda_version_or_of_the_cpu(tmp_path, site):
    def torch(version, *requires):
        return make_wheel(tmp_path, "torch", version, requires=requires)

    runtime = make_wheel(tmp_path, "nvidia-cuda-runtime", "13.0.96", {})
    plain_index(site.www, runtime, torch("2.11.0", "nvidia-cuda-runtime"))
    for backend in ("cu128", "cpu"):
        plain_index(site.www / backend, torch(f"2.11.0+{backend}"))
    settings = f'torch-index = "{site.url}{{cuda}}/simple/"'
    site.write({"requirements.txt": "torch", "wheelfactory.toml": settings}, "--cuda=12.8,13.0")
    for word, label in {"CUDA=13.0": "", "CUDA=12.8": "+cu128", "DEVICE=tpu": "+cpu"}.items():
        site.setup(word)
        assert installed(site.venv)["torch"] == f"2.11.0{label}"


def test_writing_again_keeps_the_users_edits(site):
    site.write({"a.txt": "six", "b.txt": "numpy"}, "-r", "a.txt", "-r", "b.txt")
    edits = {
        "image/Dockerfile": "FROM mine\n",
        "image/profiles/USE_GPUDIRECT/tcpx.env": "NCCL_DEBUG=WARN\n",
        "image/requirements.d/mine.txt": "jax\n",
    }
    assert "keeping your" in site.write(edits, "-r", "a.txt", "--mode=nightly")
    assert {name: (site.project / name).read_text() for name in edits} == edits
    assert not (site.project / "image/requirements.d/02-b.txt").exists()
    assert "defaults=(nightly gpu" in (site.project / "image/setup.sh").read_text()


@pytest.mark.parametrize(
    ("files", "flags", "said"),
    [
        ({"image/photo.png": "x"}, [], "holds other files"),
        ({}, ["--dir=../out"], "Give --dir a folder inside"),
        ({}, ["--tag=a\nRUN id"], "is not an image's name"),
        ({}, ["--device=tpu", "--cuda=13.0"], "has no CUDA"),
        ({}, ["--import=a;b"], "is not a module"),
        ({"requirements.txt": "-e ../elsewhere"}, [], "requirements.txt:1"),
        ({"requirements.txt": "-e .[nope]", **project_files("app", "")}, [], "has no extra"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(site, files, flags, said):
    assert said in site.write({"main.py": "", **files}, *flags, code=2)
    assert not (site.project / "image/Dockerfile").exists()
