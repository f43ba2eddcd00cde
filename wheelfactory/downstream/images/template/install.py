# Written by `wheelfactory image`. Remove this line, and your edits are kept.
"""Resolve requirements.d/ with uv, and make this environment hold exactly the result.

setup.sh runs this. It needs Python 3.8 and no package.
"""

from __future__ import annotations

import argparse
import codecs
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
NAME = r"[A-Za-z0-9][\w.-]*"
NAMED_GIT = re.compile(rf"(?:-e\s+)?({NAME})\s*(\[.*?\])?\s*@\s*(git\+[^\s;]+)\s*(;.*)?$")
EGG_GIT = re.compile(rf"(?:-e\s+)?(git\+\S*[#&]egg=({NAME})(\[.*?\])?[^\s;]*)\s*(;.*)?$")
SOURCE_OPTION = re.compile(r"-[if]\b|--((extra-)?index-url|find-links|no-index|(no|only)-binary)")
LABEL = re.compile(r"==\S+\+\S*x[0-9a-f]{6}")
CUDA_WHEEL = re.compile(r"nvidia-(cu|nccl|nv)|jax-cuda|cuda-(toolkit|bindings)")


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def name_of(line: str) -> str:
    return canonical(re.split(r"[^\w.-]", line)[0])


def read_lines(path: Path) -> list[str]:
    data = path.read_bytes()
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = "\n".join(data.decode("utf-16" if wide else "utf-8-sig", "replace").splitlines())
    lines = re.sub(r"(?m)(^|\s)#.*", "", text).replace("\\\n", " ").splitlines()
    return [line.strip() for line in lines if line.strip()]


def exact(line: str) -> tuple[str, str] | None:
    """The package and its one version, commit or file. None if the line allows several."""
    if match := re.search(r"^[^@;]*?===?\s*([\w.!]+)(?:\+[\w.]+)?\s*($|[;,\s])", line):
        return name_of(line), re.sub(r"(\.0)+$", "", match[1])
    if match := re.search(r"(?:@|sha256=)([0-9a-f]{40})", line):
        return name_of(line), match[1]
    return None


class Resolution:
    def __init__(self, uv: str, plan: Path, index: str | None, work: Path) -> None:
        self.plan = json.loads(plan.read_text())
        if "unavailable" in self.plan:
            sys.exit(f"error: {self.plan['unavailable']}")
        self.uv, self.work = uv, work
        self.flags = ["--python", sys.executable, "--index-strategy", "unsafe-first-match"]
        self.flags += ["--extra-index-url", index] if index else self.plan["index-flags"]
        self.git: dict[str, str] = self.plan["git"]
        self.wanted: list[str] = list(self.plan["wheels"])
        self.overrides: list[str] = []
        self.gathered: list[str] = []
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

    def write(self, name: str, lines: list[str]) -> str:
        (self.work / name).write_text("\n".join([*lines, ""]))
        return name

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
                argv += filter(None, [flag, self.write(f"{flag[2:] or 'wheels'}.txt", lines)])
        argv += [str(path.relative_to(self.work)) for path in self.inputs]
        done = subprocess.run(argv, cwd=self.work, capture_output=True, text=True)
        if self.override(self.strays(done.stdout, done.stderr if done.returncode else "")):
            return self.compile()
        if done.returncode:
            sys.exit(f"{done.stderr}error: cannot resolve these in {self.plan['mode']} mode")
        return done.stdout.splitlines()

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
            ours = [line.partition("@")[0] for line in self.gathered if name_of(line) == name]
            extras = ",".join(re.findall(r"\[(.*?)\]", " ".join(ours)))
            self.overrides.append(f"{name}[{extras}] @ {self.git[name]}".replace("[]", ""))
        return bool(names)

    def for_device(self, lock: list[str]) -> list[str]:
        """Resolve again if a framework came out without this device's or this CUDA's build."""
        names, cuda = set(map(name_of, lock)), self.plan["cuda"]
        before = (len(self.wanted), len(self.flags))
        if "jax" in names and self.plan["device"] != "cpu":
            self.wanted.append(f"jax[cuda{cuda.split('.')[0]}]" if cuda else "jax[tpu]")
        runtime = re.search(r"(?m)^nvidia-cuda-runtime\S*==(\d+\.\d+)", "\n".join(lock))
        if "torch" in names and runtime and runtime[1] != cuda and not self.plan["torch-backend"]:
            self.use_torch_backend(f"cu{cuda.replace('.', '')}" if cuda else "cpu")
        return lock if before == (len(self.wanted), len(self.flags)) else self.compile()

    def use_torch_backend(self, backend: str) -> None:
        print(f"taking torch from its {backend} index")
        if template := self.plan["torch-index"]:
            self.flags += ["--index", template.replace("{cuda}", backend)]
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
        chosen = {name_of(line) for line in self.plan["wheels"] + self.gathered if exact(line)}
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

    def install(self) -> None:
        if self.plan["torch-backend"]:
            self.use_torch_backend(self.plan["torch-backend"])
        lock = self.for_device(self.compile())
        self.refuse_unwanted(lock)
        options = list(filter(SOURCE_OPTION.match, self.gathered))
        argv = [self.uv, "pip", "sync", "--allow-empty-requirements", "--compile-bytecode"]
        if self.plan["mode"] == "pinned":
            plain = [line for line in self.plan["constraints"] if " @ " not in line]
            argv += ["--build-constraints", self.write("build.txt", plain)]
        argv += [*self.flags, self.write("lock.txt", options + lock)]
        if subprocess.run(argv, cwd=self.work).returncode:
            sys.exit("error: cannot install what was resolved")
        self.share_base()
        self.record(lock)

    def share_base(self) -> None:
        """Let the base's framework be imported. What was installed here comes first."""
        link = Path(sysconfig.get_paths()["purelib"], "zz-base-image.pth")
        link.unlink(missing_ok=True)
        if sites := self.plan["base-sites"]:
            link.write_text(f"import site; list(map(site.addsitedir, {sites!r}))\n")

    def record(self, lock: list[str]) -> None:
        head = [f"# {key}: {self.plan[key]}" for key in ("mode", "device", "cuda", "base-image")]
        for origin in sorted(HERE.glob(f"modes/{self.plan['mode']}/vendor/*.origin")):
            head += [f"# {line}" for line in origin.read_text().splitlines()]
        lines = [f"# {line}" if is_local(line) else line for line in lock]
        (HERE / "resolved.txt").write_text("\n".join([*head, *lines, ""]))
        direct = {name_of(line) for line in self.gathered + self.wanted} - {""}
        Path(sys.prefix, "requested.txt").write_text("\n".join(sorted(direct)))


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
    with tempfile.TemporaryDirectory() as work:
        Resolution(args.uv, args.plan, args.extra_index_url, Path(work)).install()


if __name__ == "__main__":
    main()
