# Written by `wheelfactory image`. Remove this line, and your edits are kept.
"""Install the files of a plan into this environment, each checked against its hash.

Where requirements.d/ adds to the plan, as in a derived image, uv resolves the two together.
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
from importlib import metadata
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
PYTHON = f"3.{sys.version_info.minor}" + (
    "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
)
HASH = re.compile(r"--hash[= ]\S+")
NAME = r"[A-Za-z0-9][\w.-]*"
NAMED_GIT = re.compile(rf"(?:-e\s+)?({NAME})\s*(\[.*?\])?\s*@\s*(git\+[^\s;]+)\s*(;.*)?$")
EGG_GIT = re.compile(rf"(?:-e\s+)?(git\+\S*[#&]egg=({NAME})(\[.*?\])?[^\s;]*)\s*(;.*)?$")
SOURCE_OPTION = re.compile(r"-[if]\b|--((extra-)?index-url|find-links|no-index|(no|only)-binary)")
LABEL = re.compile(r"==\S+\+\S*x[0-9a-f]{6}")
TORCH_PACKAGES = ("torch", "torchvision", "torchaudio")  # Each has a build for each CUDA.
SEEDS = ("pip", "setuptools", "wheel")  # What `python -m venv` and its like put in by themselves.
CUDA_WHEEL = re.compile(r"nvidia-(cu|nccl|nv)|jax-cuda|cuda-(toolkit|bindings)")


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def name_of(line: str) -> str:
    return canonical(re.split(r"[^\w.-]", line)[0])


def read_lines(path: Path) -> list[str]:
    """As pip does: a derived image's file is as its user saved it, perhaps from PowerShell."""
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
    """For what uv prints, since a URL's query may hold a token."""
    return re.sub(r"(://[^\s?]+)\?[^\s`)]+", r"\1", text)


def write(path: Path, lines: list[str]) -> str:
    path.write_text("\n".join([*lines, ""]))
    return str(path)


