"""Run a command confined by Landlock and seccomp, on a machine that allows no namespaces.

Landlock decides which files can be read, written and run. It does not cover a file's mode and
times, Unix sockets or signals, so the seccomp filter stops those calls and this process judges
them. A call that names a path is made here, on the file that was judged: the caller could change
the path between a judgement and its own call.

Calls that open a file stop here too. That is not for safety, which Landlock keeps. It makes the
machine look as a sandbox with mounts does: some files are replaced, and the rest are absent.

`environments/confinement/landlocked.py` writes the policy, and starts this file as a script.
"""

import contextlib
import ctypes
import errno
import fcntl
import json
import os
import select
import signal
import socket
import struct
import sys
from collections.abc import Iterator
from typing import Any

libc = ctypes.CDLL(None, use_errno=True)

# From <linux/seccomp.h>, <linux/prctl.h>, <linux/capability.h> and <fcntl.h>.
RECEIVE, RESPOND, ADD_FD, SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
SET_MODE_FILTER, NEW_LISTENER, CONTINUE, AT_THAT_NUMBER, SYNC_WAKE_UP = 1, 8, 1, 1, 1
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
CAPABILITY_VERSION, CAP_DAC_OVERRIDE = 0x20080522, 1 << 1
AT_FDCWD, AT_SYMLINK_NOFOLLOW = -100, 0x100
PATH_MAX = 4096
SHARED_MEMORY = "/dev/shm/"


def failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def checked(result: int) -> int:
    """The result of a call into libc, or its error as an exception."""
    if result < 0:
        raise failure(ctypes.get_errno())
    return result


def as_int(argument: int) -> int:
    """The kernel reads only the low half of a register that holds a C int."""
    return ctypes.c_int(argument).value


def as_prefixes(paths: list[str]) -> tuple[str, ...]:
    return tuple(f"{path}/" for path in paths)


def parent_of(pid: int) -> int:
    with open(f"/proc/{pid}/stat", "rb") as file:
        return int(file.read().rpartition(b")")[2].split()[1])


