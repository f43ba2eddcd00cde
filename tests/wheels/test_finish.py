import json
import subprocess
import sys

import pytest
from packaging.requirements import Requirement

from tests.support.wheels import make_wheel, read_zip, write_zip
from tests.wheels import toys
from tests.wheels.toys import EXTENSION, MACHINE, RAW, built, extension, named, toy_wheel
from wheelfactory.spec.builds.provenance import BuilderRecord, PatchRecord
from wheelfactory.spec.targets.label import Label
from wheelfactory.wheels.finishing.finish import finish
from wheelfactory.wheels.reading.archive import read_wheel
from wheelfactory.wheels.verification.compare import differences

pytestmark = [pytest.mark.slow, pytest.mark.quick]


def only_binary(examined):
    return next(binary for binary in examined.binaries if binary.member == EXTENSION)


def test_order_times_and_umask_leave_no_trace(tmp_path):
    binary = extension("", "-g", "-Wl,-rpath,/builder", links=(named("libcudart.so.13"),))
    raw = toy_wheel(tmp_path / "a", binary, tag=RAW)
    members = dict(reversed(read_zip(raw).items()))
    other = write_zip(tmp_path / "b" / raw.name, members, time=(2031, 2, 3, 4, 5, 6), mode=0o600)
    first, second = (
        finish(path, path.parent / "out", Label("x"), toys.provenance(cuda="13.0"))
        for path in (raw, other)
    )
    assert first.read_bytes() == second.read_bytes()
    assert [path.name for path in first.parent.iterdir()] == [f"toy-1.0+x-{toys.MANYLINUX}.whl"]


def test_a_binary_that_needs_nothing_is_untouched(tmp_path):
    assert read_zip(built(tmp_path))[EXTENSION] == extension()


def test_a_pure_wheel_stays_pure_and_an_empty_label_drops_the_local_version(tmp_path):
    raw = make_wheel(tmp_path, version="2.21.0+abc")
    wheel = read_wheel(finish(raw, tmp_path / "out", Label("", "0x3f9a71"), toys.provenance()))
    assert wheel.path.name == "toy-2.21.0-0x3f9a71-py3-none-any.whl"
    assert wheel.wheel_file["Root-Is-Purelib"] == "true"


def test_the_torch_requirement_accepts_a_vendors_pre_release(tmp_path):
    wheel = read_wheel(built(tmp_path, torch="2.10.0a0+b4e4ee81d3", requires=["torch", "einops"]))
    assert wheel.requirements == tuple(map(Requirement, ["torch==2.10.*", "torch", "einops"]))
    assert wheel.requirements[0].specifier.contains("2.10.0a0+b4e4ee81d3", prereleases=True)


def test_provenance_and_sbom_travel_in_the_wheel(tmp_path):
    plain = toys.provenance()
    patch = PatchRecord(name="fix.patch", sha256="a" * 64, text="")
    source = plain.source.model_copy(
        update={"submodules": {"cutlass": "b" * 40}, "patches": (patch,)}
    )
    builder = BuilderRecord(conda=("cuda-nvcc=13.0.88=h1_0",), requirements=("torch==2.6.0+cu124",))
    stated = plain.model_copy(update={"source": source, "builder": builder})
    path = finish(make_wheel(tmp_path), tmp_path / "out", Label("x"), stated)
    assert read_wheel(path).provenance == stated
    sbom = json.loads(read_zip(path)["toy-1.0+x.dist-info/sboms/wheelfactory.cdx.json"])
    parts = {each["name"]: each for each in sbom["components"]}
    assert sbom["metadata"]["component"]["purl"] == "pkg:pypi/toy@1.0%2Bx"
    assert parts[source.location]["version"] == source.commit
    assert parts["cutlass"]["version"] == "b" * 40
    assert parts["fix.patch"]["hashes"] == [{"alg": "SHA-256", "content": "a" * 64}]
    assert parts["cuda-nvcc"]["purl"] == "pkg:conda/cuda-nvcc@13.0.88"
    assert parts["torch"]["scope"] == "excluded"


