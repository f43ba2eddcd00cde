# Written by `wheelfactory image`. Remove this line, and your edits are kept.
"""Install the files of a plan into this environment, each checked against its hash.

Where requirements.d/ adds to the plan, as in a derived image, uv resolves the two together,
from input files and rules that are in the plan.
setup.sh runs this. It needs Python 3.8 and no package.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
PYTHON = f"3.{sys.version_info.minor}" + (
    "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
)
HASH = re.compile(r"--hash[= ]\S+")
SOURCE_OPTION = re.compile(r"-[if]\b|--((extra-)?index-url|find-links|no-index|(no|only)-binary)")
SEEDS = ("pip", "setuptools", "wheel")  # What `python -m venv` and its like put in by themselves.


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def name_of(line: str) -> str:
    return canonical(re.split(r"[^\w.-]", line)[0])


def read_lines(path: Path) -> list[str]:
    """Read a requirements file as pip does, however it was saved, perhaps from PowerShell."""
    data = path.read_bytes()
    text = "\n".join(data.decode(json.detect_encoding(data), "replace").splitlines())
    lines = re.sub(r"(?m)(^|\s)#.*", "", text).replace("\\\n", " ").splitlines()
    return [line.strip() for line in lines if line.strip()]


def exact(line: str) -> tuple[str, str] | None:
    """The package and its one version, commit or file. None if the line allows several."""
    if match := re.search(r"^[^@;]*?===?\s*([\w.!]+)(?:\+[\w.]+)?\s*($|[;,\s])", line):
        return name_of(line), re.sub(r"(\.0)+$", "", match[1])
    if match := re.search(r"(?:@|sha256=)([0-9a-f]{40})", line):
        return name_of(line), match[1]
    return None


def without_queries(text: str) -> str:
    """Remove the queries of URLs from what uv prints, since one may hold a token."""
    return re.sub(r"(://[^\s?]+)\?[^\s`)]+", r"\1", text)


def write(path: Path, lines: list[str]) -> str:
    path.write_text("\n".join([*lines, ""]))
    return str(path)


class AddedRequirements:
    """Runs uv on the plan's input files and on those of requirements.d/."""

    def __init__(self, uv: str, plan: dict[str, Any], index: str | None, work: Path) -> None:
        self.uv, self.plan, self.work = uv, plan, work
        self.flags = ["--python", sys.executable]
        self.flags += ["--extra-index-url", index] if index else plan["index-flags"]
        self.requirements: list[str] = list(plan["requirements"])
        self.overrides: list[str] = list(plan["overrides"])

        folder = shutil.copytree(HERE / "requirements.d", work / "requirements.d")
        self.files = [str(path) for path in requirement_files(folder.iterdir())]
        self.added: list[str] = []
        for path in requirement_files(folder.rglob("*")):
            # uv takes no editable from git.
            lines = [re.sub(r"^-e\s+(?=.*git\+)", "", line) for line in read_lines(path)]
            write(path, lines)
            self.added += lines

    def resolve(self) -> list[str]:
        """Ask uv, and again for as long as its answer makes one more of the plan's rules apply."""
        rules = [rule for rule in self.plan["if-added"] if not rule["refuse"]]
        while True:
            done = self.compile()
            said = done.stderr if done.returncode else done.stdout
            applying = [rule for rule in rules if matches(rule, said)]
            if not applying:
                break
            for rule in applying:
                rules.remove(rule)
                self.apply(rule)

        if done.returncode:
            mode = self.plan["mode"]
            sys.exit(f"{without_queries(said)}error: cannot resolve these in {mode} mode")
        for rule in self.plan["if-added"]:
            if rule["refuse"] and (lines := matches(rule, said)):
                sys.exit("error: " + rule["refuse"].format(", ".join(lines)))
        if self.plan["mode"] == "pinned":
            self.refuse_unpinned(said.splitlines())
        return said.splitlines()

    def compile(self) -> subprocess.CompletedProcess[str]:
        # uv keeps the versions that it finds in its output file.
        kept = [] if os.environ.get("RESOLVED_ON") else self.plan["resolved"]
        argv = [self.uv, "pip", "compile", "--no-header", "--no-annotate", *self.flags]
        argv += ["--output-file", write(self.work / "kept.txt", [e for e in kept if "==" in e])]
        argv += ["--constraints", write(self.work / "constraints.txt", self.plan["constraints"])]
        argv += ["--overrides", write(self.work / "overrides.txt", self.overrides)]
        argv += ["--excludes", write(self.work / "excludes.txt", self.plan["excludes"])]
        argv += [write(self.work / "plan.txt", self.requirements), *self.files]
        return subprocess.run(argv, cwd=self.work, capture_output=True, text=True)

    def apply(self, rule: dict[str, Any]) -> None:
        if rule["say"]:
            print(rule["say"])
        self.flags += [flag for flag in rule["flags"] if flag not in self.flags]
        if rule["requirement"]:
            self.requirements.append(rule["requirement"])
        if rule["project"]:
            folder = Path(tempfile.mkdtemp(dir=self.work))
            self.files.append(write(folder / "pyproject.toml", [rule["project"]]))
        if rule["override"]:  # uv drops the extras of what is overridden.
            name, _, url = rule["override"].partition(" @ ")
            asking = [e for e in (*self.requirements, *self.added) if name_of(e) == name]
            extras = ",".join(re.findall(r"\[(.*?)\]", " ".join(asking)))
            self.overrides.append(f"{name}[{extras}] @ {url}".replace("[]", ""))

    def refuse_unpinned(self, answer: list[str]) -> None:
        stated = set(map(exact, [*self.added, *self.requirements, *self.plan["constraints"]]))
        unpinned = [e for e in answer if not is_local(e) and exact(e) not in stated - {None}]
        if unpinned:
            sys.exit(
                "error: pinned mode, but nothing pins these:\n"
                + "\n".join(unpinned)
                + "\nList your requirements in the manifest and run `wheelfactory bump`, "
                "or give these lines to `wheelfactory image -c`."
            )

    def with_hashes(self, answer: list[str]) -> list[str]:
        """Add to uv's answer the hashes and the indexes of the plan and of the added files."""
        stated = list(self.added)
        if self.plan["python"] == PYTHON:  # Another Python takes other files.
            stated = self.plan["wheels"] + stated
        hashes = {exact(line): HASH.findall(line) for line in stated if HASH.search(line)}
        lines = [" ".join([line, *hashes.get(exact(line) or ("", ""), [])]) for line in answer]
        return [*filter(SOURCE_OPTION.match, self.added), *lines]

    @property
    def install_flags(self) -> list[str]:
        projects = [path for path in self.files if path.endswith("pyproject.toml")]
        return [*self.flags, *(f"--requirements={path}" for path in projects)]


