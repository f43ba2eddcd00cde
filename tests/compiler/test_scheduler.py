import contextlib
import math
import os
import tempfile
import threading
import time
from pathlib import Path

import pytest

from tests.support.git import write_files
from wheelfactory.compiler.inside import channel
from wheelfactory.compiler.inside.turns import Turns
from wheelfactory.compiler.serving.history import CompileHistory, Cost
from wheelfactory.compiler.serving.scheduler import Scheduler, Ticket
from wheelfactory.compiler.serving.session import Session
from wheelfactory.compiler.serving.stats import CompileStats, SourceFile
from wheelfactory.environments import machine

GB = 2**30


@contextlib.contextmanager
def all_queued(scheduler, *tickets):
    """Queue the tickets as one batch."""
    batch = []
    with contextlib.ExitStack() as stack:
        for ticket in tickets:
            ticket.ready = lambda: bool(batch)
            stack.enter_context(scheduler.queued(ticket))
        batch.append(True)
        scheduler.dispatch()
        yield [ticket.threads for ticket in tickets]


@pytest.mark.parametrize(
    "cgroups",
    [
        {
            "proc/self/cgroup": "0::/ci/job\n",
            "sys/fs/cgroup/ci/memory.max": f"{32 * GB}\n",
            "sys/fs/cgroup/ci/job/memory.max": "max\n",
            "sys/fs/cgroup/ci/job/cpu.max": "800000 100000\n",
        },
        {
            "proc/self/cgroup": "4:memory:/ci\n1:cpu,cpuacct:/\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": f"{32 * GB}\n",
            "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "800000\n",
            "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
        },
    ],
)
def test_64_cores_under_a_cgroup_limit(tmp_path, monkeypatch, cgroups):
    write_files(tmp_path, {**cgroups, "proc/meminfo": f"MemAvailable: {512 * 2**20} kB\n"})
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    assert (machine.cores(tmp_path), machine.memory(tmp_path)) == (8, 32 * GB)
    with all_queued(
        Scheduler(64, machine.memory(tmp_path)), *(Ticket(9, 6 * GB) for _ in range(72))
    ) as threads:
        assert sum(threads) == 5


def test_the_longest_go_first_and_small_ones_fill_the_gap():
    tickets = Ticket(1, GB), Ticket(50, 6 * GB), Ticket(200, 6 * GB), Ticket(5, GB)
    with all_queued(Scheduler(2, 8 * GB), *tickets) as threads:
        assert threads == [0, 0, 1, 1]


