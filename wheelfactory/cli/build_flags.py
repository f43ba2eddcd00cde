"""The flags that say what to build, shared by `build` and `plan`."""

import argparse

from wheelfactory.cli.common import add_settings_flags
from wheelfactory.cli.parser import Joined
from wheelfactory.cli.signing_flags import add_trust_flag

LIST = "A,B"


def add_selection_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "packages",
        nargs="*",
        metavar="TARGET",
        help="a recipe's name or file, a git URL or a path (default: wheelfactory.toml's matrix)",
    )
    add_project_flags(parser)
    flag = parser.add_argument_group("source").add_argument
    flag("--githash", metavar="H", help="a commit, short or full")
    flag("--ref", metavar="R", help="a branch, a tag or pull/N/head")
    flag("--version", metavar="V", help="a release: its sdist, else its tag")
    flag("--source", metavar="URL_OR_PATH", help="a fork or a local clone")
    flag("--patch", action="append", metavar="FILE", help="also pull/N/head or URL#BRANCH")
    flag("--mode", metavar="pinned|stable|nightly", help="how sources and requirements are chosen")
    flag("--manifest", metavar="FILE", help="default: manifest.toml")
    flag("--dirty", action="store_true", default=None, help="build uncommitted changes")

    flag = parser.add_argument_group("target (lists span a matrix)").add_argument
    flag("--python", action=Joined, metavar=LIST, help="default: the active environment's")
    flag("--cuda", action=Joined, metavar=LIST, help="default: the framework's")
    flag("--torch", action=Joined, metavar=LIST, help="default: the active one, else the recipe's")
    flag("--jax", action=Joined, metavar=LIST, help="likewise")
    flag("--platform", action=Joined, metavar=LIST, help="linux/amd64, linux/arm64")
    flag("--framework", action=Joined, metavar="F", help="the recipe's variants to build")
    flag("--arch", action=Joined, metavar="80,90", help="GPUs, all in one wheel; or native")
    flag("--glibc", metavar="2.28", help="refuse a wheel that needs a newer one")
    flag("--match", metavar="IMAGE_OR_VENV", help="read the whole target from there")
    flag("--no-matrix", action="store_true", help="take what to build from these flags alone")

    flag = parser.add_argument_group("inputs").add_argument
    flag("--option", action="append", metavar="K=V", help="a recipe option")
    flag("--env", action="append", metavar="K=V", help="a build variable; recorded in the wheel")
    flag("--with", dest="with_", action="append", metavar="REQUIREMENT", help="for the build")
    flag("--conda", action="append", metavar="PACKAGE", help="from conda-forge, for the build")
    flag("--for-model", action="append", metavar="CONFIG", help="choose options for this model")
    flag("-c", "--constraints", action="append", metavar="FILE", help="for build requirements")
    flag("--revision", metavar="N", help="supersede a published wheel")
    flag("--label", metavar="TEMPLATE", help="the local version's template, or none")
    flag("--debug-info", action="store_true", default=None, help="keep host debug information")
    flag("--base-image", metavar="IMAGE", help="build on this image")
    flag("--toolchain", metavar="conda|system", help="system: the host's or the image's compilers")
    flag("--to", metavar="NAME_URL_OR_DIR", help="the index to look at, and to publish to")
    add_trust_flag(parser)
    add_builder_flags(parser)


def add_project_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument_group("a whole project").add_argument
    flag(
        "-r",
        "--requirements",
        action="append",
        metavar="FILE",
        help="a requirements file, pyproject.toml, uv.lock, pylock.toml or poetry.lock",
    )
    flag("--extra", action=Joined, metavar=LIST, help="the project's extras")
    flag("--group", action=Joined, metavar=LIST, help="the project's dependency groups")


def add_builder_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument_group("builder").add_argument
    flag("--builder", metavar="auto|podman|docker|local")
    flag("--jobs", metavar="N", help="cores for the whole run (default: all)")
    flag("--memory", metavar="SIZE", help="memory for the whole run (default: what is available)")
    flag("--plain", action="store_true", default=None, help="turn every speed-up off")
    flag("--out", metavar="DIR", help="default: ./wheelhouse")
    flag("--cache-remote", metavar="DIR_OR_URL", help="a compiler cache that a team shares")
    add_settings_flags(parser)
