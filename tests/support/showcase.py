"""An index as a team has one after a month: releases, nightlies, mishaps, and gaps."""

from tests.support.keys import key_pair
from tests.support.publishing import built, record_gpu_result
from wheelfactory.api.curating import yank
from wheelfactory.api.publishing import publish

VENDOR_TORCH = "2.10.0a0+b4e4ee81d3"
MARKUP = '<img src=x onerror="document.title=1"></script>'


def tag(python="312", machine="x86_64", glibc=28, abi=None):
    return f"cp{python}-{abi or f'cp{python}'}-manylinux_2_{glibc}_{machine}"


def showcase(top, nightlies=30):
    """Publishes to top/index. Returns some of the wheels, by the part that each plays."""
    folder, index = top / "wheelhouse", top / "index"

    def attention(version, **more):
        return built(folder, "attention", version, **{"archs": ("80", "90"), "tag": tag(), **more})

    release = {"ref": "v2.10.0", "day": 1, "gpu_passed": True}
    attention("2.9.0", ref="v2.9.0")
    for python in ("311", "312", "313"):
        attention("2.10.0", tag=tag(python), **release)
    for python in ("311", "312"):
        attention("2.10.0", tag=tag(python), cuda="12.8", torch="2.9.1", **release)
    attention("2.10.0", tag=tag(machine="aarch64", glibc=34), archs=("90a", "100"), **release)
    for day in range(nightlies):
        attention("2.11.0.dev0", day=2 + day)
    last = 1 + nightlies
    parts = {
        "release": attention("2.10.0", **release),
        "vendor": attention("2.10.0", torch=VENDOR_TORCH, **release),
        "fix": attention("2.11.0.dev0", day=last, revision=1, gpu_passed=True),
        "yanked": attention("2.11.0.dev0", day=last + 1),
        "reduced": attention("2.11.0.dev0", day=last + 2, options={"head-dims": "128"}),
        "failed": attention("2.11.0.dev0", day=last + 3),
    }
    for day, cuda in enumerate(("12.4", "12.8")):
        plain = {"torch": None, "archs": ("75+PTX",), "tag": tag("310", abi="abi3")}
        built(folder, "conv-kernels", "1.5", cuda=cuda, day=day, ref="v1.5", **plain)
    stable = {"torch": "2.10.0", "requires": ["torch>=2.10"], "tag": tag("310", abi="abi3")}
    parts["stable"] = built(folder, "scatter", "3.0", ref="v3.0", **stable)
    parts["bare"] = built(folder, "engine", "0.4", template="", options=None, ref=MARKUP)
    publish(folder, to=index, sign=key_pair(top).private)
    record_gpu_result(parts["failed"], "failed")
    publish(parts["failed"], to=index)
    yank(parts["yanked"].name, to=index, reason=MARKUP)
    return parts