def test_one_that_exceeds_the_budget_runs_alone():
    with all_queued(Scheduler(4, GB), Ticket(9, 2 * GB), Ticket(1, GB // 8)) as threads:
        assert threads == [1, 0]


def test_a_long_file_gets_a_thread_for_each_architecture():
    with all_queued(Scheduler(8, 64 * GB), Ticket(800, GB, 4), Ticket(40, GB, 4)) as threads:
        assert threads == [4, 1]


def test_a_finished_compile_makes_room():
    scheduler, second = Scheduler(1, GB), Ticket(1, GB)
    with contextlib.ExitStack() as stack:
        with scheduler.queued(Ticket(1, GB)):
            stack.enter_context(scheduler.queued(second))
            assert not second.admitted.is_set()
        assert second.admitted.is_set()


def test_costs_are_learned_and_kept(tmp_path):
    CompileHistory(tmp_path / "costs.json").learn("a.cu", Cost(200, 5 * GB))
    later = CompileHistory(tmp_path / "costs.json")
    assert later.estimate("a.cu", cuda=True).seconds == 200
    assert later.estimate("new.cu", cuda=True).peak > 5 * GB > later.estimate("b.cpp", False).peak


def test_the_time_left_counts_files_that_the_build_has_yet_to_start(tmp_path):
    history = CompileHistory(tmp_path / "costs.json")
    for name in ("k/started.cu", "k/later.cu", "k/later.cpp", "k/left_out.cu", "k/removed.cu"):
        history.learn(name, Cost(100, GB))
        write_files(tmp_path, {name: ""})
    (tmp_path / "k/removed.cu").unlink()
    started = {"key": SourceFile("k/started.cu", cuda=True, expected=200)}
    stats = CompileStats(started, history.foresee(tmp_path, ["left_*.cu"], archs=2))
    assert stats.progress(cores=1) == (0, 3, 200 + 200 + 100)


def test_the_time_left_follows_the_pace_of_the_finished_files():
    files = {name: SourceFile(name, cuda=True, expected=60) for name in "abcde"}
    assert CompileStats(files).progress(cores=2) == (0, 5, 150)
    files["a"].took, files["a"].outcome, files["a"].steps = 6, "miss", ["cicc"]
    assert CompileStats(files).progress(cores=2) == (1, 5, 12)


def test_the_time_left_allows_for_what_is_cached():
    files = {name: SourceFile(name, cuda=True, expected=400, archs=4) for name in "abcd"}
    files["a"].steps = ["cicc"]  # One architecture of four is new.
    assert CompileStats(files).progress(cores=1) == (0, 4, 4 * 100)
    files["b"].outcome = "hit"
    assert CompileStats(files).progress(cores=1) == (1, 4, 100 + 2 * 50)


def test_no_work_is_sought_ahead_once_the_known_files_have_begun():
    stats = CompileStats(foreseen=[SourceFile("a.c", False, 30), SourceFile("b.c", False, 20)])
    left = []
    for name in ("a.c", "b.c", "new.c"):
        stats.files[name] = SourceFile(name, False, 1)
        left.append(stats.seconds_to_come())
    assert left == [20, 0, math.inf]


def test_no_core_is_kept_for_a_file_that_is_being_compiled_ahead(tmp_path, monkeypatch):
    monkeypatch.setattr("wheelfactory.compiler.serving.session.YIELD_SECONDS", 1000)
    history = CompileHistory(tmp_path / "costs.json")
    history.learn("long.c", Cost(5000, GB))
    session = Session(Scheduler(2, 8 * GB), history, lambda *_: None)
    session.confirmed.set()
    monkeypatch.setattr(session, "_wait_for_work_ahead", lambda key: None)  # It never ends here.
    file = {"key": "k", "file": "long.c", "cuda": False, "archs": 1, "size": 0, "cpu_flags": []}
    with tempfile.TemporaryDirectory(dir="/tmp") as root:
        config = {"sockets": root}
        with session.listening([Path(root, "scheduler")]), channel.Channel(config) as ahead:
            ahead.ask("start", **file, ahead=True)
            assert not session._may_start(1)
            ahead.ask("room", key="k", kind="host", threads=1)
            channel.tell(config, "start", **file, ahead=False)
            assert session._may_start(1)


@pytest.mark.parametrize("error", [ValueError("no such specifier"), OSError(28, "disk full")])
def test_an_error_while_answering_stops_the_build(tmp_path, error):
    def confirm(*_):
        raise error

    session = Session(Scheduler(1, GB), CompileHistory(tmp_path / "costs.json"), confirm)
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as root,
        session.listening([Path(root, "scheduler")]),
    ):
        with pytest.raises(channel.RunEnded):
            channel.tell({"sockets": root}, "metadata", text="", missing=[])
        assert session.stopped.is_set() and str(error) in str(session.error)


def test_the_longest_file_has_the_next_turn():
    turns, order = Turns(1), []

    def wait_for_a_turn(seconds):
        with turns.take(seconds):
            order.append(seconds)

    threads = [threading.Thread(target=wait_for_a_turn, args=[each]) for each in (20, 60, 5)]
    with turns.take(1):
        for thread in threads:
            thread.start()
        while len(turns._waiting) < len(threads):
            time.sleep(0.01)
    for thread in threads:
        thread.join()
    assert order == [60, 20, 5]
