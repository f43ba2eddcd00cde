"""The symbols and import checks."""

import ctypes.util
import shutil
import subprocess

import pytest

from tests.support.machine import need
from tests.support.wheels import make_wheel, read_zip
from tests.wheels import toys
from tests.wheels.toys import (
    EXTENSION,
    built,
    calls,
    defines,
    errors,
    extension,
    named,
    torch_extension,
)
from wheelfactory.environments.confinement.sandbox import Executor
from wheelfactory.errors import CheckError
from wheelfactory.spec.builds.build import Build, parse_recipe
from wheelfactory.spec.targets.label import Label
from wheelfactory.spec.targets.target import Target
from wheelfactory.wheels.finishing.finish import finish
from wheelfactory.wheels.verification.preflight import preflight
from wheelfactory.wheels.verification.verify import verify

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("toy_index", "gpus")]


@pytest.mark.quick
def test_a_sound_torch_extension_passes_with_no_variable_of_the_user(tmp_path, cache, monkeypatch):
    monkeypatch.setenv("TWINE_PASSWORD", "hunter2")
    files = {"toy/__init__.py": "import os\nassert 'hunter2' not in os.environ.values()"}
    report = verify(built(tmp_path, torch_extension(), files, torch="2.11.0"), cache)
    assert report.passed, report.failures
    assert report.check("symbols").summary == "against torch 2.11.0, Python 3.12"
    assert report.check("import").summary == "toy, toy._ext"


@pytest.mark.quick
def test_opposite_cxx_abi_is_refused_with_the_demangled_symbol(tmp_path, load):
    binary = torch_extension("-D_GLIBCXX_USE_CXX11_ABI=0")
    text = errors(load(built(tmp_path, binary, torch="2.11.0")), "symbols")
    assert "c10::check(std::string const&)" in text
    assert "_GLIBCXX_USE_CXX11_ABI=0, and torch 2.11.0 with 1" in text


@pytest.mark.quick
def test_extension_for_another_torch_is_refused(tmp_path, load):
    text = errors(load(built(tmp_path, torch_extension(), torch="2.15.0")), "symbols")
    assert "c10::check(std::__cxx11::basic_string" in text
    assert "built against a torch other than 2.15.0" in text


def test_lazily_bound_symbol_of_a_library_that_nothing_imports_is_refused(tmp_path, load):
    files = {"toy/a folder/libplugin.so": toys.library(calls("never_defined"))}
    report = load(built(tmp_path, files=files))
    assert report.check("import").status == "passed"
    assert "libplugin.so has undefined symbols: never_defined" in errors(report, "symbols")


def test_unknown_library_is_named_and_the_compiled_wheel_is_kept(tmp_path, load):
    path = built(tmp_path, extension(links=(named("libmystery.so.3"),)), library_path=[tmp_path])
    assert f"{EXTENSION} needs libmystery.so.3" in errors(load(path), "symbols")
    assert path.exists()
    assert list((tmp_path / "raw").glob("*.whl"))


def test_library_that_only_this_machine_has_is_refused(tmp_path, load):
    need(soname := ctypes.util.find_library("selinux"), "libselinux")
    report = load(built(tmp_path, extension(links=(named(soname),))))
    assert f"needs {soname}, found only as this system's" in errors(report, "symbols")


def test_the_driver_is_stood_in_for_by_a_stub_that_invents_no_symbol(tmp_path, load):
    driver = (named("libcuda.so.1"), named("libnvidia-ml.so.1"))
    files = {"toy/libplugin.so": toys.library(calls("cuNoSuchCall"), links=driver)}
    path = built(
        tmp_path,
        extension(calls("cuInit") + calls("nvmlInit_v2"), links=driver),
        files,
        cuda="13.0",
    )
    report = load(path)
    assert report.check("import").status == "passed"
    assert "libplugin.so needs cuNoSuchCall" in errors(report, "symbols")
    assert "Init" not in errors(report, "symbols")


def test_symbols_that_a_preloaded_module_makes_global_resolve(tmp_path, cache):
    expect = {"requires": ["core"], "preload": ("core",), "torch": "2.15.0"}
    report = verify(built(tmp_path, extension(calls("core_run")), **expect), cache)
    assert report.passed, report.failures


