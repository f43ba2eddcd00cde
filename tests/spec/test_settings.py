import codecs

import pytest

from wheelfactory.errors import InputError
from wheelfactory.spec.settings import load_settings

MATRIX = """
packages = ["a", "B_c"]
python = [3.10, "cp312"]
cuda = ["12.1", "cu130"]
platform = ["amd64", "arm64"]

[[exclude]]
platform = "arm64"
cuda = 12.1

[[exclude]]
packages = "b-c"
python = "3.10"

[[include]]
packages = "d"
python = "3.13"
cuda = "13.0"
platform = "amd64"
"""


def load(tmp_path, text, **flags):
    path = tmp_path / "wheelfactory.toml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_settings(flags, path)


def test_flags_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("WHEELFACTORY_JOBS", "2")
    monkeypatch.setenv("WHEELFACTORY_CUDA", "12.8")
    settings = load(tmp_path, 'jobs = 1\ncuda = "12.6"\nout = "wheels"', jobs="3")
    assert (settings.jobs, settings.cuda, settings.out) == (3, ("12.8",), tmp_path / "wheels")
    assert {"jobs = 3  (command line)", "cuda = 12.8  (WHEELFACTORY_CUDA)"} < {*settings.describe()}


def test_no_value_or_password_is_shown(tmp_path):
    settings = load(tmp_path, 'cache-remote = "https://me:hunter2@host/"', env=["TOKEN=hunter2"])
    assert "hunter2" not in " ".join(settings.describe())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('pyhton = "3.12"', "unknown key 'pyhton'\nDid you mean 'python'?"),
        ('[[exclude]]\nplatfrom = "arm64"', "Did you mean 'platform'?"),
        ("format = 2", "Upgrade wheelfactory"),
        ("jobs = 0", "jobs = 0"),
        ('cuda = "thirteen"', "not a CUDA version"),
        ("python = [", "not valid TOML"),
        ("# caf\xe9".encode("latin-1"), "Save it as UTF-8"),
    ],
)
def test_errors_name_the_file_and_the_fix(tmp_path, text, message):
    with pytest.raises(InputError, match=r"wheelfactory\.toml") as caught:
        load(tmp_path, text)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    "saved",
    [
        MATRIX.encode(),
        codecs.BOM_UTF8 + MATRIX.replace("\n", "\r\n").encode(),
        MATRIX.encode("utf-16"),
    ],
)
def test_the_matrix_with_its_rules(tmp_path, saved):
    cells = [
        (r.package, r.python, r.cuda, r.platform) for r in load(tmp_path, saved).matrix.expand()
    ]
    assert len(cells) == 6 + 3 + 1
    assert ("a", "3.10", "12.1", "x86_64") in cells and ("d", "3.13", "13.0", "x86_64") in cells
    assert not [cell for cell in cells if cell[2:] == ("12.1", "aarch64")]


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ({"cuda": "13.0", "arch": "70"}, "no longer compiles"),
        ({"cuda": "12.6", "arch": "b200"}, "needs CUDA 12.8"),
        ({"cuda": "13.0", "arch": "80a"}, "there is no sm_80a, only sm_80"),
        ({"cuda": "13.0", "arch": "90f"}, "there is no sm_90f, only sm_90 and sm_90a"),
        ({"cuda": "12.9", "arch": "110f"}, "needs CUDA 13.0"),
        ({"cuda": "13.0", "arch": "90a,100f"}, None),
        ({"python": "3.19", "torch": "3.4", "cuda": "15.1", "arch": "150"}, None),
    ],
)
def test_only_what_is_known_to_be_impossible_is_refused(tmp_path, flags, reason):
    [request] = load(tmp_path, 'packages = "a"', **flags).matrix.expand()
    problem = request.problem()
    assert reason in problem if reason else problem is None


def test_a_flag_chooses_the_source_over_the_file_and_its_includes(tmp_path):
    text = 'packages = "a"\nref = "main"\n[[include]]\npackages = "b"\nversion = "1.0"'

    def sources(**flags):
        chosen = [request.options for request in load(tmp_path, text, **flags).matrix.expand()]
        return [(each.githash, each.ref, each.version) for each in chosen]

    assert sources() == [(None, "main", None), (None, None, "1.0")]
    assert sources(githash="abc1234") == [("abc1234", None, None)] * 2
    assert load(tmp_path, text).build_options.source_is_default
    assert not load(tmp_path, text, ref="dev").build_options.source_is_default
    with pytest.raises(InputError, match="--githash and --ref both choose the source"):
        sources(githash="abc1234", ref="dev")


def test_relative_paths_start_where_they_were_written(tmp_path, monkeypatch):
    (here := tmp_path / "here").mkdir()
    monkeypatch.chdir(here)
    text = 'patch = "a.patch"\nsign = "a.pem"\n[indexes.main]\nurl = "index"\nsign = "table.pem"'

    from_file = load(tmp_path, text)
    assert from_file.build_options.patch_folder == from_file.index_options.sign_folder == tmp_path
    assert from_file.index_options.indexes["main"].sign == "table.pem"

    from_flags = load(tmp_path, text, patch="b.patch", sign="b.pem")
    assert from_flags.build_options.patch_folder is None
    assert from_flags.index_options.sign_folder == here
    assert from_flags.index_options.indexes["main"].sign is None
    assert {tmp_path / "table.pem", here / "b.pem"} < {*from_flags.run_options.private_keys}
