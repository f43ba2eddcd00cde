"""`-m quick` says something about every layer."""

import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parent


def test_each_folder_has_a_quick_test():
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", "-m", "quick"]
    listed = subprocess.check_output(command, cwd=TESTS.parent, text=True).splitlines()
    covered = {Path(line.partition("::")[0]).parent.name for line in listed if "::" in line}
    assert {path.parent.name for path in TESTS.glob("*/test_*.py")} <= covered


@pytest.mark.parametrize("folder", ["builds", "compiler", "wheels"])
def test_the_core_has_a_quick_test_that_compiles(folder):
    assert any("mark.quick" in path.read_text() for path in TESTS.glob(f"{folder}/test_*.py"))
