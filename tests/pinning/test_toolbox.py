import pytest

from tests.support.git import write_files
from wheelfactory.errors import InputError
from wheelfactory.scaffold.toolbox import convert
from wheelfactory.spec.manifest import load_manifest

COMMIT = "0" * 39 + "1"
TOOLBOX = f"""\
trainer:
  url: https://host.invalid/trainer.git
  mirror_url: https://host.invalid/mirror.git
  tracking_ref: 1.10
  latest_verified_commit: {COMMIT}
  mode: git-clone
  patches:
    pull/12/head: file://patches/PR-12.patch # Sharding
    mirror/patch/loader: null
    fix/overflow: file://patches/absent.patch
    file://patches/ours.patch: null
checker:
  version: 2.10
  mode: pip-constraint
unset:
  version: X.Y.Z
  mode: pip-constraint
toy:
  url: https://host.invalid/toy.git
  mode: git-clone
# Used by the trainer
configs:
  url: https://host.invalid/configs.git
  tracking_ref: main
  ref: {COMMIT}
  mode: pip-vcs
"""


@pytest.fixture
def folder(tmp_path):
    recipe = 'git = "https://host.invalid/toy.git"\naliases = ["toy_kernels"]\n'
    write_files(tmp_path / "project", {"recipes/toy/recipe.toml": recipe})
    return tmp_path / "project"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_toolbox_manifest_is_imported(cli, folder, encoding):
    text = TOOLBOX.replace("\n", "\r\n").encode(encoding)
    write_files(folder / "container", {"manifest.yaml": text, "patches/PR-12.patch": ""})
    said = cli("init", "--import", "container/manifest.yaml", cwd=folder).stderr
    manifest = load_manifest(folder / "manifest.toml")
    trainer = manifest.dependencies["trainer"]
    assert list(manifest.sources) == ["toy"]
    assert (trainer.ref, trainer.commit) == ("1.10", COMMIT)
    assert trainer.patches == (
        "container/patches/PR-12.patch",
        "https://host.invalid/mirror.git#patch/loader",
        "origin/fix/overflow",
        "container/patches/ours.patch",
    )
    assert trainer.live_patches[0] == "pull/12/head"
    assert manifest.dependencies["configs"].commit == COMMIT
    assert manifest.requirements == ("checker==2.10",)
    assert "left out unset" in said and "no container/patches/absent.patch" in said


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lists no package"),
        ("a: [", "not valid YAML"),
        ("a:\n  url: u\na:\n  url: v", "a is listed twice"),
        ("a:\n  url: u\n  traking_ref: main", "Did you mean 'tracking_ref'"),
        ("a:\n  url: u\n  mode: clone", "unknown mode"),
        ("a:\n  url: u\n  latest_verified_commit: abc", r"manifest.yaml: dependencies.a.commit"),
        ("a: " + "[" * 5000, "nested too deeply"),
        ("#" * 300_000, "limit of 0.25 MiB"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_toolbox_manifest_is_explained(tmp_path, text, message):
    (tmp_path / "manifest.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        convert(tmp_path / "manifest.yaml", tmp_path)
