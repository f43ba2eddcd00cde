import random
import re
import shutil
from pathlib import Path

import pytest

from tests.sources.conftest import TEXT
from tests.support.git import add_submodule, commit, commit_on, git, head, make_repo
from tests.support.sources import make_sdist
from wheelfactory.errors import BuildError, InputError
from wheelfactory.sources.patches import clean_patch, resolve_patches
from wheelfactory.sources.resolve import resolve_git
from wheelfactory.sources.tree import source_tree
from wheelfactory.spec.builds.provenance import SourceRecord

FIXED = TEXT.replace("line 15\n", "fixed\n")


@pytest.fixture
def patched(cache, empty_cache, tmp_path, repo):
    """Resolve here, and make the tree from the stored record on another machine."""

    def make(*specs, location=None, githash=None, upstream=None):
        record = resolve_git(location or repo.as_uri(), cache, githash=githash)
        patches = resolve_patches(specs, record, cache, base=tmp_path, upstream=upstream)
        stored = record.model_copy(update={"patches": patches}).model_dump_json()
        return source_tree(SourceRecord.model_validate_json(stored), empty_cache)[0]

    return make


@pytest.fixture
def fix(repo, tmp_path):
    """fix.patch, which is also the branch `fix` and pull request 7."""
    git(repo, "branch", "fix", commit_on(repo, "refs/pull/7/head", {"kernel.cu": FIXED}))
    git(repo, "diff", f"--output={tmp_path}/fix.patch", "main", "fix")
    return tmp_path / "fix.patch"


def test_patches_apply_in_order_and_head_stays(repo, fix, patched, empty_cache, tmp_path):
    commit_on(repo, "refs/heads/more", {"kernel.cu": FIXED.replace("fixed", "more")}, start="fix")
    git(repo, "format-patch", "-1", "more", f"--output={tmp_path}/more.patch")
    tree = shutil.copytree(patched("fix.patch", "more.patch"), tmp_path / "copy")
    assert "line 14\nmore\n" in (tree / "kernel.cu").read_text()
    shutil.rmtree(empty_cache.root)
    git(tree, "fsck")
    assert head(tree) == head(repo) and "+more" in git(tree, "diff", "HEAD")


@pytest.mark.parametrize("spec", ["fix.patch", "pull/7/head", "origin/fix"])
def test_a_patch_whose_context_moved_is_merged_three_way(repo, fix, patched, spec):
    commit(repo, {"kernel.cu": TEXT.replace("line 13\n", "upstream\n")})
    assert "upstream\nline 14\nfixed\n" in (patched(spec) / "kernel.cu").read_text()


def test_a_conflict_names_patch_file_and_lines_and_keeps_the_tree(repo, fix, patched):
    commit(repo, {"kernel.cu": TEXT.replace("line 15\n", "upstream\n")})
    with pytest.raises(
        BuildError, match=r"pull/7/head does not apply:\n  kernel.cu, lines 15-19"
    ) as e:
        patched("pull/7/head")
    kept = Path(re.search(r"kept in (\S+)\. ", e.value.fix)[1])
    assert "upstream\n=======\nfixed\n" in (kept / "kernel.cu").read_text()


@pytest.mark.parametrize("spec", ["fix.patch", "pull/7/head"])
@pytest.mark.parametrize("how", ["--no-ff", "--squash"])
def test_a_merged_patch_is_reported_and_skipped(repo, fix, patched, spec, how, caplog):
    caplog.set_level("INFO")
    git(repo, "merge", how, "--no-commit", "fix")
    commit(repo, {"kernel.cu": (later := FIXED.replace("line 13\n", "later\n"))})
    for _ in ("made", "cached"):
        caplog.clear()
        assert (patched(spec) / "kernel.cu").read_text() == later
        assert f"skipped the patch {spec}: upstream has merged it" in caplog.messages


