"""Google Artifact Registry: the spellings of a repository, and how to set one up."""

import json
import re
import shlex
from typing import NamedTuple

from wheelfactory.errors import InputError
from wheelfactory.spec.index import IndexSettings
from wheelfactory.urls import redact

TOKEN_USER = "oauth2accesstoken"
KEY_USER = "_json_key_base64"

# An old project's ID starts with a domain, which a URL writes as one more path segment.
_PROJECT = r"(?P<project>(?:[a-z0-9-]+\.[a-z0-9.-]+[:/])?[a-z0-9][a-z0-9-]*)"
_LOCATION = r"(?P<location>[a-z][a-z0-9-]*)"
_REPOSITORY = r"(?P<repository>[a-z][a-z0-9._-]*)"
_TAIL = r"(?:[/?#].*)?"
_SPELLINGS = (
    rf"(?:https?://)?(?:[^/]*@)?{_LOCATION}-python\.pkg\.dev/+{_PROJECT}/+{_REPOSITORY}{_TAIL}",
    rf"(?:(?:https:)?//artifactregistry\.googleapis\.com/(?:v1/)?)?"
    rf"projects/{_PROJECT}/locations/{_LOCATION}/repositories/{_REPOSITORY}{_TAIL}",
    rf"https://console\.cloud\.google\.com/artifacts/python/"
    rf"{_PROJECT}/{_LOCATION}/{_REPOSITORY}{_TAIL}",
)


class Repository(NamedTuple):
    project: str
    location: str
    repository: str

    @property
    def url(self) -> str:
        project = self.project.replace(":", "/")
        return f"https://{self.location}-python.pkg.dev/{project}/{self.repository}/"

    def gcloud(self, verb: str, *flags: str) -> str:
        where = [self.repository, f"--project={self.project}", f"--location={self.location}"]
        return shlex.join(["gcloud", "artifacts", "repositories", verb, *where, *flags])

    def grant(self, member: str, role: str) -> str:
        role_flag = f"--role=roles/artifactregistry.{role}"
        return self.gcloud("add-iam-policy-binding", f"--member={member}", role_flag)


class Setup(NamedTuple):
    table: str  # For wheelfactory.toml.
    commands: list[str]


def parse_repository(text: str) -> Repository | None:
    """Parse an upload or simple URL, a resource name, or the console's address."""
    for spelling in _SPELLINGS:
        if match := re.fullmatch(spelling, text.strip(), re.IGNORECASE):
            project, location, name = (match[key].lower() for key in Repository._fields)
            return Repository(project.replace("/", ":"), location, name)
    if re.match(r"(https?://)?([^/]*@)?[\w.-]+\.pkg\.dev(/|$)", text.strip()):
        raise InputError(
            f"{redact(text)} does not name a Python repository of Artifact Registry",
            "Write it like https://LOCATION-python.pkg.dev/PROJECT/REPOSITORY/",
        )
    return None


def named(project: str, location: str, repository: str) -> Repository:
    parts = Repository(*(part.strip().lower() for part in (project, location, repository)))
    for key, pattern in zip(Repository._fields, (_PROJECT, _LOCATION, _REPOSITORY), strict=True):
        if not re.fullmatch(pattern, value := getattr(parts, key)):
            raise InputError(
                f"{value!r} is not an Artifact Registry {key}",
                "Use the ID that `gcloud artifacts repositories list` shows.",
            )
    return parts


def configured_url(config: IndexSettings) -> str | None:
    """The upload URL, if the table names a repository in any way. A login in it is kept."""
    if not config.url:
        return named(config.project or "", config.location or "", config.repository or "").url
    repository = parse_repository(config.url)
    if not repository:
        return None
    # The settings take a login out of a URL, but not out of an address with no scheme.
    login = re.match(r"[^/]*@", config.url.strip())
    return repository.url.replace("//", f"//{login[0]}", 1) if login else repository.url


def setup(
    name: str,
    project: str,
    location: str,
    repository: str,
    *,
    public: bool = False,
    uploader: str | None = None,
) -> Setup:
    """The table and the commands for a new repository. `uploader` is an IAM member."""
    where = named(project, location, repository)
    key = name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else json.dumps(name, ensure_ascii=False)
    values = {**where._asdict(), "public": public}
    lines = [f"[indexes.{key}]", *(f"{k} = {json.dumps(v)}" for k, v in values.items())]
    commands = [
        f"gcloud services enable artifactregistry.googleapis.com --project={where.project}",
        where.gcloud("create", "--repository-format=python"),
        *([where.grant(uploader, "writer")] if uploader else []),
        *([where.grant("allUsers", "reader")] if public else []),
        "gcloud auth application-default login",
    ]
    return Setup("\n".join(lines) + "\n", commands)
