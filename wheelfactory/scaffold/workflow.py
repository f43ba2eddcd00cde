"""The GitHub Actions workflow that plans, builds, publishes and bumps."""

import json
import re
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from wheelfactory.errors import InputError
from wheelfactory.process import redact
from wheelfactory.scaffold.project import without_login

PATH = Path(".github/workflows/wheels.yml")
VARIABLE = "${{ vars.WHEELFACTORY_REQUIREMENT }}"


def workflow_text(requirement: str | None, branch: str, nightly_bump: bool) -> str:
    """With no `requirement`, wheelfactory comes from where this copy did, if CI can reach that."""
    if not re.fullmatch(r"\w[\w./-]*", branch):
        raise InputError(f"{branch!r} is not a branch", "Write it like main.")
    requirement = _checked(requirement) if requirement else installed_from()
    text = Path(__file__).with_name("github.yml").read_text()
    if not nightly_bump:
        text = re.sub(r"(?ms)^ *# BUMP\n.*?^ *# END\n", "", text).rstrip() + "\n"
    values = {"REQUIREMENT": json.dumps(requirement or VARIABLE), "BRANCH": branch}
    text = re.sub(r"(?m)^ *# (BUMP|END)\n", "", text)
    return re.sub(r"__([A-Z]+)__", lambda match: values[match[1]], text)


def installed_from() -> str | None:
    try:
        origin = json.loads(
            metadata.distribution("wheelfactory").read_text("direct_url.json") or "{}"
        )
    except metadata.PackageNotFoundError:
        return None
    url, git = redact(origin.get("url", "file:")), origin.get("vcs_info")
    if url.startswith("file:"):
        return None
    return f"wheelfactory @ git+{url}@{git['commit_id']}" if git else f"wheelfactory @ {url}"


def _checked(text: str) -> str:
    bare_url = re.match(r"[\w+]+://", text)
    try:
        requirement = Requirement(f"wheelfactory @ {text}" if bare_url else text)
    except InvalidRequirement:
        requirement = None
    # GitHub would evaluate an expression even inside quotes.
    if not requirement or requirement.name.lower() != "wheelfactory" or "${{" in text:
        raise InputError(
            f"{redact(text)!r} is not a requirement on wheelfactory",
            "Write it like 'wheelfactory @ git+URL@COMMIT'.",
        )
    without_login(requirement.url or "", "Give git a credential in the workflow instead.")
    return str(requirement)
