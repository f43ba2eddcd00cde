"""Offer a static index over HTTP."""

import logging
from collections.abc import Callable
from typing import Unpack

from wheelfactory.api.keywords import IndexKeywords, settings_for
from wheelfactory.indexes import open_index
from wheelfactory.indexes.static import server
from wheelfactory.spec.settings import Settings

log = logging.getLogger(__name__)


def serve(
    *,
    host: str = "127.0.0.1",
    port: int = 8080,
    login: tuple[str, str] | None = None,
    log_requests: bool = False,
    on_ready: Callable[[str], object] | None = None,
    settings: Settings | None = None,
    **keywords: Unpack[IndexKeywords],
) -> None:
    """Serve the folder that `to` names until Ctrl-C or SIGTERM. Call it from the main thread.

    :param port: 0 takes a free one.
    :param login: The user and the password that every request must give.
    :param on_ready: Called with the URL for installers, once the port is open.
    :raises InputError: The index is not a folder, or the port cannot be opened.
    """
    folder = server.folder_of(open_index(None, settings_for(settings, keywords).index_options))
    with server.listen(host, port) as listener:
        address = f"[{host}]" if ":" in host else host
        url = f"http://{address}:{listener.getsockname()[1]}/"
        log.info("serving %s; browse %s, or give this to --extra-index-url:", folder, url)
        if on_ready:
            on_ready(f"{url}simple/")
        server.serve(server.make_app(folder, login), listener, log_requests)
