"""The repositories and files that a build asks for.

A build has no network. Its programs are pointed at a proxy, whose other end is a Unix socket of
the wheelfactory process:

    clients         the variables that point git, CMake, Python, curl and wget at the proxy
    certificates    a throw-away authority, so that the proxy can read an HTTPS request
    proxy           HTTP: one request in, one answer out
    supply          what each build is given, what it is refused, and the record of both
    upstream        what may be fetched, and requests that carry no login
    plain_files     a file, in the cache
    repositories    a repository, in the cache, and the view of it that a build clones
    git_commands    which of a repository's refs a build has used
    own_wheels      finds a prebuilt wheel in a download
"""

import contextlib
import socket
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from wheelfactory.compiler.downloads import certificates
from wheelfactory.compiler.downloads.clients import set_up_clients
from wheelfactory.compiler.downloads.supply import Downloads
from wheelfactory.compiler.serving.sockets import Connection, serving
from wheelfactory.environments.confinement.sandbox import Sandbox
from wheelfactory.spec.builds.build import Build

__all__ = ["Downloads", "answering", "set_up_clients", "start_certificate"]

SOCKET = "downloads"  # `inside/relay.py` has this name too.


def start_certificate() -> Future[bytes]:
    """Make the certificate that a build trusts, in a thread: a process's first takes 0.1 s."""
    pool = ThreadPoolExecutor(1)
    certificate = pool.submit(lambda: certificates.authority().pem)
    pool.shutdown(wait=False)
    return certificate


@contextlib.contextmanager
def answering(
    build: Build, sandbox: Sandbox, sockets: Path, trial: Sandbox, trial_sockets: Path
) -> Iterator[Downloads]:
    """Answer the requests of a build and its trial, for the length of the block."""
    sandbox.proxy, trial.proxy = sockets / SOCKET, trial_sockets / SOCKET
    with sandbox.cache.scratch() as scratch:
        downloads = Downloads(build, sandbox.cache, scratch, sandbox.folder)

        def converse(connection: Connection, is_trial: bool) -> None:
            from wheelfactory.compiler.downloads import proxy  # Few builds need an HTTP server.

            descriptor = connection.reader.fileno()
            with socket.fromfd(descriptor, socket.AF_UNIX, socket.SOCK_STREAM) as client:
                proxy.answer(client, downloads, is_trial)

        with (
            serving(sandbox.proxy, lambda connection: converse(connection, is_trial=False)),
            serving(trial.proxy, lambda connection: converse(connection, is_trial=True)),
        ):
            yield downloads
