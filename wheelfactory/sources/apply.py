"""Apply patches to a tree, in order and three-way, without moving its HEAD."""

import os
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelfactory.errors import BuildError, InputError
from wheelfactory.sources import git
from wheelfactory.sources.patches import MERGED, patch_bytes
from wheelfactory.spec.builds.provenance import PatchRecord


class Conflict(BuildError):
    """A patch does not fit the tree, which is left as git left it."""


@dataclass(frozen=True)
class _Repository:
    tree: Path
    env: dict[str, str]

    def run(self, *words: git.Word, stdin: str = "", check: bool = False) -> git.Done:
        return git.own(self.tree, *words, env=self.env, stdin=stdin, check=check)

    def fits(self, *words: git.Word) -> bool:
        return not self.run("apply", "--check", *words).returncode

    def state(self) -> str:
        return self.run("write-tree", check=True).stdout.strip()


def stage(tree: Path) -> None:
    """Add files that were copied in to git's index, which patches apply to."""
    git.own(tree, "add", "--all")


def patch_clone(
    tree: Path, patches: Sequence[PatchRecord], history: Path, fill_submodules: Callable[[], object]
) -> list[str]:
    """Return the patches that the source already holds. `history` has their older file versions."""
    repository = _Repository(tree, {"GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{history}/objects"'})
    merged = [each.name for each in patches if not _apply(repository, each, fill_submodules)]
    # What git found in the history it did not write again, and the tree must stand alone.
    wanted = f"{repository.state()}\n^HEAD^{{tree}}\n"
    repository.run(
        "pack-objects", "-q", "--revs", ".git/objects/pack/pack", stdin=wanted, check=True
    )
    return merged


def patch_folder(tree: Path, patches: Sequence[PatchRecord]) -> list[str]:
    """Patch a tree without history, through a repository that lives beside it."""
    with tempfile.TemporaryDirectory(dir=tree.parent) as scratch:
        repository = _Repository(tree, {"GIT_DIR": scratch, "GIT_WORK_TREE": str(tree)})
        repository.run("init", "--quiet", "--template=", check=True)
        Path(scratch, "info").mkdir()
        Path(scratch, "info/attributes").write_text("* -text -ident -working-tree-encoding\n")
        repository.run("-c", "core.compression=0", "add", "--all", "--force", check=True)
        return [each.name for each in patches if not _apply(repository, each, lambda: None)]


def _apply(repository: _Repository, patch: PatchRecord, fill: Callable[[], object]) -> bool:
    """Apply a patch. False if the tree already holds the change."""
    data = patch_bytes(patch)
    if data == MERGED:
        return False
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(_match_line_ends(data, repository.tree))
        words = ["--whitespace=nowarn", f"-p{_prefix_depth(data, repository.tree)}", file.name]
        inside = _enters_submodule(repository, patch, words)
        if inside:
            fill()
        if repository.fits("--reverse", *words) and not repository.fits(*words):
            return False
        before = repository.state()
        if not inside:
            words.insert(0, "--3way")
        done = repository.run("apply", *words)
    if done.returncode:
        places = list(_conflicts(repository)) or _rejections(done)
        raise Conflict(f"the patch {patch.name} does not apply:\n  " + "\n  ".join(places))
    return inside or repository.state() != before


def _enters_submodule(repository: _Repository, patch: PatchRecord, words: list[str]) -> bool:
    """Whether a patch touches a submodule, and so cannot be merged three-way."""
    listed = repository.run("apply", "--numstat", "-z", *words)
    if listed.returncode:
        raise InputError(
            f"the patch {patch.name} is damaged: {git.complaint(listed).removeprefix('error: ')}",
            "Make it again with git diff, and keep editors from changing its white space.",
        )
    staged = git.fields(repository.run("ls-files", "--stage", "-z"))
    links = tuple(f"{line.partition(chr(9))[2]}/" for line in staged if line.startswith("160000"))
    return any(line.split("\t", 2)[-1].startswith(links) for line in git.fields(listed))


def _prefix_depth(data: bytes, tree: Path) -> int:
    """Return 1 if a patch's paths start with git's a/ and b/, and else 0."""
    paths = re.findall(rb"^--- .*\n\+\+\+ (?!/dev/null)([^\t\n]+)", data, re.MULTILINE)
    names = [os.fsdecode(path) for path in paths if not path.startswith((b"b/", b'"b/'))]
    return 0 if any("/" not in name or os.path.isfile(tree / name) for name in names) else 1


def _match_line_ends(data: bytes, tree: Path) -> bytes:
    """Give the hunks for a CRLF file their CRs back, where the patch's editor took them."""
    sections = re.split(rb"(?m)^(?=diff --git |--- .*\n\+\+\+ )", data)
    for number, section in enumerate(sections):
        header = re.match(rb"--- .*\n\+\+\+ b/([^\t\n]+).*\n", section)
        target = tree / os.fsdecode(header[1]) if header else tree
        if header and b"\r" not in section and os.path.isfile(target):
            content = target.read_bytes()
            if 0 < content.count(b"\r\n") == content.count(b"\n"):
                hunks = re.sub(rb"(?m)^([ +-].*)\n(?!\\)", rb"\1\r\n", section[header.end() :])
                sections[number] = header[0] + hunks
    return b"".join(sections)


def _conflicts(repository: _Repository) -> Iterator[str]:
    for name in git.fields(repository.run("diff", "--name-only", "-z", "--diff-filter=U")):
        path = repository.tree / name
        lines = list(enumerate(path.read_bytes().split(b"\n") if path.is_file() else [], 1))
        starts = [number for number, line in lines if line.startswith(b"<<<<<<< ")]
        ends = [number for number, line in lines if line.startswith(b">>>>>>> ")]
        spans = ", ".join(f"{start}-{end}" for start, end in zip(starts, ends, strict=False))
        yield f"{name}, lines {spans}" if spans else name


def _rejections(done: git.Done) -> list[str]:
    hunks = dict.fromkeys(re.findall(r"patch failed: (.*):(\d+)", done.stderr))
    missing = re.findall(r"error: (.*): (?:does not exist|No such file)", done.stderr)
    places = [f"{name}, the hunk at line {line}" for name, line in hunks]
    for name in missing:
        padded = " (the patch has spaces after that name)" if name != name.rstrip() else ""
        places.append(f"{name.rstrip()} is not in the source{padded}")
    return places or git.complaint(done).splitlines()
