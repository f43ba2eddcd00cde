"""Write the files of a new project."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Unpack

from wheelfactory.api.keywords import InitKeywords, given_values
from wheelfactory.scaffold.plan import InitOptions, scaffold
from wheelfactory.scaffold.project import write_new
from wheelfactory.spec.settings import check_keys


@dataclass(frozen=True)
class InitResult:
    """What was written, and what is left for the user to do."""

    files: tuple[Path, ...]
    next_steps: tuple[str, ...]
    commands: tuple[str, ...]  # They create the index, if it is in Artifact Registry.


def init(
    *packages: str | Path,
    index: str | Path | None = None,
    public: bool = False,
    uploader: str | None = None,
    manifest: bool = False,
    import_: str | Path | None = None,
    workflow: Literal["github"] | None = None,
    requirement: str | None = None,
    branch: str = "main",
    runner: str | Sequence[str] = (),
    **keywords: Unpack[InitKeywords],
) -> InitResult:
    """Write wheelfactory.toml, a manifest or a CI workflow in the current folder.

    Each argument means what the command's flag of that name does.

    :param keywords: The settings to write.
    :raises InputError: A value cannot be used, or a file is there already. Nothing was written.
    """
    check_keys(keywords)
    values = given_values({"packages": packages, **keywords})
    if runner:
        values["runner"] = [{"runs-on": runner}]
    options = InitOptions(
        values,
        index=str(index) if index else None,
        public=public,
        uploader=uploader,
        manifest=manifest,
        toolbox=Path(import_) if import_ else None,
        workflow=bool(workflow),
        requirement=requirement,
        branch=branch,
    )
    made = scaffold(Path(), options)
    write_new(made.contents)
    return InitResult(tuple(made.contents), tuple(made.next_steps), tuple(made.commands))
