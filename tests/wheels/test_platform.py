import pytest

from tests.wheels.toys import (
    EXTENSION,
    MACHINE,
    RAW,
    built,
    calls,
    defines,
    errors,
    extension,
    named,
    toy_wheel,
    warnings,
)
from wheelfactory.wheels.checks import platform

pytestmark = pytest.mark.slow


def needing(tmp_path, soname, function, version):
    """An extension linked against a library of that version, whatever this machine's is."""
    (tmp_path / "versions").write_text(f"{version} {{ {function}; }};")
    linked = named(
        soname, defines(function), "-nostdlib", f"-Wl,--version-script={tmp_path}/versions"
    )
    return extension(calls(function), "-nostdlib", links=(linked,))


def test_function_of_glibc_2_32_is_refused_for_a_target_of_2_28(tmp_path, subject):
    binary = needing(tmp_path, "libc.so.6", "strerrorname_np", "GLIBC_2.32")
    text = errors(platform.check(subject(built(tmp_path, binary, glibc="2.28"))))
    assert f"{EXTENSION} needs strerrorname_np@GLIBC_2.32; the target is glibc 2.28" in text


def test_missing_the_default_aim_tags_the_true_floor_and_names_the_symbol(tmp_path, subject):
    binary = needing(tmp_path, "libstdc++.so.6", "_ZSt21ios_base_library_initv", "GLIBCXX_3.4.32")
    check = platform.check(subject(built(tmp_path, binary)))
    assert check.summary == f"manylinux_2_39_{MACHINE}"
    assert "_ZSt21ios_base_library_initv@GLIBCXX_3.4.32" in warnings(check)


def test_tag_below_the_true_floor_is_refused(tmp_path, subject):
    path = toy_wheel(tmp_path, needing(tmp_path, "libc.so.6", "strerrorname_np", "GLIBC_2.32"))
    assert "GLIBC_2.32, which manylinux_2_28" in errors(platform.check(subject(path)))


def test_symbol_that_no_policy_allows_is_refused(tmp_path, subject):
    path = built(tmp_path, needing(tmp_path, "libc.so.6", "secret", "GLIBC_PRIVATE"))
    assert "none fits: " + f"{EXTENSION} needs secret@GLIBC_PRIVATE" in errors(
        platform.check(subject(path))
    )


def test_tag_above_the_glibc_asked_for_is_refused(tmp_path, subject):
    check = platform.check(subject(toy_wheel(tmp_path), glibc="2.17"))
    assert "its tag asks for glibc 2.28" in errors(check)


@pytest.mark.parametrize(
    ("tag", "said"),
    [
        (RAW, "states no glibc floor"),
        ("cp312-none-any", f"is for {MACHINE}, but the tag is any"),
        (f"cp312-cp312-manylinux_2_28_{'aarch64' if MACHINE == 'x86_64' else 'x86_64'}", "is for"),
        (f"cp313-cp313-manylinux_2_28_{MACHINE}", "loads only in cp312, but the tag says cp313"),
        (f"cp39-abi3-manylinux_2_28_{MACHINE}", "loads only in cp312, but the tag says abi3"),
    ],
)
def test_tag_that_is_not_true_of_the_binary_is_refused(tmp_path, subject, tag, said):
    assert said in errors(platform.check(subject(toy_wheel(tmp_path, tag=tag))))


def test_wheel_for_another_python_is_refused(tmp_path, subject):
    check = platform.check(subject(toy_wheel(tmp_path), python="3.13"))
    assert "exclude the target's Python 3.13" in errors(check)
