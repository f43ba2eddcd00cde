import pytest

from tests.support.wheels import make_wheel
from tests.wheels import toys
from tests.wheels.toys import EXTENSION, built, errors, extension, named, toy_wheel, warnings
from wheelfactory.wheels.verification.checks import contents

pytestmark = [pytest.mark.slow, pytest.mark.quick]


@pytest.fixture
def planted(tmp_path, subject):
    """The check of a wheel with our provenance that `finish` has not repaired."""

    def check(binary=None, files=None, **target):
        path = toy_wheel(tmp_path, binary, files, provenance=toys.provenance(**target))
        return contents.check(subject(path))

    return check


def test_missing_binary_is_refused(planted):
    assert planted(binaries=("toy/_ext.*.so",)).status == "passed"
    text = errors(planted(files={"toy/_cuda.so": "text"}, binaries=("toy/_cuda*.so",)))
    assert f"no binary matches toy/_cuda*.so; the wheel has {EXTENSION}" in text


@pytest.mark.parametrize(
    ("soname", "kind"),
    [
        ("libtorch_cpu.so", "torch"),
        ("libcudart.so.13", "CUDA"),
        ("libcublasLt-0a1b2c3d.so.12.8.4", "CUDA"),
        ("libcuda.so.1", "driver"),
    ],
)
def test_bundled_torch_cuda_or_driver_is_refused(planted, soname, kind):
    content = named(soname)[1]
    assert f"bundles the {kind} library" in errors(planted(files={f"toy.libs/{soname}": content}))
    assert f"bundles the {kind} library" in errors(planted(files={"toy/disguised.so": content}))


def test_a_library_with_a_similar_name_is_ordinary(planted):
    names = ("libtorchvision.so", "libcudart_helper.so", "libnccl_ep.so")
    assert planted(files={f"toy/{name}": named(name)[1] for name in names}).status == "passed"


@pytest.mark.parametrize("entry", ["/builder/lib", "build/lib", "$ORIGIN:"])
def test_rpath_into_the_builder_is_refused(planted, entry):
    assert "points into the builder" in errors(planted(extension("", f"-Wl,-rpath,{entry}")))


def test_nvidia_library_without_an_origin_path_is_refused(planted):
    binary = extension(links=(named("libcublas.so.13"),))
    assert "lacks $ORIGIN/../nvidia/cu13/lib" in errors(planted(binary, cuda="13.0"))


def test_debug_information_is_refused_unless_asked_for(planted):
    assert "debug information" in errors(planted(extension("", "-g")))
    assert planted(extension("", "-g"), debug_info=True).status == "passed"


def test_link_to_libpython_is_refused(planted):
    binary = extension(links=(named("libpython3.12.so.1.0"),))
    assert "links libpython3.12.so.1.0" in errors(planted(binary))


def test_link_by_a_path_of_the_builder_is_refused(planted):
    binary = extension(links=(("libown.so", named("/builder/libown.so")[1]),))
    assert "links /builder/libown.so" in errors(planted(binary))


def test_missing_framework_requirement_is_refused(planted, subject, tmp_path):
    assert "lacks Requires-Dist: torch==2.11.*" in errors(planted(torch="2.11.0"))
    assert contents.check(subject(built(tmp_path, torch="2.11.0"))).status == "passed"


def test_another_makers_harmless_habits_are_only_warnings(tmp_path, subject):
    cudart = named("libcudart.faf08d9a.so.13")
    binary = extension("", "-g", "-Wl,-rpath,/no/such/folder", links=(cudart,))
    path = toy_wheel(tmp_path, binary, {f"toy.libs/{cudart[0]}": cudart[1]})
    text = warnings(contents.check(subject(path)))
    assert all(said in text for said in ("bundles", "/no/such/folder", "debug information"))


@pytest.mark.parametrize("entry", ["/usr/lib", "/tmp/pip-build/lib"])
def test_another_makers_rpath_that_could_be_loaded_from_is_refused(tmp_path, subject, entry):
    path = toy_wheel(tmp_path, extension("", f"-Wl,-rpath,{entry}"))
    assert entry in errors(contents.check(subject(path)))


POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 9\n"


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"toy/other.abi3.so": "../build/other.so"}, "toy/other.abi3.so is not a shared library"),
        ({"toy/weights.bin": POINTER}, "Git LFS pointers in place of toy/weights.bin"),
        ({"toy-1.0.data/scripts/run": "#!/build/env/bin/python\n"}, "#!/build/env/bin/python"),
    ],
)
def test_a_file_that_is_not_what_it_seems_is_refused(tmp_path, subject, files, said):
    assert said in errors(contents.check(subject(built(tmp_path, files=files))))


def test_an_extension_under_another_name_than_its_initialiser_is_refused(tmp_path, subject):
    path = built(tmp_path, files={"toy/renamed.abi3.so": extension()})
    assert "defines PyInit__ext, and not PyInit_renamed" in errors(contents.check(subject(path)))


def test_a_wheel_with_nothing_in_it_is_refused_and_a_metapackage_is_not(tmp_path, subject):
    def check(*requires):
        path = make_wheel(tmp_path, files={}, provenance=toys.provenance(), requires=requires)
        return contents.check(subject(path))

    assert "holds no file but its metadata" in errors(check())
    assert check("toy-core==1.0").status == "passed"


def test_a_requirement_on_a_file_of_the_builder_is_refused(tmp_path, subject):
    path = built(tmp_path, requires=["helper @ file:///tmp/helper-1-py3-none-any.whl"])
    assert "requires helper from file:///tmp" in errors(contents.check(subject(path)))


@pytest.mark.parametrize(
    ("soname", "cuda", "said"),
    [
        ("libc10.so", None, "it links torch, which its label and requirements do not name"),
        ("libcudart.so.13", None, "it uses CUDA, which its label does not name"),
        ("libcudart.so.12", "13.0", "it links libcudart.so.12, and is labelled for CUDA 13.0"),
    ],
)
def test_a_label_that_does_not_name_what_is_linked_is_refused(
    tmp_path, subject, soname, cuda, said
):
    path = built(tmp_path, extension(links=(named(soname),)), cuda=cuda)
    assert said in errors(contents.check(subject(path)))
