import tomllib

import pytest

from wheelfactory.errors import InputError
from wheelfactory.indexes import open_index
from wheelfactory.indexes.registry import artifact_registry
from wheelfactory.indexes.registry.index import addresses
from wheelfactory.spec.settings import load_settings

# Only parsed. The settings are offline, so nothing here can send a request.
BASE = "https://us-central1-python.pkg.dev/acme-ml/wheels"
AZURE = "https://pkgs.dev.azure.com/acme/ml/_packaging/wheels/pypi"


@pytest.fixture
def configured(tmp_path, monkeypatch):
    (tmp_path / "below").mkdir()
    monkeypatch.chdir(tmp_path / "below")

    def open_with(text, word=None):
        (tmp_path / "wheelfactory.toml").write_text(text)
        return open_index(word, load_settings({"offline": True}).index_options)

    return open_with


@pytest.mark.parametrize(
    "spelling",
    [
        BASE,
        f"{BASE}/",
        f"{BASE}/simple",
        f" {BASE}/simple/flash-attn/ ",
        BASE.removeprefix("https://"),
        BASE.replace("https://", "http://"),
        BASE.replace("//", "//oauth2accesstoken@") + "/simple/",
        BASE.replace("//", "//oauth2accesstoken:secret@"),
        "projects/acme-ml/locations/us-central1/repositories/wheels",
        "https://console.cloud.google.com/artifacts/python/acme-ml/us-central1/wheels?project=x",
    ],
)
def test_every_spelling_of_a_repository_is_understood(configured, spelling):
    index = configured("", spelling)
    assert (str(index), index.simple_url()) == (f"{BASE}/", f"{BASE}/simple/")


def test_setup_gives_a_table_that_opens_and_the_commands_for_it(configured):
    private = artifact_registry.setup("our team", "acme-ml", "us-central1", "wheels")
    public = artifact_registry.setup("team", "example.com:ml", "us", "w", public=True)
    assert configured(private.table).simple_url() == f"{BASE}/simple/"
    assert str(configured(public.table)) == "https://us-python.pkg.dev/example.com/ml/w/"
    assert tomllib.loads(public.table)["indexes"]["team"]["public"] is True
    assert "allUsers" in " ".join(public.commands) and "allUsers" not in " ".join(private.commands)
    assert "--repository-format=python" in private.commands[1]


def test_channels_map_to_repositories_beside_the_main_one(configured):
    index = configured(f'[indexes.a]\nurl = "{BASE}"\nchannels = {{ "cu130-torch2.11" = "new" }}')
    assert index.simple_url("cu130-torch2.11") == BASE.replace("wheels", "new/simple/")
    assert index.simple_url("cu128-torch2.9") == f"{BASE}/simple/"
    with pytest.raises(InputError, match="offline"):
        index.client.get("http://127.0.0.1:9/")


@pytest.mark.parametrize(
    ("url", "upload", "simple"),
    [
        ("http://host", "http://host/", "http://host/simple/"),
        ("http://simple", "http://simple/", "http://simple/simple/"),
        ("http://host/simple/", "http://host/", "http://host/simple/"),
        ("http://host/u/dev/+simple/", "http://host/u/dev/", "http://host/u/dev/+simple/"),
        ("http://host/legacy/", "http://host/legacy/", "http://host/simple/"),
        (f"{AZURE}/upload", f"{AZURE}/upload/", f"{AZURE}/simple/"),
        (f"{AZURE}/simple/", f"{AZURE}/upload/", f"{AZURE}/simple/"),
    ],
)
def test_either_url_of_a_registry_gives_both(url, upload, simple):
    assert addresses(url) == (upload, simple)


def test_paths_in_the_file_start_beside_it_and_others_here(configured, tmp_path):
    assert str(configured("")) == str(tmp_path / "index")
    assert str(configured('to = "site"')) == str(tmp_path / "site")
    assert str(configured('[indexes.a]\nurl = "site"')) == str(tmp_path / "site")
    assert str(configured('to = "site"', "my index")) == str(tmp_path / "below/my index")
    assert str(configured("", (tmp_path / "a b").as_uri())) == str(tmp_path / "a b")


@pytest.mark.parametrize(
    ("text", "word", "said"),
    [
        ('[indexes.a]\nurl = "a"\n[indexes.b]\nurl = "b"', None, "several indexes"),
        ('[indexes.prod]\nurl = "a"', "prdo", "Did you mean 'prod'"),
        ('[indexes.a]\nproject = "p"', None, "all of project, location and repository"),
        ('[indexes.a]\nurl = "a"\npassword = "x"', None, "unknown key"),
        ('[indexes.a]\nproject = "My ML"\nlocation = "us"\nrepository = "r"', None, "project"),
        (f'[indexes.a]\nurl = "{BASE}"\nchannels = {{ torch = "r" }}', None, "not a channel"),
        ('[indexes.a]\nurl = "a"\nprovenance = "b"', None, "static index"),
        ("", "https://us-docker.pkg.dev/acme/images", "Python repository"),
        ("", "ftp://host/wheels", "cannot keep an index"),
        ("", "s3://", "no bucket"),
        ("", "http://me:hunter/2@host:x/", "not a valid URL"),
        ("", "../wheelfactory.toml", "is a file"),
    ],
)
def test_a_bad_index_is_refused_with_its_fix(configured, text, word, said):
    with pytest.raises(InputError, match=said) as caught:
        configured(text, word)
    assert caught.value.fix and "hunter" not in str(caught.value)
