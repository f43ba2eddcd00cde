"""Wheels that load where they were built, and would not on a user's machine."""

import ctypes.util
import subprocess
import sys

import pytest

from tests.support.machine import need
from tests.support.wheels import make_wheel, read_zip
from tests.wheels import toys
from tests.wheels.toys import (
    EXTENSION,
    MACHINE,
    MANYLINUX,
    built,
    calls,
    defines,
    errors,
    extension,
    faults,
    named,
    toy_wheel,
    warnings,
)
from wheelfactory.environments.confinement.sandbox import ROOT
from wheelfactory.spec.targets.label import Label
from wheelfactory.wheels.finishing.finish import finish
from wheelfactory.wheels.reading import layout
from wheelfactory.wheels.reading.archive import read_wheel
from wheelfactory.wheels.verification.checks import contents
from wheelfactory.wheels.verification.verify import verify

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("toy_index", "gpus")]
TOP_LEVEL_EXTENSION = EXTENSION.removeprefix("toy/")
BY_HAND = "import ctypes\nctypes.CDLL(__path__[0] + '/lib/libown.so', ctypes.RTLD_GLOBAL)\n"


def own():
    return named("libown.so", "int answer(void) { return 42; }")


def tool():
    return toys.program(
        "int answer(void); int main(int n) { return answer() + n; }", links=(own(),)
    )


def finished(folder, files, tag=toys.RAW, site=None, library_path=(), **target):
    raw = make_wheel(folder / "raw", files=files, tag=tag, verified=False)
    stated = toys.provenance(**target)
    return finish(raw, folder / "out", Label("l1"), stated, site=site, library_path=library_path)


def test_a_library_that_no_rpath_leads_to_is_refused_unless_it_is_loaded_by_hand(tmp_path, load):
    files = {"toy/lib/libown.so": own()[1]}
    binary = extension(links=(own(),))
    text = errors(load(toy_wheel(tmp_path, binary, files)), "symbols")
    assert "needs libown.so, and no RPATH leads to toy/lib/libown.so" in text
    assert not faults(load(toy_wheel(tmp_path, binary, {**files, "toy/__init__.py": BY_HAND})))


def test_a_plain_library_that_cannot_find_its_needs_is_refused_in_our_own_wheel(tmp_path, load):
    files = {"toy/lib/libown.so": own()[1], "toy/libplugin.so": toys.library(links=(own(),))}
    ours = toy_wheel(tmp_path / "ours", files=files, provenance=toys.provenance())
    assert "toy/libplugin.so needs libown.so" in errors(load(ours), "symbols")
    assert "no RPATH leads" in warnings(load(toy_wheel(tmp_path, files=files)).check("symbols"))


def test_an_import_that_works_only_after_another_is_refused(tmp_path, load):
    files = {
        "first/__init__.py": BY_HAND,
        "first/lib/libown.so": own()[1],
        "toy/__init__.py": "from . import _ext",
    }
    binary = extension("int answer(void); void *use = answer;")
    text = errors(load(built(tmp_path / "a", binary, files)), "import")
    assert "import toy fails unless another import comes first" in text
    assert not faults(load(built(tmp_path / "b", binary, files, preload=("first",))))


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"toy/__init__.py": "import _ext, toy.gone"}, "lacks one of its own files"),
        ({"wrapper.py": "import einops"}, "Give --with einops"),
        ({"wrapper.py": "import pkg_resources"}, "Give --with 'setuptools<81'"),
        ({"space/inner/__init__.py": "import torch"}, "Give --torch VERSION"),
        ({"json/__init__.py": ""}, "not its own file"),
        ({"_ext/__init__.py": ""}, "import _ext loaded _ext/__init__.py"),
    ],
)
def test_the_extension_imports_and_a_package_beside_it_does_not(tmp_path, load, files, said):
    path = finished(tmp_path, {TOP_LEVEL_EXTENSION: extension(), **files})
    assert said in errors(load(path), "import")


