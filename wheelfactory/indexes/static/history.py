"""Who yanked, restored or pruned which wheels of a static index, and when."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from wheelfactory.indexes.index_file import IndexFile, project_name
from wheelfactory.indexes.static.catalog import damaged, dump, parse
from wheelfactory.indexes.static.stores import Store
from wheelfactory.spec.builds.actor import current_actor

Action = Literal["yanked", "restored", "pruned"]


@dataclass(frozen=True)
class Event:
    action: Action
    wheels: dict[str, str | None]  # File name to sha256.
    by: str
    at: str
    ci_run: str = ""
    reason: str = ""

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def new_event(action: Action, wheels: Sequence[IndexFile], reason: str = "") -> Event:
    actor = current_actor()
    hashes = {file.filename: file.sha256 for file in wheels}
    return Event(action, hashes, actor["by"], actor["at"], actor.get("ci-run", ""), reason)


def append(store: Store, project: str, event: Event) -> None:
    key = _key(project)

    def change(content: bytes | None) -> bytes | None:
        events = _events(store, key, content)
        if event in events[-1:]:  # A write whose reply was lost.
            return None
        return dump({"events": [vars(each) for each in (*events, event)]})

    store.update(key, change)


def read(store: Store, project: str) -> list[Event]:
    """Read the events, oldest first."""
    key = _key(project)
    return _events(store, key, store.read(key))


def _events(store: Store, key: str, content: bytes | None) -> list[Event]:
    try:
        return [Event(**each) for each in parse(store, key, content).get("events", [])]
    except TypeError:
        raise damaged(store, key) from None


def _key(project: str) -> str:
    return f"history/{project_name(project)}.json"