class Supervisor:
    """Answers the calls that the filter stops.

    A method named after a system call takes that call's arguments. It returns the call's result,
    raises its error, or returns None to let the kernel make the call.
    """

    def __init__(self, policy: dict[str, Any], listener: int) -> None:
        self.listener = listener
        self.answers = {number: getattr(self, name) for name, number in policy["calls"].items()}
        self.writable = as_prefixes(policy["writable"])
        self.visible = as_prefixes(
            [*policy["readable"], *policy["writable"], *policy["places"], "/dev"]
        )
        self.replaced: dict[str, str] = policy["replaced"]
        self.replaced_names = set(map(os.path.basename, self.replaced))
        self.shared_memory: str = policy["shared_memory"]
        self.ports: dict[int, str] = dict(policy["ports"])
        self.call = self.caller = 0  # The call that is being answered, and its thread.

    def answer_one(self) -> None:
        request = bytearray(80)
        fcntl.ioctl(self.listener, RECEIVE, request)
        self.call, self.caller, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", request)
        try:
            result, error = self.answers[number](*arguments), 0
        except OSError as refusal:
            result, error = 0, refusal.errno or errno.EACCES
        except OverflowError:  # An address or a size that cannot exist.
            result, error = 0, errno.EFAULT
        flags = CONTINUE if result is None else 0
        response = struct.pack("QqiI", self.call, result or 0, -error, flags)
        fcntl.ioctl(self.listener, RESPOND, response)

    def read(self, address: int, size: int) -> bytes:
        """From the caller's memory."""
        memory = os.open(f"/proc/{self.caller}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, address)
        finally:
            os.close(memory)

    def text(self, address: int) -> str:
        return os.fsdecode(self.read(address, PATH_MAX).partition(b"\0")[0])

    def give(self, descriptor: int, flags: int, number: int | None = None) -> int:
        """Hand an open file over to the caller, and return its number there."""
        where = 0 if number is None else AT_THAT_NUMBER
        fields = self.call, where, descriptor, number or 0, flags & os.O_CLOEXEC
        try:
            return int(fcntl.ioctl(self.listener, ADD_FD, bytearray(struct.pack("QIIII", *fields))))
        finally:
            os.close(descriptor)

    def resolved(self, folder: int, path: str) -> str:
        """A path that means here what `path`, from the descriptor `folder`, means to the caller."""
        caller = f"/proc/{self.caller}"
        start = f"{caller}/cwd" if as_int(folder) == AT_FDCWD else f"{caller}/fd/{as_int(folder)}"
        if path.startswith("/proc/self/"):
            return path.replace("/proc/self", caller, 1)
        return os.path.join(start, path) if path else start

    @contextlib.contextmanager
    def own_file(self, folder: int, path: str, flags: int = 0) -> Iterator[str]:
        """A name for the file that the caller means, which nobody can make mean another.

        Raises unless the file is in a folder that the sandbox can write to.
        """
        no_follow = os.O_NOFOLLOW if path and flags & AT_SYMLINK_NOFOLLOW else 0
        descriptor = os.open(self.resolved(folder, path), os.O_PATH | no_follow)
        try:
            name = f"/proc/self/fd/{descriptor}"
            if not f"{os.readlink(name)}/".startswith(self.writable):
                raise failure(errno.EPERM)
            yield name
        finally:
            os.close(descriptor)

    # What the machine looks like.

    def require_visible(self, path: str) -> None:
        """Programs go on without a file that is absent, but often stop at one that is forbidden."""
        if not path.startswith("/") or f"{path}/".startswith(self.visible):
            return
        real = os.path.join(os.path.realpath(path), "")
        leads_to_one = any(each.startswith(real) for each in self.visible)
        if not real.startswith(self.visible) and not leads_to_one:
            raise failure(errno.ENOENT)

    def private_memory(self, path: str) -> str | None:
        """Where we keep a file of /dev/shm. Python's multiprocessing makes its locks there."""
        name = path.removeprefix(SHARED_MEMORY)
        if name == path or "/" in name or name in ("", ".", ".."):
            return None
        return f"{self.shared_memory}/{name}"

    def replacement(self, folder: int, path: str) -> str | None:
        """Following links takes time, so that is done only for a name that may lead to one."""
        if os.path.basename(path) in self.replaced_names or ".so" in path or "/bin/" in path:
            real = os.path.realpath(self.resolved(folder, path))
            return self.replaced.get(path) or self.replaced.get(real)
        return None

    def openat(self, folder: int, address: int, flags: int, mode: int, *_: int) -> int | None:
        path, flags = self.text(address), as_int(flags)
        if private := self.private_memory(path):
            return self.give(os.open(private, flags, mode & 0o700), flags)
        # NVIDIA's driver fails if it cannot name its threads. No rule of Landlock's could allow
        # that for a process that starts later, and nothing needs the names.
        if flags & os.O_ACCMODE and path.startswith("/proc/self/task/") and path.endswith("/comm"):
            return self.give(os.open(os.devnull, os.O_RDWR), flags)
        # Before Linux 6.2, Landlock lets whoever can read a file empty it in this way.
        if flags & os.O_TRUNC and flags & os.O_ACCMODE not in (os.O_WRONLY, os.O_RDWR):
            raise failure(errno.EACCES)
        if flags & os.O_CREAT:
            return None
        if other := self.replacement(folder, path):
            return self.give(os.open(other, os.O_RDONLY), flags)
        self.require_visible(path)
        return None

    def open(self, address: int, flags: int, mode: int, *_: int) -> int | None:
        return self.openat(AT_FDCWD, address, flags, mode)

    def faccessat(self, folder: int, address: int, *_: int) -> None:
        path = self.text(address)
        if path not in self.replaced:
            self.require_visible(path)

    def access(self, address: int, *_: int) -> None:
        self.faccessat(AT_FDCWD, address)

    faccessat2 = newfstatat = statx = faccessat
    stat = lstat = access

    def execve(self, address: int, *_: int) -> None:
        if self.replacement(AT_FDCWD, self.text(address)):
            raise failure(errno.EACCES)

    def linkat(self, _: int, old: int, __: int, new: int, *___: int) -> int | None:
        source, link = self.private_memory(self.text(old)), self.private_memory(self.text(new))
        if not source or not link:
            return None
        os.link(source, link)
        return 0

    def link(self, old: int, new: int, *_: int) -> int | None:
        return self.linkat(AT_FDCWD, old, AT_FDCWD, new)

    def unlinkat(self, folder: int, address: int, *_: int) -> int | None:
        if not (private := self.private_memory(self.text(address))):
            return None
        os.unlink(private)
        return 0

    def unlink(self, address: int, *_: int) -> int | None:
        return self.unlinkat(AT_FDCWD, address)

    # What Landlock does not cover, or not in every kernel.

    def fchmodat(self, folder: int, address: int, mode: int, *_: int) -> int:
        with self.own_file(folder, self.text(address) if address else "") as file:
            os.chmod(file, mode & 0o777)
        return 0

    def chmod(self, address: int, mode: int, *_: int) -> int:
        return self.fchmodat(AT_FDCWD, address, mode)

    def fchmod(self, descriptor: int, mode: int, *_: int) -> int:
        return self.fchmodat(descriptor, 0, mode)

    def utimensat(self, folder: int, address: int, times: int, flags: int, *_: int) -> int:
        wanted = self.read(times, 32).ljust(32, b"\0") if times else None
        with self.own_file(folder, self.text(address) if address else "", flags) as file:
            return checked(libc.utimensat(AT_FDCWD, os.fsencode(file), wanted, 0))

    def truncate(self, address: int, size: int, *_: int) -> int:
        with self.own_file(AT_FDCWD, self.text(address)) as file:
            os.truncate(file, size)
        return 0

    def socket(self, family: int, kind: int, *_: int) -> int:
        """For TCP the caller gets a Unix socket, so it can reach nothing but `ports`."""
        flags = kind & (os.O_CLOEXEC | os.O_NONBLOCK)
        is_tcp = as_int(family) == socket.AF_INET and as_int(kind) ^ flags == socket.SOCK_STREAM
        if not is_tcp or not self.ports:
            raise failure(errno.ENETUNREACH)
        stand_in = socket.socket(socket.AF_UNIX)
        stand_in.setblocking(not flags & os.O_NONBLOCK)
        return self.give(stand_in.detach(), flags)

    def destination(self, address: bytes) -> str:
        """The Unix socket that a `struct sockaddr` stands for."""
        if int.from_bytes(address[:2], sys.byteorder) == socket.AF_INET:
            port = int.from_bytes(address[2:4], "big")
            if address[4:8] != socket.inet_aton("127.0.0.1") or port not in self.ports:
                raise failure(errno.ENETUNREACH)
            return self.ports[port]
        path = os.fsdecode(address[2:].partition(b"\0")[0])
        if not path:  # An abstract name, which any program of this machine may have.
            raise failure(errno.ECONNREFUSED)
        return path

    def connect(self, descriptor: int, address: int, size: int, *_: int) -> int:
        """The caller gets a socket that we have connected, in the place of its own."""
        path = self.destination(self.read(address, min(size, PATH_MAX)))
        number = as_int(descriptor)
        with open(f"/proc/{self.caller}/fdinfo/{number}") as info:
            flags = int(info.read().split()[3], 8)
        with self.own_file(AT_FDCWD, path) as file, socket.socket(socket.AF_UNIX) as connection:
            connection.setblocking(False)  # Its server may be waiting for us.
            connection.connect(file)
            connection.setblocking(not flags & os.O_NONBLOCK)
            self.give(connection.detach(), flags, number)
        return 0

    def kill(self, target: int, *_: int) -> None:
        """A group counts as the sandbox's own if its leader is."""
        pid = abs(as_int(target)) or os.getpgid(self.caller)
        try:
            while pid > 1:
                pid = parent_of(pid)
                if pid == os.getpid():
                    return
        except FileNotFoundError:
            raise failure(errno.ESRCH) from None
        raise failure(errno.EPERM)

    tkill = tgkill = rt_sigqueueinfo = rt_tgsigqueueinfo = kill


def restrict_files(policy: dict[str, Any]) -> None:
    sys.path.append(policy["library"])
    from landlock import FSAccess, Ruleset  # Only now is it on the path.

    known = FSAccess.all()
    reading = FSAccess.READ_FILE | FSAccess.READ_DIR | FSAccess.EXECUTE
    writing = known & ~(FSAccess.MAKE_CHAR | FSAccess.MAKE_BLOCK)
    rules = Ruleset()
    # A script may open /dev/stderr, which leads to the log or to the terminal.
    streams = [f"/dev/fd/{n}" for n in (1, 2) if os.isatty(n) or os.path.isfile(f"/dev/fd/{n}")]
    grants = [(policy["readable"], reading), (policy["writable"], writing)]
    grants.append(([*policy["devices"], *streams], FSAccess.all_file()))
    for paths, rights in grants:
        for path in filter(os.path.exists, paths):
            rules.allow(path, rules=rights if os.path.isdir(path) else rights & FSAccess.all_file())
    rules.apply()


def drop_capabilities() -> None:
    """Root keeps only the one that gets it through another user's folder, as to a cache there."""
    header = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION, 0)
    sets = (ctypes.c_uint32 * 6)()
    checked(libc.capget(header, sets))
    kept = sets[1] & CAP_DAC_OVERRIDE
    checked(libc.capset(header, (ctypes.c_uint32 * 6)(kept, kept)))


