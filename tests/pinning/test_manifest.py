import pytest

from wheelfactory import urls
from wheelfactory.errors import InputError
from wheelfactory.spec.manifest import load_manifest

COMMIT, DIGEST = "0123456789abcdef" * 2 + "01234567", "sha256:" + "ab" * 32
TEXT = f"""\
[sources.Toy_Kernels]
url = "../toy"
commit = "{COMMIT.upper()}"
mirror = "https://host.invalid/mirror.git"
patches = ["local.patch", "mirror/fix", {{ from = "pull/7/head", file = "frozen.patch" }}]

[dependencies.helper]
url = "git@host.invalid:team/helper.git"
ref = "main"
commit = "{COMMIT}"
subdirectory = "python"

[images]
"registry.invalid:5000/base:v1" = "{DIGEST}"
"ubuntu" = "{DIGEST}"
"debian:12" = ""
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_entries_are_found_by_any_spelling_however_the_file_was_saved(tmp_path, encoding):
    (path := tmp_path / "manifest.toml").write_bytes(TEXT.replace("\n", "\r\n").encode(encoding))
    manifest = load_manifest(path)
    toy, helper = manifest.source("toy-kernels"), manifest.dependencies["helper"]
    assert (toy.url, toy.commit) == (str(tmp_path.parent / "toy"), COMMIT)
    assert toy.patches == ("local.patch", "https://host.invalid/mirror.git#fix", "frozen.patch")
    assert toy.live_patches[2] == "pull/7/head"
    assert toy.missing_pins == ["file for the patch mirror/fix"]
    url = "helper @ git+ssh://git@host.invalid/team/helper.git"
    assert helper.requirement("helper") == f"{url}@{COMMIT}#subdirectory=python"
    assert helper.requirement("helper", pinned=False) == f"{url}@main#subdirectory=python"
    assert manifest.image("registry.invalid:5000/base:v1") == f"registry.invalid:5000/base@{DIGEST}"
    assert manifest.image("ubuntu:latest") == f"ubuntu@{DIGEST}"
    assert manifest.image("debian:12") is manifest.source("helper") is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[sources.a]\nurl = "u"\ncomit = "x"', "Did you mean 'commit'"),
        ('[sources.a]\nurl = "u"\npatchs = []', "Did you mean 'patches'"),
        ('[sources.a]\nurl = "u"\ncommit = "abc1234"', "full hash"),
        ('[sources.a]\nref = "main"', "either `url` or `sdist`"),
        ('[sources.a]\nsdist = "a"\nref = "main"', "go with `url`"),
        ('[sources.a]\nurl = "u"\npatches = ["mirror/fix"]', "needs the key `mirror`"),
        ('[sources.a]\nurl = "u"\npatches = [{ from = "fix" }]', "origin/BRANCH"),
        ('[sources.a_b]\nurl = "u"\n[dependencies.A-B]\nurl = "u"', "twice"),
        ('[sources."../a"]\nurl = "u"', "not a name"),
        ('[dependencies.a]\nref = "main"', "url' is missing"),
        ('[images]\n"a:1" = "latest"', "sha256"),
        ("format = 2", "Upgrade"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    (path := tmp_path / "manifest.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_manifest(path)


def test_a_login_comes_out_as_the_manifest_is_read(tmp_path):
    url = "HTTPS://me:s3/cr et@host.invalid/a.git"
    text = f'requirements = ["b @ git+{url}"]\n[dependencies.a]\nurl = "{url}"\n'
    text += f'upstream = "{url}"\nmirror = "{url}"\npatches = ["{url}#fix"]\n'
    (path := tmp_path / "manifest.toml").write_text(text)
    assert "s3/cr" not in repr(load_manifest(path))
    assert urls.login_for("https://host.invalid/a.git").password == "s3/cr et"
    urls.forget_logins()
