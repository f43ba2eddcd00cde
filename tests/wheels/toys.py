"""Tiny real binaries, and wheels that hold them."""

import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.machine import need
from tests.support.wheels import make_provenance, make_wheel
from wheelfactory.spec.builds.provenance import Expectations
from wheelfactory.spec.targets.label import Label
from wheelfactory.spec.targets.target import Framework, Target, host_machine
from wheelfactory.wheels.finishing.finish import finish

MACHINE = host_machine()
RAW = f"cp312-cp312-linux_{MACHINE}"
MANYLINUX = f"cp312-cp312-manylinux_2_28_{MACHINE}"
EXTENSION = f"toy/_ext.cpython-312-{MACHINE}-linux-gnu.so"

# A module with no Python.h: PyModuleDef is five words of header, then its name.
MODULE = """
#ifdef __cplusplus
extern "C" {
#endif
void *PyModuleDef_Init(void *);
static const void *definition[13] = {(void *)1, 0, 0, 0, 0, "_ext"};
void *PyInit__ext(void) { return PyModuleDef_Init(definition); }
#ifdef __cplusplus
}
#endif
"""


@functools.cache
def library(source="", *flags, links=(), soname=None, language="c", compiler=None):
    """The bytes of a shared library that binds lazily. `links` are (soname, bytes) pairs."""
    need(shutil.which("g++"), "g++")
    with tempfile.TemporaryDirectory() as name:
        for linked, content in links:
            Path(name, linked).write_bytes(content)
        argv = [
            compiler or ("g++" if language == "c++" else "gcc"),
            "-shared",
            "-fPIC",
            "-x",
            language,
            "-",
        ]
        argv += ["-fno-stack-protector", "-o", "out", "-L.", "-Wl,-z,lazy", *flags]
        argv += [f"-Wl,-soname,{soname}"] if soname else []
        argv += ["-Wl,--no-as-needed", *(f"-l:{linked}" for linked, _ in links), "-Wl,--as-needed"]
        subprocess.run(argv, input=source, text=True, cwd=name, check=True)
        return Path(name, "out").read_bytes()


@functools.cache
def program(source="int main() {}", *flags, links=(), compiler="gcc"):
    with tempfile.TemporaryDirectory() as name:
        for linked, content in links:
            Path(name, linked).write_bytes(content)
        argv = [compiler, "-xc", "-", "-o", "out", "-L.", "-Wl,--no-as-needed", *flags]
        argv += [f"-l:{linked}" for linked, _ in links]
        subprocess.run(argv, input=source, text=True, cwd=name, check=True)
        return Path(name, "out").read_bytes()


def extension(source="", *flags, **options):
    return library(source + MODULE, *flags, **options)


def named(soname, source="", *flags, **options):
    """A pair for `links`."""
    return soname, library(source, *flags, soname=soname, **options)


def calls(function):
    """A call that is bound only when it is made, which importing never does."""
    return f"void {function}(void); void use_{function}(void) {{ {function}(); }}\n"


def defines(function):
    return f"void {function}(void) {{}}\n"


def toy_wheel(folder, binary=None, files=None, *, tag=MANYLINUX, name="toy", version="1.0", **more):
    """As another maker would ship it: no provenance, and no statement."""
    members = {"toy/__init__.py": "", EXTENSION: binary or extension(), **(files or {})}
    return make_wheel(folder, name, version, members, tag=tag, verified=False, **more)


def provenance(torch=None, cuda=None, archs=(), glibc=None, **expect):
    frameworks = (Framework(name="torch", version=torch),) if torch else ()
    target = Target(
        python="3.12", machine=MACHINE, frameworks=frameworks, cuda=cuda, archs=archs, glibc=glibc
    )
    return make_provenance(target=target, expect=Expectations(**expect))


def built(folder, binary=None, files=None, *, requires=(), library_path=(), **target):
    """As `build` would leave it."""
    raw = toy_wheel(folder / "raw", binary, files, tag=RAW, requires=requires)
    return finish(raw, folder / "out", Label("l1"), provenance(**target), library_path=library_path)


def c10(function="check"):
    source = f"#include <string>\nnamespace c10 {{ void {function}(const std::string &) {{}} }}"
    source += f'\nextern "C" {{ {defines("aoti_torch_get_dim")} }}'
    return named("libc10.so", source, language="c++")


def torch_extension(*flags, prefix=""):
    source = "#include <string>\nnamespace c10 { void check(const std::string &); }\n"
    source += "void use(const std::string &text) { c10::check(text); }\n"
    return extension(prefix + source, *flags, links=(c10(),), language="c++")


def torch_wheel(folder, version, function, requires=()):
    files = {
        "torch/include/ATen/Tensor.h": "struct Tensor { int sizes[4]; };\n",
        "torch/__init__.py": "import ctypes\nfrom . import _C\n"
        "ctypes.CDLL(__path__[0] + '/lib/libc10.so')\n",
        "torch/_C.py": "_GLIBCXX_USE_CXX11_ABI = True\n",
        "torch/lib/libc10.so": c10(function)[1],
        "torch/lib/libgomp.so.1": named("libgomp.so.1", defines("omp_of_torch"))[1],
    }
    return make_wheel(folder, "torch", version, files, tag=MANYLINUX, requires=requires)


def cublas(*functions):
    return named("libcublasLt.so.13", "".join(map(defines, ("cublasLtCreate", *functions))))


def fill_index(folder):
    """Two torches that differ by a symbol, their cuBLAS, and a core that needs the newer."""
    torch_wheel(folder, "2.11.0", "check", ["nvidia-cublas==13.1", "nvidia-cuda-runtime"])
    torch_wheel(folder, "2.15.0", "renamed", ["nvidia-cublas==13.4", "nvidia-cuda-runtime"])
    make_wheel(folder, "nvidia-cuda-runtime", "13.0.96")
    newer = cublas("cublasLtGrouped")
    for version, (soname, content) in {"13.1": cublas(), "13.4": newer}.items():
        files = {f"nvidia/cu13/lib/{soname}": content}
        make_wheel(folder, "nvidia-cublas", version, files, tag=MANYLINUX)
    files = {
        "core/__init__.py": "import ctypes\n"
        "ctypes.CDLL(__path__[0] + '/libcore.so', ctypes.RTLD_GLOBAL)\n",
        "core/libcore.so": core()[1],
    }
    make_wheel(folder, "core", "2.21", files, tag=MANYLINUX)


def core():
    source = calls("cublasLtGrouped") + defines("core_run")
    rpath = "-Wl,-rpath,$ORIGIN/../nvidia/cu13/lib"
    return named("libcore.so", source, rpath, links=(cublas("cublasLtGrouped"),))


def faults(report):
    """The text of what fails any check of a report that may hold only some."""
    return "\n".join(errors(check) for check in report.checks if check.status == "failed")


def errors(result, name=None):
    """The text of what fails a check, or the one of a report that is named."""
    check = result.check(name) if name else result
    assert check.status == "failed", check
    return "\n".join(str(finding) for finding in check.findings if not finding.warning)


def warnings(check):
    assert check.status == "passed", check
    return "\n".join(map(str, check.findings))


def crtfastmath():
    """The flag that links it. From gcc 13 on, -Ofast no longer does so for a library."""
    path = subprocess.check_output(["gcc", "-print-file-name=crtfastmath.o"], text=True)
    return f"-Wl,{path.strip()}"