@pytest.mark.parametrize(
    ("cuda", "folder"), [("13.0", "nvidia/cu13/lib"), ("12.8", "nvidia/cuda_runtime/lib")]
)
def test_torch_cuda_and_the_driver_are_never_bundled_and_are_found_by_origin(
    tmp_path, subject, cuda, folder
):
    sonames = ("libcuda.so.1", "libtorch_cpu.so", f"libcudart.so.{cuda[:2]}", "libnccl.so.2")
    links = tuple(map(named, sonames))
    for soname, content in links:
        (tmp_path / soname).write_bytes(content)
    binary = extension("", f"-Wl,-rpath,{tmp_path}:$ORIGIN/kept", links=links)
    examined = subject(built(tmp_path, binary, cuda=cuda, library_path=[tmp_path]))
    assert [each.member for each in examined.binaries] == [EXTENSION]
    ways = ("kept", "../torch/lib", f"../{folder}", "../nvidia/nccl/lib")
    assert only_binary(examined).rpath == tuple(f"$ORIGIN/{way}" for way in ways)


def test_an_ordinary_library_is_bundled_with_what_it_needs(tmp_path, subject):
    inner = named("libinner.so.2", toys.defines("inner"), links=(named("libcudart.so.13"),))
    outer = named("libouter.so.1", toys.calls("inner"), links=(inner,))
    external = named("libmpi.so.40")
    for soname, content in (inner, outer, external):
        (tmp_path / soname).write_bytes(content)
    binary = extension(links=(outer, external, toys.c10()))
    options = {"library_path": [tmp_path], "external_libraries": ("libmpi.so*",), "cuda": "13.0"}
    paths = [built(tmp_path / folder, binary, **options) for folder in "ab"]
    held = {b.name.split("-")[0]: b for b in subject(paths[0]).binaries if b.is_bundled}
    assert sorted(held) == ["libinner", "libouter"]
    assert "$ORIGIN/../nvidia/cu13/lib" in held["libinner"].rpath
    assert set(only_binary(subject(paths[0])).rpath) == {
        "$ORIGIN/../toy.libs",
        "$ORIGIN/../torch/lib",
    }
    assert differences(*paths) == []


def test_a_library_of_the_wheel_is_found_once_the_builders_path_is_gone(tmp_path, subject):
    soname, content = named("libown.so")
    binary = extension(
        "", "-Wl,-rpath,/build/lib", links=((soname, content), named("libpython3.12.so.1.0"))
    )
    found = only_binary(subject(built(tmp_path, binary, {f"toy/lib/{soname}": content})))
    assert (found.rpath, found.needed) == (("$ORIGIN/lib",), (soname,))


@pytest.mark.parametrize("asked", [False, True])
def test_debug_information_is_left_out_unless_asked_for(tmp_path, subject, asked):
    examined = subject(built(tmp_path, extension("", "-g"), debug_info=asked))
    assert only_binary(examined).debug_info == asked


def test_the_tag_is_the_one_that_auditwheel_shows(tmp_path):
    path = built(tmp_path, extension(toys.calls("strerrorname_np")))
    shown = subprocess.check_output([sys.executable, "-m", "auditwheel", "show", path], text=True)
    assert read_wheel(path).platforms == [f"manylinux_2_34_{MACHINE}"]
    assert f'platform tag: "manylinux_2_34_{MACHINE}"' in " ".join(shown.split())


def test_a_lower_glibc_that_is_reached_is_tagged(tmp_path):
    assert read_wheel(built(tmp_path, glibc="2.17")).platforms == [f"manylinux_2_17_{MACHINE}"]


def test_differences_name_the_member_the_section_and_the_line(tmp_path):
    first = built(tmp_path / "a", extension("int a = 1;"), {"toy/old.py": ""}, cuda="13.0")
    second = built(tmp_path / "b", extension("int a = 2;"), cuda="12.8")
    record, binary, old = differences(first, second)
    assert record == '*.dist-info/wheelfactory.json: - "cuda": "13.0",; + "cuda": "12.8",'
    assert binary.startswith(f"{EXTENSION}: sections differ: .data")
    assert old == "toy/old.py: only in the first wheel"


def test_differences_notice_a_zip_that_was_only_repacked(tmp_path):
    first = make_wheel(tmp_path)
    second = write_zip(tmp_path / "b" / first.name, dict(reversed(read_zip(first).items())))
    assert differences(first, second) == [
        "the members are equal; their order, times or compression differ"
    ]
