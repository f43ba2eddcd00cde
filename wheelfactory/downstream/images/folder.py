"""Write the image's folder. It needs nothing of ours afterwards."""

import itertools
import json
import re
import shutil
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

from wheelfactory import files
from wheelfactory.cache import Cache
from wheelfactory.downstream.images.plans import FORMAT, Base, Planner
from wheelfactory.downstream.images.profiles import tidy_profiles
from wheelfactory.downstream.images.request import DEFAULT_CUDA, DEVICES, MODES, Request, Variant
from wheelfactory.errors import InputError, WheelfactoryError
from wheelfactory.process import redact
from wheelfactory.sources.tree import Say

TEMPLATE = Path(__file__).with_name("template")
SCRIPTS = ("Dockerfile", "setup.sh", "install.py", "check.py", "entrypoint.sh")
MARK = "# Written by `wheelfactory image`. Remove this line, and your edits are kept."
IGNORE_FILE = "Dockerfile.dockerignore"
NEVER_COPIED = (
    ".git", "**/.venv", "**/__pycache__", "**/.env", "**/.netrc", "**/.pypirc",
    "**/.git-credentials", "**/.ssh", "wheelfactory.toml", "manifest.toml",
)  # fmt: skip
CODE_MOUNTS = (
    "--mount=type=cache,id=uv,target=/root/.cache/uv \\\n"
    "    --mount=type=secret,id=ca-bundle --mount=type=secret,id=environment"
)


def write_folder(
    planner: Planner, bases: Mapping[Variant, Base], private: list[Path], cache: Cache, say: Say
) -> None:
    """`bases` has the variants that were asked for. `private` paths stay out of the image."""
    request, folder = planner.request, planner.request.folder
    if folder.exists() and not (folder / "modes").is_dir() and any(folder.iterdir()):
        raise InputError(f"{folder} holds other files", "Give --dir a new folder.")
    pins = planner.git.urls(request.mode)
    for notice in planner.components.git_notices(pins):
        say(notice)
    plans = {v: planner.plan(request.mode, v, base) for v, base in bases.items()}
    for name in dict.fromkeys(name for plan in plans.values() for name in plan["excludes"]):
        say(f"leaving out {name}: it needs CUDA, and the device is {request.device}")
    with cache.scratch() as modes:
        _write_plans(modes, planner, bases, plans)
        planner.git.vendor(modes / request.mode / "vendor", request.mode, cache, say)
        files.remove(folder / "modes")
        shutil.copytree(modes, folder / "modes", symlinks=True)
    _write_profiles(request)
    _write_requirements(folder / "requirements.d", planner.components.rendered(pins), say)
    values = _values(planner, *next(iter(bases.items())))
    for name in SCRIPTS:
        _write_marked(folder / name, _filled((TEMPLATE / name).read_text(), values), say)
    _write_marked(folder / IGNORE_FILE, _ignored(request, private), say)


def _write_plans(
    modes: Path, planner: Planner, bases: Mapping[Variant, Base], asked: Mapping[Variant, object]
) -> None:
    """Other modes and devices too, for setup.sh. One that cannot be had says why."""
    request, (first, base) = planner.request, next(iter(bases.items()))
    others = (v for device in DEVICES for v in request.variants(first.cuda or DEFAULT_CUDA, device))
    for mode, variant in itertools.product(MODES, others):
        try:
            plan = asked.get(variant) if mode == request.mode else None
            plan = plan or _other_plan(planner, mode, variant, bases.get(variant, base))
        except WheelfactoryError as error:
            plan = {"format": FORMAT, "unavailable": redact(str(error))}
        files.write(modes / mode / f"{variant.name}.json", json.dumps(plan, indent=2) + "\n")


def _other_plan(planner: Planner, mode: str, variant: Variant, base: Base) -> object:
    if mode != planner.request.mode and planner.git.vendored:
        raise InputError(
            f"the sources in this folder are those of {planner.request.mode} mode",
            f"Run `wheelfactory image --mode {mode}`.",
        )
    return planner.plan(mode, variant, base)


def _write_profiles(request: Request) -> None:
    """Only once: from then on they are the user's."""
    folder = request.folder / "profiles"
    if request.device == "gpu" and not any(folder.glob("*/")):
        shutil.copytree(TEMPLATE / "profiles", folder, dirs_exist_ok=True)
    files.write(folder / ".keep", "")
    tidy_profiles(folder)


def _write_requirements(folder: Path, texts: Mapping[str, str], say: Say) -> None:
    files.write(folder / ".keep", "")
    for path in folder.glob("*.txt"):
        if path.name not in texts and MARK in files.read_text(path):
            path.unlink()
    for name, text in texts.items():
        _write_marked(folder / name, f"{MARK}\n{text}", say)


def _write_marked(path: Path, text: str, say: Say) -> None:
    if path.exists() and MARK not in files.read_text(path):
        say(f"keeping your {path}")
    else:
        files.write(path, text)
        path.chmod(0o755 if path.suffix == ".sh" else 0o644)


def _values(planner: Planner, variant: Variant, base: Base) -> dict[str, str]:
    request, steps = planner.request, []
    if projects := planner.components.projects:
        editable = [word for path in dict.fromkeys(projects) for word in ("-e", path)]
        command = json.dumps(["bash", "/opt/image/setup.sh", "STEP=code", "--", *editable])
        steps.append(f"RUN {CODE_MOUNTS} \\\n    {command}")
    if request.imports:
        steps.append(f"RUN {json.dumps(['python', '/opt/image/check.py', *request.imports])}")
    return {
        "DIR": request.inside,
        "BASE_IMAGE": base.reference,
        "MODE": request.mode,
        "DEVICE": request.device,
        "CUDA": variant.cuda or DEFAULT_CUDA,
        "UV_VERSION": metadata.version("uv"),
        "CODE_STEPS": "\n".join(steps),
    }


def _filled(template: str, values: Mapping[str, str]) -> str:
    return re.sub(r"@([A-Z_]+)@", lambda match: values[match[1]], template).rstrip() + "\n"


def _ignored(request: Request, private: list[Path]) -> str:
    """An engine reads this file in place of the project's own, so that one is taken in."""
    own = (request.context / name for name in (".containerignore", ".dockerignore"))
    theirs = next((files.read_text(path).splitlines() for path in own if path.is_file()), [])
    inside = [p for p in map(Path.resolve, private) if request.context in p.parents]
    names = (path.relative_to(request.context).as_posix() for path in inside)
    hidden = [re.sub(r"([\[\]*?\\!#])", r"\\\1", name) for name in names]
    made = [f"{request.inside}/{name}" for name in ("venv", "tools", "resolved", "resolved.txt")]
    needed = [f"!{request.inside}"] if theirs else []
    return "\n".join([MARK, *theirs, *needed, *NEVER_COPIED, *hidden, *made, ""])
