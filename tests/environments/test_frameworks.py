"""The look-up of a framework build, against small indexes on disk and real uv."""

import pytest
from packaging.tags import parse_tag

from tests.support.downstream import web_server
from tests.support.wheels import make_wheel
from wheelfactory.environments.uv import IndexUnreachable, Unresolvable
from wheelfactory.environments.uv.frameworks import FrameworkFinder, Impossible
from wheelfactory.errors import InputError
from wheelfactory.planning.target import make_target
from wheelfactory.spec.matrix import Request
from wheelfactory.spec.options import BuildOptions, RunOptions
from wheelfactory.spec.recipes.recipe import BuildConfig
from wheelfactory.spec.targets.target import Framework, PartialTarget, Target

X86, ARM = "py3-none-manylinux_2_28_x86_64", "py3-none-manylinux_2_28_aarch64"


def offer(index, name, version, tag="py3-none-any", requires=()):
    folder = index / name
    wheel = make_wheel(folder, name, version, verified=False, requires=requires)
    wheel.rename(folder / f"{name.replace('-', '_')}-{version}-{tag}.whl")
    links = (f'<a href="{path.name}">{path.name}</a>' for path in folder.glob("*.whl"))
    (folder / "index.html").write_text("\n".join(links))


@pytest.fixture
def finder(tmp_path, cache, monkeypatch):
    """Like the real ones: the default index's arm64 build of 2.10 has no CUDA."""
    default = tmp_path / "default"
    for version in ("12.8.90", "13.0.96"):
        offer(default, "nvidia-cuda-runtime", version)
    offer(default, "torch", "2.10.0", X86, ["nvidia-cuda-runtime==12.8.90"])
    offer(default, "torch", "2.10.0", ARM)
    offer(default, "torch", "2.11.0", X86, ["nvidia-cuda-runtime==13.0.96"])
    offer(tmp_path / "cu128", "torch", "2.10.0+cu128", ARM)
    offer(tmp_path / "cu129", "torch", "2.11.0+cu129", X86)
    offer(tmp_path / "cu131", "torch", "2.8.0+cu131", X86)
    offer(default, "jax-cuda12-plugin", "0.6.2")
    for version in ("0.6.2", "0.7.0"):  # The plugin of the second has not arrived.
        plugin = f"jax-cuda12-plugin=={version}; extra == 'cuda12'"
        offer(default, "jaxlib", version)
        offer(default, "jax", version, requires=[f"jaxlib=={version}", plugin])
    monkeypatch.setenv("UV_INDEX_URL", default.as_uri())
    with web_server(tmp_path) as (url, _):  # For cu126 it answers 404.
        yield FrameworkFinder(cache, url + "{cuda}")


def target(version, name="torch", python="3.12", **fields):
    return Target(python=python, frameworks=(Framework(name=name, version=version),), **fields)


@pytest.mark.parametrize(
    ("loose", "version", "cuda"),
    [
        (target(""), "2.11.0", "13.0"),
        (target("2.10"), "2.10.0", "12.8"),
        (target("2.10.0+cu128"), "2.10.0", "12.8"),
        (target("2.11", cuda="12.9"), "2.11.0+cu129", "12.9"),
        (target("2.11+cu129"), "2.11.0+cu129", "12.9"),
        (target("2.8", cuda="13.1"), "2.8.0+cu131", "13.1"),  # No release of PyTorch's is.
        (target("2.10", machine="arm64"), "2.10.0+cu128", "12.8"),
        (target("0.6", "jax", cuda="12.8"), "0.6.2", "12.8"),
        (target("", "jax", cuda="12.8"), "0.6.2", "12.8"),
    ],
)
def test_the_build_that_is_found_has_the_cuda_that_is_named(finder, loose, version, cuda):
    exact = finder.exact(loose, default_cuda="13.0")
    assert (exact.frameworks[0].version, exact.cuda) == (version, cuda)


@pytest.mark.parametrize(
    ("loose", "message"),
    [
        (target("2.11", cuda="12.6"), "2.11.0 on the default index is for CUDA 13.0"),
        (target("2.10", cuda="12.6", machine="arm64"), "on the default index has no CUDA"),
        (target("2.11", machine="arm64"), "no torch 2.11 for Python 3.12 on aarch64"),
        (target("2.9", python="3.9"), "is for Python 3.10 to 3.14"),
        (target("0.6", "jax", cuda="13.0"), "jax 0.6.2 has no CUDA 13 plugin"),
        (target("0.7", "jax", cuda="12.8"), "jax 0.7.0 has no CUDA 12 plugin"),
    ],
)
def test_another_build_never_stands_in(finder, loose, message):
    with pytest.raises(Impossible, match=message):
        finder.exact(loose, default_cuda="13.0")


def test_an_images_own_torch_may_have_any_cuda(cache):
    request = Request(BuildOptions(), "toy", python="3.12", cuda="13.1", platform="x86_64")
    vendors = (Framework(name="torch", version="2.10.0a0+b4e4ee81d3"),)
    made = make_target(request, BuildConfig(frameworks=("torch",)), vendors, (), RunOptions(cache))
    assert (made.cuda, made.frameworks) == ("13.1", vendors)


def test_a_misspelt_version_is_no_gap_in_a_matrix(finder):
    with pytest.raises(Unresolvable):
        finder.exact(target("2.111", cuda="12.9"))


def test_a_cpu_build_serves_a_package_without_cuda(finder):
    exact = finder.exact(target("2.10", machine="arm64"))
    assert (exact.frameworks[0].version, exact.cuda) == ("2.10.0", None)


def test_any_minor_takes_the_default_build(finder):
    assert finder.exact(target("2.10", cuda="12.6"), any_minor=True).cuda == "12.8"


def test_both_platforms_spell_one_torch_alike_in_a_label(finder):
    x86, arm = (
        finder.exact(target("2.10", machine=machine), default_cuda="13.0")
        for machine in ("amd64", "arm64")
    )
    assert arm.frameworks != x86.frameworks == finder.as_on_primary_machine(arm).frameworks


def test_an_index_that_is_down_is_asked_once(finder, cache, monkeypatch):
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    down = FrameworkFinder(cache, "http://127.0.0.1:9/{cuda}")
    errors = []
    for python in ("3.11", "3.12"):
        with pytest.raises(IndexUnreachable) as caught:
            down.exact(target("2.11", python=python, cuda="12.9"))
        errors.append(caught.value)
    assert errors[0] is errors[1]


@pytest.mark.parametrize(
    ("tag", "pythons"),
    [
        ("cp314-cp314-any", {"3.14"}),
        ("cp314-cp314t-any", {"3.14t"}),
        ("cp313-abi3-any", {"3.14"}),
        ("py3-none-any", {"3.12", "3.14", "3.14t"}),
    ],
)
def test_which_pythons_take_a_tag(tag, pythons):
    targets = (Target(python=python) for python in ("3.12", "3.14", "cp314t"))
    assert {each.python for each in targets if each.python_accepts(parse_tag(tag))} == pythons


def test_free_threading_has_a_first_version():
    with pytest.raises(InputError, match=r"starts with 3\.13"):
        Target(python="3.12t")


def test_flags_replace_only_what_they_state():
    jax = Framework(name="jax", version="0.11")
    stated = target("2.11", machine="arm64", cuda="13.0")
    changed = stated.updated(PartialTarget(python="cp313", frameworks=(jax,)))
    assert (changed.python, changed.machine, changed.cuda) == ("3.13", "aarch64", "13.0")
    assert changed.frameworks == (*stated.frameworks, jax)
