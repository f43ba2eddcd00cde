"""Start a command as on a machine that allows less: python restricted.py KIND COMMAND..."""

import errno
import os
import sys

import pyseccomp as seccomp

NO_NAMESPACES = [sys.executable, __file__, "no-namespaces"]
"""As Docker's default profile."""
NO_CONFINEMENT = [sys.executable, __file__, "no-confinement"]
"""The same, on a kernel without Landlock."""
CLONE_NEWUSER, CLONE_NEWNS = 0x10000000, 0x20000

if __name__ == "__main__":
    rules = seccomp.SyscallFilter(seccomp.ALLOW)
    for name in ("unshare", "mount", "setns", "pidfd_getfd", "process_vm_readv", "ptrace"):
        rules.add_rule(seccomp.ERRNO(errno.EPERM), name)
    for flag in (CLONE_NEWUSER, CLONE_NEWNS):
        has_flag = seccomp.Arg(0, seccomp.MASKED_EQ, flag, flag)
        rules.add_rule(seccomp.ERRNO(errno.EPERM), "clone", has_flag)
    rules.add_rule(seccomp.ERRNO(errno.ENOSYS), "clone3")
    if sys.argv[1] == "no-confinement":
        rules.add_rule(seccomp.ERRNO(errno.ENOSYS), "landlock_create_ruleset")
    rules.load()
    os.execvp(sys.argv[2], sys.argv[2:])