def test_packages_are_the_outermost_ones_without_strays_or_data(tmp_path):
    names = "a/__init__ a/b/__init__ c ns/d/__init__ toy/e ext/f data/gen tests/__init__ setup"
    files = {f"{name}.py": "" for name in [*names.split(), "toy-1.0.data/purelib/g", "no-name"]}
    found = layout.packages(read_wheel(make_wheel(tmp_path, files=files)), ["ext._C"])
    assert found == ["a", "c", "ext.f", "g", "ns.d", "toy.e"]


def test_a_command_that_cannot_start_is_refused(tmp_path, load):
    entries = "[console_scripts]\nFine = toy.a:main\nbad = toy.a:gone\noptional=toy.b:main\n"
    files = {
        "toy/a.py": "def main(): raise SystemError",
        "toy/b.py": "import gradio",
        "toy-1.0.dist-info/entry_points.txt": f"{entries}extra = toy.c:main [ui]\n",
    }
    found = load(built(tmp_path, files=files)).check("import").findings
    assert [(each.what.split()[2], each.warning) for each in found] == [
        ("bad", False),
        ("optional", True),
    ]


def test_a_system_library_that_the_import_opens_is_refused_only_if_it_is_needed(
    tmp_path, load, cache
):
    need(soname := ctypes.util.find_library("selinux"), "libselinux")
    opens = f"__import__('ctypes').CDLL({soname!r})"
    needs = built(tmp_path / "a", files={"toy/__init__.py": opens})
    assert "without, import toy" in errors(load(needs), "import")
    assert "only a sandbox" in warnings(load(needs, sandbox=False).check("import"))
    tries = f"try: {opens}\nexcept OSError: pass"
    assert not faults(load(built(tmp_path / "b", files={"toy/__init__.py": tries})))


@pytest.mark.parametrize(
    ("clashes", "status"), [("'toy' in sys.modules", "passed"), ("1", "failed")]
)
def test_a_module_that_only_clashes_with_its_twin_is_imported_alone(
    tmp_path, load, clashes, status
):
    twin = f"import sys\nif {clashes}: raise ImportError('type Tree is already registered!')"
    assert load(built(tmp_path, files={"twin.py": twin})).check("import").status == status


def test_a_system_library_that_a_requirement_links_is_only_warned_of(tmp_path, load, monkeypatch):
    need(soname := ctypes.util.find_library("selinux"), "libselinux")
    binary = extension("", "-Wl,--no-as-needed", f"-l:{soname}")
    files = {"other/__init__.py": "from . import _ext", EXTENSION.replace("toy/", "other/"): binary}
    make_wheel(tmp_path / "links", "other", "1.0", files, tag=MANYLINUX, verified=False)
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path / "links"))
    check = load(built(tmp_path, files={"toy/__init__.py": "import other"}, requires=["other"]))
    assert check.check("import").status == "passed"
    assert "a package that it requires links them" in warnings(check.check("import"))


@pytest.mark.parametrize(
    ("source", "said"),
    [
        (f"open('{ROOT}/site/torch/__init__.py')", "FileNotFoundError"),
        ("import ctypes; ctypes.CDLL('libgomp.so.1')", "without, import toy"),
    ],
)
def test_what_only_our_own_environments_have_does_not_count(tmp_path, load, cache, source, said):
    """A path that setup.py wrote down, and a library that comes with conda's Python."""
    path = built(tmp_path, files={"toy/__init__.py": source}, torch="2.11.0")
    assert said in errors(load(path), "import")


def test_a_program_on_path_that_cannot_find_the_wheels_library_is_refused(tmp_path, load, subject):
    files = {"toy/libown.so": own()[1], "toy-1.0.data/scripts/tool": tool()}
    path = toy_wheel(tmp_path, extension(links=(own(),)), {**files, "toy/__init__.py": ""})
    assert "bin/tool needs libown.so, and no RPATH leads" in errors(load(path), "symbols")
    assert "scripts/tool is not executable" in errors(contents.check(subject(path)))


