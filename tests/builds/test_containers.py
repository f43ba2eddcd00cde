import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.git import commit, git, head, make_repo
from tests.support.machine import need
from tests.support.projects import (
    built,
    cuda_project,
    extract,
    host_files,
    host_project,
    toy_torch,
    write_recipe,
)
from wheelfactory.wheels.reading.archive import read_wheel

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("podman")]  # They remove images.
CHECKOUT = Path(__file__).parents[2]
ASK_GIT = "import subprocess; print('HEAD is', subprocess.getoutput('git rev-parse HEAD'))"


def podman(*words):
    return subprocess.check_output(["podman", *map(str, words)], text=True).strip()


def wait_until(condition, running=None, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        assert not running or running.poll() is None
        time.sleep(0.2)


def containers_of(cache):
    """Those that have a folder of this cache mounted."""
    names = podman("ps", "-aq", "--filter", "name=wheelfactory-").split()
    facts = (
        subprocess.run(["podman", "inspect", name], capture_output=True, text=True)
        for name in names
    )
    return [each for each in facts if str(cache.root) in each.stdout]


def test_fresh_containers_and_local_builds_share_kernels(cli, cache, tmp_path, base_image):
    repo = cuda_project(tmp_path / "toy")
    words = [repo, "--arch", "90", "--builder", "podman", "--base-image", base_image]
    rows = [
        *built(cli, *words),
        *built(cli, *words, "--out", "again"),
        *built(cli, repo, "--arch", "90"),
    ]
    assert [row["compiler_cache"]["cuda_hits"] for row in rows] == [0, 1, 1]
    assert "0 hits, 2 misses, 0 uncacheable" in rows[0]["stderr"]
    assert "sha256:" in read_wheel(tmp_path / rows[0]["wheel"]).provenance.builder.image
    assert not containers_of(cache)


def test_an_image_supplies_its_python_its_torch_and_its_compiler(cli, tmp_path, base_image):
    toy_torch(context := tmp_path / "context", "2.10.0a0+b4e4ee81d3")
    (context / "Dockerfile").write_text(
        f"FROM {base_image}\nCOPY *.whl /\nENV PATH=/opt/venv/bin:$PATH VENDOR=yes\n"
        "RUN python3 -m venv /opt/venv && pip install --no-index /*.whl\n"
    )
    podman(
        "build",
        "--pull=never",
        "--network=none",
        "-t",
        image := "localhost/wheelfactory-test-vendor",
        context,
    )
    before = "import os, torch; assert os.environ['VENDOR'] and 'a0' in torch.__version__"
    repo = make_repo(tmp_path / "toy", host_files(before))
    [row] = built(cli, repo, "--builder", "auto", "--match", image, "--toolchain", "system")
    wheel = read_wheel(tmp_path / row["wheel"])
    assert "torch==2.10.*" in map(str, wheel.requirements)
    assert wheel.provenance.target.frameworks[0].version == "2.10.0a0+b4e4ee81d3"
    assert wheel.provenance.builder.conda == () and row["target"]["python"] == "3.11"
    assert (
        "has 3.11, not 3.13"
        in cli("build", repo, "--base-image", image, "--python=3.13", code=2).stderr
    )


def test_a_system_package_is_installed_and_its_library_bundled(cli, tmp_path, base_image):
    source = host_files(more="libraries=['yaml']")
    source["answer.cpp"] = (
        "#include <yaml.h>\nint answer() { return 42 + !yaml_get_version_string(); }"
    )
    recipe = 'uses-cuda = false\nsystem-packages = "libyaml-dev"'
    write_recipe(tmp_path, make_repo(tmp_path / "toy", source), recipe)
    [row] = built(
        cli, "toy", "--builder", "podman", "--base-image", base_image, "--toolchain=system"
    )
    assert any("libyaml" in name for name in read_wheel(tmp_path / row["wheel"]).members)


def test_no_container_outlives_a_killed_command(cache, tmp_path, base_image):
    repo = make_repo(
        tmp_path / "toy", host_files("import time; open('/tmp/up', 'w'); time.sleep(600)")
    )
    argv = [sys.executable, "-m", "wheelfactory", "build", repo, "--base-image", base_image]
    with subprocess.Popen([*argv, "--cache-dir", cache.root], cwd=tmp_path) as process:
        try:
            wait_until(lambda: list(cache.root.glob("work/*/tmp/up")), process)
            assert containers_of(cache)
        finally:
            process.kill()
    wait_until(lambda: not containers_of(cache))


def test_the_docker_client(cli, tmp_path, base_image):
    need(shutil.which("docker"), "the docker client")
    socket = Path(f"/tmp/wheelfactory-test-{os.getpid()}.sock")
    with subprocess.Popen(
        ["podman", "system", "service", "--time=0", f"unix://{socket}"]
    ) as service:
        try:
            wait_until(socket.exists, service)
            env = {"DOCKER_HOST": f"unix://{socket}", "DOCKER_BUILDKIT": "0"}
            repo = host_project(tmp_path / "toy")
            [row] = built(cli, repo, "--builder", "docker", "--base-image", base_image, env=env)
        finally:
            service.terminate()
            socket.unlink(missing_ok=True)
    assert "building with docker" in row["stderr"] and row["status"] == "built"


def test_the_dockerfile_makes_a_wheel_by_hand(tmp_path, base_image):
    repo = host_project(tmp_path / "toy")
    flags = ["--pull=never", "--network=host", "--layers", f"--build-arg=BASE_IMAGE={base_image}"]
    if bundle := os.environ.get("PIP_CERT"):
        flags.append(f"--secret=id=ca-bundle.crt,src={bundle}")
    flags += ["-f", CHECKOUT / "builders/Dockerfile", "--output", tmp_path / "dist", repo]
    podman("build", *flags)
    commit(repo, {"include/value.h": "#define VALUE 7\n"})
    assert "Successfully installed" not in podman("build", *flags)
    [wheel] = tmp_path.glob("dist/*.whl")
    extract(wheel, "toy_ext*.so", folder := tmp_path / "unpacked")
    in_image = ["run", "--rm", "--pull=never", f"--volume={folder}:/toy:ro", "--workdir=/toy"]
    ask = ["python3", "-c", "import toy_ext; print(toy_ext.answer())"]
    assert podman(*in_image, base_image, *ask) == "7"


def test_an_ordinary_user_owns_all_that_their_builds_leave(ordinary_user, base_image):
    """The checkout is root's, and setup.py asks git for its commit."""
    run, home, uid = ordinary_user
    repo = make_repo(home / "toy", host_files(ASK_GIT))
    words = ["build", repo, "--builder=podman", f"--base-image={base_image}", "--json"]
    passed = run(*words)
    assert passed.returncode == 0, passed.stderr
    assert (
        f"HEAD is {head(repo)}"
        in (home / json.loads(passed.stdout)["builds"][0]["log"]).read_text()
    )
    commit(repo, {"answer.cpp": "oops"})
    assert run(*words).returncode == 1
    assert (
        run(
            "build", repo, "--githash", git(repo, "rev-parse", "HEAD~").strip(), "--builder=local"
        ).returncode
        == 0
    )
    left = [*home.glob("wheelhouse/**/*"), *home.glob(".cache/wheelfactory/[fs]*/**/*")]
    assert len(left) > 10 and {path.lstat().st_uid for path in left} == {uid}
    assert not (home / ".gitconfig").exists()
