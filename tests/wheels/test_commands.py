"""`verify`, `inspect` and `adopt`, as a user runs them."""

import json
import subprocess
import sys
import zipfile

import pytest

from tests.support.keys import key_pair
from tests.support.wheels import make_provenance, make_wheel
from tests.wheels import toys
from tests.wheels.toys import MACHINE, built, torch_extension, toy_wheel
from wheelfactory import api
from wheelfactory.errors import CheckError, InputError
from wheelfactory.spec.builds.provenance import Expectations
from wheelfactory.spec.options import RunOptions
from wheelfactory.spec.targets.target import Framework, Target
from wheelfactory.wheels.attestation.statement import read_statement, statement_path
from wheelfactory.wheels.reading.archive import read_wheel
from wheelfactory.wheels.verification.verify import ensure_verified

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("toy_index", "gpus")]
ABI3 = f"cp39-abi3-manylinux_2_28_{MACHINE}"


def with_smoke_test(folder, script, **more):
    """For the Python that runs the tests, so that it can stand for a GPU machine's."""
    target = Target(python=f"3.{sys.version_info.minor}", machine=MACHINE, **more)
    stated = make_provenance(target=target, expect=Expectations(smoke_test=script))
    return make_wheel(folder, provenance=stated)


def venv_with_torch(folder, wheels, version):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    with zipfile.ZipFile(next(wheels.glob(f"torch-{version}-*.whl"))) as file:
        file.extractall(next(folder.glob("lib/*/site-packages")))
    return folder


def test_verify_records_its_result_and_never_shows_not_run_as_passed(tmp_path, cli):
    path = built(tmp_path, smoke_test="raise SystemExit(1)")
    said = cli("verify", path).stdout
    assert said.startswith(f"{path.name}: passed")
    assert "smoke-test  not run" in said
    assert (read_statement(path).passed, read_statement(path).gpu_passed) == (True, False)
    assert "was not run: no GPU here" in cli("verify", "--gpu", path, code=1).stderr


def test_smoke_test_runs_when_a_gpu_is_present_and_a_wrong_result_is_refused(tmp_path, cli, gpus):
    gpus("9.0")
    path = built(tmp_path, smoke_test="import toy._ext\nassert 1 + 1 == 3, 'wrong sum'")
    assert "AssertionError: wrong sum" in cli("verify", path, code=1).stdout
    assert not read_statement(path).passed


def test_verify_gpu_needs_no_network_toolchain_or_upload_library(tmp_path, cli, gpus):
    gpus("9.0")
    path = with_smoke_test(tmp_path, "import toy\nassert toy.VERSION == '1.0'")
    absent = [
        "rattler",
        "twine",
        "auditwheel",
        "httpx",
        "rich",
        "filelock",
        "uv",
        "wheel",
    ]
    (tmp_path / "bare").mkdir()
    (tmp_path / "bare/sitecustomize.py").write_text(
        f"import sys; sys.modules.update(dict.fromkeys({absent}))"
    )
    bare = {"PYTHONPATH": str(tmp_path / "bare")}
    (result,) = json.loads(cli("verify", "--gpu", "--offline", "--json", path, env=bare).stdout)
    assert result["gpu-passed"]
    assert read_statement(path).check("smoke-test").summary == "on sm_90"
    statement_path(path).unlink()
    assert "keep its passing statement" in cli("verify", "--gpu", path, env=bare, code=2).stderr


def test_a_package_that_the_gpu_machine_lacks_does_not_condemn_the_wheel(tmp_path, cli, gpus):
    gpus("9.0")
    path = with_smoke_test(tmp_path, "import not_installed_here")
    assert "lacks not_installed_here" in cli("verify", "--gpu", path, code=1).stderr
    assert (read_statement(path).passed, read_statement(path).gpu_passed) == (True, False)


