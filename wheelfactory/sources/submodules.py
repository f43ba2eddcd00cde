"""Fill in a tree's submodules from mirrors, each as a shallow clone of its own."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from wheelfactory import files
from wheelfactory.cache import Cache
from wheelfactory.errors import BuildError, WheelfactoryError
from wheelfactory.sources import git, local
from wheelfactory.sources.mirror import Mirror, commit_of


@dataclass(frozen=True)
class _Submodule:
    name: str
    path: str
    url: str
    commit: str
    wanted: bool


@dataclass(frozen=True)
class Submodules:
    root: Path
    location: str  # Of the source.
    cache: Cache
    skip: Sequence[str]  # Globs over paths from the root.
    say: Callable[[str], object]

    def fill(self) -> dict[str, str]:
        """Return the commit of each submodule, by path. One that is in place stays as it is."""
        return dict(self._fill("", _origin(self.location)))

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
                self.say(f"submodule {path} at {module.commit[:7]}")
                files.remove(folder)
                self._mirror(module, path, parent_url).check_out(module.commit, folder)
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
        shallow, whole = (Mirror(module.url, self.cache, flag) for flag in (True, False))
        try:
            for mirror in (whole,) if commit_of(whole.path, module.commit) else (shallow, whole):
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
    """From the index and the work tree, so that a patch can add or move a submodule."""
    if not (tree / ".gitmodules").is_file():
        return
    listed = git.fields(git.own(tree, "config", "--file", ".gitmodules", "--list", "-z"))
    settings = dict(entry.partition("\n")[::2] for entry in listed)
    names = {path: key[10:-5] for key, path in settings.items() if key.endswith(".path")}
    for entry in git.fields(git.own(tree, "ls-files", "--stage", "-z")):
        (mode, commit, _), path = entry.partition("\t")[0].split(), entry.partition("\t")[2]
        if mode == "160000" and (url := settings.get(f"submodule.{names.get(path)}.url")):
            wanted = settings.get(f"submodule.{names[path]}.update") != "none"
            yield _Submodule(names[path], path, join_url(parent_url, url), commit, wanted)