class Additions:
    """The plan's sources and limits hold, and its versions stay where they still fit."""

    def __init__(self, uv: str, plan: dict[str, Any], index: str | None, work: Path) -> None:
        self.uv, self.plan, self.work = uv, plan, work
        self.flags = ["--python", sys.executable]
        self.flags += ["--extra-index-url", index] if index else self.plan["index-flags"]
        self.git: dict[str, str] = self.plan["git"]
        self.wanted: list[str] = list(plan.get("requirements", plan["wheels"]))
        self.overrides: list[str] = list(plan.get("overrides", ()))
        self.gathered: list[str] = []
        self.torch_index: str | None = None  # A mirror of PyTorch's, once it is needed.
        self.bound: list[str] = []  # The packages that come from that mirror.
        self.inputs = self.gather()

    def gather(self) -> list[Path]:
        """Copy the components' files, with the manifest's pin in place of other git URLs."""
        folder = self.work / "requirements.d"
        shutil.copytree(HERE / "requirements.d", folder)
        for path in sorted(path for path in folder.rglob("*") if path.suffix in (".txt", ".in")):
            lines = [self.repinned(line, path.name) for line in read_lines(path)]
            path.write_text("\n".join(lines))
            self.gathered += lines
        return sorted(path for path in folder.iterdir() if path.suffix in (".txt", ".in"))

    def repinned(self, line: str, origin: str) -> str:
        if match := NAMED_GIT.match(line):
            name, extras, url, marker = match.groups("")
        elif match := EGG_GIT.match(line):
            url, name, extras, marker = match.groups("")
        else:
            return line
        pin = self.git.get(canonical(name), url)
        if pin != url:
            print(f"{origin} asks for {name} from another URL or ref; the manifest's {pin} wins")
        return f"{name}{extras} @ {pin} {marker}".strip()

    def compile(self) -> list[str]:
        """The lock. A git URL that a package itself asks for yields to the manifest too."""
        argv = [self.uv, "pip", "compile", "--no-header", "--no-annotate", *self.flags]
        inputs = {
            "": self.wanted,
            "--constraints": self.plan["constraints"],
            "--overrides": self.overrides,
            "--excludes": self.plan["excludes"] + self.plan["from-base"],
        }
        for flag, lines in inputs.items():
            if lines:
                argv += filter(None, [flag, write(self.work / f"{flag[2:] or 'plan'}.txt", lines)])
        # uv keeps the versions that it finds in its output file.
        kept = [] if os.environ.get("RESOLVED_ON") else self.plan.get("resolved", [])
        argv += ["--output-file", write(self.work / "kept.txt", [e for e in kept if "==" in e])]
        argv += [str(path.relative_to(self.work)) for path in self.inputs]
        argv += self.torch_project()
        done = subprocess.run(argv, cwd=self.work, capture_output=True, text=True)
        if self.bind(done.stdout.splitlines()):
            return self.compile()
        if self.override(self.strays(done.stdout, done.stderr if done.returncode else "")):
            return self.compile()
        if done.returncode:
            said = without_queries(done.stderr)
            sys.exit(f"{said}error: cannot resolve these in {self.plan['mode']} mode")
        return done.stdout.splitlines()

    def bind(self, lines: list[str]) -> bool:
        """Take these lines' torch packages from the mirror. True if that changes anything."""
        names = {name_of(line) for line in lines if " @ " not in line} & set(TORCH_PACKAGES)
        new = sorted(names - set(self.bound)) if self.torch_index else []
        self.bound += new
        return bool(new)

    def torch_project(self) -> list[str]:
        """A file that binds packages to the mirror, whose old copies of others are not wanted."""
        if not self.bound:
            return []
        lines = [
            f'project = {{name = "torch-index", version = "0", dependencies = {self.bound}}}',
            "[tool.uv]",
            f'index = [{{name = "torch", url = {json.dumps(self.torch_index)}, explicit = true}}]',
            *(f'sources.{name}.index = "torch"' for name in self.bound),
        ]
        (self.work / "torch-index").mkdir(exist_ok=True)
        return [write(self.work / "torch-index/pyproject.toml", lines)]

    def strays(self, lock: str, error: str) -> set[str]:
        """Manifest packages that uv took, or was asked to take, from another URL."""
        names = set(re.findall(rf"URLs for package `({NAME})`|Package `({NAME})` .*URL", error))
        found = {first or second for first, second in names}
        for name, url in re.findall(rf"(?m)^({NAME}) @ (git\+\S+)", lock):
            if self.plan["mode"] == "nightly" or url != self.git.get(name):
                found.add(name)
        direct = {name_of(line) for line in self.gathered if " @ " in line} if lock else set()
        constrained = {name_of(line) for line in self.plan["constraints"] if " @ " in line}
        return (found & set(self.git)) - direct - (constrained if lock else set())

    def override(self, names: set[str]) -> bool:
        names -= set(map(name_of, self.overrides))
        for name in sorted(names):
            print(f"a dependency asks for {name} by URL; the manifest's {self.git[name]} wins")
            ours = [e.partition("@")[0] for e in self.wanted + self.gathered if name_of(e) == name]
            extras = ",".join(re.findall(r"\[(.*?)\]", " ".join(ours)))
            self.overrides.append(f"{name}[{extras}] @ {self.git[name]}".replace("[]", ""))
        return bool(names)

    def for_device(self, lock: list[str]) -> list[str]:
        """Resolve again if a framework came out without this device's or this CUDA's build."""
        names, cuda = set(map(name_of, lock)), self.plan["cuda"]
        before = (len(self.wanted), len(self.flags), self.torch_index)
        if "jax" in names and self.plan["device"] != "cpu":
            self.wanted.append(f"jax[cuda{cuda.split('.')[0]}]" if cuda else "jax[tpu]")
        runtime = re.search(r"(?m)^nvidia-cuda-runtime\S*==(\d+\.\d+)", "\n".join(lock))
        if "torch" in names and runtime and runtime[1] != cuda and not self.plan["torch-backend"]:
            self.use_torch_backend(f"cu{cuda.replace('.', '')}" if cuda else "cpu")
        is_settled = before == (len(self.wanted), len(self.flags), self.torch_index)
        return lock if is_settled else self.compile()

    def use_torch_backend(self, backend: str) -> None:
        print(f"taking torch from its {backend} index")
        if template := self.plan["torch-index"]:
            self.torch_index = template.replace("{cuda}", backend)
            self.bind(self.plan.get("resolved", []))
        else:
            self.flags += ["--torch-backend", backend]

    def refuse_unwanted(self, lock: list[str]) -> None:
        device = self.plan["device"]
        cuda = [line for line in lock if CUDA_WHEEL.match(line) or re.search(r"\+cu\d", line)]
        if cuda and device == "tpu":
            sys.exit(
                f"error: DEVICE=tpu, but the requirements bring in {', '.join(cuda)}\n"
                "Move what needs CUDA to a requirements file of the GPU image."
            )
        chosen = {name_of(line) for line in self.wanted + self.gathered if exact(line)}
        if unchosen := [line for line in filter(LABEL.search, lock) if name_of(line) not in chosen]:
            sys.exit(
                f"error: {', '.join(unchosen)} has merely the highest label, and may not fit\n"
                "Name that package to `wheelfactory image`, which chooses the wheel that does."
            )
        stated = set(map(exact, [*self.gathered, *self.wanted, *self.plan["constraints"]]))
        floating = [
            line for line in lock if not is_local(line) and exact(line) not in stated - {None}
        ]
        if floating and self.plan["mode"] == "pinned":
            sys.exit(
                "error: pinned mode, but nothing pins these:\n"
                + "\n".join(floating)
                + "\nList your requirements in the manifest and run `wheelfactory bump`, "
                "or give these lines to `wheelfactory image -c`."
            )

    def resolve(self) -> list[str]:
        if self.plan["torch-backend"]:
            self.use_torch_backend(self.plan["torch-backend"])
        lock = self.for_device(self.compile())
        self.refuse_unwanted(lock)
        return lock

    def with_hashes(self, lock: list[str]) -> list[str]:
        """uv's answer lacks those of the plan and of the added files."""
        stated = list(self.gathered)
        if self.plan.get("python") == PYTHON:  # Another Python takes other files.
            stated = self.plan["wheels"] + stated
        hashes = {exact(line): HASH.findall(line) for line in stated if HASH.search(line)}
        options = list(filter(SOURCE_OPTION.match, self.gathered))
        return options + [" ".join([e, *hashes.get(exact(e) or ("", ""), [])]) for e in lock]