def test_what_a_dependency_needs_in_turn_counts(tmp_path, load):
    binary = extension(calls("core_run"), "-Wl,-rpath,$ORIGIN/../core", links=(toys.core(),))
    report = load(built(tmp_path, binary, requires=["core"], torch="2.11.0"))
    assert "core/libcore.so needs cublasLtGrouped" in errors(report, "symbols")


def test_core_that_needs_a_newer_cublas_than_torchs_is_found_before_compiling(tmp_path, cache):
    recipe = parse_recipe('check-first = "core"', "toy")
    preflight(Build(toys.provenance(torch="2.15.0"), recipe, None), tmp_path, cache, Executor())
    with pytest.raises(CheckError) as caught:
        preflight(Build(toys.provenance(torch="2.11.0"), recipe, None), tmp_path, cache, Executor())
    text = str(caught.value)
    assert "needs cublasLtGrouped, which nvidia/cu13/lib/libcublasLt.so.13 lacks" in text
    assert "nvidia-cublas 13.1, which is installed beside torch 2.11.0, is too old" in text


def test_undeclared_requirement_is_refused(tmp_path, load):
    report = load(built(tmp_path, files={"toy/__init__.py": "import pytest"}))
    assert "No module named 'pytest'" in errors(report, "import")


def test_import_that_needs_a_file_of_the_builder_is_refused(tmp_path, cache):
    (tmp_path / "table").touch()
    files = {"toy/__init__.py": f"open({str(tmp_path / 'table')!r})"}
    assert "FileNotFoundError" in errors(verify(built(tmp_path, files=files), cache), "import")


@pytest.mark.parametrize("source", ["import os; os.abort()", "import os; os._exit(0)"])
def test_import_that_ends_the_process_is_refused(tmp_path, cache, source):
    report = verify(built(tmp_path, files={"toy/__init__.py": source}), cache)
    assert "import toy: Python ended" in errors(report, "import")
    assert report.check("symbols").status == "passed"


def test_requirement_comes_from_the_wheelhouse_and_is_never_compiled(tmp_path, cache):
    path = built(tmp_path, files={"toy/__init__.py": "import sibling"}, requires=["sibling"])
    (project := tmp_path / "sibling-1.0").mkdir()
    (project / "setup.py").write_text(f"open({str(tmp_path / 'compiled')!r}, 'w')")
    shutil.make_archive(tmp_path / "house/sibling-1.0", "gztar", tmp_path, project.name)
    assert "sibling" in errors(verify(path, cache, find_links=[tmp_path / "house"]), "import")
    assert not (tmp_path / "compiled").exists()
    make_wheel(tmp_path / "house", "sibling")
    assert verify(path, cache, find_links=[tmp_path / "house"]).passed


def test_a_program_in_the_wheel_is_judged_too(tmp_path, load):
    tool = toys.program(
        calls("gone") + "int main() {}", links=(named("libown.so", defines("gone")),)
    )
    files = {"toy/tool": tool, "toy/libown.so": named("libown.so")[1]}
    text = errors(load(built(tmp_path, files=files)), "symbols")
    assert "toy/tool has undefined symbols: gone" in text


def test_a_framework_that_lives_in_an_image_is_the_one_judged(tmp_path, cache, base_image):
    for name, content in read_zip(toys.torch_wheel(tmp_path, "2.10.0a0+b4e", "check")).items():
        (tmp_path / "site" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "site" / name).write_bytes(content)
    (tmp_path / "Dockerfile").write_text(
        f"FROM {base_image}\nCOPY site /usr/lib/python3/dist-packages"
    )
    argv = ["podman", "build", "--quiet", "--pull=never", tmp_path]
    image = subprocess.check_output(argv, text=True).split()[-1]
    try:
        executor = Executor("podman", image, supplies_framework=True)
        target = Target(
            python=executor.supplier.target.python,
            machine=toys.MACHINE,
            frameworks=executor.supplier.target.frameworks,
        )
        files = {"toy/_ext.abi3.so": torch_extension()}
        raw = make_wheel(tmp_path, files=files, tag=f"cp39-abi3-linux_{toys.MACHINE}")
        stated = toys.provenance().model_copy(update={"target": target})
        report = verify(finish(raw, tmp_path / "out", Label("x"), stated), cache, executor=executor)
    finally:
        subprocess.run(["podman", "rmi", image], capture_output=True)
    assert report.passed, report.failures
    assert "torch 2.10.0a0+b4e" in report.check("symbols").summary