def test_a_strangers_wheel_against_the_right_and_a_wrong_torch(tmp_path, cli):
    path = toy_wheel(tmp_path, torch_extension(), requires=["torch (==2.11.0)"])
    assert "against torch 2.11.0" in cli("verify", path).stdout
    said = cli("verify", path, "--torch", "2.15", code=1).stdout
    assert "it requires torch==2.11.0, and the target has torch 2.15.0" in said
    assert "undefined symbols: c10::check" in said


def test_a_what_if_leaves_the_statement_alone(tmp_path, cli):
    path = make_wheel(tmp_path, provenance=make_provenance())
    before = statement_path(path).read_bytes()
    assert "not recorded" in cli("verify", path, "--arch", "h100", code=1).stderr
    assert statement_path(path).read_bytes() == before


def test_one_bad_file_does_not_stop_the_others(tmp_path, cli):
    path = built(tmp_path)
    results = json.loads(cli("verify", "--json", "missing.whl", path, code=2).stdout)
    assert [each["passed"] for each in results] == [False, True]


def test_renamed_release_wheel_is_never_published_and_adopt_repairs_it(tmp_path, cli, cache):
    raw = toy_wheel(
        tmp_path, torch_extension("-g", "-Wl,-rpath,/builder"), tag=toys.RAW, requires=["torch"]
    )
    path = raw.rename(tmp_path / f"toy-1.0+cu13torch2.11cxx11abiTRUE-{toys.RAW}.whl")
    with pytest.raises(CheckError, match=r"METADATA says toy 1\.0\n"):
        ensure_verified(path, RunOptions(cache))
    (result,) = json.loads(cli("adopt", path, "--json").stdout)
    wheel = read_wheel(tmp_path / result["path"])
    assert wheel.path.parent == tmp_path / "wheelhouse"
    assert str(wheel.version) == f"1.0+cu130.torch2.11.x{wheel.provenance.digest[:6]}"
    assert "torch==2.11.*" in map(str, wheel.requirements)
    assert wheel.provenance.adopted
    assert read_statement(wheel.path).passed
    assert f"adopted from  {path.name}" in cli("inspect", wheel.path).stdout
    assert "already has provenance" in cli("adopt", wheel.path, code=2).stderr


def test_adopt_keeps_nothing_that_fails(tmp_path, cli):
    path = toy_wheel(tmp_path, torch_extension())
    assert "was not adopted" in cli("adopt", path, "--torch", "2.15", code=1).stdout
    assert not list(tmp_path.glob("wheelhouse/*"))


def test_inspect_and_match_judge_an_environment_that_is_there(tmp_path, cli, toy_index):
    files = {"toy/__init__.py": "", "toy/_ext.abi3.so": torch_extension()}
    path = make_wheel(tmp_path, files=files, tag=ABI3, verified=False)
    right, wrong = (venv_with_torch(tmp_path / v, toy_index, v) for v in ("2.11.0", "2.15.0"))

    def loads(*flags):
        return json.loads(cli("inspect", "--json", path, *flags).stdout)["loads-here"]

    assert loads("--match", right) == {"answer": "yes", "reasons": []}
    assert "c10::check" in loads("--match", wrong)["reasons"][0]
    assert loads() == {"answer": "no", "reasons": ["it needs torch, which is not installed"]}
    assert "against torch 2.11.0" in cli("verify", path, "--match", right).stdout


def test_inspect_does_not_import_the_wheel(tmp_path, cli):
    start = f'__attribute__((constructor)) void start() {{ mkdir("{tmp_path}/ran", 0777); }}'
    files = {
        "toy/__init__.py": f"open({str(tmp_path / 'ran')!r}, 'w')",
        "sitecustomize.py": f"open({str(tmp_path / 'ran')!r}, 'w')",
        "json.py": f"open({str(tmp_path / 'ran')!r}, 'w')",
        "toy/_ext.abi3.so": toys.extension("#include <sys/stat.h>\n" + start),
    }
    said = cli("inspect", make_wheel(tmp_path, files=files, tag=ABI3)).stdout
    assert "loads here    yes" in said
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("tag", ["py3-none-win_amd64", f"py3-none-manylinux_2_99_{MACHINE}"])
def test_inspect_explains_a_wheel_for_another_system(tmp_path, cli, tag):
    assert "loads here    no" in cli("inspect", make_wheel(tmp_path, tag=tag)).stdout


