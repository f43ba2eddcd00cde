"""One wheel for several torches or Pythons."""

import json

import pytest

from tests.support.wheels import make_wheel
from tests.wheels import toys
from tests.wheels.toys import built, calls, errors, extension, toy_wheel
from wheelfactory.errors import CheckError
from wheelfactory.spec.label import Label
from wheelfactory.wheels import stable_abi
from wheelfactory.wheels.archive import read_wheel
from wheelfactory.wheels.checks import contents
from wheelfactory.wheels.finish import finish
from wheelfactory.wheels.statement import read_statement, statement_path, write_statement
from wheelfactory.wheels.verify import ensure_verified, record_also, verify

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("toy_index", "gpus")]


def stable():
    """It uses libstdc++ as well, whose C++ names must not count against it."""
    source = f'extern "C" {{ {calls("aoti_torch_get_dim")} }} int *make() {{ return new int; }}'
    return extension(source, links=(toys.c10(),), language="c++")


@pytest.mark.parametrize(
    ("binary", "more", "required"),
    [
        (stable, {}, "torch>=2.11"),
        (stable, {"requires": ["torch>=2.9"]}, "torch>=2.11"),
        (stable, {"requires": ["torch<2.14"]}, "torch==2.11.*"),
        (stable, {"torch": "2.11.0a0+b4e"}, "torch==2.11.*"),
        (toys.torch_extension, {}, "torch==2.11.*"),
        (extension, {}, "torch==2.11.*"),
    ],
)
def test_the_symbols_decide_which_torches_are_required(tmp_path, subject, binary, more, required):
    path = built(tmp_path, binary(), **{"torch": "2.11.0", **more})
    assert str(read_wheel(path).requirements[0]) == required
    assert stable_abi.is_declared(read_wheel(path)) == (">=" in required)
    assert contents.check(subject(path)).status == "passed"


def test_a_recipes_upper_limit_ties_the_wheel_to_one_torch(tmp_path):
    stated = toys.provenance(torch="2.11.0", requires=["torch<3"])
    path = finish(toy_wheel(tmp_path, stable(), tag=toys.RAW), tmp_path / "out", Label("x"), stated)
    assert list(map(str, read_wheel(path).requirements)) == ["torch==2.11.*", "torch<3"]


def test_one_unstable_call_in_any_binary_spoils_it(tmp_path, subject):
    files = {"toy/libother.so": toys.torch_extension()}
    assert not stable_abi.is_declared(read_wheel(built(tmp_path, stable(), files, torch="2.11.0")))
    stated = toys.provenance(torch="2.11.0")
    claims = toy_wheel(tmp_path, stable(), files, provenance=stated, requires=["torch>=2.11"])
    assert "lacks Requires-Dist: torch==2.11.*" in errors(contents.check(subject(claims)))


def test_a_later_torch_is_tried_and_recorded_where_older_readers_allow_it(tmp_path, cache):
    path = built(tmp_path, stable(), torch="2.11.0")
    newer = toys.provenance(torch="2.15.0").target
    assert not write_statement(path, verify(path, cache)).covers(newer)
    record_also(path, verify(path, cache, on=newer), cache)
    assert read_statement(path).covers(newer)
    assert "also with torch 2.15.0" in read_statement(path).check("symbols").summary
    predicate = json.loads(statement_path(path).read_text())["predicate"]
    assert set(predicate) == {"format", "verifier", "verified-at", "target", "checks", "run"}


def test_a_failure_on_another_python_that_it_claims_keeps_it_from_being_published(tmp_path, cache):
    files = {"toy.py": "import sys\nassert sys.version_info >= (3, 12), 'too old'"}
    stated = toys.provenance()
    path = finish(make_wheel(tmp_path, files=files), tmp_path / "out", Label("x"), stated)
    assert ensure_verified(path, cache).passed
    older = stated.target.model_copy(update={"python": "3.11"})
    with pytest.raises(CheckError, match="claims a target on which it fails"):
        record_also(path, verify(path, cache, on=older), cache)
    with pytest.raises(CheckError, match=r"with Python 3\.11: import toy: AssertionError: too old"):
        ensure_verified(path, cache)
