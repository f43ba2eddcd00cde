"""What a test may need of the machine."""

import os
import shutil
import subprocess

import pytest

BASE_IMAGE = "localhost/base:bookworm"


def need(present, what):
    """Skip, and say what is missing. CI skips nothing."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def succeeds(*argv):
    return bool(shutil.which(argv[0])) and not subprocess.run(argv, capture_output=True).returncode
