"""Find a project's switches for its kernels, in whichever way its build system spells them.

There are three rounds, each tried only once a build has skipped its kernels without it: the names
that are sure, the variables that are likely, and the likely options of every other kind.
"""

import re
from collections.abc import Collection, Iterator

from wheelfactory.compiler.outcome.omissions import read_source
from wheelfactory.planning.guessing.build_files import BuildFiles

LIKELY_VARIABLES, LIKELY_OPTIONS = ROUNDS = ("switches", "options")
SURE = r"(\w+_)?((FORCE|WITH|USE|ENABLE|BUILD)_CUDA(_EXT\w*|_OPS)?|CUDA_EXT)"
NO_SWITCH = r"(?!.*(HOME|PATH|ROOT|DIR|ARCH|VERSION|FLAGS|JOBS|THREADS|DEBUG|ROCM|HIP|CPU))"
LIKELY = (
    rf"(?=.*(FORCE|WITH|USE|ENABLE|BUILD|COMPILE))(?=.*(CUDA|GPU|KERNEL|_EXT|_OPS)){NO_SWITCH}.*"
)
# The name ends in its subject. So USE_GPU is one, and CUDA_FAST_MATH is not.
OPTION = rf"{NO_SWITCH}(\w+_)?(CUDA|GPU|NVIDIA)(_(EXT\w*|OPS|KERNELS?|SUPPORT|ENABLED?|BACKEND))?"
NEGATIVE = r"(^|_)(NO|SKIP|DISABLE|WITHOUT|ONLY|STATIC|SYSTEM|TESTS?|EXAMPLES?)_"
TRUE_WORDS = ("1", "on", "true", "yes", "y")

VARIABLE = re.compile(
    r"""(?i:env)\w*(?:\.get)?\s*[(\[]\s*["'](?P<name>[A-Z0-9_]+)
        ["']\s*(?:,\s*(?:default\s*=\s*)?["']?(?P<default>\w*)["']?\s*)?[)\]]
        (?:\s*==\s*["'](?P<compared>\w+)["'])?""",
    re.VERBOSE,
)
# Any other mention: `in os.environ`, a helper's argument, CMake's $ENV{}, scikit-build-core's env.
MENTIONED_VARIABLE = r"""(?:["']|ENV\{)([A-Z][A-Z0-9_]+)["'}]"""
ARGUMENT = r"""["'](--[\w-]+)["']\s+(?:not\s+)?in\s+(?:sys\.)?argv"""
SURE_CMAKE_OPTION = r'(?im)^\s*option\s*\(\s*((?:\w+_)?CUDA)\s+"[^"]*"\s*(?:OFF|FALSE|NO)?\s*\)'
CMAKE_OPTION = r"(?im)^\s*(?:\w*option\s*\(\s*(\w+)|set\s*\(\s*(\w+)\s+\S+\s+CACHE\s+BOOL)"
CMAKE_CHOICE = r"""(?i)\$?\{?(\w*(?:BACKEND|DEVICE|PLATFORM)\w*)\}?"?\s+STREQUAL\s+"?(cuda)\b"""
MESON_OPTION = r"option\s*\(\s*'([\w-]+)'[^()]*?type\s*:\s*'(boolean|feature)'"


def variables(files: BuildFiles, seen: Collection[str]) -> dict[str, str]:
    """Return the variables that turn the kernels on. CMake's options are in CMAKE_ARGS."""
    env = {}
    names = f"{SURE}|{LIKELY}" if LIKELY_VARIABLES in seen else SURE
    for match in VARIABLE.finditer(files.text):
        is_on = (match["default"] or "").lower() in TRUE_WORDS
        # Every build of kernels has FORCE_CUDA=1.
        if _fits(match["name"], names) and not is_on and match["name"] != "FORCE_CUDA":
            compared = match["compared"] or ""
            env[match["name"]] = compared if compared.lower() in TRUE_WORDS else "1"

    options = {}
    if files.top["CMakeLists.txt"] or "cmake" in files.setup.lower():
        options = dict(_sure_cmake_options(files))
    if LIKELY_OPTIONS in seen:
        options |= _likely_cmake_options(files)
        for name in re.findall(MENTIONED_VARIABLE, files.text):
            if _fits(name, OPTION) and "_" in name and name != "FORCE_CUDA":
                env.setdefault(name, "1")
    if options:
        env["CMAKE_ARGS"] = " ".join(f"-D{name}={options[name]}" for name in sorted(options))
    return env


def config_settings(files: BuildFiles, seen: Collection[str]) -> dict[str, str]:
    """Return the settings that turn the kernels on: a word for setup.py, or meson's option."""
    if LIKELY_OPTIONS not in seen:
        return {}
    if words := [word for word in re.findall(ARGUMENT, files.setup) if _fits(word, OPTION)]:
        return {"--build-option": " ".join(dict.fromkeys(words))}
    declared = (read_source(files.folder / name) for name in ("meson.options", "meson_options.txt"))
    for name, kind in re.findall(MESON_OPTION, "\n".join(declared)):
        if _fits(name, OPTION):
            return {"setup-args": f"-D{name}={'true' if kind == 'boolean' else 'enabled'}"}
    return {}


def _fits(word: str, pattern: str) -> bool:
    name = word.lstrip("-").replace("-", "_").upper()
    return bool(re.fullmatch(pattern, name)) and not re.search(NEGATIVE, name)


def _sure_cmake_options(files: BuildFiles) -> Iterator[tuple[str, str]]:
    """Those that the project's Python leaves alone, since it may have a switch of its own."""
    python = files.setup + files.helpers + files.top["pyproject.toml"]
    for text in files.cmake_lists():
        for name in re.findall(SURE_CMAKE_OPTION, text):
            if not re.search(rf"-D{name}\b|\b{name} *=", python) and not re.search(NEGATIVE, name):
                yield name, "ON"


def _likely_cmake_options(files: BuildFiles) -> dict[str, str]:
    options: dict[str, str] = {}
    for text in (*files.cmake_lists(), *map(read_source, sorted(files.folder.rglob("*.cmake")))):
        names = map("".join, re.findall(CMAKE_OPTION, text))
        options |= {name: "ON" for name in names if _fits(name, OPTION)}
        options |= dict(re.findall(CMAKE_CHOICE, text))
    return options
