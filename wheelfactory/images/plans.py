"""An image's plan, modes/MODE/NAME.json: the files that setup.sh installs, each with its hash."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from wheelfactory.errors import InputError
from wheelfactory.images.derived import DerivedRule, rules_for
from wheelfactory.images.request import Image
from wheelfactory.spec.documents import Model

FORMAT = 2


class ImagePlan(Model):
    format: Literal[2] = 2
    unavailable: str = ""  # Why there is no such image. All that describes one is then empty.

    mode: str = ""
    device: str = ""
    cuda: str | None = None
    python: str = ""
    base_image: str = ""
    system_packages: tuple[str, ...] = ()
    compilers: dict[str, tuple[str, ...]] = {}  # cc or nvcc, with the packages that run it.
    wheels: tuple[str, ...] = ()  # A requirement with its hash, for each package.
    resolved: tuple[str, ...] = ()  # The same packages, as constraints.
    ours: tuple[str, ...] = ()  # The names of those that our index serves.
    projects: tuple[str, ...] = ()  # Folders, which go in with the code.
    build_constraints: tuple[str, ...] = ()
    base_sites: tuple[str, ...] = ()  # Where the base image's own framework is.
    origins: tuple[str, ...] = ()  # What each source archive in `files` was made from.
    files: tuple[str, ...] = ()  # In modes/MODE/files/.

    # uv's input files, for an image that adds requirements of its own.
    requirements: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()
    index_flags: tuple[str, ...] = ()
    if_added: tuple[DerivedRule, ...] = ()

    # For the next run of `image`.
    asked: bool = False  # False: it was written beside the plan that was asked for.
    refreshed: str = ""
    selection: str = ""  # A digest of the files and flags that it was made from,
    inputs: str = ""  # of their content,
    offered: str = ""  # and of the wheels of ours that it could take.

    @property
    def text(self) -> str:
        return json.dumps(self.model_dump(mode="json"), indent=2) + "\n"


@dataclass(frozen=True)
class WrittenPlan:
    """A plan on its way into the image's folder."""

    image: Image  # With its CUDA settled.
    document: ImagePlan
    carried: Mapping[str, Path] = field(default_factory=dict)  # By name in modes/MODE/files/.
    notices: Sequence[str] = ()

    def updated(self, **changes: object) -> "WrittenPlan":
        return replace(self, document=self.document.model_copy(update=changes))


def read_plan(path: Path) -> ImagePlan:
    """A plan of any format. A damaged one is empty, and so is written anew."""
    try:
        stored = dict(json.loads(path.read_bytes()))
        if stored.get("format", 1) > FORMAT:
            raise InputError(f"{path} has format {stored['format']}", "Upgrade wheelfactory.")
        return ImagePlan.model_validate(_from_format_1(stored) if stored["format"] == 1 else stored)
    except (ValueError, TypeError, KeyError):
        return ImagePlan()


def _from_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Migrate a plan of format 1.

    Its install.py held the rules for derived images, and the plan only their inputs.
    """
    plan = {**stored, "format": FORMAT}
    if "unavailable" in plan:
        return plan
    plan["excludes"] = [*plan["excludes"], *plan.pop("from-base")]
    del plan["torch-backend"]
    torch = re.search(r"(?m)^torch==(\S+)", "\n".join(plan["resolved"]))
    plan["if-added"] = rules_for(
        plan["device"],
        plan["cuda"],
        torch[1] if torch else None,
        plan.pop("torch-index"),
        plan.pop("git"),
        plan["resolved"],
    )
    return plan