@pytest.mark.parametrize("merged", [False, True])
def test_a_pull_request_on_an_old_commit_brings_none_of_the_trunk(repo, patched, merged):
    old = head(repo)
    commit(repo, {"trunk.cu": "", "kernel.cu": TEXT.replace("line 13\n", "trunk\n")})
    commit_on(repo, "refs/pull/7/head", {"kernel.cu": FIXED.replace("line 13\n", "trunk\n")})
    if merged:
        git(repo, "merge", "--no-ff", "-m", "Merge", "refs/pull/7/head")
        commit(repo, {"after.cu": ""})
    tree = patched("pull/7/head", githash=old)
    assert [path.name for path in tree.glob("*.cu")] == ["kernel.cu"]
    assert (tree / "kernel.cu").read_text() == FIXED


def test_a_fork_takes_upstreams_pull_request_and_a_mirrors_branch(repo, fix, patched, tmp_path):
    for name in ("fork", "mirror"):
        git(tmp_path, "clone", "--quiet", repo.as_uri(), name)
    commit_on(tmp_path / "fork", "refs/pull/7/head", {"kernel.cu": "the fork's own number 7"})
    files = {"table.bin": bytes(range(256)), "latin.cu": b"// \xe9\n", "dos.cu": b"a\r\n"}
    commit_on(tmp_path / "mirror", "refs/heads/patch/tables", files)
    specs = "pull/7/head", f"{(tmp_path / 'mirror').as_uri()}#patch/tables"
    tree = patched(*specs, location=(tmp_path / "fork").as_uri(), upstream=repo.as_uri())
    assert (tree / "kernel.cu").read_text() == FIXED
    assert {name: (tree / name).read_bytes() for name in files} == files


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.rstrip().encode(),
        lambda text: f"{text}\n \n".encode(),
    ],
    ids=["CRLF", "BOM", "PowerShell", "no last newline", "blank lines at the end"],
)
def test_a_patch_reads_the_same_however_it_was_saved(repo, fix, cache, tmp_path, save):
    record = resolve_git(repo.as_uri(), cache)
    plain = resolve_patches(["fix.patch"], record, cache, base=tmp_path)
    fix.write_bytes(save(fix.read_text()))
    assert resolve_patches(["fix.patch"], record, cache, base=tmp_path) == plain


@pytest.mark.parametrize("line_end", [None, b"\n", b"\r\n"])
def test_a_patch_to_a_crlf_file_keeps_its_line_ends(repo, patched, tmp_path, line_end):
    commit(repo, {"dos.cu": b"a\r\nb\r\n"})
    commit_on(repo, "refs/heads/fix", {"dos.cu": b"a\r\nc\r\n", "kernel.cu": FIXED})
    git(repo, "diff", f"--output={(path := tmp_path / 'fix.patch')}", "main", "fix")
    if line_end:
        path.write_bytes(re.sub(rb"\r?\n", line_end, path.read_bytes()))
    tree = patched("fix.patch")
    assert (tree / "dos.cu").read_bytes() == b"a\r\nc\r\n"
    assert (tree / "kernel.cu").read_bytes() == FIXED.encode()


def test_a_patch_can_move_a_submodule_or_change_a_file_in_it(repo, patched, tmp_path):
    library = make_repo(tmp_path / "library", {"tile.h": "one\n"})
    add_submodule(repo, library, "lib")
    old, new = head(library), commit(library, {"tile.h": "two\n"})
    (tmp_path / "move.patch").write_text(
        f"diff --git a/lib b/lib\nindex {old}..{new} 160000\n--- a/lib\n+++ b/lib\n"
        f"@@ -1 +1 @@\n-Subproject commit {old}\n+Subproject commit {new}\n"
    )
    edit = "--- a/lib/tile.h\n+++ b/lib/tile.h\n@@ -1 +1 @@\n-two\n+three\n"
    (tmp_path / "edit.patch").write_text(edit)
    tree = patched("move.patch", "edit.patch")
    assert head(tree / "lib") == new and (tree / "lib/tile.h").read_text() == "three\n"