@pytest.mark.parametrize(
    ("version", "requires", "cuda", "torch"),
    [
        ("2.8.3+cu12torch2.8cxx11abitrue", ["torch"], "12.8", "2.8"),
        ("2.8.3+cu126torch2.6", [], "12.6", "2.6"),
        ("2.8.3+cu130.torch2.11.20260114093000.gabc1234", [], "13.0", "2.11"),
        ("0.26", ["torch==2.11.0", "nvidia-nccl-cu13"], "13.0", "2.11.0"),
    ],
)
def test_the_target_is_read_from_label_and_requirements(
    tmp_path, subject, version, requires, cuda, torch
):
    target = subject(toy_wheel(tmp_path, version=version, requires=requires)).target
    assert (target.python, target.cuda) == ("3.12", cuda)
    assert target.frameworks == (Framework(name="torch", version=torch),)


def test_a_wheel_that_links_an_unnamed_torch_asks_for_the_flag(tmp_path, subject):
    with pytest.raises(InputError, match="--torch VERSION"):
        subject(toy_wheel(tmp_path, torch_extension()))


def test_with_trust_only_a_signed_wheel_has_its_code_run(tmp_path, cli, gpus):
    gpus("9.0")
    key = key_pair(tmp_path)
    path = with_smoke_test(tmp_path, "import toy")
    assert "refused" in cli("verify", "--gpu", "--trust", key.public, path, code=1).stderr
    assert read_statement(path).check("smoke-test").status == "not run"
    api.publish(path, to=str(tmp_path / "index"), sign=key.private)
    (result,) = api.verify(path, gpu=True, trust=str(key.public))
    assert (result.passed, result.gpu_passed, result.recorded) == (True, True, True)


def test_the_library_returns_failures_and_raises_on_bad_input(tmp_path, cache, capsys):
    path = built(tmp_path, files={"toy/__init__.py": "raise SystemExit('broken')"})
    (result,) = api.verify(str(path), cache_dir=cache.root)
    assert (result.wheel, result.passed, result.recorded) == (path, False, True)
    assert "broken" in result.report.failures
    with pytest.raises(InputError, match="is not a file"):
        api.verify(tmp_path / "missing.whl")
    with pytest.raises(InputError, match="Did you mean 'torch'"):
        api.verify(path, troch="2.11")
    with pytest.raises(InputError, match="not a Python"):
        api.verify(path, python="2.7")
    assert capsys.readouterr() == ("", "")


def test_a_pass_in_a_matched_environment_is_not_recorded(tmp_path, cache):
    """That environment has packages which the wheel does not require."""
    target = Target(python=f"3.{sys.version_info.minor}", machine=MACHINE)
    stated = make_provenance(target=target)
    path = make_wheel(
        tmp_path, files={"toy.py": "import pytest"}, provenance=stated, verified=False
    )
    (result,) = api.verify(path, match=sys.prefix, cache_dir=cache.root)
    assert (result.passed, result.recorded) == (True, False), result.report.failures
    assert read_statement(path) is None


def test_publish_verifies_with_the_torch_index_and_the_sandbox_that_are_set(tmp_path, cache):
    offered = toys.torch_wheel(tmp_path / "cu129/torch", "2.12.0+cu129", "check")
    offered.with_name("index.html").write_text(f'<a href="{offered.name}">{offered.name}</a>')
    files = {"toy/__init__.py": f"open({str(offered)!r})"}  # No sandbox shows that file.
    path = built(tmp_path, torch_extension(), files, torch="2.12.0+cu129")
    settings = {"torch_index": tmp_path.as_uri() + "/{cuda}", "sandbox": False}
    api.publish(path, to=str(tmp_path / "index"), cache_dir=cache.root, **settings)
    assert "torch 2.12.0+cu129" in read_statement(path).check("symbols").summary
