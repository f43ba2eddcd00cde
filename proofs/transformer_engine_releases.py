"""Hold the recipe's defaults against every release of Transformer Engine on the package index.

    python -m proofs.transformer_engine_releases [--load] [VERSION...]

For each release and framework, the default target must be refused with a way out, or else
resolve together with NVIDIA's core and with what the release's own metadata requires.
With --load, the core is also downloaded and given to the dynamic loader beside that framework,
and the release's import is tried. That takes about a gigabyte for each release.
"""

import argparse
import sys

from packaging.version import Version

from proofs.repositories import files_of
from wheelfactory import api
from wheelfactory.environments.confinement.sandbox import Executor
from wheelfactory.environments.uv.frameworks import Impossible
from wheelfactory.environments.uv.installer import Installer, framework_requirement
from wheelfactory.errors import WheelfactoryError
from wheelfactory.planning.requirements import stated_metadata
from wheelfactory.sources.tree import source_tree
from wheelfactory.spec.builds.build import Build
from wheelfactory.spec.core_metadata import requirements_of
from wheelfactory.spec.settings import load_settings
from wheelfactory.wheels.verification.preflight import preflight

OLDEST = Version("1.13")
SDISTS = {"pytorch": "transformer-engine-torch", "jax": "transformer-engine-jax"}
PYTHON = "3.12"  # Every release has it, and so has each of their frameworks.


def releases(distribution: str) -> list[str]:
    sdists = [each for each in files_of(distribution) if each.package_type == "sdist"]
    found = {Version(each.version) for each in sdists if each.version and not each.is_yanked}
    return [str(each) for each in sorted(found) if each >= OLDEST and not each.is_prerelease]


def resolve(build: Build) -> None:
    """Raises if no set of packages serves the framework, the core and the extension together."""
    target = build.target
    wanted = [framework_requirement(each, target.cuda) for each in target.frameworks]
    wanted += build.provenance.expect.requires
    cache = load_settings().cache
    for each in requirements_of(stated_metadata(build.provenance.source, "", cache)):
        # The sdist names the core of the machine that packed it. A build names its own.
        if not each.marker and not each.name.startswith("transformer"):
            wanted.append(str(each))
    Installer(target, cache).lock(wanted)


def check(framework: str, version: str, load: bool) -> str:
    try:
        [planned] = api.plan(
            "transformer-engine",
            version=version,
            framework=framework,
            python=PYTHON,
            no_matrix=True,
        )
    except Impossible as refusal:
        return f"refused: {refusal.cause}"
    build = planned.build
    assert build
    resolve(build)
    if load:
        cache = load_settings().cache
        preflight(build, source_tree(build.provenance.source, cache)[0], cache, Executor())
    return "; ".join([f"ok: {build.target.channel}", *build.config.warn])


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("versions", nargs="*")
    parser.add_argument("--load", action="store_true")
    args = parser.parse_args()

    failures = 0
    for framework, distribution in SDISTS.items():
        for version in args.versions or releases(distribution):
            try:
                result = check(framework, version, args.load)
            except WheelfactoryError as error:
                result = f"FAILED: {error}"
                failures += 1
            print(f"{version:12} {framework:8} {result}", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
