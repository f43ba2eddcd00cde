"""wheelfactory init"""

import argparse
import logging
from pathlib import Path

from wheelfactory.cli.parser import Joined
from wheelfactory.scaffold.plan import InitOptions, scaffold
from wheelfactory.scaffold.project import write_new

log = logging.getLogger(__name__)

LISTS = {
    "python": "such as 3.11,3.12",
    "cuda": "such as 13.0",
    "torch": "such as 2.10,2.11",
    "jax": "such as 0.11.2",
    "arch": "such as 80,90",
}
KEYS = {
    "base_image": "the image to build in",
    "mode": "pinned, stable or nightly",
    "sign": "the key that signs what is published, such as a KMS key's URI",
}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("wheelfactory.toml").add_argument
    add("packages", nargs="*", metavar="TARGET", help="recipes, git URLs or paths to build")
    for key, text in LISTS.items():
        add(f"--{key}", action=Joined, metavar="LIST", help=text)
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
    add(
        "--runner",
        action=Joined,
        metavar="LABELS",
        help="the machine that builds; default: GitHub's standard one",
    )


def run(args: argparse.Namespace) -> int:
    values = {key: getattr(args, key) for key in ("packages", *LISTS, *KEYS) if getattr(args, key)}
    if args.runner:
        values["runner"] = [{"runs-on": args.runner}]
    options = InitOptions(
        values,
        index=args.index,
        public=args.public,
        uploader=args.uploader,
        manifest=args.manifest,
        toolbox=args.toolbox,
        workflow=bool(args.workflow),
        requirement=args.requirement,
        branch=args.branch,
    )
    made = scaffold(Path(), options)
    write_new(made.contents)
    for path in made.contents:
        log.info("wrote %s", path)
    for step in made.next_steps:
        log.info("next: %s", step)
    if made.commands:
        log.info("next: create the index with these commands")
        print("\n".join(made.commands))
    return 0
