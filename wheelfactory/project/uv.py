"""One run of uv's resolver, which is kept from running any package's code."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfactory import files, urls
from wheelfactory.cache import DAY, Cache
from wheelfactory.environments.package_indexes import (
    by_url,
    indexes_of_user_files,
    login_variables,
    run_with_torch_index,
)
from wheelfactory.environments.packages import (
    IndexUnreachable,
    Unresolvable,
    uv_environment,
    uv_target_flags,
    write_inputs,
)
from wheelfactory.environments.private_files import PrivateFiles
from wheelfactory.errors import CommandError, InputError
from wheelfactory.process import run
from wheelfactory.project.formats import pylock
from wheelfactory.project.formats.common import as_url, other_index
from wheelfactory.project.markers import NEWEST_GLIBC
from wheelfactory.project.metadata import Metadata
from wheelfactory.project.model import Kind, Package, PackageIndex
from wheelfactory.spec import documents
from wheelfactory.spec.target import Target

ROOT = "wheelfactory-project"  # The name of the project that uv is shown.
UV_GLIBCS = (17, 28, *range(31, 40))  # The minor versions that its --python-platform takes.
REFUSED = 97
GUARD = f"import os, sys; 'get_interpreter_info' in str(sys.orig_argv) or os._exit({REFUSED})\n"
"""A .pth file. The interpreter answers uv's question about itself, and runs nothing else.

uv's own --no-build would hide every release that has only an sdist, and pick an older one.
"""


class MetadataNeeded(Exception):
    """uv cannot go on without running this package's build backend."""

    def __init__(self, requirement: Requirement) -> None:
        super().__init__(str(requirement))
        self.requirement = requirement


class NotOnIndex(Unresolvable):
    """No index that uv knows has these packages, at least not at a version that fits."""

    names: Sequence[str] = ()


@dataclass(frozen=True)
class Question:
    """All that uv is told. Requirements have no marker left, and no login."""

    target: Target
    requirements: Sequence[str]
    constraints: Sequence[str] = ()
    overrides: Sequence[str] = ()
    excludes: Sequence[str] = ()
    indexes: Sequence[PackageIndex] = ()
    bound: Mapping[str, str] = field(default_factory=dict)  # Package to the name of its index.
    settings: Mapping[str, Any] = field(default_factory=dict)  # Keys of [tool.uv].
    metadata: Sequence[Metadata] = ()
    find_links: Sequence[str] = ()
    prefer: Mapping[str, str] = field(default_factory=dict)  # Versions to take if they fit.
    torch_variant: str = ""  # Such as cu128.
    torch_index: str | None = None


def solve(question: Question, cache: Cache) -> list[Package]:
    """The packages that uv chooses, each with its files and with what it depends on.

    Raises MetadataNeeded, Unresolvable or IndexUnreachable.
    """
    variables = _variables(question, cache)
    indexes = {
        k: urls.redact(v) for k, v in variables.items() if k.startswith("UV_") and "PASS" not in k
    }
    key = files.digest([repr(question), indexes, *indexes_of_user_files()])
    memo = cache.folder("lookups") / f"resolution-{key[:32]}"
    answer = _remembered(memo, cache)
    if answer is None:
        answer = _ask(question, variables, cache)
        # An index's signed links are secrets, and would have expired by the next run.
        if _is_settled(question, answer) and urls.redact(answer.pylock) == answer.pylock:
            files.write(memo, answer.model_dump_json())
    if answer.needs_metadata:
        raise MetadataNeeded(Requirement(answer.needs_metadata))
    return _packages(answer)


class _Answer(documents.Model):
    pylock: str = ""  # Has the files and their hashes.
    annotated: str = ""  # Has each package's index, and those that need it.
    folder: Path = Path()  # Where uv ran.
    needs_metadata: str = ""


def _remembered(memo: Path, cache: Cache) -> _Answer | None:
    try:
        if cache.offline or time.time() - memo.stat().st_mtime < DAY:
            return _Answer.model_validate_json(memo.read_bytes())
    except (FileNotFoundError, ValueError):
        pass
    return None


def _is_settled(question: Question, answer: _Answer) -> bool:
    """Whether the input pins all that came out, so that asking again would give the same."""
    pinned = set()
    for text in (*question.requirements, *question.constraints, *question.overrides):
        requirement = Requirement(text)
        if requirement.url:
            is_exact = re.search(r"@[0-9a-f]{40}\b|#sha256=|/stand-ins/", requirement.url)
        else:
            is_exact = re.fullmatch(r"===?[^,*]+", str(requirement.specifier))
        if is_exact:
            pinned.add(canonicalize_name(requirement.name))
    if answer.needs_metadata:
        return Requirement(answer.needs_metadata).name in pinned
    return _annotations(answer.annotated).keys() <= pinned


