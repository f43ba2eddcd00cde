"""Take Transformer Engine through `build --githash`, `publish` and `pip install`.

    python -m proofs.transformer_engine_git FOLDER

The repository is assembled from a release's real build_tools, Python package, headers and JAX
extension. The root setup.py and the core are stand-ins, from transformer_engine_root/.
"""

import io
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from proofs.repositories import commit_all, downloaded_wheel, unpacked_sdist
from wheelfactory import api

VERSION = "2.16.0"
STAND_INS = Path(__file__).with_name("transformer_engine_root")
PIP_FLAGS = ("--only-binary=:all:", "--no-compile", "--quiet")


def assemble(folder: Path) -> Path:
    repository = folder / "TransformerEngine"
    package = repository / "transformer_engine"
    with zipfile.ZipFile(downloaded_wheel("transformer-engine", VERSION, folder)) as wheel:
        names = [name for name in wheel.namelist() if name.startswith("transformer_engine/")]
        wheel.extractall(repository, names)

    sdist = unpacked_sdist("transformer-engine-jax", VERSION)
    shutil.copytree(sdist / "build_tools", repository / "build_tools")
    shutil.copytree(sdist / "csrc", package / "jax/csrc", dirs_exist_ok=True)
    shutil.copytree(sdist / "common_headers", package, dirs_exist_ok=True)

    shutil.copy(STAND_INS / "setup.py", repository)
    shutil.copy(STAND_INS / "CMakeLists.txt", package / "common")
    shutil.copy(STAND_INS / "kernel.cu", package / "common")
    core = downloaded_wheel("transformer-engine-cu12", VERSION, folder)
    (package / "common/symbols.c").write_text(empty_definitions(core))
    return repository


def empty_definitions(core: Path) -> str:
    """C source that defines what the real core exports, so that the extension loads beside it."""
    with zipfile.ZipFile(core) as wheel:
        [member] = [name for name in wheel.namelist() if name.endswith("libtransformer_engine.so")]
        library = ELFFile(io.BytesIO(wheel.read(member)))
    exported = library.get_section_by_name(".dynsym")
    assert isinstance(exported, SymbolTableSection)
    lines = []
    for symbol in exported.iter_symbols():
        is_the_cores = "nvte_" in symbol.name or "transformer_engine" in symbol.name
        if symbol["st_shndx"] == "SHN_UNDEF" or not is_the_cores:
            continue
        if symbol["st_info"]["type"] == "STT_FUNC":
            lines.append(f"long {symbol.name}(void) {{ return 0; }}\n")
        else:
            lines.append(f"char {symbol.name}[{symbol['st_size']}];\n")
    return "".join(lines)


def main(folder: Path) -> None:
    folder.mkdir(parents=True)
    repository = assemble(folder)
    [result] = api.build(
        "transformer-engine",
        source=repository,
        githash=commit_all(repository),
        framework="jax",
        python=f"{sys.version_info.major}.{sys.version_info.minor}",
        arch="90",
        out=folder / "wheelhouse",
    )
    assert result.wheel, result.reason
    report = api.publish(result.wheel, to=folder / "index")

    python = folder / "venv/bin/python"
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    install = shlex.split(report.install[0].pip)
    subprocess.run([python, "-m", *install, *PIP_FLAGS], check=True)
    subprocess.run([python, "-c", "import transformer_engine.jax"], check=True, cwd=folder)
    print(f"{result.wheel.name} was built, published, installed and imported")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