def requirement_files(paths: Iterable[Path]) -> list[Path]:
    return sorted(path for path in paths if path.suffix in (".txt", ".in"))


def matches(rule: dict[str, Any], said: str) -> list[str]:
    """The lines of what uv said that make a rule apply."""
    if not re.search(rule["also"], said, re.MULTILINE):
        return []
    return [match[0] for match in re.finditer(rule["when"], said, re.MULTILINE)]


def from_other_index(plan: dict[str, Any]) -> None:
    """Change the plan to name our wheels by version and hash, not by URL, for INDEX_URL."""
    versions = {name_of(line): line for line in plan["resolved"]}
    for name in plan["ours"]:
        [line] = [each for each in plan["wheels"] if name_of(each) == name]
        hashed = f"{versions[name]} --hash=sha256:{line.rpartition('#sha256=')[2]}"
        plan["wheels"] = [hashed if each == line else each for each in plan["wheels"]]
        plan["constraints"] = [each for each in plan["constraints"] if each != line]
        plan["requirements"].append(versions[name])


def must_resolve(plan: dict[str, Any]) -> bool:
    added = requirement_files(HERE.glob("requirements.d/*"))
    if plan["mode"] == "pinned" and plan["python"] != PYTHON:
        sys.exit(f"error: this is Python {PYTHON}, and the pins are for {plan['python']}")
    wants_newer = os.environ.get("RESOLVED_ON") and plan["mode"] != "pinned"
    return bool(added or wants_newer or plan["python"] != PYTHON)


