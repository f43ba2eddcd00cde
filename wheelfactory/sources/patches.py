"""Turn what names a patch (a file, a pull request, a branch) into its text."""

import codecs
import hashlib
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from wheelfactory import files
from wheelfactory.cache import Cache
from wheelfactory.errors import InputError
from wheelfactory.process import redact
from wheelfactory.sources import git
from wheelfactory.sources.git import locate
from wheelfactory.sources.mirror import Mirror
from wheelfactory.spec.manifest import split_patch
from wheelfactory.spec.provenance import PatchRecord, SourceRecord

MERGED = b"The source already holds this change.\n"


class MissingRef(InputError):
    """A patch's branch or pull request does not exist, or no longer does."""


def resolve_patches(
    specs: Sequence[str],
    record: SourceRecord,
    cache: Cache,
    *,
    base: Path,
    upstream: str | None = None,
) -> tuple[PatchRecord, ...]:
    """Each is a file under `base`, `pull/N/head`, `origin/BRANCH` or `URL#BRANCH`."""
    patches = []
    for spec in specs:
        path = base / Path(spec.replace("\\", "/")).expanduser()
        if not path.is_file() and (named := split_patch(spec)):
            patches.append(_from_ref(*named, record, cache, base, upstream))
        else:
            patches.append(_record(path.name, _read(path)))
    return tuple(patches)


def patch_bytes(patch: PatchRecord) -> bytes:
    """A patch that is not UTF-8 is kept as Latin-1, which loses no byte. Its hash tells which."""
    for encoding in ("utf-8", "latin-1"):
        data = patch.text.encode(encoding, errors="replace")
        if hashlib.sha256(data).hexdigest() == patch.sha256:
            return data
    raise InputError(f"the patch {patch.name} does not match its hash", "Its record is damaged.")


def _record(name: str, data: bytes) -> PatchRecord:
    try:
        text = data.decode()
    except UnicodeDecodeError:
        text = data.decode("latin-1")
    return PatchRecord(name=name, sha256=hashlib.sha256(data).hexdigest(), text=text)


def _read(path: Path) -> bytes:
    """A patch's bytes, less what an editor did. A CR that belongs to the patched file stays."""
    if not path.is_file():
        raise InputError(
            f"there is no patch file {redact(str(path))}",
            "Give a file, pull/N/head, origin/BRANCH, or URL#BRANCH for a fork.",
        )
    data = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    if b"\0" in data or b"\n" not in data:
        data = files.read_text(path).encode()
    if data.strip() == MERGED.strip():
        return MERGED
    if re.search(rb"^(?:diff --git |@@ -)[^\n]*\r$", data, re.MULTILINE):
        data = re.sub(rb"\r+\n|\r+\Z", b"\n", data)
    if not re.search(rb"^diff --git |^--- .*\n\+\+\+ .*\n@@ ", data, re.MULTILINE):
        raise InputError(f"{path} holds no unified diff", "Make it with git diff or diff -u.")
    return data if data.endswith(b"\n") else data + b"\n"


def _from_ref(
    url: str, ref: str, record: SourceRecord, cache: Cache, base: Path, upstream: str | None
) -> PatchRecord:
    own = record.location if record.kind == "git" else None
    home = locate(upstream) if upstream else own
    is_pull = not url and not ref.startswith("refs/heads/")
    # A fork numbers its pull requests anew, so a bare number is always the upstream's.
    where = locate(url, base) if url else home if is_pull else own or home
    if not where or not home:
        raise InputError(f"the patch {ref} needs a git repository", "Give it as a file instead.")
    mirror = Mirror(own or home, cache)
    if record.commit:
        mirror.require(record.commit)
    if not (tip := mirror.tip(ref, where)):
        raise MissingRef(f"{where} has no {ref}", "Check the name of the patch.")
    name = f"{where}#{ref}" if url else ref.replace("refs/heads/", "origin/", 1)
    start = _start(mirror, tip, record.commit, mirror.tip("HEAD", home))
    if not start:
        raise InputError(f"the patch {name} shares no history with {mirror.url}", "Check its URL.")
    return _record(name, _diff(mirror, start, tip) or MERGED)


def _start(mirror: Mirror, tip: str, commit: str | None, trunk: str | None) -> str | None:
    """Where a branch's own work begins: after what the source, or the upstream's trunk, holds."""
    if trunk and mirror.read("merge-base", tip, trunk) == tip:
        # The trunk took it after our commit. Look at the trunk as it was just before.
        since = mirror.read("rev-list", "--ancestry-path", f"{tip}..{trunk}") or ""
        line = (mirror.read("rev-list", "--first-parent", f"{tip}..{trunk}") or "").split()
        descendants = set(since.split())
        merge = next((each for each in reversed(line) if each in descendants), None)
        before = mirror.read("rev-parse", f"{merge}^") if merge else None
        trunk = None if before == tip else before
    return mirror.read("merge-base", tip, *filter(None, (commit, trunk)))


def _diff(mirror: Mirror, start: str, tip: str) -> bytes:
    with tempfile.NamedTemporaryFile() as file:
        flags = ["--patch", "--binary", "--full-index", "--no-renames", f"--output={file.name}"]
        git.own(mirror.path, "diff-tree", *flags, start, tip)
        return file.read()
