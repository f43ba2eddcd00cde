import argparse

from wheelfactory.cli.common import add_settings_flags, print_json, print_table, settings_from
from wheelfactory.cli.upload_progress import human_size
from wheelfactory.compiler.store import Store
from wheelfactory.errors import InputError
from wheelfactory.maintenance import cache_upkeep


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["show", "prune"], default="show")
    parser.add_argument("--size", dest="cache_size", help="prune objects to this (default: 50G)")
    parser.add_argument("--days", type=float, default=30, help="prune what is unused for this long")
    parser.add_argument("--shared", action="store_true", help="prune the cache-remote folder too")
    parser.add_argument("--json", action="store_true")
    add_settings_flags(parser)


def run(args: argparse.Namespace) -> int:
    settings = settings_from(args)
    cache = settings.cache
    if args.action == "prune":
        store = Store(cache, settings.cache_size, settings.cache_remote)
        if args.shared and not store.shared_folder:
            raise InputError("--shared needs a folder as cache-remote", "A server prunes itself.")
        if not args.days >= 0:
            raise InputError(f"--days {args.days} is not a number of days", "Give 0 or more.")
        cache_upkeep.prune(store, args.days, store.shared_folder if args.shared else None)
    sizes = cache_upkeep.sizes(cache)
    if args.json:
        print_json({"folder": cache.root, "limit": settings.cache_size, "bytes": sizes})
        return 0
    print(f"{cache.root}: {human_size(sum(sizes.values()))}")
    rows = [[kind, human_size(size), cache_upkeep.KINDS[kind]] for kind, size in sizes.items()]
    print_table(["KIND", "SIZE", "WHAT"], rows)
    return 0
