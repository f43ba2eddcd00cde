"""The sandbox of a machine that allows no namespaces: Landlock for files, seccomp for the rest.

Docker's default profile, most Kubernetes pods and Ubuntu 24.04 are such machines. This module
writes the policy, and `inside/supervisor.py` applies it.
"""

import errno
import functools
import importlib.util
import json
import os
import socket
import sys
import tempfile
import termios
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from wheelfactory import process
from wheelfactory.environments import inside
from wheelfactory.environments.confinement import isolation

DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")

SUPERVISED = """
    open openat stat lstat newfstatat statx access faccessat faccessat2 execve
    link linkat unlink unlinkat
    chmod fchmod fchmodat utimensat truncate connect
    kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo
"""
"""The supervisor has a method for each of these calls."""

REFUSED = {
    # They reach what other processes of the user have: keys, shared memory and queues.
    errno.EPERM: """
        add_key keyctl request_key bpf perf_event_open
        shmget shmat shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl
        mq_open mq_unlink
    """,
    # They would get round the supervised calls. Programs fall back to those.
    errno.ENOSYS: "io_uring_setup openat2 pidfd_send_signal utime utimes futimesat",
    errno.EOPNOTSUPP: "setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr",
    # Done, as far as the caller can tell. tar and cp fail if they cannot keep a file's owner.
    0: "chown lchown fchown fchownat",
}
NEWER_CALLS = range(452, 512)
"""From fchmodat2 on, with the same numbers on every machine. Some change a file's attributes."""

FS_IOC_SETFLAGS, FS_IOC_FSSETXATTR, FS_IOC_ENABLE_VERITY = 0x40086602, 0x401C5820, 0x40806685
REFUSED_IOCTLS = (
    *(termios.TIOCSTI, termios.TIOCLINUX),  # They type into the user's terminal.
    *(FS_IOC_SETFLAGS, FS_IOC_FSSETXATTR, FS_IOC_ENABLE_VERITY),  # They change a read-only file.
)
SOCKET_TYPE_MASK, AT_EMPTY_PATH = 0xF, 0x1000


class Mount(NamedTuple):
    """A file or folder of this machine, and where a sandbox's commands find it."""

    place: Path
    source: Path
    writable: bool


def command(
    mounts: Iterable[Mount],
    shared_memory: Path,
    devices: Sequence[str] = (),
    terminal: bool = False,
    ports: Mapping[int, Path] | None = None,
) -> list[str]:
    """The start of a command line that can use only `mounts` and the system's programs.

    Nothing is mounted. A folder must be reachable at its place already, as through a link. So
    there is no /tmp, and a command must use TMPDIR. A connection to one of the `ports` of
    127.0.0.1 leads to that Unix socket.
    """
    readable = [*isolation.VISIBLE, "/proc"]
    writable: list[str] = []
    places = []
    replaced = {}
    for place, source, can_write in mounts:
        if place.resolve() == source:
            (writable if can_write else readable).append(str(source))
            places.append(str(place))
        elif not source.is_dir():
            replaced[str(place)] = str(source)
    library = importlib.util.find_spec("landlock")
    assert library and library.origin
    policy = {
        **_system_calls(),
        "library": str(Path(library.origin).parents[1]),
        "readable": readable,
        "writable": writable,
        "places": places,
        "replaced": replaced,
        "devices": [*DEVICES, *devices],
        "shared_memory": str(shared_memory),
        "terminal": terminal,
        "ports": [(port, str(path)) for port, path in (ports or {}).items()],
    }
    script = Path(inside.__file__).with_name("supervisor.py")
    return [sys.executable, "-I", "-S", str(script), json.dumps(policy)]


@functools.cache
def obstacle() -> str | None:
    """Why this machine cannot confine a command in this way, or None if it can."""
    try:
        _system_calls()
    except (RuntimeError, OSError):
        return "libseccomp is not installed"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        start = command([Mount(folder, folder, writable=True)], folder)
        done = process.run([*start, "/bin/chmod", "700", folder], env={}, check=False)
    return "the kernel offers no Landlock with seccomp" if done.returncode else None


@functools.cache
def _system_calls() -> dict[str, Any]:
    """The compiled seccomp filter, and the numbers of the calls that the supervisor must know."""
    import pyseccomp as seccomp  # It raises without libseccomp, which most machines never need.

    def number(name: str) -> int:
        return int(seccomp.resolve_syscall(seccomp.Arch.NATIVE, name))

    def has_bits(position: int, mask: int, value: int) -> object:
        return seccomp.Arg(position, seccomp.MASKED_EQ, mask, value)

    rules = seccomp.SyscallFilter(seccomp.ALLOW)
    refuse = functools.partial(rules.add_rule, seccomp.ERRNO(errno.EACCES))
    # arm64 lacks the older calls, for which libseccomp gives negative numbers.
    supervised = {name: number(name) for name in SUPERVISED.split() if number(name) >= 0}
    # glibc's fstat is one of these two, and names no path.
    only_with_a_path = {"newfstatat": 3, "statx": 2}
    for name, call in supervised.items():
        flags = only_with_a_path.get(name)
        rules.add_rule(
            seccomp.NOTIFY, call, *([has_bits(flags, AT_EMPTY_PATH, 0)] if flags else [])
        )
    for error, names in REFUSED.items():
        for name in names.split():
            rules.add_rule(seccomp.ERRNO(error), name)
    for call in NEWER_CALLS:
        rules.add_rule(seccomp.ERRNO(errno.ENOSYS), call)

    # No network. A datagram socket would reach any Unix socket without a call of connect.
    other_family = seccomp.Arg(0, seccomp.NE, socket.AF_UNIX)
    rules.add_rule(seccomp.ERRNO(errno.ENETUNREACH), "socketpair", other_family)
    rules.add_rule(seccomp.NOTIFY, "socket", other_family)
    supervised["socket"] = number("socket")
    # The supervisor gives a Unix socket for a TCP one. Python fails if that takes no TCP option.
    rules.add_rule(seccomp.ERRNO(0), "setsockopt", has_bits(1, 0xFFFFFFFF, socket.IPPROTO_TCP))
    for name in ("socket", "socketpair"):
        refuse(name, has_bits(1, SOCKET_TYPE_MASK, socket.SOCK_DGRAM))
        refuse(name, has_bits(1, SOCKET_TYPE_MASK, socket.SOCK_RAW))
    for request in REFUSED_IOCTLS:
        refuse("ioctl", has_bits(1, 0xFFFFFFFF, request))
    refuse("prlimit64", seccomp.Arg(0, seccomp.NE, 0))  # Another process's limits.

    with os.fdopen(os.memfd_create("filter"), "w+b") as file:
        rules.export_bpf(file)
        file.seek(0)
        code = file.read()
    return {"filter": code.hex(), "calls": supervised, "seccomp": number("seccomp")}
