"""Files that a container cannot fetch, and that travel in the image's folder."""

import gzip
import tarfile
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from wheelfactory import files
from wheelfactory.cache import Cache
from wheelfactory.sources.resolve import resolve_git
from wheelfactory.sources.tree import source_tree
from wheelfactory.spec.builds.provenance import SourceRecord

FOLDER = "files"  # In modes/MODE/.
ARCHIVE_TIME = 1_000_000_000  # Any fixed time that a wheel's zip format can hold.


@dataclass
class Carried:
    """Each method returns the URL that the file has in the image, with its hash."""

    mode: str
    cache: Cache
    files: dict[str, Path] = field(default_factory=dict)  # By name in the folder.
    origins: list[str] = field(default_factory=list)  # What each archive was made from.
    _urls: dict[Path, str] = field(default_factory=dict)

    def file(self, path: Path, subdirectory: str = "") -> str:
        if path not in self._urls:
            sha256 = files.sha256(path)
            name = f"{sha256[:12]}/{path.name}"
            self.files[name] = path
            inside = f"modes/{self.mode}/{FOLDER}/{quote(name, safe='/+')}"
            self._urls[path] = f"file://${{IMAGE_DIR}}/{inside}#sha256={sha256}"
        if subdirectory:
            return f"{self._urls[path]}&subdirectory={quote(subdirectory)}"
        return self._urls[path]

    def commit(self, name: str, url: str, commit: str | None, subdirectory: str) -> str:
        return self.source(name, resolve_git(url, self.cache, githash=commit), subdirectory)

    def source(self, name: str, record: SourceRecord, subdirectory: str) -> str:
        """Fetched on this machine, so the user's ssh agent and credential helper apply."""
        tree, _ = source_tree(record, self.cache)
        filename = f"{name}.tar.gz"

        def pack(folder: Path) -> None:
            folder.mkdir()
            with (
                gzip.GzipFile(folder / filename, "wb", mtime=0) as packed,
                tarfile.open(fileobj=packed, mode="w") as archive,
            ):
                archive.add(tree, "source", filter=_reproducible)

        patches = [f"with {patch.name} ({patch.sha256})" for patch in record.patches]
        origin = " ".join([f"{name} from commit {record.commit}", *patches])
        if origin not in self.origins:
            self.origins.append(origin)
        folder = self.cache.entry("downloads", ["a packed source", origin], pack)
        return self.file(folder / filename, subdirectory)


def _reproducible(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    if Path(member.name).name == ".git":
        return None
    member.mtime = ARCHIVE_TIME
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    member.mode = 0o755 if member.mode & 0o100 else 0o644
    return member
