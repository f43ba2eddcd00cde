"""Recipes that users write."""

import pytest

from wheelfactory.errors import InputError
from wheelfactory.spec.recipes.recipe import Facts, find_recipe, load_recipe

OPTION = '[options.sizes]\nvalues = ["64", "128"]\n'


@pytest.fixture
def load(tmp_path):
    def run(text, encoding="utf-8"):
        (tmp_path / "toy").mkdir(exist_ok=True)
        (tmp_path / "toy/recipe.toml").write_bytes(text.encode(encoding))
        return load_recipe(tmp_path / "toy")

    return run


def test_lists_add_up_tables_merge_and_the_last_value_wins(load):
    recipe = load("""
        requires = "a"
        gcc = 12
        env = { A = "1", B = "1" }
        variants.one = { requires = ["b", "a"], gcc = 13 }
        variants.two = { requires = ["c"] }
        [[rules]]
        when = { variant = "one", version = ">=2" }
        env = { B = 2 }
        [[rules]]
        when = { variant = ["one", "two"] }
        gcc = 14
    """)
    one = recipe.config(Facts(("one",), versions={"version": "2.0.0.dev0"}))
    assert (one.requires, one.gcc, one.env) == (("a", "b"), "13", {"A": "1", "B": "2"})
    both = recipe.config(Facts(("one", "two")))  # The version is not known.
    assert (both.requires, both.gcc, both.env["B"]) == (("a", "b", "c"), "14", "1")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_saved_on_windows_reads_the_same(load, encoding):
    recipe = load(
        'format = "1"\r\ndescription = "Größe"\r\ndefault-versions = { torch = 2.10 }\r\n', encoding
    )
    assert (recipe.description, recipe.default_versions) == ("Größe", {"torch": "2.10"})


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('requirs = ["a"]', "Did you mean 'requires'"),
        ('requires = ["a b"]', "requires"),
        ("format = 2", "Upgrade wheelfactory"),
        ("version-pattern = '[0-9.]+'", "brackets"),
        ("version-pattern = '('", "Not a regular expression"),
        ('default-versions = { pytorch = "2.11" }', "Name torch or jax"),
        ('[[rules]]\nwhen = { torch = "2.14" }', "such as >=2.14"),
        ('[[rules]]\nwhen = { python = "<3.10" }\ngcc = "13"', "may only refuse"),
        ('variants.pytorch = {}\n[[rules]]\nwhen = { variant = "torch" }', "mean 'pytorch'"),
        (OPTION + '[[rules]]\nwhen = { option = { size = "64" } }', "mean 'sizes'"),
        (OPTION + '[[rules]]\nwhen = { option = { sizes = "96" } }', "128, 64"),
        (OPTION + 'default = ["96"]', "Add 96"),
        ('[options.types]\nvalues = ["FP16"]', "lower case"),
        ('[options.head_dims]\nvalues = ["64"]', "Name it head-dims"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_fix(load, text, said):
    with pytest.raises(InputError, match=r"recipe\.toml") as raised:
        load(text)
    assert said in str(raised.value)


def test_options_are_chosen_in_any_spelling_and_none_only_where_it_makes_a_wheel(load):
    assert load(OPTION).choose_options({"Sizes": "128; 64"}) == {"sizes": ("64", "128")}
    assert load(OPTION).choose_options({"sizes": "none"}) == {"sizes": ()}
    with pytest.raises(InputError, match="Choose from: 64, 128"):
        load(OPTION + "at-least-one = true").choose_options({"sizes": "none"})


def test_a_projects_own_recipe_takes_the_place_of_ours(tmp_path):
    (tmp_path / "recipes/apex").mkdir(parents=True)
    (tmp_path / "recipes/apex/recipe.toml").write_text('description = "Our fork"')
    assert find_recipe("Apex", tmp_path).description == "Our fork"
    assert find_recipe("flash_attn", tmp_path).name == "flash-attention"
