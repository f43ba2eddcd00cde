"""Add our lines to a pyproject.toml, and take them out again. Comments and layout stay."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit
from packaging.utils import canonicalize_name
from tomlkit.items import AoT, Array, InlineTable, Table

from wheelfactory.resolve.uv_files import markers
from wheelfactory.resolve.uv_files.entries import inline
from wheelfactory.resolve.uv_files.record import OUR_GROUP, Record, record_in
from wheelfactory.spec import documents

Keys = Sequence[str]
UV = ("tool", "uv")
NOTICE = "# Written by `wheelfactory lock`, which needs it for --undo. Do not edit."
_APPENDED = re.compile(
    rf"(?m)\n?(?:^{re.escape(NOTICE)}\n)?"
    r"^\[\[?tool\.(?P<key>uv\.index|uv\.dependency-metadata|wheelfactory\.lock[\w.]*)\]\]?\n"
    r"(?P<body>(?:[^\[#\n].*\n?)*)"
)
"""The tables that we append. tomlkit cannot remove one that stands apart from its kin."""
_EMPTY_HEADER = re.compile(r"(?m)^\[tool\.uv\]\n+(?=\[)")


class Editor:
    """One pyproject.toml. A name is found however the file spells it."""

    def __init__(self, text: str) -> None:
        self._document: Any = tomlkit.parse(text)
        self._tail = ""

    def __str__(self) -> str:
        text: str = self._document.as_string()
        return text.removesuffix("\n") + "\n" + self._tail

    def get(self, keys: Keys) -> Any:
        value = self._document
        for key in keys:
            value = value.get(_spelling(key, value))
            if value is None:
                return None
        return value

    def set(self, keys: Keys, value: object) -> None:
        table = self._document
        for key in keys[:-1]:
            if _spelling(key, table) not in table:
                new = tomlkit.table(is_super_table=True)
                table[key] = tomlkit.inline_table() if isinstance(table, InlineTable) else new
            table = table[_spelling(key, table)]
        table[_spelling(keys[-1], table)] = value

    def delete(self, keys: Keys) -> None:
        """Delete a key, and the tables that hold nothing without it."""
        parent = self.get(keys[:-1])
        del parent[_spelling(keys[-1], parent)]
        if len(keys) > 1 and not self.get(keys[:-1]) and self.get(keys[:-1]) is not None:
            self.delete(keys[:-1])

    def append(self, keys: Keys, *values: object) -> None:
        """Add to a list, which is made if need be."""
        if self.get(keys) is None:
            self.set(keys, tomlkit.array().multiline(True))
        for value in values:
            self.get(keys).append(tomlkit.value(inline(value)))

    def append_table(self, keys: Keys, table: Mapping[str, object]) -> None:
        """Add to a list of tables, in the style that the file has for it."""
        if isinstance(self.get(keys), Array):
            self.append(keys, table)
        else:
            self._tail += _table_text(f"[[{'.'.join(keys)}]]", table)

    def remove(self, keys: Keys, is_meant: Callable[[Any], bool], keep_list: bool = False) -> None:
        """Remove from a list. If that leaves it empty, the list goes too, unless `keep_list`."""
        values = self.get(keys) or ()
        positions = [n for n, value in enumerate(values) if is_meant(value)]
        if positions and len(positions) == len(values) and not keep_list:
            self.delete(keys)
            return
        for position in reversed(positions):
            del self.get(keys)[position]

    def sources(self, name: str) -> list[Any]:
        """The package's entries in [tool.uv.sources]. Changing one changes the file."""
        value = self.get([*UV, "sources", name])
        if value is None:
            return []
        return list(value) if isinstance(value, list) else [value]

    def add_sources(self, name: str, sources: Sequence[Mapping[str, str]]) -> None:
        """Ours go after the user's list, or before a single source, so `undone` can tell which."""
        keys = [*UV, "sources", name]
        present = self.get(keys)
        if isinstance(present, AoT):
            present.extend(map(tomlkit.item, sources))
        elif present is None or isinstance(present, Array):
            self.append(keys, *sources)
        elif isinstance(present, Table):
            tables: list[Any] = [tomlkit.item(each) for each in sources]
            self.set(keys, AoT([*tables, present]))
        else:
            items = [*map(inline, sources), _one_line(present)]
            self.set(keys, tomlkit.value("[\n" + "".join(f"    {e},\n" for e in items) + "]"))

    def set_marker(self, name: str, position: int, marker: str) -> None:
        """Change the marker of one source, or with an empty one, remove it."""
        source = self.sources(name)[position]
        if "marker" in source and marker:
            source["marker"] = marker
        elif not isinstance(source, InlineTable):
            if marker:
                source["marker"] = marker
            else:
                del source["marker"]
        else:  # tomlkit would leave odd spaces behind.
            text = source.as_string()
            if marker:
                text = re.sub(r"\s*\}$", lambda end: f", marker = {inline(marker)}{end[0]}", text)
            else:
                text = re.sub(r',\s*marker\s*=\s*"[^"]*"|marker\s*=\s*"[^"]*"\s*,\s*', "", text)
            self._replace_source(name, position, tomlkit.value(text))

    def _replace_source(self, name: str, position: int, source: object) -> None:
        keys = [*UV, "sources", name]
        if isinstance(self.get(keys), list):
            self.get(keys)[position] = source
        else:
            self.set(keys, source)


