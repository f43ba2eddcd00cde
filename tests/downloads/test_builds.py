"""Whole builds that download, with the real git, CMake, curl and sandboxes."""

import json
import zipfile

import pytest

from tests.support.git import add_submodule, commit, git, head, make_repo, write_files
from tests.support.packages import source_files
from tests.support.projects import built
from tests.support.restricted import NO_NAMESPACES
from tests.support.sources import make_sdist
from wheelfactory import files
from wheelfactory.indexes.components import Component, components_of
from wheelfactory.wheels.reading.archive import read_wheel

pytestmark = pytest.mark.slow

CMAKE = """
cmake_minimum_required(VERSION 3.24)
project(toy NONE)
include(FetchContent)
FetchContent_Declare(branch GIT_REPOSITORY {https}/org/lib GIT_TAG main)
FetchContent_Declare(tag GIT_REPOSITORY {http}/org/tagged GIT_TAG v1 GIT_SHALLOW TRUE)
FetchContent_Declare(archive URL {https}/org/data-1.0.tar.gz TLS_VERIFY ON)
FetchContent_MakeAvailable(branch tag archive)
file(READ ${{branch_SOURCE_DIR}}/value a)
file(READ ${{branch_SOURCE_DIR}}/inner/value b)
file(READ ${{tag_SOURCE_DIR}}/value c)
file(READ ${{archive_SOURCE_DIR}}/value d)
file(DOWNLOAD {https}/org/file ${{CMAKE_BINARY_DIR}}/file)
file(READ ${{CMAKE_BINARY_DIR}}/file e)
file(WRITE ${{CMAKE_BINARY_DIR}}/values "${{a}} ${{b}} ${{c}} ${{d}} ${{e}}")
"""
WITH_CMAKE = """
import subprocess, sys, urllib.request
if "build_wheel" in sys.argv:
    subprocess.run(["cmake", "-B", "out"], check=True)
    CODE = "VALUES = %r" % open("out/values").read()
else:
    urllib.request.urlopen("{http}/org/for-the-trial").read()
"""
WITH_EACH_CLIENT = """
import subprocess, sys, urllib.error, urllib.request
if "build_wheel" in sys.argv:
    try:
        urllib.request.urlopen("{https}/org/toy-1.0-py3-none-any.whl")
    except urllib.error.HTTPError:
        pass  # As those do that then compile.
    said = [urllib.request.urlopen("{https}/org/file").read()]
    subprocess.run(["git", "clone", "{https}/org/lib", "lib"], check=True)
    said += [subprocess.check_output(words) for words in [["cat", "lib/value"], *{more}]]
    CODE = "VALUES = %r" % b" ".join(said).decode()
"""


def values_of(wheel):
    with zipfile.ZipFile(wheel) as archive:
        exec(archive.read("toy/__init__.py"), names := {})
    return names["VALUES"]


def test_cmake_is_stopped_then_supplied_and_a_rebuild_gets_the_same(cli, site, tmp_path, cache):
    org = site.folder / "org"
    inner = make_repo(org / "inner", {"value": "inner"})
    lib = make_repo(org / "lib", {"value": "old"})
    add_submodule(lib, inner, "inner", url="../inner")
    tagged = make_repo(org / "tagged", {"value": "tagged"})
    git(tagged, "tag", "-a", "-m", "One", "v1")
    commit(tagged, {"value": "later"})
    archive = make_sdist(org, name="data", files={"value": "archive"})
    write_files(org, {"file": "file", "for-the-trial": "unused"})
    project = source_files("toy", prelude=WITH_CMAKE.format(**vars(site)))
    repo = make_repo(tmp_path / "toy", {**project, "CMakeLists.txt": CMAKE.format(**vars(site))})

    [row] = built(cli, repo, code=1)
    assert f"add: --allow-download {site.https}/org/lib\n" in row["reason"]
    assert not site.asked

    allowed = [f"--allow-download={site.https}/org", f"--allow-download={site.http}/org/"]
    [row] = built(cli, repo, *allowed)
    wheel = tmp_path / row["wheel"]
    assert values_of(wheel) == "old inner tagged archive file"
    pins = {each.url.rpartition("/")[2]: each for each in read_wheel(wheel).provenance.downloads}
    assert pins.keys() == {"lib", "inner", "tagged", "file", archive.name}
    assert pins["lib"].refs == {"refs/heads/main": head(lib)}
    assert pins["inner"].all_commits == [head(inner)]
    assert pins["tagged"].refs["refs/tags/v1"] == head(tagged, "v1^{}")
    with zipfile.ZipFile(wheel) as members:
        [sbom] = [members.read(name) for name in members.namelist() if "sboms/" in name]
    parts = {each["name"]: each for each in json.loads(sbom)["components"]}
    assert parts[f"{site.https}/org/lib"]["version"] == head(lib)
    assert parts[pins[archive.name].url]["hashes"][0]["content"] == files.sha256(archive)
    assert Component(f"{site.https}/org/lib", head(lib)) in components_of(read_wheel(wheel))
    assert built(cli, repo)[0]["status"] == "in wheelhouse"

    # On another machine, after the branches have moved.
    commit(lib, {"value": "new"})
    commit(inner, {"value": "new"})
    for kind in ("git", "build-downloads"):
        files.remove(cache.root / kind)
    cli("rebuild", wheel, "--builder=local", f"--source={repo}")


@pytest.mark.parametrize("sandbox", ["Landlock", "podman"])
def test_each_client_in_the_other_sandboxes(cli, site, tmp_path, sandbox, request):
    write_files(site.folder, {"org/file": "file"})
    lib = make_repo(site.folder / "org/lib", {"value": "lib"})
    git(lib, "branch", "unused")
    flags, under, more = [f"--allow-download={site.https}/org"], (), []
    if sandbox == "podman":
        flags += ["--builder", "podman", "--base-image", request.getfixturevalue("base_image")]
    else:
        under = NO_NAMESPACES
        more = [
            ["curl", "-fsS", f"{site.https}/org/file"],
            ["wget", "-O-", f"{site.https}/org/file"],
        ]
    prelude = WITH_EACH_CLIENT.format(**vars(site), more=more)
    repo = make_repo(tmp_path / "toy", source_files("toy", prelude=prelude))

    [row] = built(cli, repo, *flags, under=under)
    assert values_of(tmp_path / row["wheel"]) == "file lib" + " file" * len(more)
    _, pin = read_wheel(tmp_path / row["wheel"]).provenance.downloads
    assert pin.refs == {"refs/heads/main": head(lib)}
    assert "holds a prebuilt wheel of toy" in row["stderr"]
    assert not any("whl" in path for _, path, _ in site.asked)
