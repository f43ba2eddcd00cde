"""What pinned mode installs, and the check that an image holds nothing else.

An image's own lock is constraints/pinned-image-NAME.txt, a requirements file that `bump` writes.
Comments in it hold what is not installed from an index of Python packages.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from packaging.version import InvalidVersion, Version

from wheelfactory.downstream.images.request import Image
from wheelfactory.downstream.supplier import Origin, Row
from wheelfactory.errors import InputError
from wheelfactory.project import Kind
from wheelfactory.spec import locks
from wheelfactory.spec.manifest import Manifest
from wheelfactory.spec.requirements import Line, parse_line
from wheelfactory.spec.target import Target, cuda_tag

RELOCK = "Run `wheelfactory bump --relock`."
TORCH_VARIANT = re.compile(r"cu\d+|cpu")  # A local version that is no label of ours.


@dataclass(frozen=True)
class ImageLock:
    lines: tuple[Line, ...] = ()
    is_whole: bool = False  # False: a build's lock stands in, with versions and nothing else.
    system_asked: str = ""  # The base image and the system packages that `system` was made for.
    system: tuple[str, ...] = ()  # NAME=VERSION, of all that installing them adds or changes.
    build: tuple[str, ...] = ()  # NAME==VERSION, of the tools that build sources in the image.
    forks: tuple[str, ...] = ()  # Names for which our index's wheel beat any public package.

    @classmethod
    def parse(cls, text: str, name: str) -> "ImageLock":
        def noted(key: str) -> tuple[str, ...]:
            return tuple(each.strip() for each in re.findall(rf"(?m)^# {key}: (.*)", text))

        joined = re.sub(r"(?m)(^|\s)#.*", "", text).replace("\\\n", " ").splitlines()
        lines = (parse_line(f"constraints/{name}", each) for each in joined if each.strip())
        return cls(
            lines=tuple(line for line in lines if line.requirement),
            is_whole=locks.is_for_image(name),
            system_asked="".join(noted("system packages for")),
            system=noted("system"),
            build=noted("build"),
            forks=noted("fork"),
        )

    def text(self) -> str:
        notes = [f"# system packages for: {self.system_asked}"] if self.system_asked else []
        notes += [f"# system: {each}" for each in self.system]
        notes += [f"# build: {each}" for each in self.build]
        notes += [f"# fork: {each}" for each in self.forks]
        lines = [
            " \\\n    ".join([line.text, *(f"--hash={each}" for each in line.hashes)])
            for line in self.lines
        ]
        return locks.HEADER + "".join(f"{line}\n" for line in [*notes, *lines])

    def of(self, name: str) -> list[Line]:
        return [line for line in self.lines if line.requirement and line.requirement.name == name]

    def hashes(self, name: str) -> set[str]:
        return {each.removeprefix("sha256:") for line in self.of(name) for each in line.hashes}

    def system_packages(self, image: Image, base: str) -> tuple[str, ...]:
        """Those of the image, and all that they bring, each with its version."""
        asked = image.contents.system_packages
        if asked and self.system_asked != system_key(image, base):
            fix = RELOCK if self.is_whole else f"List them in an [image] table. {RELOCK}"
            raise InputError(f"pinned mode, but nothing pins {', '.join(asked)} on {base}", fix)
        return self.system if asked else ()


def system_key(image: Image, base: str) -> str:
    return " ".join([base, *sorted(image.contents.system_packages)])


def lock_name(image: Image, target: Target) -> str:
    """Unlike a plan's name, it does not depend on which other images are asked for."""
    parts = [image.device, target.cuda and cuda_tag(target.cuda), target.machine]
    parts += [f"py{target.python}", *(each.name + each.version for each in image.frameworks)]
    return f"{locks.IMAGE_PREFIX}{'-'.join(filter(None, parts))}.txt"


def find_lock(manifest: Manifest, image: Image, target: Target) -> ImageLock:
    """The image's own. A project whose images have none uses that of its builds."""
    texts = locks.read_locks(manifest.folder)
    name: str | None = lock_name(image, target)
    if name not in texts:
        if any(map(locks.is_for_image, texts)):
            cause = f"pinned mode, but there is no lock constraints/{name}"
            raise InputError(cause, f"Describe this image in the [image] table. {RELOCK}")
        name = locks.choose(texts, target)
    return ImageLock.parse(texts[name], name) if name else ImageLock()


def exact_version(line: Line) -> Version | None:
    for clause in line.requirement.specifier if line.requirement else ():
        try:
            if clause.operator in ("==", "==="):
                return Version(clause.version)
        except InvalidVersion:  # Such as ==1.*
            continue
    return None


def has_label(version: Version | None) -> bool:
    return bool(version and version.local and not TORCH_VARIANT.fullmatch(version.local))


def with_locked_files(row: Row, lock: ImageLock) -> Row:
    """A release can gain files after it was locked. Only the locked one is installed."""
    hashes = lock.hashes(row.package.name)
    wheels = tuple(each for each in row.package.wheels if each.sha256 in hashes)
    if not wheels:
        return row
    return replace(row, package=replace(row.package, wheels=wheels), file=wheels[0])


def is_pinned_by(row: Row, lines: Iterable[Line]) -> bool:
    """Whether any of these lines, which are of this package, allows no other file or commit."""
    package = row.package
    hashes = [file.sha256 for file in (row.file, package.sdist) if file and file.sha256]
    for line in lines:
        said = " ".join([line.text, *line.hashes])
        version = exact_version(line)
        if any(each in said for each in [*hashes, *filter(None, [package.commit])]):
            return True
        if line.hashes or not version or not row.version:
            continue
        if version.local and version == Version(row.version):
            return True
        is_release = package.kind is Kind.INDEX and not package.is_own
        if is_release and version == Version(Version(row.version).public):
            return True
    return False


def refuse_floating(rows: Sequence[Row], lock: ImageLock) -> None:
    if not rows:
        return
    pins = [f"{row.package.name}=={row.version}" for row in rows]
    for number, row in enumerate(rows):
        if row.package.kind is Kind.GIT and row.origin is not Origin.OURS:
            pins[number] = row.package.requirement
    if lock.is_whole:
        cause = "pinned mode, but the lock lacks these, or has other files for them:"
        raise InputError("\n".join([cause, *pins]), RELOCK)
    raise InputError(
        "\n".join(["pinned mode, but nothing pins these:", *pins]),
        "Add an [image] table to wheelfactory.toml and run `wheelfactory bump --relock`, "
        "or give these lines to -c.",
    )
