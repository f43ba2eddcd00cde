"""Run the loader that the package runs at import, without the core, which is not compiled yet.

It looks for NVIDIA's libraries and headers, in places that change from release to release.
"""

import ctypes
import importlib
import importlib.util
import shutil
import sys
import tempfile
from pathlib import Path

PACKAGE, CORE = "transformer_engine", "libtransformer_engine.so"
ADVICE = (
    "Transformer Engine's import does not find NVIDIA's libraries where pip puts them for this "
    "CUDA. Pass a --cuda of the other major version, with a framework for it, or --base-image "
    "with an image that has a CUDA toolkit and cuDNN"
)


class Library(ctypes.CDLL):
    """In place of the core, gives what the process has loaded so far."""

    def __init__(self, name, *arguments, **keywords):
        super().__init__(None if Path(str(name)).name == CORE else name, *arguments, **keywords)


def lay_out(site):
    """Make a package with the loader, an empty core, and no framework's extension."""
    package = Path(__file__).with_name("source") / PACKAGE
    if (package / "common/__init__.py").exists():
        info = site / f"{PACKAGE}-0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: {PACKAGE}\nVersion: 0\n")
        (info / "WHEEL").write_text("Root-Is-Purelib: false\n")
        (info / "RECORD").write_text(f"{info.name}/WHEEL,,\n")
    else:  # A release's loader is in NVIDIA's own wheel.
        package = Path(importlib.util.find_spec(PACKAGE).origin).parent

    for path in (package / "common").rglob("*.py"):
        copy = site / PACKAGE / path.relative_to(package)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    (site / PACKAGE / "__init__.py").touch()
    (site / PACKAGE / CORE).touch()


with tempfile.TemporaryDirectory() as folder:
    lay_out(Path(folder))
    sys.path.insert(0, folder)
    importlib.invalidate_caches()
    ctypes.CDLL = Library
    try:
        importlib.import_module(f"{PACKAGE}.common")
    except (ImportError, AttributeError, AssertionError):
        pass  # A later loader may want more of the finished wheel. Verification will judge it.
    except Exception as error:
        if folder not in str(error) and "for Transformer Engine" not in str(error):  # Likewise.
            raise RuntimeError(f"{error}\n{ADVICE}") from None