def installed() -> dict[str, str]:
    """The versions in this environment itself, by name. A base image's packages are not in it."""
    paths = sysconfig.get_paths()
    found = metadata.distributions(path=[paths["purelib"], paths["platlib"]])
    return {canonical(each.metadata["Name"] or ""): each.version for each in found}


def is_our_environment() -> bool:
    prefix = Path(sys.prefix).resolve()
    return (prefix / "made-by-setup").exists() or prefix == HERE / "venv"


def only_additions(plan: dict[str, Any], lines: list[str], ours: set[str]) -> list[str]:
    """The lines that the user's own packages do not meet. Exits if one would be replaced."""
    theirs = {name: each for name, each in installed().items() if name not in (*ours, *SEEDS)}
    resolved = dict(zip(plan["wheels"], plan["resolved"]))  # noqa: B905
    in_the_way = []
    for line in lines:
        name = name_of(line)
        wanted = resolved.get(line, line).split()[0]
        if name in theirs and wanted != f"{name}=={theirs[name]}":
            in_the_way.append(f"{name} {theirs[name]}")
    if in_the_way:
        print(
            f"error: {sys.prefix} has {', '.join(in_the_way)}, which the plan would replace\n"
            "setup.sh did not install those, and has changed nothing. "
            "Uninstall them, or give VENV= a new folder.",
            file=sys.stderr,
        )
        sys.exit(2)
    return [line for line in lines if name_of(line) not in theirs]


def install(uv: str, plan: dict[str, Any], lines: list[str], flags: list[str], work: Path) -> None:
    """Install these lines. In our own environment, remove what only an earlier plan wanted."""
    record = Path(sys.prefix, "installed.txt")
    earlier = read_lines(record) if record.exists() else []
    if not is_our_environment():
        lines = only_additions(plan, lines, set(map(name_of, earlier)))
    names = set(map(name_of, lines))
    left_over = [line for line in earlier if name_of(line) not in (*names, "")]
    argv = [uv, "pip", "install", "--no-deps", "--compile-bytecode", *flags]
    tools = write(Path(sys.prefix, "build-constraints.txt"), plan["build-constraints"])
    if plan["build-constraints"]:
        argv += ["--build-constraints", tools]
    # To uv, a fork's 1.0+label that another mode left here would do for the public ==1.0.
    changed = set(map(name_of, set(earlier) - set(lines))) & names
    argv += [f"--reinstall-package={name}" for name in sorted(changed) if name]
    env = {**os.environ, "PYC_INVALIDATION_MODE": "CHECKED_HASH"}  # Bytecode then holds no time.
    if plan["mode"] == "pinned":
        env["UV_NO_INSTALLER_METADATA"] = "1"  # So does that.
    if left_over and is_our_environment():
        # First, since a new package may have files of the same names.
        unwanted = [name_of(line) for line in left_over]
        subprocess.run([uv, "pip", "uninstall", "--python", sys.executable, *unwanted], check=True)
        left_over = []
    argv += ["--requirements", write(work / "lock.txt", lines)]
    if lines and not succeeds(argv, work, env):
        sys.exit("error: cannot install what was resolved")
    write(record, lines + left_over)
    forget_queries(names)


def succeeds(argv: list[str], folder: Path, env: dict[str, str]) -> bool:
    """Run uv, and pass on what it says as it goes."""
    with subprocess.Popen(argv, cwd=folder, env=env, stderr=subprocess.PIPE, text=True) as child:
        for line in child.stderr or ():
            sys.stderr.write(without_queries(line))
    return not child.returncode


