"""Show the library's log on stderr, as much of it as -v and -q ask for."""

import argparse
import contextlib
import logging
import sys
from collections.abc import Iterator

from wheelfactory.urls import for_display

PREFIXES = {logging.WARNING: "warning: ", logging.ERROR: "error: "}


class StderrHandler(logging.Handler):
    """Looks sys.stderr up for each line, since a live table replaces it while it is drawn."""

    def emit(self, record: logging.LogRecord) -> None:
        line = PREFIXES.get(record.levelno, "") + record.getMessage()
        sys.stderr.write(f"{for_display(line)}\n")
        sys.stderr.flush()


@contextlib.contextmanager
def show_log(args: argparse.Namespace) -> Iterator[None]:
    """Show the log during the block only, since a caller of `main` may use the library later."""
    logger = logging.getLogger("wheelfactory")
    handlers, propagate, level = logger.handlers, logger.propagate, logger.level
    logger.handlers = [StderrHandler()]
    logger.propagate = False
    if args.verbose:
        logger.setLevel(logging.DEBUG)
    elif args.quiet:
        logger.setLevel(logging.WARNING)
    else:
        logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.handlers, logger.propagate = handlers, propagate
        logger.setLevel(level)
