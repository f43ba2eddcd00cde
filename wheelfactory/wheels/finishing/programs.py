"""Programs that an installer puts on PATH, and that link libraries in site-packages.

No RPATH leads from bin/ to site-packages for every Python and installer. So such a program moves
into site-packages, and a small Python script takes its place.
"""

from collections.abc import Sequence
from pathlib import PurePosixPath

from wheelfactory.spec.targets.target import Target
from wheelfactory.wheels.abi import rpath
from wheelfactory.wheels.reading import layout, libraries, manylinux
from wheelfactory.wheels.reading.archive import Wheel
from wheelfactory.wheels.reading.binaries import Binary

LAUNCHER = """\
#!python
import importlib.metadata, os, signal, sys
for name in ("SIGPIPE", "SIGXFSZ"):  # Python ignores them, and the program would inherit that.
    signal.signal(getattr(signal, name), signal.SIG_DFL)
os.execv(importlib.metadata.distribution({distribution!r}).locate_file({path!r}), sys.argv)
"""


def must_move(binary: Binary, binaries: Sequence[Binary], target: Target) -> bool:
    if not binary.is_program or layout.location(binary.member).parent != PurePosixPath("bin"):
        return False
    held = {each.name for each in binaries}
    needs_bundle = any(
        not (name in held or libraries.kind_of(name))
        and not manylinux.is_system_library(name, target.machine)
        for name in binary.needed
    )
    return needs_bundle or rpath.links_into_site_packages(binary, binaries, target)


def new_member(wheel: Wheel, program: Binary) -> str:
    return f"{wheel.name.replace('-', '_')}.scripts/{program.name}"


def launcher(wheel: Wheel, program: Binary) -> tuple[str, bytes]:
    """Return the member name and the text of a program's launcher."""
    text = LAUNCHER.format(distribution=wheel.name, path=new_member(wheel, program))
    return f"{program.member.partition('/')[0]}/scripts/{program.name}", text.encode()
