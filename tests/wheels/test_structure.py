import pytest

from tests.support.wheels import make_provenance, make_wheel, read_zip, with_record, write_zip
from tests.wheels.toys import errors
from wheelfactory.wheels.verification.checks import structure

pytestmark = pytest.mark.slow
INFO = "toy-1.0.dist-info"


@pytest.fixture
def check(subject, tmp_path_factory):
    return lambda path: structure.check(subject(path), tmp_path_factory.mktemp("tools"))


@pytest.mark.quick
def test_a_sound_wheel_passes_in_a_folder_with_an_odd_name(tmp_path, check):
    requires = ["torch==2.11.*", "x @ https://example.invalid/x.zip", "toy.pkg[a]; extra == 'b'"]
    path = make_wheel(
        tmp_path / "a b#%20é&", "Toy.Pkg", "1.0rc1+cu130", build_tag="0x3f", requires=requires
    )
    assert check(path).status == "passed"


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("toy-1.0+cu130-py3-none-any.whl", "named toy 1.0+cu130, but METADATA says toy 1.0"),
        ("other-1.0-py3-none-any.whl", "named other 1.0, but the folder toy-1.0.dist-info says"),
        ("toy-1.0-cp312-none-any.whl", "but WHEEL has py3-none-any"),
        ("toy-1.0-7-py3-none-any.whl", "build tag '7', but WHEEL has ''"),
    ],
)
@pytest.mark.quick
def test_renamed_wheel_is_refused(tmp_path, check, name, said):
    text = errors(check(make_wheel(tmp_path).rename(tmp_path / name)))
    assert said in text
    assert "wheelfactory adopt" in text


@pytest.mark.parametrize(
    ("member", "said"),
    [
        ("toy-0.9.data/scripts/run", "toy-0.9.data says"),
        ("toy-1.0.data/lib/a", "lib is not one of"),
    ],
)
def test_wrong_data_folder_is_refused(tmp_path, check, member, said):
    assert said in errors(check(make_wheel(tmp_path, files={member: ""})))


def test_record_that_disagrees_is_refused(tmp_path, check):
    path = make_wheel(tmp_path, files={"toy/edited.py": "a", "toy/gone.py": ""})
    members = {**read_zip(path), "toy/edited.py": "b", "toy/added.py": ""}
    del members["toy/gone.py"]
    text = errors(check(write_zip(path, members)))
    assert "RECORD has the wrong hash or size for toy/edited.py" in text
    assert "RECORD does not list toy/added.py" in text
    assert "RECORD lists what the wheel lacks: toy/gone.py" in text


@pytest.mark.parametrize("record", ["toy/a,md5=AAAA,0", "toy/a"])
def test_unusable_record_is_refused(tmp_path, check, record):
    members = read_zip(path := make_wheel(tmp_path)) | {f"{INFO}/RECORD": record}
    write_zip(path, members)
    assert "RECORD cannot be used" in errors(check(path))


def test_what_twine_rejects_is_refused(tmp_path, check):
    path = make_wheel(tmp_path, metadata="Description-Content-Type: text/x-rst\n\n`broken\n")
    assert "twine check rejects it" in errors(check(path))


def test_what_pip_and_uv_reject_is_refused(tmp_path, check):
    path = make_wheel(tmp_path)
    members = read_zip(path)
    members[f"{INFO}/METADATA"] += b"Summary: caf\xe9\nRequires-Python: three\n"
    text = errors(check(write_zip(path, with_record(members))))
    assert "pip rejects it" in text
    assert "uv rejects it" in text


def test_unreadable_requirement_is_refused(tmp_path, cli):
    said = cli("verify", make_wheel(tmp_path, requires=["numpy >= 1.*.x y"]), code=1).stdout
    assert "the requirement 'numpy >= 1.*.x y' cannot be parsed" in said
    assert "import      not run" in said


def test_label_that_contradicts_the_provenance_is_refused(tmp_path, check):
    stated = make_provenance(label_template="{digest}")
    path = make_wheel(tmp_path, version="1.0+x000000", provenance=stated)
    assert "lacks x3f9a71" in errors(check(path))
