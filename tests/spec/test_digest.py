"""Wheels keep their names. Each value here was computed by the first release, commit 4445380."""

from pathlib import Path

import pytest

from wheelfactory.spec.builds.build import Build, parse_recipe
from wheelfactory.spec.builds.digest import RECIPE_KEYS, UNNOTICED_KEYS, former_digest, input_digest
from wheelfactory.spec.builds.provenance import Additions, Provenance, SourceRecord
from wheelfactory.spec.recipes.recipe import BuildConfig, find_recipe
from wheelfactory.spec.targets.target import Framework, Target

ROOT = Path(__file__).parents[2]
TORCH = (Framework(name="torch", version="2.11.0"),)
FRAMEWORKS = {"jax": (Framework(name="jax", version="0.11.2"),), "core": ()}
SOURCES = {
    "sdist": SourceRecord(kind="sdist", location="x", sha256="5" * 64),
    "git": SourceRecord(kind="git", location="x", commit="c" * 40),
}
OPTION = """
env = { CHOSEN = "{option.sizes}" }
[options.sizes]
values = ["32", "64"]
default = ["32"]
leaves-out = ["*_{value}.cu"]
omitted-env = { "NO_{value}" = "1" }
"""


def make_build(recipe, version=None, kind="git", **fields):
    if isinstance(recipe, str):
        recipe = parse_recipe(recipe, "toy")
    frameworks = FRAMEWORKS.get(fields.get("variant"), TORCH)
    target = Target(python="3.12", cuda="13.0", archs=("90",), frameworks=frameworks)
    fields |= {"package": recipe.name, "digest": "", "label_template": ""}
    return Build(Provenance(source=SOURCES[kind], target=target, **fields), recipe, version)


@pytest.mark.parametrize(
    ("name", "version", "kind", "variant", "options", "released"),
    [
        ("apex", None, "git", None, {}, "84831f6eddf9"),
        ("apex", None, "git", None, {"contrib": "xentropy"}, "fa23d7107474"),
        ("causal-conv1d", "1.5.3.post1", "sdist", None, {}, "e056a59db8ea"),
        ("causal-conv1d", "1.7.0", "git", None, {}, "ddb35084a39b"),
        ("flash-attention", "2.8.3", "sdist", None, {}, "10bdf0fff8fd"),
        (
            "flash-attention",
            "2.8.3",
            "sdist",
            None,
            {"head-dims": "64", "dtypes": "bf16"},
            "785803ce5fed",
        ),
        ("flash-attention-3", "3.0.0", "git", None, {}, "cd0e06e4709b"),
        ("flash-attention-3", "3.0.0", "git", None, {"head-dims": "64"}, "fac7415140b1"),
        ("grouped-gemm", "0.3.0", "sdist", None, {}, "295decfd33a5"),
        ("grouped-gemm", "0.3.0", "sdist", None, {"features": "cutlass"}, "7af49ae5e2e3"),
        ("mamba-ssm", "2.3.1", "sdist", None, {}, "74e67dd0b323"),
        ("transformer-engine", "2.21.0", "sdist", "jax", {}, "a2d7ea740e17"),
        ("transformer-engine", "2.21.0", "git", "pytorch", {}, "bbea3dbb3174"),
        ("transformer-engine", "1.13.0", "git", "core", {}, "4eec457aa30f"),
    ],
)
def test_a_shipped_recipe_keeps_its_names(name, version, kind, variant, options, released):
    """A change that alters a wheel's code must rename it. Then, and only then, drop the row."""
    build = make_build(find_recipe(name, ROOT), version, kind, variant=variant, options=options)
    assert input_digest(build)[:12] == released


def test_transformer_engines_release_keeps_its_name_beside_its_default_torch():
    build = make_build(
        find_recipe("transformer-engine", ROOT), "2.21.0", "sdist", variant="pytorch"
    )
    torch = (Framework(name="torch", version="2.15.0"),)
    build = build.updated(target=build.target.model_copy(update={"frameworks": torch}))
    assert input_digest(build)[:12] == "042f60456475"


def test_an_options_macros_count_only_where_they_apply():
    option = '[options.fast]\nvalues = ["a", "b"]\nomitted-defines = { b = "NO_B" }'
    assert input_digest(make_build(option)) == input_digest(make_build(""))
    edited = (option, option.replace("NO_B", "WITHOUT_B"))
    assert len({input_digest(make_build(text, options={"fast": "a"})) for text in edited}) == 2


def test_each_key_of_a_recipe_is_known_to_be_an_input_or_not():
    assert sorted([*RECIPE_KEYS, *UNNOTICED_KEYS]) == sorted(BuildConfig.model_fields)


def test_a_default_that_is_spelled_out_is_no_input():
    plain, spelled = make_build(""), make_build('abi3 = false\ngcc = "12"\nenv = {}')
    assert input_digest(plain) == input_digest(spelled) == former_digest(plain)
    assert former_digest(spelled) != former_digest(plain)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('default = ["32"]', 'default = ["64"]'),
        ('["32", "64"]', '["32", "64", "96"]'),
        ("*_{value}.cu", "*{value}*.cu"),
        ("NO_{value}", "WITHOUT_{value}"),
    ],
)
def test_an_edited_option_is_another_input(old, new):
    assert input_digest(make_build(OPTION)) != input_digest(make_build(OPTION.replace(old, new)))


def test_an_option_that_does_nothing_is_no_input():
    whole = '[options.sizes]\nvalues = ["32", "64"]\nleaves-out = ["*_{value}.cu"]'
    assert input_digest(make_build(whole)) == input_digest(make_build(""))


def test_a_newer_input_counts_and_is_written_only_when_present():
    inputs = {
        "subdirectory": "python",
        "added": Additions(conda=("libpq",)),
        "outside_files": {"CPATH": "0" * 64},
        "built_against": {"base": "1" * 64},
    }
    builds = [make_build(""), *(make_build("", **{key: inputs[key]}) for key in inputs)]
    assert len(set(map(input_digest, builds))) == len(builds)
    assert not inputs.keys() & builds[0].provenance.model_dump(by_alias=False).keys()
    for build in builds:
        assert (
            Provenance.model_validate_json(build.provenance.model_dump_json()) == build.provenance
        )
