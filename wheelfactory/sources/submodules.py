"""Fill in a tree's submodules from mirrors, each as a shallow clone of its own."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from wheelfactory import files
from wheelfactory.errors import BuildError, WheelfactoryError
from wheelfactory.sources import git, lfs, local
from wheelfactory.sources.mirror import Mirror, commit_of

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Submodule:
    name: str
    path: str
    url: str
    commit: str
    wanted: bool


class Submodules:
    """The submodules of `root`, a checkout from `mirror`. `skip` are globs over its paths."""

    def __init__(self, root: Path, mirror: Mirror, skip: Sequence[str]) -> None:
        self.root, self.skip = root, skip
        self.location, self.cache = mirror.url, mirror.cache
        self._url = _origin(self.location)
        # Each repository in the tree by the prefix of its paths: its mirror, and its remote.
        self._repositories = {"": (mirror, self._url)}

    def fill(self) -> dict[str, str]:
        """Return the commit of each submodule, by path. One that is in place stays as it is."""
        return dict(self._fill("", self._url))

    def fill_lfs_files(self) -> None:
        """Fetch the LFS files of each repository, from its own remote."""
        owned: dict[str, list[lfs.Pointer]] = {}
        for pointer in lfs.pointers(self.root, self.skip):
            prefix = max(filter(pointer.path.startswith, self._repositories), key=len)
            owned.setdefault(prefix, []).append(pointer)
        for prefix, pointers in owned.items():
            mirror, url = self._repositories[prefix]
            lfs.fill(self.root, prefix, pointers, mirror, [mirror.url, url])

    def _fill(self, prefix: str, parent_url: str) -> Iterator[tuple[str, str]]:
        tree = self.root / prefix
        for module in _declared(tree, parent_url):
            path = prefix + module.path
            git.own(tree, "config", f"submodule.{module.name}.url", module.url)
            if not module.wanted or any(fnmatchcase(path, glob.strip("/")) for glob in self.skip):
                # So that a setup.py's own `git submodule update` passes over it too.
                git.own(tree, "config", f"submodule.{module.name}.update", "none")
                continue
            folder = self.root / path
            if not local.is_clone(folder) or commit_of(folder, "HEAD") != module.commit:
                log.info("submodule %s at %s", path, module.commit[:7])
                files.remove(folder)
                mirror = self._mirror(module, path, parent_url)
                mirror.check_out(module.commit, folder)
                self._repositories[f"{path}/"] = mirror, module.url
            yield path, module.commit
            yield from self._fill(f"{path}/", module.url)

    def _mirror(self, module: _Submodule, path: str, parent_url: str) -> Mirror:
        if _is_networked(parent_url) and not _is_networked(module.url):
            raise BuildError(
                f"the submodule {path} of {parent_url} points at this machine: {module.url}",
                "A remote repository may name only remote submodules. Correct it with a patch.",
            )
        beside = Path(self.location, path)  # A user's clone may hold commits that are not pushed.
        if not git.is_url(self.location) and local.is_clone(beside):
            mirror = Mirror(str(beside), self.cache, shallow=True)
            if commit_of(beside, module.commit) and mirror.obtain(module.commit):
                return mirror
        return self._remote_mirror(module, path)

    def _remote_mirror(self, module: _Submodule, path: str) -> Mirror:
        whole = Mirror(module.url, self.cache)
        if commit_of(whole.path, module.commit):
            return whole
        try:
            for mirror in (Mirror(module.url, self.cache, shallow=True), whole):
                if mirror.obtain(module.commit):
                    return mirror
        except WheelfactoryError as error:
            raise type(error)(f"the submodule {path}: {error.cause}", error.fix) from None
        raise BuildError(
            f"the submodule {path} is at commit {module.commit}, which {module.url} does not have",
            "Build another commit, move the submodule with a patch, or skip it in the recipe.",
        )


def join_url(parent: str, url: str) -> str:
    """A submodule's URL, which may be relative to that of its parent."""
    if not url.startswith(("./", "../")):
        return git.public_url(url)
    base, separator = parent.rstrip("/"), "/"
    while url.startswith(("./", "../")):
        step, _, url = url.partition("/")
        if step == ".." and (last := re.search(r"[/:][^/:]*$", base)):
            base, separator = base[: last.start()], last[0][0]
    return f"{base}{separator}{url}".rstrip("/")


def _is_networked(url: str) -> bool:
    return git.is_url(url) and not url.startswith("file:")


def _origin(location: str) -> str:
    if git.is_url(location) or not Path(location).is_dir():
        return location
    origin = git.look(Path(location), "config", "remote.origin.url", check=False).stdout.strip()
    return git.public_url(origin) or location


def _declared(tree: Path, parent_url: str) -> Iterator[_Submodule]:
    """List submodules from the index and the work tree, so that a patch can add or move one."""
    if not (tree / ".gitmodules").is_file():
        return
    listed = git.fields(git.own(tree, "config", "--file", ".gitmodules", "--list", "-z"))
    settings = dict(entry.partition("\n")[::2] for entry in listed)
    names = {
        path: key.removeprefix("submodule.").removesuffix(".path")
        for key, path in settings.items()
        if key.endswith(".path")
    }
    for entry in git.fields(git.own(tree, "ls-files", "--stage", "-z")):
        fields, _, path = entry.partition("\t")
        mode, commit, _ = fields.split()
        if mode == "160000" and (url := settings.get(f"submodule.{names.get(path)}.url")):
            wanted = settings.get(f"submodule.{names[path]}.update") != "none"
            yield _Submodule(names[path], path, join_url(parent_url, url), commit, wanted)
