"""wheelfactory serve"""

import argparse
import os
from pathlib import Path

from wheelfactory.cli.common import add_settings_flags, say, settings_from
from wheelfactory.errors import InputError
from wheelfactory.files import read_text
from wheelfactory.indexes import open_index, server

PASSWORD_VARIABLE = "WHEELFACTORY_SERVE_PASSWORD"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("to", nargs="?", metavar="DIR", help="default: where `publish` puts wheels")
    parser.add_argument("--port", type=int, default=8080, metavar="N", help="0 takes a free one")
    parser.add_argument("--host", default="127.0.0.1", help="0.0.0.0 lets other machines in")
    parser.add_argument("--user", help=f"ask for this login, with ${PASSWORD_VARIABLE}")
    parser.add_argument("--password-file", type=Path, metavar="FILE", help="or with this password")
    parser.add_argument("--log", action="store_true", help="print each request")
    add_settings_flags(parser)


def run(args: argparse.Namespace) -> int:
    login = _login(args)
    folder = server.folder_of(open_index(None, settings_from(args)))
    with server.listen(args.host, args.port) as listener:
        host = f"[{args.host}]" if ":" in args.host else args.host
        url = f"http://{host}:{listener.getsockname()[1]}/"
        say(f"serving {folder}; browse {url}, or give this to --extra-index-url:")
        print(f"{url}simple/", flush=True)
        server.serve(server.make_app(folder, login), listener, args.log)
    return 0


def _login(args: argparse.Namespace) -> tuple[str, str] | None:
    path = args.password_file
    password = read_text(path).strip("\n") if path else os.environ.get(PASSWORD_VARIABLE)
    if bool(args.user) != bool(password) or (path and not password):
        raise InputError(
            "a login needs both a user and a password",
            f"Give --user NAME, with --password-file FILE or {PASSWORD_VARIABLE}.",
        )
    return (args.user, password) if password else None
