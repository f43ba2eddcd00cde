"""A wheel requires the NumPy that it was compiled for."""

import subprocess
import sys

import pytest

from tests.support.git import make_repo
from tests.support.projects import host_files
from tests.support.wheels import read_zip
from tests.wheels.toys import toy_wheel
from wheelfactory.wheels.reading.archive import read_wheel
from wheelfactory.wheels.reading.infer import Hints
from wheelfactory.wheels.verification.checks import contents
from wheelfactory.wheels.verification.subject import examine

pytestmark = pytest.mark.slow

CALLS = """
#include <numpy/arrayobject.h>
int answer() { return _import_array() < 0 ? -1 : PyArray_GetNDArrayCVersion() > 0; }
"""
INLINE_ONLY = """
#include <numpy/ndarraytypes.h>
int answer() { return sizeof(PyArray_Descr); }
"""
TARGETS_2 = "#define NPY_TARGET_VERSION NPY_2_0_API_VERSION" + CALLS
UNUSED = "int answer() { return 1; }"


def project(folder, numpy, code, requires=()):
    more = "extra_compile_args=['-I' + numpy.get_include()]"
    files = {**host_files("import numpy", more), "answer.cpp": code}
    files["setup.py"] = files["setup.py"].replace(
        "py_mod", f"install_requires={[*requires]}, py_mod"
    )
    files["pyproject.toml"] = f'[build-system]\nrequires = ["setuptools", "numpy=={numpy}"]\n'
    return make_repo(folder / "toy", files).as_uri()


@pytest.mark.parametrize(
    ("numpy", "code", "stated", "added"),
    [
        ("1.26.4", INLINE_ONLY, [], ["numpy<2,>=1.26"]),
        ("1.26.4", CALLS, ["numpy<1.26"], ["numpy<2"]),
        ("1.26.4", UNUSED, ["numpy"], []),
        ("2.0.2", CALLS, [], ["numpy<3,>=1.16"]),
        ("2.0.2", TARGETS_2, ["numpy"], ["numpy<3,>=2.0"]),
    ],
    ids=["layouts alone", "the project's own bound", "not used", "2 serves 1", "2 alone"],
)
def test_the_requirement_follows_the_use_of_the_c_api(made, tmp_path, numpy, code, stated, added):
    wheel = made(project(tmp_path, numpy, code, stated), python="3.11").wheel
    assert list(map(str, read_wheel(wheel).requirements)) == [*added, *stated]


def test_a_wheel_for_numpy_1_imports_where_it_is_installed(made, tmp_path):
    wheel = made(project(tmp_path, "1.26.4", CALLS, ["numpy"])).wheel
    site = tmp_path / "site"
    subprocess.run(["uv", "pip", "install", "-p", sys.executable, "-t", site, wheel], check=True)
    code = "import toy; assert toy.answer() == 1"
    subprocess.run([sys.executable, "-c", code], cwd=site, check=True)

    # The same binary in a wheel from elsewhere.
    [binary] = [content for name, content in read_zip(wheel).items() if name.endswith(".so")]
    for requires, is_warned_of in (["numpy"], True), (["numpy<2"], False):
        foreign = read_wheel(toy_wheel(tmp_path, files={"toy/a.so": binary}, requires=requires))
        findings = contents.check(examine(foreign, tmp_path / "binaries", Hints())).findings
        assert any("NumPy 1" in finding.what for finding in findings) == is_warned_of