def _ask(question: Question, variables: dict[str, str], cache: Cache) -> _Answer:
    import tomlkit  # Slow to import, and a lock needs no resolving.

    with cache.scratch() as folder:
        (folder / "pyproject.toml").write_text(tomlkit.dumps(_pyproject(question)))
        inputs = {
            "": question.requirements,
            "--constraints": question.constraints,
            "--overrides": question.overrides,
            "--excludes": question.excludes,
        }
        private = PrivateFiles(cache)
        given = {flag: list(map(private.for_uv, lines)) for flag, lines in inputs.items()}
        argv = [*_command(question, cache), "pyproject.toml", *write_inputs(given, folder)]

        def run_uv(words: list[str], more: dict[str, str]) -> CompletedProcess[str]:
            env = {**variables, **private.variables, **more}
            return run([*argv, *words], cwd=folder, env=env, check=False)

        # uv keeps the versions that it finds in its output file, where they fit.
        output = folder / "chosen.txt"
        preferred = "".join(f"{name}=={each}\n" for name, each in question.prefer.items())

        def annotate(words: list[str], more: dict[str, str]) -> CompletedProcess[str]:
            output.write_text(preferred)
            flags = ["--annotation-style=line", "--emit-index-annotation", f"-o{output}"]
            return run_uv([*words, *flags], more)

        stated = by_url(line for lines in inputs.values() for line in lines) | question.bound.keys()
        done, of_torch, more = run_with_torch_index(
            annotate,
            question.torch_variant,
            question.torch_index,
            question.requirements,
            folder,
            stated,
        )
        try:
            _check(done, private, question.target)
            annotated = urls.redact(private.restored(output.read_text()))
            (folder / "same.txt").write_text("\n".join(re.findall(r"(?m)^[\w.-]+==\S+", annotated)))
            done = run_uv([*of_torch, "--constraints=same.txt", "--format=pylock.toml"], more)
            _check(done, private, question.target)
        except MetadataNeeded as needed:
            return _Answer(needs_metadata=str(needed.requirement))
    lock = _with_public_urls(urls.redact_userinfo(done.stdout), private, folder)
    return _Answer(pylock=lock, annotated=annotated, folder=folder)


def _with_public_urls(lock: str, private: PrivateFiles, folder: Path) -> str:
    """A pylock.toml in which each copy that uv was given is the URL that it came from."""

    def restore(match: re.Match[str]) -> str:
        copy = as_url(match[1], folder)
        url = private.restored(copy)
        return match[0] if url == copy else f'url = "{url}"'

    return re.sub(r'(?<=archive = \{ )(?:url = "file:[^"]+", )?path = "([^"]+)"', restore, lock)


def _pyproject(question: Question) -> dict[str, Any]:
    """Only a pyproject.toml can bind a package to one index."""
    settings = {key: value for key, value in question.settings.items() if key != "find-links"}
    known = [each.for_uv() for each in question.metadata]
    settings["dependency-metadata"] = [*settings.get("dependency-metadata", ()), *known]
    settings["index"] = [
        {
            **i.more,
            "name": i.name,
            "url": urls.with_url_secrets(i.url),
            "default": i.default,
            "explicit": i.explicit,
        }
        for i in question.indexes
    ]
    settings["sources"] = {name: {"index": index} for name, index in question.bound.items()}
    settings["workspace"] = {}  # Or uv would look for one in the folders above.
    project = {"name": ROOT, "version": "0", "dependencies": list(question.bound)}
    return {"project": project, "tool": {"uv": settings}}


def _variables(question: Question, cache: Cache) -> dict[str, str]:
    variables = uv_environment(cache, any(not index.explicit for index in question.indexes))
    if any(index.default for index in question.indexes):  # The project's beats the user's.
        variables.pop("UV_INDEX_URL", None)
        variables.pop("UV_DEFAULT_INDEX", None)
    if "index-strategy" in question.settings:  # Likewise.
        variables.pop("UV_INDEX_STRATEGY", None)
    for index in question.indexes:
        if login := urls.login_for(index.url):
            username, password = login_variables(index.name)
            variables |= {username: login.username, password: login.password}
    links = [*question.settings.get("find-links", ()), *question.find_links]
    links = [urls.with_login(urls.with_url_secrets(link)).replace(",", "%2C") for link in links]
    if all_links := ",".join(filter(None, [*links, variables.get("UV_FIND_LINKS")])):
        variables["UV_FIND_LINKS"] = all_links
    return variables