def test_programs_on_path_run_once_pip_has_installed_them(tmp_path, cache):
    bundled = named("libbundled.so.1", "int answer(void) { return 7; }")
    (tmp_path / bundled[0]).write_bytes(bundled[1])
    beside = named("libbeside.so", "int answer(void) { return 9; }")
    main = "int answer(void); int main() { return answer(); }"
    files = {
        "toy/__init__.py": "",
        "toy/libown.so": own()[1],
        "toy/libplugin.so": toys.library(links=(beside,)),
        "toy-1.0.data/scripts/tool": tool(),
        "toy-1.0.data/data/bin/second": toys.program(main, links=(bundled,)),
        "toy-1.0.data/scripts/third": toys.program(main, links=(beside,)),
        "toy-1.0.data/data/lib/libbeside.so": beside[1],
    }
    path = finished(tmp_path, files, f"py3-none-linux_{MACHINE}", library_path=[tmp_path])
    report = verify(path, cache)
    assert report.passed, report.failures
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip = [sys.executable, "-m", "pip", "--python", venv, "install", "--no-index", "-q", path]
    subprocess.run(pip, check=True)
    codes = [
        subprocess.run([venv / "bin" / n, "x"]).returncode for n in ("tool", "second", "third")
    ]
    assert codes == [44, 7, 9]


def test_torchs_openmp_is_linked_and_none_is_bundled(tmp_path, load, subject):
    soname, content = named("libgomp.so.1", defines("omp_of_torch"))
    (tmp_path / soname).write_bytes(content)
    files = {EXTENSION: extension(calls("omp_of_torch"), links=((soname, content),))}
    path = finished(tmp_path / "a", files, torch="2.11.0", library_path=[tmp_path])
    assert [each.rpath for each in subject(path).binaries] == [("$ORIGIN/../torch/lib",)]
    assert not faults(load(path))

    (hashed := tmp_path / "site/torch.libs/libgomp-947d5fa1.so.1.0.0").parent.mkdir(parents=True)
    hashed.touch()
    options = {"torch": "2.6.0", "library_path": [tmp_path], "site": tmp_path / "site"}
    (binary,) = subject(finished(tmp_path / "b", files, **options)).binaries
    assert (binary.needed, binary.rpath) == ((hashed.name,), ("$ORIGIN/../torch.libs",))

    without_torch = finished(tmp_path / "c", files, library_path=[tmp_path])
    assert any(name.startswith("toy.libs/libgomp-") for name in read_zip(without_torch))
    copied = finished(tmp_path / "d", {**files, f"toy/{soname}": content}, torch="2.11.0")
    assert "torch has its own OpenMP" in errors(contents.check(subject(copied)))


@pytest.mark.parametrize(
    ("soname", "said"),
    [
        ("libcudart.so.13", "Add --with nvidia-cuda-runtime"),
        ("libcublas.so.12", "built for CUDA 12, and the target has 13.0"),
        ("libpq.so.5", "build with --conda libpq"),
        ("libc10.so", "Give --torch VERSION"),
    ],
)
def test_a_needed_library_is_named_with_its_flag(tmp_path, load, soname, said):
    path = built(tmp_path, extension(links=(named(soname),)), cuda="13.0")
    assert said in errors(load(path), "symbols")


def test_an_import_that_changes_the_arithmetic_of_the_process_is_reported(tmp_path, load):
    report = load(built(tmp_path, extension("", toys.crtfastmath())))
    assert "import toy._ext makes the whole process flush" in warnings(report.check("import"))


def test_a_free_threaded_wheel_is_verified_and_told_that_the_gil_is_back(tmp_path, cache):
    # Here an object's header is two words longer, and static types need no count.
    module = toys.MODULE.replace("[13] = {(void *)1,", "[15] = {0, (void *)0xffffffff00000000, 0,")
    files = {f"toy/_ext.cpython-314t-{MACHINE}-linux-gnu.so": toys.library(module)}
    path = make_wheel(tmp_path, files=files, tag=MANYLINUX.replace("cp312-cp312", "cp314-cp314t"))
    report = verify(path, cache)
    assert report.passed, report.failures
    assert report.target.python == "3.14t"
    assert "import toy._ext turns the GIL back on" in warnings(report.check("import"))
