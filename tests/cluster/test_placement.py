import importlib.util
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from benchmarks.cluster import makespan
from tests.support.machine import need
from tests.support.wheels import make_wheel
from wheelfactory.spec.builds.provenance import BuilderRecord, Expectations
from wheelfactory.spec.targets.archs import parse_archs

GIB = 2**30


@pytest.fixture(autouse=True)
def ray_is_installed():
    need(importlib.util.find_spec("ray"), "Ray")


def pool_of(*sizes, builds=1):
    from wheelfactory.cluster.nodes import Cluster, Node
    from wheelfactory.cluster.pool import Pool

    class Listed(Cluster):
        def nodes(self, max_age=0):
            return [Node("id", "host", cores, memory * GIB, "x86_64") for cores, memory in sizes]

    return Pool(Listed(0, print), "x86_64", builds)


@pytest.mark.parametrize(
    ("archs", "gpu", "fits"),
    [("80", 86, True), ("80", 90, False), ("80+PTX", 90, True), ("100a", 103, False)],
)
def test_a_smoke_test_goes_to_a_gpu_that_the_wheel_has_code_for(archs, gpu, fits):
    from wheelfactory.cluster.nodes import Node, Resources

    node = Node("id", "host", 1, GIB, "x86_64", (gpu,))
    assert Resources("x86_64", gpu=parse_archs([archs])).fits(node) == fits


@pytest.mark.parametrize(
    ("sizes", "builds", "peak", "memory"),
    [
        ([(16, 64)], 1, 5, 5),
        ([(16, 8), (16, 32)], 2, 100, 30),  # What the waiting builds leave of the largest.
        ([(16, 8)] * 10, 10, 100, 7),  # Some node has at most one of the ten.
    ],
)
def test_a_compile_asks_for_no_more_than_a_node_can_give(sizes, builds, peak, memory):
    with pool_of(*sizes, builds=builds).turn(60, peak * GIB, threading.Event()) as asked:
        assert (asked.cores, asked.memory) == (1, memory * GIB)


@pytest.mark.parametrize(
    ("wheel", "toolchain", "present", "chosen"),
    [
        ("aarch64", "conda", {"x86_64", "aarch64"}, "aarch64"),
        ("aarch64", "conda", {"x86_64"}, "x86_64"),
        ("aarch64", "system", {"x86_64"}, "aarch64"),
        ("aarch64", "conda", set(), "aarch64"),  # An autoscaler may yet start one.
        ("x86_64", "conda", {"aarch64"}, "x86_64"),
    ],
)
def test_an_arm64_node_is_preferred_to_cross_compiling(wheel, toolchain, present, chosen):
    from wheelfactory.cluster.driver import node_machine

    provenance = SimpleNamespace(builder=BuilderRecord(toolchain=toolchain))
    build = SimpleNamespace(target=SimpleNamespace(machine=wheel), provenance=provenance)
    assert node_machine(build, present) == chosen


def test_ray_is_offered_little_more_than_it_can_run():
    pool, inside, release = pool_of((1, 8)), threading.Semaphore(0), threading.Event()

    def compile_file():
        with pool.turn(60, GIB, threading.Event()):
            inside.release()
            assert release.wait(180)

    with ThreadPoolExecutor(3) as threads:
        for _ in range(3):
            threads.submit(compile_file)
        admitted = [inside.acquire(timeout=limit) for limit in (60, 60, 0.5)]
        release.set()
    assert admitted == [True, True, False]


def test_the_projection_is_bound_by_the_longest_file():
    assert [makespan([1, 3, 2, 6], cores) for cores in (1, 2, 256)] == [12, 6, 6]


@pytest.mark.slow
def test_a_node_gets_a_wheel_of_ours_that_only_a_public_wheel_requires(tmp_path):
    from wheelfactory.cluster.driver import _with_requirements

    wheel = make_wheel(tmp_path / "made", "wftoytop", requires=["wftoypublic"])
    needed, _ = (make_wheel(tmp_path, name) for name in ("wftoyneeded", "wftoyother"))
    build = SimpleNamespace(
        target=SimpleNamespace(python_tag="cp312"),
        provenance=SimpleNamespace(expect=Expectations()),
        needed=(needed.name,),
    )
    assert _with_requirements(wheel, [tmp_path], build) == [wheel, needed]
