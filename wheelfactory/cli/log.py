"""Show the library's log on stderr, as much of it as -v and -q ask for."""

import argparse
import logging
import sys

from wheelfactory.urls import for_display

PREFIXES = {logging.WARNING: "warning: ", logging.ERROR: "error: "}


class StderrHandler(logging.Handler):
    """Looks sys.stderr up for each line, since a live table replaces it while it is drawn."""

    def emit(self, record: logging.LogRecord) -> None:
        line = PREFIXES.get(record.levelno, "") + record.getMessage()
        sys.stderr.write(f"{for_display(line)}\n")
        sys.stderr.flush()


def add_verbosity_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("output").add_mutually_exclusive_group()
    group.add_argument("-v", "--verbose", action="store_true", help="show details too")
    group.add_argument("-q", "--quiet", action="store_true", help="show only results and warnings")


def show_log(args: argparse.Namespace) -> None:
    logger = logging.getLogger("wheelfactory")
    logger.handlers = [StderrHandler()]
    logger.propagate = False
    if args.verbose:
        logger.setLevel(logging.DEBUG)
    elif args.quiet:
        logger.setLevel(logging.WARNING)
    else:
        logger.setLevel(logging.INFO)
