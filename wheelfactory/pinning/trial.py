"""Build a bump on a branch of its own, and move the user's branch to it only if all passes."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelfactory import files
from wheelfactory.errors import BuildError, InputError
from wheelfactory.pinning.draft import Draft
from wheelfactory.sources import git
from wheelfactory.sources.mirror import Mirror, commit_of
from wheelfactory.sources.tree import Say
from wheelfactory.spec.manifest import LOCK, load_manifest
from wheelfactory.spec.settings import Settings


@dataclass(frozen=True)
class Trial:
    root: Path  # Of the user's repository.
    start: str  # Its commit.
    manifest: Path
    config: Path | None
    settings: Settings

    def run(self, draft: Draft, say: Say) -> None:
        cache = self.settings.cache
        with cache.scratch() as scratch:
            clone = scratch / self.root.name
            Mirror(str(self.root), cache).require(self.start).check_out(self.start, clone)
            commit = self._commit(draft, clone)
            branch = f"wheelfactory/trial-{time.strftime('%Y-%m-%d', time.gmtime())}-{commit[:7]}"
            self._change("fetch", "--no-write-fetch-head", "--no-tags", clone, f"HEAD:{branch}")
            say(f"building the branch {branch}")
            out = cache.folder("trees") / f"trial-{commit[:12]}"
            if self._build(clone, out):
                raise BuildError(
                    "the trial failed, and the pins are as they were",
                    f"The bump is on the branch {branch}; what was built is in {out}.",
                )
        self._advance(branch)
        _keep_wheels(out, self.settings.out)
        say(f"the trial passed, and your branch has moved to {commit[:7]}")
        say(f"its wheels are now in {self.settings.out}")

    def _commit(self, draft: Draft, clone: Path) -> str:
        written = draft.save(self._inside(clone, self.manifest).parent)
        git.own(clone, "add", "--force", "--", *written)
        author = []
        for key, default in (
            ("user.name", "wheelfactory"),
            ("user.email", "wheelfactory@localhost"),
        ):
            value = git.look(self.root, "config", key, check=False).stdout.strip()
            author += ["-c", f"{key}={value or default}"]
        message = "\n".join(["Move the pins", "", *map(str, draft.changes)])
        git.own(clone, *author, "commit", "--quiet", "--file=-", stdin=message)
        return str(commit_of(clone, "HEAD"))

    def _build(self, clone: Path, out: Path) -> int:
        manifest, settings = self._inside(clone, self.manifest), self.settings
        self._keep_paths(manifest)
        argv = [
            sys.executable,
            "-P",
            "-m",
            "wheelfactory",
            "build",
            "--mode=pinned",
            f"--out={out}",
        ]
        argv += [f"--cache-dir={settings.cache.root}", *["--offline"] * settings.offline]
        argv += [f"--config={self._inside(clone, self.config)}"] if self.config else []
        if not settings.packages and not settings.include:
            argv += load_manifest(manifest).sources
        env = {**git.environment(), "WHEELFACTORY_MANIFEST": str(manifest)}
        folder = self._inside(clone, self.config or self.manifest).parent
        with subprocess.Popen(argv, cwd=folder, env=env, stdout=sys.__stderr__) as build:
            try:
                return build.wait()
            except KeyboardInterrupt:
                build.terminate()  # Not kill: it has containers to remove.
                build.wait()
                raise

    def _keep_paths(self, copy: Path) -> None:
        """A repository that the manifest names by a relative path is not beside the clone."""
        draft, original = Draft(copy), load_manifest(self.manifest)
        for name, entry in draft.manifest.sources.items():
            if (meant := original.source(name)) and meant.url != entry.url:
                draft.set("sources", name, url=meant.url)
        draft.save()

    def _advance(self, branch: str) -> None:
        try:
            self._change("merge", "--ff-only", "--no-autostash", branch)
        except BuildError as error:
            fix = f"The trial passed. Take it with `git merge {branch}`."
            raise BuildError(error.cause, fix) from None
        self._change("branch", "--delete", branch)

    def _change(self, *words: git.Word) -> None:
        done = git.change(self.root, *words)
        if done.returncode:
            raise BuildError(f"git {words[0]} failed in {self.root}:\n{git.complaint(done)}")

    def _inside(self, clone: Path, path: Path) -> Path:
        return clone / path.relative_to(self.root)


def prepare_trial(manifest: Path, config: Path | None, settings: Settings) -> Trial:
    """Check, before any look-up, that the last commit holds all that a trial reads."""
    manifest, config = manifest.resolve(), config and config.resolve()
    sources = load_manifest(manifest).sources.values()
    top = git.look(manifest.parent, "rev-parse", "--show-toplevel", check=False).stdout.strip()
    if not top or not (start := commit_of(Path(top), "HEAD")):
        raise InputError(f"{manifest} is in no git commit", "Commit it, or leave out --trial.")
    patches = [manifest.parent / each.file for one in sources for each in one.listed if each.file]
    _check_committed(
        Path(top), [manifest, manifest.parent / LOCK, *filter(None, [config]), *patches]
    )
    return Trial(Path(top), start, manifest, config, settings)


def _check_committed(root: Path, paths: Sequence[Path]) -> None:
    inside = [path for path in paths if path.resolve().is_relative_to(root)]
    flags = ["--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignored=matching"]
    loose = [line[3:] for line in git.fields(git.look(root, "status", *flags, "--", *inside))]
    if loose := loose + [str(path) for path in paths if path not in inside]:
        raise InputError(
            f"a trial builds the last commit of {root}, which does not have: {', '.join(loose)}",
            "Commit these as they are now.",
        )


def _keep_wheels(out: Path, wheelhouse: Path) -> None:
    # A statement goes before its wheel, as it does in a build.
    for path in sorted(out.rglob("*.whl*"), reverse=True):
        kept = wheelhouse / path.relative_to(out)
        if not os.path.exists(str(kept).removesuffix(".intoto.json")):
            with files.atomic(kept) as partial:
                shutil.move(path, partial)
    files.remove(out)
