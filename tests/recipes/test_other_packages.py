"""Transformer Engine's rules, beside a project's own versions of NVIDIA's libraries."""

import pytest

from tests.conftest import CHECKOUT
from wheelfactory.spec.recipes.conditions import Facts
from wheelfactory.spec.recipes.recipe import find_recipe


@pytest.mark.parametrize(
    ("source", "version", "cuda", "torch", "packages", "refusal"),
    [
        ("sdist", "2.15.0", "13.0", "2.11.0", {}, "torch before 2.15 pins an older one"),
        ("sdist", "2.15.0", "13.0", "2.11.0", {"nvidia-cublas": "13.4.0.1"}, None),
        ("sdist", "2.15.0", "13.2", "2.15.0", {"nvidia-cublas": "13.1.0.3"}, "raise that pin"),
        ("git", "2.20.0", "12.8", "2.10.0", {"nvidia-cudnn-cu12": "9.10.2.21"}, "cuDNN 9.12"),
        ("git", "2.20.0", "12.8", "2.10.0", {"nvidia-cudnn-cu12": "9.19.0.56"}, None),
    ],
)
def test_an_override_decides_what_is_refused(source, version, cuda, torch, packages, refusal):
    versions = {"version": version, "cuda": cuda, "torch": torch}
    facts = Facts(("pytorch",), source=source, versions=versions, vendor=False, packages=packages)
    refused = find_recipe("transformer-engine", CHECKOUT).config(facts).refuse
    assert refusal in refused if refusal else refused is None
