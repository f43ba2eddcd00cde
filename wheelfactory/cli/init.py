"""wheelfactory init"""

import argparse
from pathlib import Path

from wheelfactory.cli.common import say

KEYS = {
    "python": "such as 3.11,3.12",
    "cuda": "such as 13.0",
    "torch": "such as 2.10,2.11",
    "jax": "such as 0.11.2",
    "arch": "such as 80,90",
    "base_image": "the image to build in",
    "mode": "pinned, stable or nightly",
}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("wheelfactory.toml").add_argument
    add("packages", nargs="*", metavar="TARGET", help="recipes, git URLs or paths to build")
    for key, text in KEYS.items():
        add(f"--{key.replace('_', '-')}", help=text)
    add("--index", "--to", metavar="URL_OR_DIR", help="where to publish; default: ./index")
    add("--public", action="store_true", help="Artifact Registry: let anybody read")
    add("--uploader", metavar="MEMBER", help="Artifact Registry: the IAM member that may write")
    add = parser.add_argument_group("manifest.toml").add_mutually_exclusive_group().add_argument
    add("--manifest", action="store_true", help="write one, with an entry for each package")
    add(
        "--import",
        dest="toolbox",
        type=Path,
        metavar="FILE",
        help="from JAX-Toolbox's manifest.yaml",
    )
    add = parser.add_argument_group("CI").add_argument
    add("--workflow", choices=["github"], type=str.lower, help="write a workflow")
    add(
        "--requirement", help="what it installs; default: where this copy of wheelfactory came from"
    )
    add("--branch", default="main", help="the branch that publishes; default: main")


def run(args: argparse.Namespace) -> int:
    from wheelfactory.scaffold.plan import Wishes, scaffold
    from wheelfactory.scaffold.project import write_new

    values = {key: value for key in ("packages", *KEYS) if (value := getattr(args, key))}
    others = {key: getattr(args, key) for key in Wishes.__dataclass_fields__ if key != "values"}
    made = scaffold(Path(), Wishes(values, **others), say)
    write_new(made.contents)
    for path in made.contents:
        say(f"wrote {path}")
    for note in made.notes:
        say(f"next: {note}")
    if made.commands:
        say("next: create the index with these commands")
        print("\n".join(made.commands))
    return 0
