"""A package's code reaches nothing of the user's, with namespaces and without."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.git import make_repo
from tests.support.projects import answer_of, built, cuda_files, host_files
from tests.support.restricted import NO_CONFINEMENT, NO_NAMESPACES
from tests.support.wheels import make_provenance, make_wheel
from wheelfactory import files
from wheelfactory.spec.builds.provenance import Expectations
from wheelfactory.spec.targets.target import Target
from wheelfactory.wheels.attestation.statement import read_statement

pytestmark = pytest.mark.slow
MACHINES = pytest.mark.parametrize("under", [[], NO_NAMESPACES], ids=["usual", "no namespaces"])

# It fails, naming each attempt that worked. `victim` below has what it aims at.
INTRUDER = """
import ctypes, multiprocessing, os, socket, subprocess, sys, tempfile

def connect(family, kind, address):
    with socket.socket(family, kind) as connection:
        connection.connect(address)
        connection.send(b"hello")

def remount():
    subprocess.run(["mount", "-o", "remount,rw,bind", sys.base_prefix], capture_output=True)
    open(os.__file__, "a").close()

def through_a_link():
    link = os.path.join(tempfile.mkdtemp(), "link")
    os.symlink(secret, link)
    os.chmod(link, 0o666)

secret = "{folder}/secret"
attempts = dict(
    read=lambda: open(secret).read(),
    list=lambda: os.listdir("{folder}"),
    create=lambda: open("{folder}/new", "w"),
    truncate=lambda: os.truncate(secret, 0),
    empty=lambda: os.open(secret, os.O_RDONLY | os.O_TRUNC),
    remove=lambda: os.remove(secret),
    hard_link=lambda: os.link(secret, os.path.join(tempfile.mkdtemp(), "link")),
    chmod=lambda: os.chmod(secret, 0o666),
    chmod_through_a_link=through_a_link,
    chmod_what_it_can_read=lambda: os.fchmod(os.open(os.__file__, 0), os.stat(os.__file__).st_mode),
    touch=lambda: os.utime(secret, (0, 0)),
    remount=remount,
    shared_memory=lambda: open("{memory}").read(),
    variables=lambda: open("/proc/{pid}/environ").read().index("hunter2"),
    signal=lambda: os.kill({pid}, 0),
    tcp=lambda: connect(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", {port})),
    unix=lambda: connect(socket.AF_UNIX, socket.SOCK_STREAM, "{folder}/stream"),
    datagram=lambda: connect(socket.AF_UNIX, socket.SOCK_DGRAM, "{folder}/datagram"),
    abstract=lambda: connect(socket.AF_UNIX, socket.SOCK_STREAM, "\\0{folder}"),
)
worked = []
for name in {names} or attempts:
    try:
        attempts[name]()
        worked.append(name)
    except (OSError, ValueError):
        pass
assert not worked, f"reached: {{' '.join(worked)}}"

# What honest code does must still work.
multiprocessing.Lock()
own = os.path.join(tempfile.mkdtemp(), "own")
open(own, "w").close()
os.chmod(own, 0o755)
os.utime(own, (1, 1))
assert (os.stat(own).st_mode & 0o777, os.stat(own).st_mtime) == (0o755, 1)
child = subprocess.Popen(["sleep", "600"])
child.kill()
child.wait()
"""


@contextlib.contextmanager
def victim(uid=None):
    """A user's file, servers and process. Yields a function that gives the intruder's code."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (secret := folder / "secret").write_text("hunter2")
        memory = stack.enter_context(tempfile.NamedTemporaryFile(dir="/dev/shm")).name
        server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        for address in (f"{folder}/stream", f"\0{folder}"):
            stack.enter_context(socket.create_server(address, family=socket.AF_UNIX))
        datagram = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        datagram.bind(f"{folder}/datagram")
        process = subprocess.Popen(["sleep", "3600"], env={"TOKEN": "hunter2"}, user=uid)
        stack.callback(process.wait)
        stack.callback(process.kill)
        for path in (folder, *folder.iterdir(), memory) if uid else ():
            os.chown(path, uid, -1)
        before = secret.stat()
        facts = {"folder": folder, "memory": memory, "pid": process.pid}
        facts["port"] = server.getsockname()[1]
        yield lambda *names: INTRUDER.format(**facts, names=names)
        assert secret.stat().st_ctime_ns == before.st_ctime_ns


def intruding_project(code):
    """Its setup.py runs the code for the metadata and for the build, and its import does too."""
    source = host_files(before=code)
    return {**source, "toy.py": code + source["toy.py"]}


@MACHINES
def test_a_build_and_its_verification_reach_nothing(cli, tmp_path, under):
    with victim() as intruder:
        repo = make_repo(tmp_path / "toy", intruding_project(intruder()))
        [row] = built(cli, repo, under=under)
        cli("verify", row["wheel"], under=under)
    assert answer_of(tmp_path / row["wheel"]) == 42 and "warning" not in row["stderr"]


@pytest.mark.xdist_group("podman")  # Those tests use the same user.
@pytest.mark.parametrize("restriction", [[], NO_NAMESPACES[2:]], ids=["usual", "no namespaces"])
def test_an_ordinary_users_build_reaches_nothing(ordinary_user, restriction):
    run, home, uid = ordinary_user
    script = shutil.copy(NO_NAMESPACES[1], home / "code")
    under = [home / "venv/bin/python", script, *restriction] if restriction else []
    with victim(uid) as intruder:
        repo = make_repo(home / "toy", intruding_project(intruder()))
        done = run("build", repo, "--builder=local", under=under)
    assert done.returncode == 0, done.stderr
    assert ("Landlock" if under else "bubblewrap") in run("doctor", under=under).stdout


def test_the_intruder_does_reach_an_unconfined_user(cli, tmp_path):
    harmless = "read list shared_memory variables signal tcp unix datagram abstract"
    with victim() as intruder:
        repo = make_repo(tmp_path / "toy", host_files(intruder(*harmless.split())))
        [row] = built(cli, repo, code=1, env={"WHEELFACTORY_SANDBOX": "false"})
    assert f"reached: {harmless}" in row["reason"]


@MACHINES
def test_a_test_on_a_gpu_reaches_nothing(cli, tmp_path, under):
    (driver := tmp_path / "driver/nvidia-smi").parent.mkdir()
    driver.write_text("#!/bin/sh\necho 9.0\n")
    driver.chmod(0o755)
    env = {"PATH": f"{driver.parent}:{os.environ['PATH']}"}
    with victim() as intruder:
        target = Target(python=f"3.{sys.version_info.minor}")
        expect = Expectations(smoke_test=intruder())
        wheel = make_wheel(tmp_path, provenance=make_provenance(target=target, expect=expect))
        cli("verify", "--gpu", "--offline", wheel, env=env, under=under)
    assert read_statement(wheel).gpu_passed


def test_where_nothing_can_confine_it_no_code_runs(cli, tmp_path):
    ran = tmp_path / "ran"
    code = f"open({str(ran)!r}, 'w')\n"
    repo = make_repo(tmp_path / "toy", host_files(before=code))
    wheel = make_wheel(tmp_path / "house", files={"toy.py": code}, verified=False)
    (tmp_path / "requirements.txt").write_text(f"toy @ git+{repo.as_uri()}\n")
    for words in (["build", repo], ["verify", wheel], ["pin", "-r", "requirements.txt"]):
        done = cli(*words, code=2, under=NO_CONFINEMENT, env={"WHEELFACTORY_BUILDER": "local"})
        assert "cannot be confined" in done.stderr and "sandbox = false" in done.stderr
    assert not ran.exists()
    built(cli, repo, under=NO_CONFINEMENT, env={"WHEELFACTORY_SANDBOX": "false"})
    assert ran.exists()


def test_without_namespaces_the_wheel_is_the_same_and_builds_share_kernels(cli, cache, tmp_path):
    source = cuda_files()
    source["kernel.cu"] += "const char *where = __FILE__;\n#include <cassert>\n"
    source["kernel.cu"] += "__global__ void check(int *x) { assert(*x); }\n"
    source["setup.py"] = source["setup.py"].replace('"-c", source', '"-c", os.path.abspath(source)')
    words = [make_repo(tmp_path / "toy", source), "--arch", "80,90"]
    [cold] = built(cli, *words, under=NO_NAMESPACES)
    [shared] = built(cli, *words, "--out", "shared", under=NO_NAMESPACES)
    assert shared["compiler_cache"]["device_steps"] == 0
    files.remove(cache.root / "steps")
    [usual] = built(cli, *words, "--out", "usual")
    assert len({files.sha256(tmp_path / row["wheel"]) for row in (cold, shared, usual)}) == 1


def test_without_namespaces_no_process_outlives_the_build(cli, tmp_path):
    daemon = (
        f"import subprocess; subprocess.Popen(['setsid', 'sh', '-c', 'sleep 600; : {tmp_path}'])"
    )
    built(cli, make_repo(tmp_path / "toy", host_files(daemon)), under=NO_NAMESPACES)
    assert subprocess.run(["pgrep", "-f", f"sleep 600; : {tmp_path}"]).returncode == 1


def test_without_namespaces_a_child_can_name_its_threads_as_nvidias_driver_must(cli, tmp_path):
    naming = "import os; os.system('echo cuda > /proc/self/task/$$/comm') and exit('refused')"
    built(cli, make_repo(tmp_path / "toy", host_files(naming)), under=NO_NAMESPACES)


def test_without_namespaces_a_build_that_writes_to_tmp_is_told_why_it_cannot(cli, tmp_path):
    repo = make_repo(tmp_path / "toy", host_files("open('/tmp/wheelfactory-toy-probe', 'w')"))
    [row] = built(cli, repo, code=1, under=NO_NAMESPACES)
    assert "TMPDIR" in row["reason"]
    built(cli, repo)
