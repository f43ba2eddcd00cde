import contextlib
import json
import signal
from pathlib import Path

import pytest

from tests.cluster.conftest import KERNELS
from tests.support.cluster import kernels, many_kernels, processes, wait_for
from tests.support.git import make_repo
from tests.support.projects import answer_of, cuda_files
from wheelfactory import __version__
from wheelfactory.wheels.attestation.statement import read_statement

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray")]  # They share one cluster.
AGENT = "inside.agent"
STEPS = 5 * KERNELS  # cudafe++, cicc, ptxas, fatbinary and the host compile.


def leftovers(cluster):
    folders = [path for address in cluster.nodes for path in cluster.cache(address).glob("work/*")]
    return folders + cluster.running("from inside.") + cluster.running("programs/measure")


def test_two_nodes_make_the_local_wheel_and_compile_each_kernel_once(toy, cluster, driver):
    first, second = driver.start("--python", "3.11,3.12", "--publish").finish()
    assert driver.bytes_of(first) == toy.wheel.read_bytes()
    assert driver.bytes_of(second) == (toy.folder / second["wheel"]).read_bytes()
    assert sum(row["compiler_cache"]["cuda_compiled"] for row in (first, second)) == KERNELS
    assert len(shares := driver.shares()) == 2
    assert sum(shares.values()) == STEPS + 2  # And module.cpp, for each Python.
    assert "toy_ext" in (driver.folder / first["log"]).read_text()
    assert len(list(driver.folder.glob("index/**/*.whl"))) >= 2
    wait_for(lambda: not leftovers(cluster), "the nodes to be clean", 60)

    [local] = driver.start("--out", "again", "--to", "empty", ray=None).finish()
    assert (local["compiler_cache"]["hits"], local["compiler_cache"]["misses"]) == (KERNELS + 1, 0)


def test_a_header_that_changes_between_files_reaches_each_compile(driver):
    files = cuda_files(flags=[])
    generate = 'open("include/value.h", "w").write(f"#define VALUE {len(source)}\\n")\n'
    # Work ahead could send a file before its header is written, and then compile it at home.
    generate = f'assert "WHEELFACTORY_DRY_PASS" not in os.environ; {generate}'
    files["setup.py"] = files["setup.py"].replace("made = ", f"{generate}{' ' * 12}made = ", 1)
    files["a.cu"] = '#include "value.h"\nstatic_assert(VALUE == 4);\n'
    files["kernel.cu"] += "static_assert(VALUE == 9);\n"
    driver.repo = make_repo(driver.folder / "repo", files)

    [row] = driver.start(env={"GITHUB_RUN_ID": "77"}).finish()
    assert sum(driver.shares().values()) >= 3
    statement = read_statement(driver.folder / row["wheel"])
    assert answer_of(driver.folder / row["wheel"]) == 9
    # It went to the one node that reports a GPU, where there is no libcuda to load its kernels.
    assert "the GPU cannot be reached" in statement.check("smoke-test").summary
    assert statement.run["ci-run"] == "77"


def test_an_error_and_its_log_come_back(cluster, driver):
    files = {**cuda_files(flags=[]), "kernel.cu": "int answer() { return undeclared; }\n"}
    driver.repo = make_repo(driver.folder / "repo", files)
    [row] = driver.start().finish(code=1)
    assert 'identifier "undeclared" is undefined' in row["reason"]
    log = Path(row["reason"].partition("Log: ")[2].splitlines()[0])
    assert "undeclared" in (driver.folder / log).read_text()
    assert json.loads((driver.folder / log).with_name("build.json").read_text())["provenance"]


def test_a_cluster_that_cannot_fit_a_build_says_so(cluster, driver, tmp_path):
    (tmp_path / "wheelfactory.py").write_text("")
    bare = cluster.add(env={"PYTHONPATH": str(tmp_path)})
    try:
        [row] = driver.start("--platform", "linux/arm64", "--toolchain", "system").finish(code=1)
    finally:
        cluster.kill(bare)
    assert f"leaving out the node {bare} (install wheelfactory {__version__}" in driver.stderr
    assert "no node of the cluster can take a task that needs aarch64" in row["reason"]
    assert "127.0.0.2 (x86_64, 1 cores, 8.0 GiB)" in row["reason"]


def test_ray_starts_here_and_uses_the_team_cache(toy, driver):
    [row] = driver.start("--cache-remote", toy.folder / "team", ray="local").finish()
    assert driver.bytes_of(row) == toy.wheel.read_bytes()
    assert row["compiler_cache"]["hits"] == KERNELS + 1
    assert not [words for _, _, words in processes() if f"_{driver.process.pid}/sockets" in words]


@pytest.mark.parametrize(
    ("address", "code", "said"),
    [
        ("127.0.0.1:9", 1, "no Ray cluster answers at 127.0.0.1:9"),
        ("head", 2, "not the address of a Ray cluster"),
        ("ray://127.0.0.1:10001", 2, "Run this on a node of the cluster"),
    ],
)
def test_a_bad_address_is_named(driver, address, code, said):
    driver.start(ray=address).finish(code)
    assert said in driver.stderr


def test_ctrl_c_leaves_nothing_on_the_nodes(cluster, driver):
    endless = kernels("a", 20_000)
    driver.repo = make_repo(driver.folder / "repo", {**many_kernels(1), "a.cu": endless})
    driver.start()
    compilers = wait_for(lambda: cluster.pids("cicc", "a.cu"), "the compiler of a.cu")
    driver.process.send_signal(signal.SIGINT)
    driver.finish(code=130)
    with contextlib.suppress(AssertionError):  # The next line says what is left.
        wait_for(lambda: not leftovers(cluster), "the nodes to be clean", 60)
    assert not [(each, list(Path(each).rglob("*"))[:9]) for each in leftovers(cluster)]
    wait_for(lambda: compilers.isdisjoint(pid for pid, _, _ in processes()), "it to end", 20)


def test_the_node_of_the_build_dies_halfway(toy, cluster, driver):
    driver.start()
    entries = driver.cache / "steps"
    wait_for(lambda: len(list(entries.glob("??/*"))) >= STEPS // 2, "half of the steps")
    [node] = cluster.running(AGENT)
    cluster.kill(node)
    [row] = driver.finish()
    assert driver.bytes_of(row) == toy.wheel.read_bytes()
    assert f"lost the node {node}" in driver.stderr
    assert sum(driver.shares().values()) == STEPS + 1  # No finished step was compiled again.
