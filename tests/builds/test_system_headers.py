"""What a build finds where a system keeps its headers."""

import pytest

from tests.support.git import make_repo
from tests.support.projects import answer_of, built, host_files

pytestmark = pytest.mark.slow


def test_a_build_reads_the_toolchains_kernel_headers_at_their_usual_path(cli, tmp_path):
    before = """
import os, subprocess
sysroot = subprocess.check_output(["cc", "-print-sysroot"], text=True).strip()
header = "/usr/include/linux/input.h"
assert open(header).read() == open(sysroot + header).read()
assert os.listdir("/usr/include") == ["linux"]
"""
    [row] = built(cli, make_repo(tmp_path / "toy", host_files(before)))
    assert answer_of(tmp_path / row["wheel"]) == 42
