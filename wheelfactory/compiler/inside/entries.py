"""The outputs of steps, stored under a key that we compute. ccache is the store.

ccache brings compression, checksums, a size limit and a team's remote storage, but it only caches
compilers. So an entry is presented to it as a compile: the "source" is a file that holds our key,
the "object" is a zip of the step's outputs, and the "compiler" is `adopt.sh`.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import subprocess
import zipfile
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .channel import Config
    from .execution import Step

FORMAT = 2  # Part of every key, so that raising it leaves all earlier entries unused.
MESSAGES = "messages"


def key_of(config: Config, facts: object, *contents: bytes) -> str:
    digest = hashlib.sha256()
    for part in (json.dumps([FORMAT, facts]).encode(), *contents):
        if not config["sandboxed"]:
            # Each build then has a folder of its own, whose name must not keep them apart.
            builds = re.escape(os.fsencode(os.path.dirname(config["root"])))
            part = re.sub(builds + rb"/\w+", b"", part)
        digest.update(hashlib.sha256(part).digest())
    return digest.hexdigest()


def fetch(key: str, step: Step, config: Config) -> str | None:
    """Put the step's outputs in its folder, and return its messages. None if it is not cached."""
    if not _call_ccache(key, step.folder, config):
        return None
    try:
        with zipfile.ZipFile(f"{step.folder}/entry.o") as entry:
            entry.extractall(step.folder, step.outputs)
            return entry.read(MESSAGES).decode()
    except (zipfile.BadZipFile, KeyError):
        return None


def store(key: str, step: Step, messages: str, config: Config) -> None:
    with zipfile.ZipFile(f"{step.folder}/entry.o.new", "w") as entry:
        entry.writestr(MESSAGES, messages)
        for name in step.outputs:
            entry.write(f"{step.folder}/{name}", name)
    _call_ccache(key, step.folder, config)  # If it fails, that only costs time later.


def _call_ccache(key: str, folder: str, config: Config) -> bool:
    with open(f"{folder}/entry.i", "w") as file:
        file.write(key)
    adopt = os.path.join(os.path.dirname(__file__), "adopt.sh")
    command = [config["tools"]["ccache"], "/bin/sh", "-c", "entry.i", "-o", "entry.o"]
    # The settings are the run's own. A project's CCACHE_ variables are for its own use of ccache.
    env = {name: value for name, value in os.environ.items() if name.startswith("CCACHE_")}
    env.update(PATH=os.defpath, CCACHE_PREFIX=f"/bin/sh {adopt}")
    return not subprocess.run(command, cwd=folder, env=env, capture_output=True).returncode
