"""`wheelfactory image`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from wheelfactory.cli.common import add_settings_flags, say, settings_from
from wheelfactory.cli.pin import add_framework_flags, frameworks_from

if TYPE_CHECKING:
    from wheelfactory.downstream.images.request import Request
    from wheelfactory.spec.settings import Settings


def configure(parser: argparse.ArgumentParser) -> None:
    """Only --mode, -c, --manifest and --builder are settings; the rest there describe builds."""
    add = parser.add_argument_group("what goes in").add_argument
    add("names", nargs="*", metavar="NAME", help="wheels from the index, besides the requirements")
    add(
        "-r",
        "--requirements",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="requirements.txt or pyproject.toml; one for each component",
    )
    add("-c", "--constraints", type=Path, action="append", metavar="FILE")
    add("--mode", metavar="pinned|stable|nightly", help="default: stable")
    add("--manifest", metavar="FILE", help="default: manifest.toml")
    add("--index", help="a name or URL; default: where publish goes")
    add("--vendor", action="store_true", help="fetch the manifest's git dependencies out here")
    add(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module of your code that must import",
    )
    add("--context", type=Path, default=Path(), metavar="DIR", help="your code; default: .")
    group = parser.add_argument_group("what it is for")
    add = group.add_argument
    add("--device", type=str.lower, choices=("gpu", "tpu", "cpu"), default="gpu")
    add("--base-image", dest="base", metavar="IMAGE", help="may hold {cuda}; default: slim Python")
    add("--cuda", dest="cudas", default="", metavar="LIST", help="one image for each")
    add("--platform", dest="platforms", default="", metavar="LIST", help="one image for each")
    add("--python", dest="for_python", metavar="VERSION")
    add_framework_flags(group)
    _add_step_flags(parser)
    add_settings_flags(parser)


def _add_step_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("what to do").add_argument
    add("--dir", default="image", metavar="DIR", help="for Dockerfile and setup.sh; default: image")
    add("--no-build", action="store_true", help="only write those files")
    add("--stage", choices=("open", "dependencies", "final"), default="final")
    add("--refresh", action="store_true", help="resolve again although no file has changed")
    add("--builder", metavar="auto|podman|docker")
    add("--network", metavar="NAME", help="the build's; `host` reaches an index on this machine")
    add("-t", "--tag", metavar="NAME:TAG", help="may hold {cuda}")
    add("--smoke-test", action="store_true", help="run the wheels' smoke tests on the GPU")
    add("--push", action="store_true")


def run(args: argparse.Namespace) -> int:
    from wheelfactory.downstream.images.make import Steps, make_images

    settings = settings_from(args)
    request = _request(args, settings)
    say(f"device {request.device}, mode {request.mode}")
    steps = Steps(
        not args.no_build, args.stage, args.network, args.refresh, args.smoke_test, args.push
    )
    for tag in make_images(request, steps, args.index, settings, say):
        print(tag, flush=True)
    return 0


def _request(args: argparse.Namespace, settings: "Settings") -> "Request":
    from wheelfactory.downstream.images.request import Request
    from wheelfactory.spec import documents
    from wheelfactory.spec.settings import Axes
    from wheelfactory.spec.target import host_machine, parse_python

    lists = documents.validate(
        Axes, {"cuda": args.cudas, "platform": args.platforms}, "command line"
    )
    context = args.context.resolve()
    usual = [path for path in [context / "requirements.txt"] if path.is_file()]
    return Request(
        device=args.device,
        mode=settings.mode or "stable",
        cudas=lists.cuda,
        machines=lists.platform or (host_machine(),),
        context=context,
        folder=(context / args.dir).resolve(),
        names=tuple(args.names),
        requirements=tuple(args.requirements or usual),
        constraints=settings.constraints,
        frameworks=frameworks_from(args),
        python=args.for_python and parse_python(args.for_python),
        base_image=args.base,
        tag=args.tag,
        imports=tuple(args.imports),
        vendor=args.vendor,
    )
