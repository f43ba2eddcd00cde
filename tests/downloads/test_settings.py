"""`allow-download` and `config-settings`, from where they are written to a build."""

import json
import tomllib

import pytest

from tests.support.git import make_repo, write_files
from tests.support.projects import pure, write_recipe
from wheelfactory import api
from wheelfactory.errors import BuildError, InputError
from wheelfactory.planning.advice import table_lines
from wheelfactory.spec.builds.addresses import Address, parse_prefix
from wheelfactory.spec.settings import load_settings


@pytest.mark.parametrize(
    ("url", "is_allowed"),
    [
        ("https://host.test/org/lib", True),
        ("https://HOST.test:443/org/lib.git/x?y=1", True),
        ("https://host.test/%6frg/lib/a%2Fb", True),
        ("https://host.test/org/library", False),
        ("https://host.test/org/lib%2Fx", False),
        ("https://host.test/org", False),
        ("https://host.test/?/org/lib", False),
        ("https://host.test//org/lib", False),
        ("http://host.test/org/lib", False),
        ("https://host.test:8443/org/lib", False),
        ("https://host.test.other.test/org/lib", False),
    ],
)
def test_a_prefix_is_matched_part_by_part(url, is_allowed):
    for prefix in ("https://host.test/org/lib", "https://host.test/org/lib.git/"):
        assert Address.parse(url).is_under(parse_prefix(prefix)) == is_allowed


@pytest.mark.parametrize(
    "path",
    ["../x", "%2e%2E/x", "%252e%252e/x", "..%2fx", "..;/x", "a%5c..%5cx", "./x", "a%00", "a\\b"],
)
def test_a_path_that_a_server_could_read_otherwise_is_refused(path):
    with pytest.raises(ValueError, match=r"in its path|must be escaped"):
        Address.parse(f"https://host.test/org/{path}")


@pytest.mark.parametrize(
    "prefix",
    [
        *(
            "host.test/org",
            "ssh://git@host.test/",
            "https://",
            "https://*.test",
            "https://h:x/",
            "",
        ),
        *("https://me:hunter2@host.test/", "https://host.test/?token=hunter2", "https://h/org/*"),
    ],
)
def test_a_bad_prefix_is_refused_with_an_example(prefix):
    with pytest.raises(InputError, match="Write it like https://HOST/FOLDER") as caught:
        load_settings({"allow_download": [prefix]})
    assert "hunter2" not in str(caught.value)


SETTINGS = """
allow-download = "https://top.test/a,b, https://second.test"
config-settings = { top = "1", both = "top", all = "top" }
[package.toy]
allow-download = ["https://table.test"]
config-settings = { both = ["table"], all = "table" }
"""


@pytest.mark.slow
def test_the_layers_reach_a_build_and_a_workflows_job(cli, tmp_path, cache, monkeypatch):
    monkeypatch.chdir(tmp_path)
    repo = make_repo(tmp_path / "toy", pure("toy"))
    write_recipe(tmp_path, repo, "uses-cuda = false")
    write_files(tmp_path, {"wheelfactory.toml": SETTINGS})

    def planned(**keywords):
        return api.plan("toy", ref="main", cache_dir=cache.root, **keywords)[0].build

    words = ["all=a=1", "all=b", "--build-option=--fast"]
    build = planned(config_settings=words, allow_download="https://flag.test")
    hosts = ["top.test/a,b", "second.test", "flag.test", "table.test"]
    assert build.allow_download == tuple(f"https://{host}" for host in hosts)
    expected = {"top": "1", "both": ("table",), "all": ("a=1", "b"), "--build-option": "--fast"}
    assert build.provenance.config_settings == expected
    assert planned(config_settings=words).label == build.label != planned().label

    flags = ["-Call=a=1", "--config-settings=all=b", "-C", words[2]]
    flags += ["--allow-download=https://flag.test", "--ref=main", "--format=github"]
    [job] = json.loads(cli("plan", "toy", *flags).stdout)["include"]
    assert "https://flag.test" in job["args"]
    [row] = json.loads(cli("plan", *job["args"], "--format=json").stdout)["builds"]
    assert row["digest"] == build.provenance.digest

    with pytest.raises(InputError, match="Write it like KEY=VALUE"):
        planned(config_settings=["fast"])
    write_recipe(tmp_path, repo, 'uses-cuda = false\nallow-download = "host.test"')
    with pytest.raises(InputError, match="download prefix"):
        planned()


def test_a_projects_advice_spells_both_flags_as_keys():
    fix = "Add: --allow-download https://a.test/x.git --allow-download 'https://b.test/(1)/'\n"
    fix += "Or add --config-settings cmake.define.X=1 --config-settings=--build-option=--fast."
    _, _, table = table_lines(BuildError("", fix), "toy==1").partition("\n")
    assert tomllib.loads(table)["package"]["toy"] == {
        "allow-download": ["https://a.test/x.git", "https://b.test/(1)/"],
        "config-settings": {"cmake.define.X": "1", "--build-option": "--fast"},
    }
