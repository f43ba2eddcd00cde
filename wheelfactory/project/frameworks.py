"""The framework and the CUDA that a set of packages holds."""

import re
from collections.abc import Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelfactory.environments.frameworks import Impossible
from wheelfactory.environments.probe import cuda_of
from wheelfactory.project.model import Package, Resolution
from wheelfactory.spec.target import FRAMEWORK_PACKAGES, Framework, Target


def found_in(packages: Sequence[Package], target: Target) -> Resolution:
    """What the packages hold takes the place of what `target` says. It keeps the rest."""
    versions = {each.name: each.version for each in packages if each.version}
    frameworks = {each.name: each for each in target.frameworks}
    for name, package in FRAMEWORK_PACKAGES.items():
        if package in versions:
            frameworks[name] = Framework(name=name, version=versions[package])
    cuda = cuda_of(versions)
    no_cuda = False
    if "torch" in versions:
        torch = frameworks["torch"]
        cuda = torch.variant_cuda or cuda
        # A torch that brings no NVIDIA library is a CPU build, unless the user knows better.
        no_cuda = torch.variant == "cpu" or not (cuda or target.cuda or torch.is_vendor_build)
    elif cuda and target.cuda and cuda[:2] == target.cuda[:2]:
        cuda = target.cuda  # Without torch, any minor version will do for a build.
    changes = {"frameworks": tuple(frameworks.values()), "cuda": cuda or target.cuda}
    if no_cuda:
        changes["cuda"] = None
    by_name = sorted(packages, key=lambda each: each.name)
    return Resolution(target.model_copy(update=changes), tuple(by_name), no_cuda)


def limit(framework: Framework) -> str:
    """A constraint. The variant, such as +cu128, is left to the choice of index."""
    return framework.package + re.sub(r"\+(cu\d+|cpu)$", "", framework.specifier)


def require_agreement(resolution: Resolution, asked: Target, no_cuda: bool) -> None:
    """Raise Impossible if the set has another framework or CUDA than the one that was asked for."""
    found = resolution.target
    fix = "Leave that choice to the project's files, or change it there."
    for wanted in asked.frameworks:
        present = found.framework(wanted.name)
        if not present or present == wanted or not wanted.version:
            continue
        specifier = SpecifierSet(limit(wanted).removeprefix(wanted.package))
        if not specifier.contains(Version(present.version), prereleases=True):
            cause = f"the project has {wanted.name} {present.version}, not {wanted.version}"
            raise Impossible(cause, fix)
    if asked.cuda and found.cuda != asked.cuda:
        has = f"CUDA {found.cuda}" if found.cuda else "a torch without CUDA"
        raise Impossible(f"the project has {has}, not CUDA {asked.cuda}", fix)
    if no_cuda and found.cuda and found.framework("torch"):
        raise Impossible(f"the project's torch is for CUDA {found.cuda}, and there is none", fix)