def with_record(text: str, record: Record) -> str:
    values = record.model_dump(mode="json", exclude={"packages"})
    text += _table_text(f"{NOTICE}\n[tool.wheelfactory.lock]", values)
    for package in record.packages:
        text += _table_text("[[tool.wheelfactory.lock.packages]]", package.model_dump(mode="json"))
    return text


@functools.cache
def undone(text: str, path: Path) -> str:
    """A pyproject.toml as it would be without `wheelfactory lock`, with the user's later edits."""
    record = record_in(documents.parse_toml(text, path), path) or Record()

    def is_added(key: str, table: Mapping[str, Any]) -> bool:
        if key == "uv.index":
            return table.get("name") in record.indexes
        return f"{table.get('name')}=={table.get('version')}" in record.dependency_metadata

    def kept(table: re.Match[str]) -> str:
        if table["key"].startswith("wheelfactory"):
            return ""
        values = dict(re.findall(r'(?m)^(name|version) = "(.*)"', table["body"]))
        return "" if is_added(table["key"], values) else table[0]

    editor = Editor(_APPENDED.sub(kept, text))
    for key in ("index", "dependency-metadata"):  # Where the file has them in a list.
        editor.remove([*UV, key], functools.partial(is_added, f"uv.{key}"))

    for keys in list(_requirement_lists(editor)):
        is_own_list = keys[-1] == OUR_GROUP or keys[0] == "tool"
        editor.remove(keys, lambda line: markers.is_ours(str(line)), keep_list=not is_own_list)
    for name in list(editor.get([*UV, "sources"]) or ()):
        _restore_sources(editor, name)
    _restore_environments(editor)

    if record.no_binary_package:
        editor.append([*UV, "no-binary-package"], *record.no_binary_package)
    if record.keyring_provider and editor.get([*UV, "keyring-provider"]):
        editor.delete([*UV, "keyring-provider"])
    if editor.get(["tool", "wheelfactory", "lock"]) is not None:  # A formatter has respelled it.
        editor.delete(["tool", "wheelfactory", "lock"])
    return _EMPTY_HEADER.sub("", str(editor)).rstrip("\n") + "\n"


def _requirement_lists(editor: Editor) -> Iterator[Keys]:
    yield [*UV, "override-dependencies"]
    yield [*UV, "constraint-dependencies"]
    for keys in (["project", "optional-dependencies"], ["dependency-groups"]):
        for name in editor.get(keys) or ():
            yield [*keys, name]


def _restore_sources(editor: Editor, name: str) -> None:
    def is_added(source: Any) -> bool:
        return markers.is_here(source.get("marker", ""))

    keys = [*UV, "sources", name]
    sources = editor.sources(name)
    for position, source in enumerate(sources):
        if markers.is_elsewhere(source.get("marker", "")):
            editor.set_marker(name, position, markers.original(source["marker"]))

    was_single = sources and is_added(sources[0]) and sum(not is_added(e) for e in sources) == 1
    if isinstance(editor.get(keys), list):
        editor.remove(keys, is_added)
    if was_single:
        [source] = editor.sources(name)
        if isinstance(source, Table):
            editor.set(keys, Table(source.value, source.trivia, is_aot_element=False))
        else:
            editor.set(keys, tomlkit.value(_one_line(source)))


def _restore_environments(editor: Editor) -> None:
    keys = [*UV, "environments"]
    if not isinstance(editor.get(keys), list):
        return
    for position, marker in enumerate(editor.get(keys)):
        original = markers.original(marker)
        if original and original not in editor.get(keys):
            editor.get(keys)[position] = original
    editor.remove(keys, markers.is_ours)


def _spelling(key: str, table: Mapping[str, object]) -> str:
    wanted = canonicalize_name(key)
    return next((each for each in table if canonicalize_name(each) == wanted), key)


def _one_line(source: Any) -> str:
    return str(source.as_string()) if isinstance(source, InlineTable) else inline(source.unwrap())


def _table_text(header: str, values: Mapping[str, object]) -> str:
    return f"\n{header}\n" + "".join(f"{key} = {inline(value)}\n" for key, value in values.items())
