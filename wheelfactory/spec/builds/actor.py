"""Who does something, when, and in which CI run. Statements and an index's history record it."""

import getpass
import os
import socket
from datetime import UTC, datetime

# GitHub Actions, GitLab, Buildkite and Jenkins.
USER_VARIABLES = ("GITHUB_ACTOR", "GITLAB_USER_LOGIN", "BUILDKITE_BUILD_CREATOR", "BUILD_USER_ID")
RUN_URL_VARIABLES = ("CI_PIPELINE_URL", "BUILDKITE_BUILD_URL", "BUILD_URL")
RUN_ID_VARIABLES = ("GITHUB_RUN_ID", "CI_PIPELINE_ID", "BUILDKITE_BUILD_ID", "BUILD_ID")


def current_actor() -> dict[str, str]:
    """Return `by`, `at` and, in CI, `ci-run`. Only a signature makes them proof."""
    actor = {
        "by": _first_set(USER_VARIABLES) or _local_user(),
        "at": datetime.now(UTC).isoformat(timespec="seconds"),
    }
    if run := _github_run_url() or _first_set(RUN_URL_VARIABLES) or ci_run_id():
        actor["ci-run"] = run
    return actor


def ci_run_id() -> str | None:
    return _first_set(RUN_ID_VARIABLES)


def _github_run_url() -> str | None:
    server = os.environ.get("GITHUB_SERVER_URL")
    repository = os.environ.get("GITHUB_REPOSITORY")
    run = os.environ.get("GITHUB_RUN_ID")
    if server and repository and run:
        return f"{server}/{repository}/actions/runs/{run}"
    return None


def _local_user() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        user = str(os.getuid())
    return f"{user}@{socket.gethostname()}"


def _first_set(names: tuple[str, ...]) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)