def load_filter(policy: dict[str, Any]) -> int:
    """Returns the descriptor on which stopped calls arrive."""
    code = bytes.fromhex(policy["filter"])
    instructions = ctypes.create_string_buffer(code)
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(instructions))
    return checked(libc.syscall(policy["seccomp"], SET_MODE_FILTER, NEW_LISTENER, program))


def become(command: list[str], policy: dict[str, Any], to_supervisor: socket.socket) -> None:
    """Confine this child process for good, and run the command in it."""
    libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    if not policy["terminal"]:
        os.setsid()
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    restrict_files(policy)
    drop_capabilities()
    socket.send_fds(to_supervisor, [b"."], [load_filter(policy)])
    os.execv(command[0], command)


def supervise(child: int, supervisor: Supervisor, endings: list[int]) -> int:
    """Answer calls until the child ends or one of the signals `endings` comes. Returns a code."""
    signals, wake = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in (*endings, signal.SIGCHLD):
        signal.signal(number, lambda *_: None)
    os.write(wake, bytes([signal.SIGCHLD]))  # It may have ended already.
    waiting = select.poll()
    waiting.register(signals, select.POLLIN)
    waiting.register(supervisor.listener, select.POLLIN)
    while True:
        events = dict(waiting.poll())
        if signals not in events:
            if not events[supervisor.listener] & select.POLLIN:  # No caller is left.
                waiting.unregister(supervisor.listener)
                continue
            with contextlib.suppress(OSError):  # The caller was killed or interrupted meanwhile.
                supervisor.answer_one()
            continue
        for number in os.read(signals, 4096):
            if number in endings:
                return 128 + number
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                code = os.waitstatus_to_exitcode(ended[1])
                return code if code >= 0 else 128 - code


