import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement
from packaging.version import Version

from wheelfactory.errors import InputError
from wheelfactory.spec.targets.label import DEFAULT_TEMPLATE, Label, make_label, parse_template
from wheelfactory.spec.targets.target import Framework, Target

TORCH = Framework(name="torch", version="2.11.0")
TARGET = Target(python="3.12", cuda="13.0", frameworks=(TORCH,))
hashes = st.text("0123456789abcdef", min_size=40, max_size=40)
moments = st.tuples(st.integers(0, 2**32), st.integers(0, 200))


def version(digest, commit, moment):
    seconds, revision = moment
    label = make_label(
        DEFAULT_TEMPLATE, TARGET, digest, commit=commit, commit_time=seconds, revision=revision
    )
    return f"1.0+{label.local}"


def test_the_label():
    expected = "1.0+cu130.torch2.11.20260114093000.gabc1234.x3f9a71"
    assert version("3f9a71" + "0" * 58, "abc1234" + "0" * 33, (1768383000, 0)) == expected


@settings(derandomize=True, deadline=None)
@given(hashes, hashes, hashes, moments, moments)
def test_labels_are_normal_and_later_sorts_higher(digest, other, commit, first, second):
    first, second = sorted([first, second])
    later_commit = commit if first[0] == second[0] else other
    before, after = version(digest, commit, first), version(other, later_commit, second)
    assert str(Version(before)) == before
    assert first == second or Version(before) < Version(after)


def test_parts_that_do_not_apply_are_left_out():
    assert make_label(DEFAULT_TEMPLATE, Target(python="3.12"), "012345678") == Label("x012345")


def test_without_the_digest_in_the_label_it_is_the_build_tag():
    assert make_label(parse_template("none"), TARGET, "abcdef0", revision=2) == Label(
        "", "2xabcdef"
    )
    assert make_label("{commit}", TARGET, "abcdef0", commit="0123456789") == Label(
        "g0123456", "0xabcdef"
    )


@pytest.mark.parametrize("template", ["{comit}", "{commit", "{commit.__class__}", "a/b", "{}"])
def test_bad_templates(template):
    with pytest.raises(InputError):
        parse_template(template)


def test_the_torch_requirement_accepts_a_vendors_pre_release():
    vendor = Framework(name="torch", version="2.10.0a0+b4e4ee81d3")
    specifier = Requirement(vendor.requirement).specifier
    assert specifier.contains(vendor.version, prereleases=True) and "2.11.0" not in specifier
