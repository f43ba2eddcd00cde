"""The comments in a requirements file that uv wrote: who needs a package, and its index."""

import re
from collections.abc import Iterator

from packaging.utils import canonicalize_name


def dependencies_in(text: str) -> dict[str, list[str]]:
    """Map each package in uv's output to the names of those that it depends on."""
    needs: dict[str, list[str]] = {}
    for name, comments in _comments(text):
        for comment in comments:
            if parent := re.fullmatch(r"(?:via +)?([\w.-]+)(?: \(.*\))?", comment):
                needs.setdefault(canonicalize_name(parent[1]), []).append(name)
    return needs


def indexes_in(text: str) -> dict[str, str]:
    """Map each release in uv's output to the index that it is on."""
    return {
        name: comment.split()[1]
        for name, comments in _comments(text)
        for comment in comments
        if comment.startswith("from ")
    }


def _comments(text: str) -> Iterator[tuple[str, list[str]]]:
    for name, below in re.findall(r"(?m)^([\w.-]+)(?:==| @ ).*((?:\n +#.*)*)", text):
        comments = [line.strip(" #") for line in below.splitlines()]
        yield canonicalize_name(name), [each for each in comments if each not in ("", "via")]