def forget_queries(names: set[str]) -> None:
    """Remove the query from each URL that uv recorded, or a token would stay in the image."""
    for path in Path(sysconfig.get_paths()["purelib"]).glob("*.dist-info/direct_url.json"):
        origin = json.loads(path.read_text())
        if "?" in origin["url"] and canonical(path.parent.name.partition("-")[0]) in names:
            path.write_text(json.dumps({**origin, "url": origin["url"].partition("?")[0]}))


def share_base(plan: dict[str, Any]) -> None:
    """Let the base's framework be imported. What was installed here comes first."""
    link = Path(sysconfig.get_paths()["purelib"], "zz-base-image.pth")
    link.unlink(missing_ok=True)
    if sites := plan["base-sites"]:
        link.write_text(f"import site; list(map(site.addsitedir, {sites!r}))\n")


def lay_out_toolkit(plan: dict[str, Any]) -> None:
    """Give NVIDIA's wheels of nvcc the usual layout of a toolkit, in the folder `cuda`."""
    home = Path(sys.prefix, "cuda")
    found = sorted(Path(sysconfig.get_paths()["purelib"]).glob("nvidia/cu*/bin/nvcc"))
    if (home / "bin").is_symlink():  # An earlier run made it.
        shutil.rmtree(home)
    if "nvcc" not in plan.get("compilers", ()) or not found:
        return
    wheels = found[-1].parents[1]
    (home / "lib64").mkdir(parents=True)
    for name in ("bin", "include", "nvvm"):
        (home / name).symlink_to(wheels / name)
    for library in sorted((wheels / "lib").iterdir()):
        # A wheel has only libcudart.so.13, and -lcudart looks for libcudart.so.
        for name in (library.name, re.sub(r"(?<=\.so)\..*", "", library.name)):
            if not (home / "lib64" / name).exists():
                (home / "lib64" / name).symlink_to(library)


def record(plan: dict[str, Any], resolved: list[str], requested: list[str]) -> None:
    notes = [f"{key}: {plan[key]}" for key in ("mode", "device", "cuda", "base-image")]
    notes += plan["origins"]
    compilers = plan.get("compilers", {})
    notes += [f"compiler: {name}, for {', '.join(users)}" for name, users in compilers.items()]
    write(Path(sys.prefix, "compilers.txt"), list(compilers))
    if (HERE / "system.txt").exists():
        notes += [f"system: {line}" for line in read_lines(HERE / "system.txt")]
    # A wheel that came by its URL is recorded by its version, as the plan has it.
    versions = dict(zip(map(exact, plan["wheels"]), plan["resolved"]))  # noqa: B905
    lines = [versions.get(exact(line) or ("", ""), line) for line in resolved]
    lines = [f"# {line}" if is_local(line) else line for line in lines]
    write(HERE / "resolved.txt", [*(f"# {note}" for note in notes), *lines])
    write(Path(sys.prefix, "requested.txt"), sorted(set(map(name_of, requested)) - {""}))


def is_local(line: str) -> bool:
    return " @ file:" in line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("uv")
    parser.add_argument("plan", type=Path)
    parser.add_argument("--extra-index-url", help="default: the index that the plan names")
    args = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    os.environ["IMAGE_DIR"] = HERE.as_uri().partition("://")[2]
    plan = json.loads(args.plan.read_text())
    if plan["unavailable"]:
        sys.exit(f"error: {plan['unavailable']}")
    flags = ["--python", sys.executable]
    if args.extra_index_url:
        from_other_index(plan)
        flags += ["--extra-index-url", args.extra_index_url]
    with tempfile.TemporaryDirectory() as folder:
        if must_resolve(plan):
            additions = AddedRequirements(args.uv, plan, args.extra_index_url, Path(folder))
            resolved = additions.resolve()
            lines = additions.with_hashes(resolved)
            install(args.uv, plan, lines, additions.install_flags, Path(folder))
            record(plan, resolved, additions.requirements + additions.added)
        else:
            install(args.uv, plan, plan["wheels"], flags, Path(folder))
            record(plan, plan["resolved"], plan["requirements"])
    share_base(plan)
    lay_out_toolkit(plan)


if __name__ == "__main__":
    main()
