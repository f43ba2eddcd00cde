import os
import shutil
import subprocess

import pytest

from tests.support.git import write_files
from wheelfactory.errors import InputError
from wheelfactory.images.folder import TEMPLATE
from wheelfactory.images.profiles import tidy_profiles


@pytest.fixture
def start(tmp_path):
    """Run entrypoint.sh with only these variables, and return those that it changed."""
    shutil.copytree(TEMPLATE, tmp_path, dirs_exist_ok=True)

    def variables(*argv, given):
        out = subprocess.check_output(argv, env={"PATH": os.defpath, **given}, text=True)
        return dict(each.split("=", 1) for each in out.split("\0") if each)

    def run(**given):
        tidy_profiles(tmp_path / "profiles")
        before = variables("bash", "-c", "exec env -0", given=given)
        after = variables("bash", tmp_path / "entrypoint.sh", "env", "-0", given=given)
        return dict(after.items() - before.items())

    return run


def test_a_variable_chooses_the_profile(start):
    tcpx, fastrak = start(USE_GPUDIRECT="tcpx"), start(USE_GPUDIRECT="FasTrak")
    assert (tcpx["NCCL_ALGO"], fastrak["NCCL_ALGO"]) == ("Ring", "Ring,Tree")
    assert tcpx["NCCL_GPUDIRECTTCPX_TX_BINDINGS"].startswith("eth1:8-21,112-125;eth2:")
    assert "NCCL_FASTRAK_IFNAME" in fastrak.keys() - tcpx.keys()
    assert start() == start(USE_GPUDIRECT="off") == start(USE_GPUDIRECT="*") == {}


def test_a_profile_never_overrides_the_user(start):
    given = {"NCCL_DEBUG": "WARN", "CUDA_VISIBLE_DEVICES": "", "LD_LIBRARY_PATH": "/mine"}
    changed = start(USE_GPUDIRECT="fastrak", **given)
    assert changed.keys() & given.keys() == {"LD_LIBRARY_PATH"}
    assert changed["LD_LIBRARY_PATH"].endswith("/mine:/usr/local/tcpx/lib64")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_edited_profile_is_text_however_it_was_saved(tmp_path, start, encoding):
    (tmp_path / "cuda 1/compat").mkdir(parents=True)
    lines = ["export A = 'x `id`; y' # why", "", 'B="a # b"', f"P^={tmp_path}/cuda*/compat"]
    lines += [f"P^={tmp_path}/none*", "P+=/end"]
    write_files(tmp_path, {"profiles/SITE/Lab.ENV": "\r\n".join(lines).encode(encoding)})
    expected = {"A": "x `id`; y", "B": "a # b", "P": f"{tmp_path}/cuda 1/compat:/end"}
    assert start(SITE="lab") == start(SITE="lab") == expected


@pytest.mark.parametrize("line", ["NCCL_DEBUG INFO", "PATH=$PATH:/x", 'A="open'])
def test_a_line_that_would_be_misread_is_named(tmp_path, start, line):
    write_files(tmp_path, {"profiles/SITE/lab.env": f"A=1\n{line}\n"})
    with pytest.raises(InputError, match=r"lab\.env:2"):
        start()
