import os
import subprocess
import sys

BUILD = """
import pathlib, sys
from wheelfactory.cache import Cache
cache = Cache(pathlib.Path(sys.argv[1]))
with cache.scratch() as work:
    print(cache.entry("toolchains", "gcc", pathlib.Path.mkdir), cache.folder("bytecode/a"), work)
    sys.stdout.flush()
    sys.stdin.read()
"""
FULL_DISK = """
set -e
mount -t tmpfs -o size=256k tmpfs "$1"
mkdir -p "$1/trees/old" "$1/toolchains/.killed.partial" "$1/work/killed"
echo 1 | tee "$1/work/killed.owner" "$1/work/killed/a" "$1/toolchains/.killed.partial/a"
cat /dev/zero > "$1/trees/old/filler" || true
"$0" -m wheelfactory cache prune --days 0 --cache-dir "$1"
test -z "$(find "$1" -type f -size +0)"
"""


def test_pruning_keeps_what_a_run_uses_until_it_ends(tmp_path, cli):
    root = tmp_path / "own-cache"
    (unused := root / "trees/unused").mkdir(parents=True)
    argv, pipe = [sys.executable, "-c", BUILD, root], subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, text=True) as build:
        used = build.stdout.readline().split()
        cli("cache", "prune", "--days", "0", "--cache-dir", root)
        assert [os.path.isdir(path) for path in used] == [True] * 3 and not unused.exists()
        build.kill()
    cli("cache", "prune", "--days", "0", "--cache-dir", root)
    assert not any(map(os.path.exists, used))


def test_pruning_frees_a_full_disk(tmp_path):
    argv = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        FULL_DISK,
        sys.executable,
        tmp_path,
    ]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=120)
    assert "No space left" in done.stderr and done.returncode == 0, done.stderr
