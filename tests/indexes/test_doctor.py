import json
import sys

import pytest

from tests.support.downstream import make_venv
from tests.support.publishing import index_at
from tests.support.wheels import make_wheel
from wheelfactory import files
from wheelfactory.process import run

pytestmark = pytest.mark.slow


@pytest.fixture
def doctor(cli):
    def examine(*words, **options):
        report = json.loads(cli("doctor", "--json", "--builder=local", *words, **options).stdout)
        return {each["check"]: (each["status"], each["detail"]) for each in report["checks"]}

    return examine


def test_every_configured_index_is_proved_with_a_labelled_wheel(
    doctor, registry, logged_in, tmp_path
):
    config = f'[indexes.cloud]\nurl = "{registry.url}"\n[indexes.shelf]\nurl = "shelf"'
    files.write(tmp_path / "wheelfactory.toml", config)
    found = doctor("--round-trip")
    assert {"git", "engine", "toolchain", "sandbox", "disk", "memory"} <= found.keys()
    assert found["toolchain"][0] == "ok" and "nvcc 13.0" in found["toolchain"][1]
    assert found["index cloud: round trip"][0] == found["index shelf: round trip"][0] == "ok"
    assert "TWINE_USERNAME" in found["index cloud: upload"][1]
    assert ["+" in name for name in registry.names()] == [True]
    assert not index_at(tmp_path / "shelf").projects() and not list(tmp_path.glob("shelf/**/*.whl"))


def test_a_registry_that_refuses_labels_fails_the_round_trip(doctor, registry, logged_in):
    registry.accepts_labels = False
    status, detail = doctor("--to", registry.url, "--round-trip", code=1)["index: round trip"]
    assert status == "failed" and "Local versions are not allowed" in detail


def test_each_fault_is_named_and_stops_no_other_check(doctor, registry, tmp_path):
    run(["uv", "venv", "--python", sys.executable, tmp_path / "venv"])
    [site] = tmp_path.glob("venv/lib/*/site-packages")
    for name, version in {
        "transformer_engine": "2.21.0+x1",
        "transformer_engine_cu13": "2.9",
    }.items():
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        files.write(site / f"{name}-{version}.dist-info/METADATA", metadata)
    (tmp_path / "wheelhouse").touch()
    registry.public = True
    env = {"VIRTUAL_ENV": str(tmp_path / "venv"), "WHEELFACTORY_MEMORY": "2G"}
    found = doctor("--to", registry.url, env=env, code=1)
    assert "leftover transformer-engine-cu13 2.9" in found["packages"][1]
    statuses = [found[name][0] for name in ("packages", "disk", "memory", "git")]
    assert statuses == ["failed", "failed", "warning", "ok"]
    assert (found["index: read"][0], found["index: upload"][0]) == ("ok", "failed")
    assert not registry.upload_count


def test_the_compilers_that_the_environments_packages_run_are_tried(doctor, tmp_path):
    wheels = [make_wheel(tmp_path, name) for name in ("triton", "deep-gemm")]
    wheels.append(make_wheel(tmp_path, "gsplat", "1.5.3+cu130"))  # Its kernels are compiled.
    env = {"VIRTUAL_ENV": str(make_venv(tmp_path / "venv", *wheels)), "CUDA_HOME": str(tmp_path)}
    status, detail = doctor(env=env)["first use"]
    assert status == "warning"
    assert "a C compiler, for triton: it works" in detail
    assert "nvcc, for deep-gemm: there is no nvcc" in detail