def _command(question: Question, cache: Cache) -> list[str]:
    from uv import find_uv_bin

    target = question.target
    flags = uv_target_flags(target, cache)
    values = dict(zip(flags[::2], flags[1::2], strict=True))
    values["--python"] = str(_guarded(find_uv_bin(), values["--python"], cache))
    glibc = Version(target.glibc or NEWEST_GLIBC).minor
    known = max((minor for minor in UV_GLIBCS if minor <= glibc), default=UV_GLIBCS[0])
    values["--python-platform"] = f"{target.machine}-manylinux_2_{known}"
    argv = [find_uv_bin(), "pip", "compile", "--no-header", "--no-build-isolation"]
    argv += ["--color=never", "--no-progress", *(f"{flag}={each}" for flag, each in values.items())]
    if cache.offline:
        argv.append("--offline")
    return argv


def _guarded(uv: str, python: str, cache: Cache) -> Path:
    """An interpreter like `python` that refuses to run a build backend."""

    def make(folder: Path) -> None:
        run([uv, "venv", "--no-project", "--no-config", "--no-cache", "--python", python, folder])
        [site] = folder.glob("lib/*/site-packages")
        (site / "guard.pth").write_text(GUARD)
        if not refuses(folder):
            raise CommandError(f"{python} cannot be kept from running a package's code")

    def refuses(folder: Path) -> bool:
        return run([folder / "bin/python", "-c", ""], check=False).returncode == REFUSED

    return cache.entry("resolvers", [os.path.realpath(python), GUARD], make, refuses) / "bin/python"


def _check(done: CompletedProcess[str], private: PrivateFiles, target: Target) -> None:
    """Raise if uv failed. It has one exit code for that, so only its text can tell why."""
    if not done.returncode:
        return
    said = urls.redact(private.restored(done.stderr.strip())).replace(ROOT, "the project")
    flat = " ".join(said.split())
    unbuilt = re.search(r"Failed to (?:download and )?build `([^`]+)`", flat)
    if unbuilt and f"exit status: {REFUSED}" in flat:
        raise MetadataNeeded(Requirement(unbuilt[1]))
    if unreachable := re.search(r"Failed to fetch: `?([^\s`]+)", flat):
        why = said.splitlines()[-1].split(": ", 1)[-1]
        fix = "Check the network, the proxy and the index's login."
        raise IndexUnreachable(f"cannot read {unreachable[1]}: {why}", fix)
    if "No solution found" not in flat:
        raise InputError(f"uv cannot read the project:\n{said}", "Check what it names.")
    where = f"Python {target.python} on {target.machine}"
    fix = "Loosen them, or choose another --python, --torch or --platform."
    if "--index-strategy" in flat:
        fix = (
            "A package comes from the first index that has it. Put that version there, or, if you "
            "trust every index equally, set UV_INDEX_STRATEGY as uv's hint says."
        )
    error = NotOnIndex(f"the project's requirements cannot be met for {where}:\n{said}", fix)
    missing = re.findall(r"([\w.-]+)\S* was not found in the|no versions? of ([\w.-]+)", flat)
    error.names = [canonicalize_name(first or second) for first, second in missing]
    raise error


@dataclass
class _Annotation:
    parents: list[str]
    index: str = ""


def _annotations(text: str) -> dict[str, _Annotation]:
    """From lines like `six==1.17  # via a, b`, each followed by `# from INDEX`."""
    found: dict[str, _Annotation] = {}
    latest = _Annotation([])
    for line in text.splitlines():
        if line.lstrip().startswith("# from "):
            latest.index = line.split()[2]
        elif name := re.match(r"([\w.-]+)(==| @ )", line):
            parents = line.partition("# via ")[2].split(",")
            latest = _Annotation([each.split()[0] for each in parents if each.strip()])
            found[name[1]] = latest
    return found


def _packages(answer: _Answer) -> list[Package]:
    annotations = _annotations(answer.annotated)
    needs: dict[str, list[str]] = {}
    for name, annotation in annotations.items():
        for parent in annotation.parents:
            needs.setdefault(parent, []).append(name)
    document = pylock.parse(documents.parse_toml(answer.pylock, "uv's answer"), "uv's answer")
    packages = []
    for entry in document.packages:
        package = pylock.to_package(entry, answer.folder / "pylock.toml")
        package = replace(package, needs=tuple(needs.get(package.name, ())))
        if package.kind is Kind.INDEX and (index := annotations[package.name].index):
            package = replace(package, index=other_index(index))
        packages.append(package)
    return packages
