"""From the flags of `init` to the files that it writes and the steps that it leaves to the user."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wheelfactory.errors import InputError
from wheelfactory.scaffold import project, workflow
from wheelfactory.spec import documents, manifest, settings


@dataclass(frozen=True)
class Wishes:
    values: Mapping[str, Any]  # Keys of wheelfactory.toml.
    index: str | None = None
    public: bool = False
    uploader: str | None = None
    manifest: bool = False
    toolbox: Path | None = None
    workflow: bool = False
    requirement: str | None = None
    branch: str = "main"


@dataclass
class Scaffold:
    contents: dict[Path, str] = field(default_factory=dict)
    commands: list[str] = field(default_factory=list)  # That create the index.
    notes: list[str] = field(default_factory=list)


def scaffold(folder: Path, wishes: Wishes, say: Callable[[str], object]) -> Scaffold:
    """An existing wheelfactory.toml is read, unless the flags are meant for a new one."""
    made, path = Scaffold(), folder / settings.FILE_NAME
    extras = wishes.manifest or wishes.toolbox or wishes.workflow
    is_new = not (path.exists() and extras) or wishes.values or wishes.index
    data = wishes.values if is_new else documents.read_toml(path)
    known = documents.validate(settings.Settings, data, "the command line" if is_new else path)
    entries = project.package_entries(known.packages, folder) if is_new or wishes.manifest else {}
    if is_new:
        table, made.commands = project.index_setup(wishes.index, wishes.public, wishes.uploader)
        # A manifest's entry is found by name, and a URL as a package would pass it by.
        names = {"packages": list(entries)} if wishes.manifest and entries else {}
        made.contents[path] = project.settings_text({**wishes.values, **names}, table)
    pins = folder / (known.manifest or manifest.FILE_NAME)
    if wishes.toolbox:
        from wheelfactory.scaffold.toolbox import convert

        made.contents[pins] = convert(wishes.toolbox, pins.parent, say)
    elif wishes.manifest:
        made.contents[pins] = project.manifest_text(entries)
    if pins in made.contents:
        made.notes.append("`wheelfactory bump` moves the pins to today, and writes the lock")
    _add_workflow(made, folder, wishes, has_manifest=pins in made.contents or pins.exists())
    return made


def _add_workflow(made: Scaffold, folder: Path, wishes: Wishes, has_manifest: bool) -> None:
    if not wishes.workflow:
        if wishes.requirement:
            raise InputError("--requirement is for the workflow", "Add --workflow github.")
        return
    text = workflow.workflow_text(wishes.requirement, wishes.branch, has_manifest)
    made.contents[folder / workflow.PATH] = text
    made.notes.append(f"the head of {workflow.PATH} lists the variables that the index needs")
    if workflow.VARIABLE in text:
        made.notes.append(
            "set the repository variable WHEELFACTORY_REQUIREMENT: wheelfactory @ git+URL@COMMIT"
        )
    if not has_manifest:
        made.notes.append("there is no manifest, so the workflow has no nightly trial bump")
