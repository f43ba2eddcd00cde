"""Print those of the listed bytecode files that this Python could not load."""

import marshal
import sys

HEADER_BYTES = 16


def is_whole(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            marshal.loads(file.read()[HEADER_BYTES:])
    except (OSError, EOFError, ValueError, TypeError):
        return False
    return True


if __name__ == "__main__":
    folder, listing = sys.argv[1:]
    with open(listing, encoding="utf-8") as names:
        for name in names.read().splitlines():
            if not is_whole(f"{folder}/{name}"):
                print(name)
