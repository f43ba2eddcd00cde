"""The package indexes that the user has given to uv or pip, in the order in which they are asked.

uv takes a package from the first index that has its name, so that a public package cannot replace
a private one. Nothing here changes that order or that strategy.
"""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import quote

from wheelfactory import files, network, urls
from wheelfactory.errors import InputError
from wheelfactory.spec import documents


class _Index(documents.Model, extra="ignore"):
    name: str = ""
    url: str = ""
    default: bool = False
    explicit: bool = False
    format: str = "simple"

    @property
    def word(self) -> str:
        """Spell the index as uv's variables take it. The name leads uv to the login."""
        return f"{self.name}={self.url}" if self.name else self.url


class _Settings(documents.Model, extra="ignore"):
    """The keys of a uv.toml that choose indexes."""

    index: tuple[_Index, ...] = ()
    index_url: str = ""
    extra_index_url: tuple[str, ...] = ()
    index_strategy: str = ""
    pip: "_Settings | None" = None

    def indexes(self) -> list[_Index]:
        """Those that may be asked for any package."""
        found = self.pip.indexes() if self.pip else []
        found += [each for each in self.index if not each.explicit]
        found += [_Index(url=url) for url in self.extra_index_url]
        if self.index_url:
            found.append(_Index(url=self.index_url, default=True))
        return found


def index_variables(has_own_indexes: bool = False) -> dict[str, str]:
    """What uv must be told beyond the user's variables, wherever it runs.

    That is the current project's settings for uv, and pip's where uv has none. Neither adds an
    index if the caller `has_own_indexes`, since a variable would put it before those.
    """
    of_user = _of_variables() + _of_user_files()
    project = _Settings() if has_own_indexes else _project_settings()
    of_project = [each for each in project.indexes() if each.format == "simple"]
    wanted = {"UV_INDEX_STRATEGY": project.index_strategy}
    if not _default_of(of_user):
        wanted["UV_INDEX_URL"] = network.pip_setting("index-url")
    if not (of_user or project.indexes() or has_own_indexes):
        wanted["UV_EXTRA_INDEX_URL"] = " ".join(_extra_indexes_of_pip())
    variables = {key: value for key, value in wanted.items() if value and not os.environ.get(key)}
    # Its default index is first too, and not the only one: it need not hold the build tools.
    if first := sorted(of_project, key=lambda each: each.default):
        first = [each for each in _of_variables() if not each.default] + first
        variables["UV_INDEX"] = " ".join(each.word for each in first)
    return variables


def index_url() -> str | None:
    """The user's own default index, without its login. None: the public one."""
    if default := _default_of(_of_variables() + _of_user_files()):
        return _public(default)
    return urls.take_login(network.pip_setting("index-url").strip()) or None


def index_order() -> list[str | None]:
    """List the indexes that uv would ask, the default one last. None is the public index."""
    indexes = _of_variables({**os.environ, **index_variables()}) + _of_user_files()
    first = [_public(each) for each in indexes if not each.default and each.format == "simple"]
    default = _default_of(indexes)
    return list(dict.fromkeys([*first, _public(default) if default else None]))


def indexes_of_user_files() -> list[str]:
    """What uv reads by itself, for the key of a remembered answer."""
    return [urls.redact(each.url) for each in _of_user_files()]


def is_public_index(url: str) -> bool:
    from pypi_simple import PYPI_SIMPLE_ENDPOINT  # Slow to import.

    # Without the scheme, since old files name it with http.
    address = url.lower().rstrip("/").partition("://")[2]
    return PYPI_SIMPLE_ENDPOINT.rstrip("/").partition("://")[2] == address


def login_variables(index_name: str) -> tuple[str, str]:
    """Where uv looks for the user name and the password of a named index."""
    prefix = "UV_INDEX_" + re.sub(r"[^A-Z0-9]", "_", index_name.upper())
    return f"{prefix}_USERNAME", f"{prefix}_PASSWORD"


def remember_login(index_name: str, url: str) -> None:
    """Remember the login that the user gave uv for an index, since we download sdists ourselves."""
    username, password = (os.environ.get(name, "") for name in login_variables(index_name))
    if password:
        login = f"{quote(username, safe='')}:{quote(password, safe='')}"
        urls.take_login(url.replace("://", f"://{login}@", 1))


def _default_of(indexes: Iterable[_Index]) -> _Index | None:
    return next((each for each in indexes if each.default), None)


def _public(index: _Index) -> str:
    url = urls.take_login(index.url)
    remember_login(index.name, url)
    return url


def _extra_indexes_of_pip() -> list[str]:
    """Order pip's extra indexes for uv, with the public index last.

    pip has no order. uv asks extra indexes first, which the public one must never be.
    """
    extra = network.pip_setting("extra-index-url").split()
    remote = [url for url in extra if url.lower().startswith("http")]
    public = [url for url in remote if is_public_index(url)]
    private = [url for url in remote if url not in public]
    if public:
        return [*private, *network.pip_setting("index-url").split(), *public]
    return private


def _of_variables(variables: Mapping[str, str] = os.environ) -> list[_Index]:
    found = []
    for key in ("UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL"):
        is_default = key in ("UV_DEFAULT_INDEX", "UV_INDEX_URL")
        value = variables.get(key, "").strip()
        for word in filter(None, [value] if is_default else value.split()):
            named = re.fullmatch(r"([\w-]+)=(.*)", word)
            name, url = named.groups() if named else ("", word)
            found.append(_Index(name=name, url=url, default=is_default))
    return found


def _of_user_files() -> list[_Index]:
    """Those of the user's uv.toml, then those of the system's."""
    user_folder = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    system_folders = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    system = [f"{folder}/uv/uv.toml" for folder in (*system_folders, "/etc")]
    names = [f"{user_folder}/uv/uv.toml", *list(filter(os.path.isfile, system))[:1]]
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        names = [chosen]
    elif _reads_no_files():
        names = []
    paths = [Path(name).expanduser() for name in names]
    found = [_read(path) for path in paths if os.access(path, os.R_OK)]
    return [index for settings in found if settings for index in settings.indexes()]


def _project_settings() -> _Settings:
    """The nearest uv.toml or [tool.uv], which uv would read if it ran in the current folder."""
    if os.environ.get("UV_CONFIG_FILE") or _reads_no_files():
        return _Settings()
    for folder in (Path.cwd(), *Path.cwd().parents):
        for path in (folder / "uv.toml", folder / "pyproject.toml"):
            if os.access(path, os.R_OK) and (settings := _read(path)):
                return settings
    return _Settings()


def _reads_no_files() -> bool:
    return os.environ.get("UV_NO_CONFIG", "0").lower() not in ("", "0", "false")


def _read(path: Path) -> _Settings | None:
    """Read a file's index settings. Return None for a pyproject.toml that has none for uv."""
    if path.name != "pyproject.toml":
        table = documents.parse_toml(files.read_text(path), path)
    else:
        try:
            table = documents.parse_toml(files.read_text(path), path)["tool"]["uv"]
        except (InputError, KeyError, TypeError):
            return None  # uv passes over such a file too.
    settings = documents.validate(_Settings, table, path)
    indexes = [
        index.model_copy(update={"url": _beside(path, index.url)}) for index in settings.indexes()
    ]
    strategy = (settings.pip and settings.pip.index_strategy) or settings.index_strategy
    return _Settings(index=tuple(indexes), index_strategy=strategy)


def _beside(path: Path, location: str) -> str:
    return location if "://" in location else (path.parent / location).resolve().as_uri()