@pytest.mark.parametrize("prefix", ["a/", ""])
def test_an_sdist_is_patched_and_has_no_git(fix, patched, tmp_path, prefix):
    if not prefix:
        fix.write_text(fix.read_text().replace(" a/", " ").replace(" b/", " "))
    files = {"kernel.cu": TEXT, ".gitignore": "*.cu\n"}
    tree = patched("fix.patch", location=str(make_sdist(tmp_path, files=files)))
    assert (tree / "kernel.cu").read_text() == FIXED and not (tree / ".git").exists()
    other = make_sdist(tmp_path, "2.0", {"kernel.cu": TEXT.replace("line 15", "other")})
    with pytest.raises(BuildError, match=r"kernel.cu, the hunk at line 12"):
        patched("fix.patch", location=str(other))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no unified diff"),
        ("<html>Sign in</html>\n", "no unified diff"),
        ("--- a/kernel.cu\n+++ b/kernel.cu\n@@ -1,9 +1,9 @@\n line 1\n", "is damaged"),
        (
            "--- a/absent.cu\n+++ b/absent.cu\n@@ -1 +1 @@\n-a\n+b\n",
            "absent.cu is not in the source",
        ),
        ("--- /dev/null\n+++ b/../../out.cu\n@@ -0,0 +1 @@\n+a\n", "invalid path"),
        ("--- a/kernel.cu \n+++ b/kernel.cu \n@@ -1 +1 @@\n-a\n+b\n", "spaces after that name"),
        pytest.param(f"--- a/a\n+++ b/{'x' * 300}\n@@ -1 +1 @@\n-a\n+b\n", "not apply", id="long"),
    ],
)
def test_a_bad_patch_file_is_explained(patched, tmp_path, text, message):
    (tmp_path / "bad.patch").write_text(text)
    with pytest.raises((InputError, BuildError), match=message):
        patched("bad.patch")
    assert not list(tmp_path.rglob("out.cu"))


@pytest.mark.parametrize("spec", ["absent.patch", "pull/9/head", "origin/absent"])
def test_a_missing_patch_is_named(patched, spec):
    with pytest.raises(InputError, match=spec.removeprefix("origin")):
        patched(spec)


def random_file(chance):
    """Lines that look like a patch's own syntax, blank ones, Latin-1, and sometimes binary."""
    lines = [b"", b"", b" ", b"- ", b"-", b"@@ -1,5 +1,5 @@", b"\\", b"\xe9", b"GIT binary patch"]
    text = b"\n".join(chance.choices(lines, k=chance.randrange(1, 9)))
    return text + chance.choice([b"", b"\n", b"\n", b"\n\n", b"\0"])


@pytest.fixture(scope="module")
def gits_patches(tmp_path_factory):
    chance, repo = random.Random(7), make_repo(tmp_path_factory.mktemp("patches"))
    for number in range(40):
        files = {name: random_file(chance) for name in chance.sample("abc", 2)}
        commit(repo, {**files, "a-count": str(number)})
    for folder, flags in (("signed", []), ("plain", ["--no-signature"])):
        git(repo, "format-patch", "--quiet", "-40", "-o", folder, *flags)
    return [path.read_bytes() for path in sorted(repo.glob("*/*.patch"))]


def test_what_git_wrote_keeps_its_bytes_whatever_an_editor_adds(gits_patches):
    chance = random.Random(1)
    assert len(gits_patches) == 80
    for patch in gits_patches:
        assert clean_patch(patch, "p") == patch
        saved = patch + b"".join(chance.choices([b"\n", b" \n", b"\t"], k=chance.randrange(4)))
        saved = saved.replace(b"\n", chance.choice([b"\n", b"\r\n", b"\r"]))
        assert clean_patch(chance.choice([b"", b"\xef\xbb\xbf"]) + saved, "p") == patch


def test_a_signature_whose_blank_line_was_trimmed_keeps_its_hash(gits_patches):
    trimmed = gits_patches[-1].removesuffix(b"\n")
    assert b"\n-- \n" in trimmed and clean_patch(trimmed, "p") == trimmed


def test_a_mangled_patch_is_refused_or_cleaned_once_and_for_all(gits_patches):
    chance, cleaned = random.Random(2), 0
    for _ in range(3000):
        data = bytearray(chance.choice(gits_patches))
        for _ in range(chance.randrange(1, 6)):
            at = chance.randrange(len(data) + 1)
            data[at : at + chance.choice([0, 1, 200])] = chance.choice([b"", b"\n", b"\0", b"9"])
        try:
            once = clean_patch(bytes(data), "p")
        except InputError:
            continue
        cleaned += 1
        assert clean_patch(once, "p") == once
    assert cleaned > 2000