def end_descendants() -> None:
    """Orphans become our children, so killing children until none is left reaches them all."""
    with contextlib.suppress(ChildProcessError):
        while True:
            os.waitpid(-1, os.WNOHANG)
            for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
                with contextlib.suppress(OSError):
                    if parent_of(pid) == os.getpid():
                        os.kill(pid, signal.SIGKILL)
                        os.waitpid(pid, 0)


def main() -> int:
    policy, command = json.loads(sys.argv[1]), sys.argv[2:]
    libc.prctl(PR_SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)
    libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    ours, theirs = socket.socketpair()
    child = os.fork()
    if not child:
        try:
            become(command, policy, theirs)
        except Exception as error:
            print(f"wheelfactory: cannot start the sandbox: {error}", file=sys.stderr, flush=True)
        os._exit(126)
    theirs.close()
    endings: list[int] = [signal.SIGTERM, signal.SIGHUP]
    if policy["terminal"]:  # Ctrl-C is for the shell.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    else:
        endings.append(signal.SIGINT)
    try:
        _, listeners, _, _ = socket.recv_fds(ours, 1, 1)
        if not listeners:
            return 126
        with contextlib.suppress(OSError):  # From Linux 6.6, this makes an answer much quicker.
            fcntl.ioctl(listeners[0], SET_FLAGS, SYNC_WAKE_UP)
        return supervise(child, Supervisor(policy, listeners[0]), endings)
    finally:
        end_descendants()


if __name__ == "__main__":
    sys.exit(main())