def from_other_index(plan: dict[str, Any]) -> None:
    """For INDEX_URL: our wheels by version and hash, in place of their URLs."""
    versions = {name_of(line): line for line in plan.get("resolved", ())}
    for name in plan.get("ours", ()):
        [line] = [each for each in plan["wheels"] if name_of(each) == name]
        hashed = f"{versions[name]} --hash=sha256:{line.rpartition('#sha256=')[2]}"
        plan["wheels"] = [hashed if each == line else each for each in plan["wheels"]]
        plan["constraints"] = [each for each in plan["constraints"] if each != line]
        plan["requirements"].append(versions[name])


def must_resolve(plan: dict[str, Any]) -> bool:
    added = [path for path in HERE.glob("requirements.d/*") if path.suffix in (".txt", ".in")]
    if plan["mode"] == "pinned" and plan.get("python", PYTHON) != PYTHON:
        sys.exit(f"error: this is Python {PYTHON}, and the pins are for {plan['python']}")
    wants_newer = os.environ.get("RESOLVED_ON") and plan["mode"] != "pinned"
    return bool(added or wants_newer or plan.get("python") != PYTHON)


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
    resolved = dict(zip(plan["wheels"], plan.get("resolved", ())))  # noqa: B905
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
    tools = write(Path(sys.prefix, "build-constraints.txt"), plan.get("build-constraints", []))
    if plan.get("build-constraints"):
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
    """uv records a package's URL beside it, and a token in the query would stay in the image."""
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


def record(plan: dict[str, Any], resolved: list[str], requested: list[str]) -> None:
    notes = [f"{key}: {plan[key]}" for key in ("mode", "device", "cuda", "base-image")]
    notes += plan.get("origins", [])
    if (HERE / "system.txt").exists():
        notes += [f"system: {line}" for line in read_lines(HERE / "system.txt")]
    # A wheel that came by its URL is recorded by its version, as the plan has it.
    versions = dict(zip(map(exact, plan["wheels"]), plan.get("resolved", ())))  # noqa: B905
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
    if "unavailable" in plan:
        sys.exit(f"error: {plan['unavailable']}")
    flags = ["--python", sys.executable]
    if args.extra_index_url:
        from_other_index(plan)
        flags += ["--extra-index-url", args.extra_index_url]
    with tempfile.TemporaryDirectory() as folder:
        if must_resolve(plan):
            additions = Additions(args.uv, plan, args.extra_index_url, Path(folder))
            resolved = additions.resolve()
            flags = additions.flags + [f"--requirements={e}" for e in additions.torch_project()]
            install(args.uv, plan, additions.with_hashes(resolved), flags, Path(folder))
            record(plan, resolved, additions.wanted + additions.gathered)
        else:
            install(args.uv, plan, plan["wheels"], flags, Path(folder))
            record(plan, plan["resolved"], plan["requirements"])
    share_base(plan)


if __name__ == "__main__":
    main()
