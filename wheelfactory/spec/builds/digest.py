"""The digest of a build's inputs, whose start is in every wheel's name.

Users keep wheels that took hours to compile, and find them again by name. So the document that is
hashed is spelled out here, and follows no class's layout. Its old parts never change, and a new
input enters only when it is present. tests/spec/test_digest.py has the released values.
"""

from typing import TYPE_CHECKING, Any

from wheelfactory import files
from wheelfactory.spec.builds.provenance import Provenance
from wheelfactory.spec.recipes.recipe import Option

if TYPE_CHECKING:
    from wheelfactory.spec.builds.build import Build

RECIPE_KEYS: dict[str, object] = {
    "abi3": False,
    "arch_mode": "replace",
    "binaries": (),
    "conda_packages": (),
    "config_settings": {},
    "distribution": None,
    "env": {},
    "external_libraries": (),
    "frameworks": (),
    "gcc": "12",
    "gpu_code": True,
    "labelled": True,
    "left_out_functions": None,
    "needs": (),
    "project_requires": True,
    "refuse": None,
    "replace_flags": {},
    "requires": (),
    "run_requires": (),
    "sdist": None,
    "skip_submodules": (),
    "subdirectory": "",
    "system_packages": (),
    "uses_cuda": True,
}
"""The keys of a recipe that are inputs, each with the value at which it is left out."""

UNNOTICED_KEYS = {
    # They choose the target, the builder or the source, which are inputs themselves.
    *("default_versions", "default_cuda", "default_archs", "base_image", "patches"),
    # They check a wheel or make it sooner, and leave no trace in its code.
    *("version_file", "version_pattern", "smoke_test", "check_first", "imports", "preload"),
    *("precompile", "stand_in_headers", "warn", "kernel_switches"),
    # It only permits. What is then downloaded is an input: see `Build.with_found`.
    "allow_download",
}

RELEASED_OPTIONS = {
    "03b415a1f46c8e5c",
    "1b209bfd8b4296b9",
    "1fea4d8dd81aea68",
    "4b5003d305196d01",
    "542631532c307aab",
    "b2ad3c85a8228d21",
}
"""The fingerprints of the options that shipped before an option's effect was an input.

While such an option is as it shipped, the choice of its values says all, and names stay as they
were. Nothing is ever added here.
"""


def input_digest(build: "Build") -> str:
    """Hash all that a consumer could notice but Python and platform, which share a pin."""
    provenance = build.provenance
    document = _settings(provenance)
    document["recipe"] = _recipe_keys(build)
    newer = {
        "option effects": _option_effects(build),
        "outside files": provenance.outside_files,
        "built against": provenance.built_against,
        "config settings": provenance.config_settings,
        "waived checks": provenance.expect.waive,
        # Or a wheel that exists would never get a test that was added since.
        "test command": provenance.expect.test_command,
        "test requirements": provenance.expect.test_requires,
    }
    for name, value in newer.items():
        if value:
            document[name] = value
    if provenance.source.tags is not None:  # A history with no tag is an input too.
        document["tags"] = provenance.source.tags
    return files.digest(document)


def former_digest(build: "Build") -> str:
    """The digest that the first release gave, under which a user may have the wheel already.

    It held every key that a recipe spelled out, even at its default, and none of the newer inputs.
    """
    config = build.config
    spelled_out = RECIPE_KEYS.keys() & config.model_fields_set
    document = _settings(build.provenance)
    document["recipe"] = {key: getattr(config, key) for key in spelled_out}
    return files.digest(document)


def _settings(provenance: Provenance) -> dict[str, Any]:
    source, target, builder = provenance.source, provenance.target, provenance.builder
    return {
        "source": [source.commit, source.sha256, source.tag],
        "patches": [patch.sha256 for patch in source.patches],
        "target": {
            "cuda": target.cuda,
            "frameworks": [{"name": f.name, "version": f.version} for f in target.frameworks],
            "archs": target.archs,
            "glibc": target.glibc,
        },
        "choices": [provenance.variant, provenance.options, provenance.revision],
        "settings": [provenance.env, provenance.constraints, provenance.expect.debug_info],
        "builder": [builder.toolchain, builder.image],
    }


def _recipe_keys(build: "Build") -> dict[str, object]:
    """Return the recipe's keys that are inputs.

    A default that is only spelled out is no input. One that a rule goes back to is.
    """
    keys = {}
    for key, default in RECIPE_KEYS.items():
        value = getattr(build.config, key)
        was_changed = any(getattr(layer, key) != default for layer in build.recipe.layers)
        if value != default or (was_changed and key in build.config.model_fields_set):
            keys[key] = value
    return keys


def _option_effects(build: "Build") -> dict[str, object]:
    """What the options do by themselves. What they do through rules is in the recipe's keys."""
    texts = repr([getattr(build.config, key) for key in RECIPE_KEYS])
    effects: dict[str, object] = {}
    for name, option in build.recipe.options.items():
        chosen = build.options[name]
        omitted = sorted(set(option.values) - set(chosen))
        if macros := [option.omitted_defines[v] for v in omitted if v in option.omitted_defines]:
            effects[f"{name} defines"] = macros
        if fingerprint(option) in RELEASED_OPTIONS:
            continue
        if omitted and (option.leaves_out or option.omitted_env):
            effects[f"{name} omits"] = [omitted, option.leaves_out, option.omitted_env]
        if f"{{option.{name}}}" in texts:
            effects[name] = chosen
    return effects


def fingerprint(option: Option) -> str:
    definition = [option.values, option.defaults, option.leaves_out, option.omitted_env]
    return files.digest(definition)[:16]
