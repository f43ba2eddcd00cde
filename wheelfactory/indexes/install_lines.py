"""The pip and uv commands that install given wheels from an index. They hold no secret."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from urllib.parse import quote

from wheelfactory.indexes.base import Index
from wheelfactory.indexes.index_file import IndexFile
from wheelfactory.indexes.registry import artifact_registry
from wheelfactory.indexes.registry.logins import KEYRING, NETRC, VARIABLES


@dataclass(frozen=True)
class Access:
    """How stock pip and uv log in to an index. The default is that they need not."""

    username: str = ""  # With it, they ask the `keyring` program for the password.
    variables: bool = False  # Whether twine's variables are passed on to them.
    note: str = ""  # What the installing machine needs first.
    by_hash: bool = False  # With trusted keys, a pin must name the very bytes that were signed.

    @property
    def flags(self) -> list[str]:
        """The flags that make uv ask a keyring.

        pip asks by itself, and with these would pass over a keyring in its environment.
        """
        return ["--keyring-provider", "subprocess"] if self.username else []

    def url(self, url: str) -> str:
        user = quote(self.username, safe="")
        return url.replace("://", f"://{user}@", 1) if user else url


@dataclass(frozen=True)
class InstallLines:
    pip: str
    uv: str
    title: str
    note: str


def access(index: Index, project: str, channel: str | None = None) -> Access:
    """Asks the index whether a project's page is public, unless the settings say."""
    return replace(_login(index, project, channel), by_hash=index.trust is not None)


def _login(index: Index, project: str, channel: str | None) -> Access:
    page = f"{index.simple_url(channel)}{project}/"
    if not index.client:
        is_private = index.config.public is False
        return Access(note="pip and uv take the login from ~/.netrc." if is_private else "")
    if not index.client.needs_login(page):
        return Access()
    if artifact_registry.parse_repository(page):
        return Access(
            artifact_registry.TOKEN_USER,
            note="The login comes from Google's keyring: `uv tool install keyring --with "
            "keyrings.google-artifactregistry-auth`, `gcloud auth application-default login`.",
        )
    login = index.client.login()
    if login.source == NETRC:
        return Access(note="pip and uv take the login from ~/.netrc.")
    if login.source == VARIABLES and not set(login.username + login.password) & set("/?#%[] \\"):
        return Access(login.username, True, "The password is read from TWINE_PASSWORD.")
    user = login.username or "USER"
    command = shlex.join(["keyring", "set", page.split("/")[2], user])
    first = "" if login.source == KEYRING else f" Store it once: {command}"
    return Access(user, note=f"The password comes from the `keyring` program.{first}")


def requirement(file: IndexFile, how: Access) -> str:
    """A label names one input set. Without one, only the file and its hash do."""
    if how.by_hash or _needs_hash(file):
        url = file.url if how.variables else how.url(file.url)
        return f"{file.project} @ {url}#sha256={file.sha256}"
    return f"{file.project}=={file.version}"


def install_lines(index: Index, chosen: Sequence[IndexFile], how: Access) -> InstallLines:
    """One command for each tool, for wheels that go into one environment."""
    sources = dict.fromkeys(
        tuple(index.source_flags(f.project, root_for(index, f))) for f in chosen
    )
    pins = list(dict.fromkeys(requirement(file, how) for file in chosen))
    if how.variables:
        # In the environment, which other users cannot read, unlike a command line.
        urls = " ".join(_with_password_variable(how.url(url)) for _, url in sources)
        pip = f'PIP_EXTRA_INDEX_URL="{urls}" pip install {shlex.join(pins)}'
        uv = f'UV_EXTRA_INDEX_URL="{urls}" uv pip install {shlex.join(pins)}'
    else:
        flags = [word for flag, url in sources for word in (flag, how.url(url))]
        pip = f"pip install {shlex.join([*flags, *pins])}"
        uv = f"uv pip install {shlex.join([*how.flags, *flags, *pins])}"
    return InstallLines(pip, uv, "; ".join(_title(file, how) for file in chosen), how.note)


def lines_for_published(index: Index, published: Sequence[IndexFile]) -> list[InstallLines]:
    """A pair of commands for each pin. Wheels that differ only in Python share one."""
    if not published:
        return []
    how = access(index, published[0].project, root_for(index, published[0]))
    listed = cache(index.all_files)
    lines: dict[str, InstallLines] = {}
    for file in published:
        if how.by_hash or _needs_hash(file):
            url = next(each.url for each in listed(file.project) if each.filename == file.filename)
            file = file._replace(url=url)
        each = install_lines(index, [file], how)
        lines.setdefault(each.pip, each)
    return list(lines.values())


def root_for(index: Index, file: IndexFile) -> str | None:
    """The channel to install a wheel from, or None where the main root lists it."""
    return file.channel if file.channel_only or file.channel in index.config.channels else None


def _with_password_variable(url: str) -> str:
    escaped = "".join(f"\\{char}" if char in '$`"\\' else char for char in url)
    return escaped.replace("@", ":$TWINE_PASSWORD@", 1)


def _needs_hash(file: IndexFile) -> bool:
    return file.channel_only or "+" not in file.version


def _title(file: IndexFile, how: Access) -> str:
    words = [file.project, file.version.partition("+")[0]]
    if file.channel:
        words.append(file.channel)
    if how.by_hash or _needs_hash(file):  # The line is then for one Python and platform.
        words.append(file.tag)
    if file.reduced:
        words.append("(reduced)")
    return " ".join(words)
