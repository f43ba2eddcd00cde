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


NVIDIAS_LIBRARIES = """
site=$(python3 -c "import site; print(site.getsitepackages()[0])")
library() {  # Name, major version, and the folders of its header and of its file.
  mkdir -p "$3" "$4"
  echo "int $1_major(void);" > "$3/$1.h"
  echo "int $1_major(void) { return $2; }" |
    gcc -shared -fPIC -xc - -Wl,-soname,"lib$1.so.$2" -o "$4/lib$1.so.$2"
}
library cublas 13 /usr/local/cuda/include /usr/local/cuda/lib64
library cublasLt 13 /usr/local/cuda/include /usr/local/cuda/lib64
library cudnn 9 /usr/include "/usr/lib/$(gcc -dumpmachine)"
library nccl 2 "$site/nvidia/nccl/include" "$site/nvidia/nccl/lib"
ldconfig
mkdir -p "$site/torch/share/cmake/Torch"
touch "$site/torch/share/cmake/Torch/TorchConfig.cmake"
echo "cuda = '13.0'" > "$site/torch/version.py"
echo "import ctypes; ctypes.CDLL('$site/nvidia/nccl/lib/libnccl.so.2')" >> "$site/torch/__init__.py"
"""
USES_NVIDIAS_LIBRARIES = {
    "pyproject.toml": """
[build-system]
requires = ["scikit-build-core", "cmake", "torch"]
build-backend = "scikit_build_core.build"
[project]
name = "toy"
version = "1"
""",
    "CMakeLists.txt": """
cmake_minimum_required(VERSION 3.21)
project(toy LANGUAGES C)
find_package(Torch REQUIRED)
find_package(CUDAToolkit REQUIRED)
find_path(CUDNN_HEADERS cudnn.h NO_CMAKE_SYSTEM_PATH REQUIRED)
find_library(CUDNN cudnn NO_CMAKE_SYSTEM_PATH REQUIRED)
find_library(NCCL nccl REQUIRED)
add_library(core SHARED core.c)
target_link_libraries(core CUDA::cublas ${CUDNN} ${NCCL})
install(TARGETS core DESTINATION toy)
""",
    "core.c": "#include <cublas.h>\n#include <cudnn.h>\n#include <nccl.h>\n"
    "int answer(void) { return cublas_major() + cudnn_major() + nccl_major(); }\n",
    "toy/__init__.py": "import ctypes, torch\n"
    "assert ctypes.CDLL(f'{__path__[0]}/libcore.so').answer() == 13 + 9 + 2\n",
}


def test_cmake_finds_an_images_torch_and_nvidias_libraries(cli, tmp_path, base_image):
    """Each is in one of the places that images use: the toolkit, the system, and pip's folder."""
    toy_torch(context := tmp_path / "context", "2.10.0a0+b4e4ee81d3")
    (context / "libraries.sh").write_text(NVIDIAS_LIBRARIES)
    (context / "Dockerfile").write_text(
        f"FROM {base_image}\nCOPY *.whl libraries.sh /\n"
        "ENV PATH=/opt/venv/bin:$PATH LD_LIBRARY_PATH=/usr/local/cuda/lib64\n"
        "RUN python3 -m venv /opt/venv && pip install --no-index /*.whl && sh -e /libraries.sh\n"
    )
    image = "localhost/wheelfactory-test-nvidia"
    podman("build", "--pull=never", "--network=none", "--layers=false", "-t", image, context)
    repo = make_repo(tmp_path / "toy", USES_NVIDIAS_LIBRARIES)
    write_recipe(tmp_path, repo, 'frameworks = "torch"\ngpu-code = false\nimports = "toy"')
    try:
        [row] = built(cli, "toy", "--ref", head(repo), "--builder", "podman", "--match", image)
    finally:
        podman("rmi", image)
    wheel = read_wheel(tmp_path / row["wheel"])
    assert [name for name in wheel.members if ".so" in name] == ["toy/libcore.so"]
    # Nothing was downloaded in their place.
    assert not [each for each in wheel.provenance.builder.requirements if "nvidia" in each]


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
