"""A bare copy of a repository in the cache. It only grows, so a force-push takes nothing away."""

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path

from wheelfactory import files
from wheelfactory.cache import Cache
from wheelfactory.errors import BuildError, InputError, Unreachable
from wheelfactory.sources import git

BRANCHES = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
PULL_REQUESTS = ("+refs/pull/*/head:refs/pull/*", "+refs/merge-requests/*/head:refs/merges/*")
_NOT_THERE = re.compile(
    r"couldn't find remote ref|not our ref|unadvertised object|no such remote ref"
    r"|Unable to find [0-9a-f]{40}|does not support shallow"
)


@dataclass(frozen=True)
class Mirror:
    url: str  # Without credentials.
    cache: Cache
    shallow: bool = False  # Single commits and no history, which is all that a submodule needs.

    @property
    def path(self) -> Path:
        return self.cache.entry("git", self._key, _create)

    @property
    def _key(self) -> list[object]:
        return [self.url.rstrip("/"), self.shallow]

    def read(self, *words: git.Word) -> str | None:
        """What a git command prints, or None if it fails."""
        done = git.own(self.path, *words, check=False)
        return None if done.returncode else done.stdout.strip()

    def obtain(self, commit: str) -> bool:
        """Make sure that this full hash is here. False: the remote does not have it."""
        kept = f"refs/kept/{commit}"
        if commit_of(self.path, kept if self.shallow else commit):
            return True
        if self.fetch(f"+{commit}:{kept}"):
            return commit_of(self.path, kept) is not None
        # Some servers hand out only what a ref leads to.
        return not self.shallow and self.search(commit) is not None

    def require(self, commit: str) -> "Mirror":
        if not self.obtain(commit):
            raise BuildError(
                f"{self.url} does not have commit {commit}",
                "It may have been force-pushed away. Name a fork or clone that has it in --source.",
            )
        return self

    def search(self, prefix: str) -> str | None:
        """The commit whose hash starts so, on a branch or tag, else on a pull request."""
        for refspecs in (BRANCHES, PULL_REQUESTS):
            if not self.cache.offline:
                self.fetch(*refspecs)
            if commit := expand(self.path, prefix):
                return commit
        self.cache.require_network(f"commit {prefix} of {self.url}")
        return None

    def tip(self, ref: str, url: str | None = None) -> str | None:
        """Where a ref of this or a related repository is now; offline, where it was last."""
        url = url or self.url
        seen = f"refs/seen/{files.digest([url, check_ref(ref)])[:20]}"
        if self._reachable(url):
            return commit_of(self.path, seen) if self.fetch(f"+{ref}:{seen}", url=url) else None
        commit = commit_of(self.path, seen) or (url == self.url and commit_of(self.path, ref))
        if not commit:
            self.cache.require_network(f"{ref} of {url}")
        return commit or None

    def fetch(self, *refspecs: str, url: str | None = None) -> bool:
        """False: the remote answered, and lacks what was asked for."""
        url, path = url or self.url, self.path
        if not self._reachable(url):
            self.cache.require_network(f"{refspecs[0].strip('+').partition(':')[0]} of {url}")
        flags = ["--progress", "--no-tags", "--no-recurse-submodules", *_transport(url)]
        flags.append("--depth=1" if self.shallow else "--update-shallow")
        if "*" in refspecs[0]:
            flags.append("--prune")
        with self.cache.lock(["fetch", self._key]):
            _clear_leftovers(path)
            done = git.remote(path, url, "fetch", *flags, "--", url, *refspecs)
        if done.returncode and not _NOT_THERE.search(done.stderr):
            raise _unreachable(url, done)
        return not done.returncode

    def refs(self, *flags: str) -> list[str]:
        """The remote's `--heads` or `--tags`, by their short names."""
        words = ["ls-remote", "--refs", *flags, *_transport(self.url), "--", self.url]
        done = git.remote(self.path, self.url, *words)
        if done.returncode:
            raise _unreachable(self.url, done)
        return [line.split("/", 2)[2] for line in done.stdout.splitlines()]

    def check_out(self, commit: str, tree: Path, tag: str | None = None) -> None:
        """Make `tree` a clone that stands alone: one commit, or with `tag` all of its history."""
        wanted = [commit, f"{self._tagged(tag, commit)}:refs/tags/{tag}"] if tag else [commit]
        tree.mkdir(parents=True, exist_ok=True)
        git.own(tree, "init", "--quiet", "--template=")
        git.own(tree, "config", "core.logAllRefUpdates", "false")
        fetch = ["fetch", "--quiet", "--no-tags", "--no-write-fetch-head"]
        fetch += ["--update-shallow" if tag else "--depth=1"]
        git.own(tree, *fetch, *_transport(str(self.path)), self.path, *wanted)
        git.own(tree, "checkout", "--quiet", "--detach", commit)

    def update_if_possible(self) -> None:
        with contextlib.suppress(BuildError, InputError):
            self.fetch(*BRANCHES)

    def _tagged(self, tag: str, commit: str) -> str:
        ref = f"refs/tags/{check_ref(tag)}"
        if not commit_of(self.path, ref):
            self.fetch(f"+{ref}:{ref}")
        if self.read("merge-base", "--is-ancestor", ref, commit) is None:
            raise BuildError(
                f"the version of {self.url} came from the tag {tag}, which is gone or has moved",
                "Restore the tag, or build the commit anew.",
            )
        return ref

    def _reachable(self, url: str) -> bool:
        return not self.cache.offline or not git.is_url(url)


def check_ref(ref: str) -> str:
    if not ref or re.search(r"^[-+/]|[\s:*?\[\\~^\x00-\x1f]|\.\.|@\{|//|[/.]$", ref):
        raise InputError(f"{ref!r} is not a branch, tag or commit", "Write it like main or v2.8.")
    return ref


def commit_of(repo: Path, name: str) -> str | None:
    words = ["rev-parse", "--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}"]
    return git.look(repo, *words, check=False).stdout.strip() or None


def expand(repo: Path, prefix: str) -> str | None:
    """The one commit whose hash starts with `prefix`. Names of refs play no part."""
    objects = git.look(repo, "rev-parse", f"--disambiguate={prefix}").stdout.split()
    commits = sorted(filter(None, {commit_of(repo, each) for each in objects}))
    if len(commits) > 1:
        listed = git.look(repo, "log", "--no-walk", "--format=  %H %cs %s", *commits, "--").stdout
        raise InputError(f"{prefix} is ambiguous:\n{listed.rstrip()}", "Give more of the hash.")
    return commits[0] if commits else None


def _create(path: Path) -> None:
    git.own(path.parent, "init", "--quiet", "--bare", "--template=", path)


def _transport(url: str) -> list[str]:
    """git drops our settings when it starts the other end of a fetch from a path."""
    return [] if git.is_url(url) else ["--upload-pack=git -c 'safe.directory=*' upload-pack"]


def _clear_leftovers(path: Path) -> None:
    """We hold the mirror's lock, so any of git's own is from a fetch that was killed."""
    for pattern in ("*.lock", "refs/**/*.lock", "objects/pack/tmp_*"):
        for leftover in path.glob(pattern):
            leftover.unlink(missing_ok=True)


def _unreachable(url: str, done: git.Done) -> Unreachable:
    return Unreachable(
        f"cannot fetch {url}:\n{git.complaint(done)}",
        "Check the URL. A private repository needs your ssh agent or a git credential helper.",
    )
