"""Convert the manifest.yaml of NVIDIA's JAX-Toolbox."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomlkit
import yaml
from packaging.version import InvalidVersion, Version

from wheelfactory import files
from wheelfactory.errors import InputError
from wheelfactory.pinning.draft import patch_table
from wheelfactory.scaffold.project import MANIFEST_HEAD, without_login
from wheelfactory.spec.documents import suggestion
from wheelfactory.spec.manifest import FILE_NAME, parse_manifest, split_patch

TABLES = {"git-clone": "sources", "pip-vcs": "dependencies"}
KEYS = {"url": "url", "tracking_ref": "ref", "latest_verified_commit": "commit", "ref": "commit"}
OTHER_KEYS = ("mode", "version", "mirror_url", "patches")
NULLS = ("", "~", "null")


def convert(path: Path, folder: Path, say: Callable[[str], object]) -> str:
    """The text of a manifest.toml in `folder`. Patch files stay where they are."""
    conversion = _Conversion(path, folder, say)
    for name, entry in _read(path).items():
        if not isinstance(entry, dict):
            raise InputError(f"{path}: {name} has no keys", "Indent its url and mode under it.")
        given = {key.lower().replace("-", "_"): value for key, value in entry.items()}
        conversion.add(name, {key: value for key, value in given.items() if value not in NULLS})
    text = tomlkit.dumps(conversion.document)
    try:
        parse_manifest(tomlkit.parse(text).unwrap(), folder / FILE_NAME)
    except InputError as error:
        raise InputError(
            error.cause.replace(str(folder / FILE_NAME), str(path)), error.fix
        ) from None
    return text


class _Loader(yaml.BaseLoader):
    """Every value stays text, so a ref such as 1.10 keeps its zero. A key may not come twice."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            keys = [key.value for key, _ in node.value]
            raise yaml.YAMLError(f"{max(keys, key=keys.count)} is listed twice")
        return mapping


def _read(path: Path) -> dict[str, Any]:
    try:
        data = yaml.load(files.read_text(path), _Loader)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}", "Correct that line.") from None
    if not data or not isinstance(data, dict):
        raise InputError(f"{path} lists no package", "Give JAX-Toolbox's manifest.yaml.")
    return data


@dataclass
class _Conversion:
    path: Path
    folder: Path
    say: Callable[[str], object]
    document: Any = field(default_factory=lambda: tomlkit.parse(MANIFEST_HEAD))

    def add(self, name: str, entry: dict[str, Any]) -> None:
        for key, value in entry.items():
            if key not in (*KEYS, *OTHER_KEYS):
                fix = suggestion(key, [*KEYS, *OTHER_KEYS])
                raise InputError(f"{self.path}: {name} has the unknown key {key!r}", fix)
            if key != "patches" and not isinstance(value, str):
                raise InputError(f"{self.path}: {name}.{key} is not one value", "Correct it.")
        mode = entry.get("mode", "git-clone").strip().lower()
        if mode == "pip-constraint":
            self._add_version(name, entry.get("version", ""))
        elif mode in TABLES:
            # pip cannot patch, so what has patches must be built.
            self._add_repository("sources" if entry.get("patches") else TABLES[mode], name, entry)
        else:
            fix = suggestion(mode, [*TABLES, "pip-constraint"])
            raise InputError(f"{self.path}: {name} has the unknown mode {mode!r}", fix)

    def _add_version(self, name: str, version: str) -> None:
        try:
            self.document["requirements"].append(f"{name}=={Version(version)}")
        except InvalidVersion:
            self.say(f"left out {name}: {version!r} is not a version")

    def _add_repository(self, kind: str, name: str, entry: dict[str, Any]) -> None:
        table = tomlkit.table()
        keys = {**KEYS, "mirror_url": "mirror"} if kind == "sources" else KEYS
        for old, new in keys.items():
            if old in entry:
                table[new] = without_login(entry[old].strip(), "Use a git credential helper.")
        if "ref" in entry and not re.fullmatch(r"[0-9a-fA-F]{40}", table["commit"]):
            table.setdefault("ref", table.pop("commit"))  # The first manifests allowed a tag there.
        if entry.get("patches"):
            table["patches"] = self._patches(name, entry["patches"])
        self.document.setdefault(kind, tomlkit.table(is_super_table=True))[name] = table

    def _patches(self, name: str, listed: Any) -> Any:
        pairs = listed if isinstance(listed, dict) else dict.fromkeys(map(str, listed), "")
        if isinstance(listed, str) or not all(isinstance(each, str) for each in pairs.values()):
            raise InputError(f"{self.path}: {name}.patches is malformed", "Write REF: file://PATH.")
        array = tomlkit.array()
        array.extend(self._patch(name, origin, file) for origin, file in pairs.items())
        return array.multiline(True)

    def _patch(self, name: str, origin: str, file: str) -> Any:
        if origin.startswith("file://"):
            return self._relative(origin)
        if not origin.startswith("mirror/") and not split_patch(origin):
            origin = f"origin/{origin}"
        frozen = None if file in NULLS else self._relative(file)
        if frozen and not (self.folder / frozen).is_file():
            self.say(f"{name}: there is no {frozen}; `wheelfactory bump` will freeze {origin}")
            frozen = None
        return patch_table(origin, frozen)

    def _relative(self, url: str) -> str:
        return os.path.relpath(self.path.parent / url.removeprefix("file://"), self.folder)
