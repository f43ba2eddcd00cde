import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from packaging.version import Version

from tests.support.publishing import (
    built,
    commands,
    index_at,
    on_page,
    publish,
    run_line,
    version_of,
    whole_pages,
)
from tests.support.wheels import make_provenance, make_wheel, read_zip
from wheelfactory import files
from wheelfactory.errors import InputError, PublishError
from wheelfactory.indexes.static import pages
from wheelfactory.spec.builds.provenance import PatchRecord
from wheelfactory.wheels.attestation.statement import read_statement

CHANNEL = "cu130-torch2.11"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "index"


def test_publish_takes_the_wheelhouse_to_a_folder_and_can_be_repeated(cli, tmp_path, folder):
    wheel = built(tmp_path / "wheelhouse")
    first = cli("publish")
    pin = f"--extra-index-url {folder.as_uri()}/simple/ toy=={version_of(wheel)}"
    assert commands(first.stdout) == [f"pip install {pin}"]
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    again = json.loads(cli("publish", "--json").stdout)
    assert [each["status"] for each in again["wheels"]] == ["already there"]
    assert before == {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_dry_run_writes_nothing(cli, tmp_path, folder):
    wheel = built(tmp_path / "wheelhouse", verified=False)
    assert f"would publish: {wheel.name}" in cli("publish", "--dry-run").stderr
    assert not folder.exists() and not read_statement(wheel)


def test_pages_follow_the_simple_api(tmp_path, folder, cache):
    wheel = built(tmp_path, "Toy_Kernels", metadata="Requires-Python: >=3.9,<4\n")
    publish([wheel], index_at(folder), cache)
    link = on_page(folder, "toy-kernels")[wheel.name]
    assert link.requires_python == ">=3.9,<4" and "%2B" in link.url and "+" not in link.url
    assert whole_pages(index_at(folder).store.read, "toy-kernels") == [{wheel.name}] * 2
    page = json.loads((folder / "simple/toy-kernels/index.json").read_text())
    assert page["meta"]["api-version"] == "1.1" and page["versions"] == [version_of(wheel)]
    assert page["files"][0]["size"] == wheel.stat().st_size
    assert page["files"][0]["upload-time"].endswith("Z")
    [stored] = folder.rglob("*.metadata")
    assert stored.read_bytes() in read_zip(wheel).values()
    assert 'href="toy-kernels/"' in (folder / "simple/index.html").read_text()


def test_list_tells_a_patched_wheel_from_a_plain_one(cli, tmp_path, folder, cache):
    plain = make_provenance()
    patch = PatchRecord(name="fix.patch", sha256="0" * 64, text="")
    source = plain.source.model_copy(update={"patches": (patch,)})
    wheels = [
        make_wheel(tmp_path, version="1.0", provenance=plain),
        make_wheel(tmp_path, version="2.0", provenance=make_provenance(source=source)),
    ]
    publish(wheels, index_at(folder), cache)
    rows = cli("list", "--index", folder).stdout.splitlines()[1:]
    assert {row.split()[0]: "patched" in row for row in rows} == {
        "toy==1.0": False,
        "toy==2.0": True,
    }


def test_the_index_knows_how_a_wheel_was_made_without_the_wheel(tmp_path, folder, cache):
    wheel = built(tmp_path, options={"head-dims": "128"}, gpu_passed=True)
    publish([wheel], index_at(folder), cache)
    next(folder.rglob("*.whl")).unlink()
    [file] = index_at(folder).files("TOY")
    assert (file.reduced, file.options, file.gpu_passed) == (True, {"head-dims": "128"}, True)
    assert file.target.archs == ("90",) and file.channel == CHANNEL and "import" in file.checks
    assert index_at(folder).provenance(file).source.commit == file.commit


def test_a_download_brings_the_statement_and_refuses_changed_bytes(tmp_path, folder, cache):
    index = index_at(folder)
    publish([built(tmp_path)], index, cache)
    [file] = index.files("toy")
    assert read_statement(index.download(file, tmp_path / "a")).passed
    next(folder.rglob("*.whl")).write_bytes(b"rotten")
    with pytest.raises(PublishError, match="hash"):
        index.download(file, tmp_path / "b")
    assert not list((tmp_path / "b").iterdir())


def test_a_later_gpu_test_is_recorded_and_never_forgotten(tmp_path, folder, cache):
    for passed, recorded in ((False, False), (True, True), (False, True)):
        wheel = built(tmp_path / f"{passed}-{recorded}", gpu_passed=passed)
        publish([wheel], index_at(folder), cache)
        assert [file.gpu_passed for file in index_at(folder).files("toy")] == [recorded]


def test_other_bytes_under_a_published_name_are_a_conflict(cli, tmp_path, folder, cache):
    first = built(tmp_path / "a")
    publish([first], index_at(folder), cache)
    other, innocent = built(tmp_path / "b", files={"toy.py": "2"}), built(tmp_path / "b", "fine")
    assert "--revision 1" in cli("publish", innocent, other, code=1).stderr
    assert [files.sha256(path) for path in folder.rglob("*.whl")] == [files.sha256(first)]


@pytest.mark.slow
def test_a_channel_offers_only_its_own_target(tmp_path, folder, cache):
    old, new = built(tmp_path, torch="2.9.1"), built(tmp_path, torch="2.11.0")
    index = index_at(folder)
    publish([old, new], index, cache)
    for channel, wheel in ((None, new), ("cu130-torch2.9", old)):
        line = f"uv pip install --extra-index-url {index.simple_url(channel)} toy"
        assert run_line(line, tmp_path) == {"toy": version_of(wheel)}


def test_a_stable_abi_wheel_is_in_the_channels_of_later_torches(tmp_path, folder, cache):
    stable = built(tmp_path, torch="2.10.0", requires=["torch>=2.10"])
    pinned = built(tmp_path, day=1, torch="2.10.0", requires=["torch==2.10.*"])
    index = index_at(folder)
    file = publish([stable, pinned], index, cache)[0].file
    assert set(on_page(folder, root="cu130-torch2.10")) == {stable.name, pinned.name}
    for later in ("cu130-torch2.11", "cu130-torch2.14"):
        assert list(on_page(folder, root=later)) == [stable.name]
    assert not index.files("toy", "cu130-torch2.9") and not index.files("toy", "cu128-torch2.11")
    index.yank([file])
    assert on_page(folder, root="cu130-torch2.14")[stable.name].is_yanked


@pytest.mark.parametrize("template", ["", "{commit}"])
def test_a_wheel_without_the_digest_lives_only_in_its_channel(tmp_path, folder, cache, template):
    ours, other = (
        built(tmp_path, template=template),
        built(tmp_path, template=template, cuda="12.8"),
    )
    index = index_at(folder)
    publish([ours, other], index, cache)
    assert not index.files("toy") and not (folder / "simple/toy").exists()
    assert list(on_page(folder, root=CHANNEL)) == [ours.name]
    assert len(index.all_files("toy")) == 2


def test_two_input_sets_cannot_share_a_name_in_a_channel(tmp_path, folder, cache):
    first, rival = built(tmp_path, template=""), built(tmp_path, template="", archs=("80",))
    with pytest.raises(PublishError, match="different inputs"):
        publish([first, rival], index_at(folder), cache)
    assert not folder.exists()
    next_python = built(tmp_path, template="", tag="cp313-cp313-linux_x86_64")
    publish([first, next_python], index_at(folder), cache)
    with pytest.raises(PublishError, match="--revision 1"):
        publish([rival], index_at(folder), cache)
    fixed = built(tmp_path, template="", archs=("80",), revision=1)
    for target in (folder, tmp_path / "fresh"):
        assert not any(r.error for r in publish([fixed, first], index_at(target), cache))
        assert {first.name, fixed.name} <= set(on_page(target, root=CHANNEL))


@pytest.mark.slow
def test_a_yanked_wheel_is_marked_in_every_root_and_can_be_restored(cli, tmp_path, folder, cache):
    old, new = built(tmp_path), built(tmp_path, day=1)
    publish([old, new], index_at(folder), cache)
    reason = 'wrong "sums" <b>&\né'
    cli("yank", f"toy=={version_of(new)}", "--reason", reason)
    publish([new], index_at(folder), cache)
    for root in ("", CHANNEL):
        links = on_page(folder, root=root)
        assert links[new.name].yanked_reason == reason and not links[old.name].is_yanked
    line = f"uv pip install --extra-index-url {folder.as_uri()}/simple/ toy"
    assert run_line(line, tmp_path) == {"toy": version_of(old)}
    assert "yanked: wrong" in cli("list").stdout.splitlines()[1]
    cli("yank", new.name, "--undo")
    assert not on_page(folder)[new.name].is_yanked
    assert version_of(new) in cli("yank", "toy==1.0", code=2).stderr


@pytest.mark.slow
def test_list_shows_the_newest_first_and_filters(cli, tmp_path, folder, cache):
    wheels = [built(tmp_path, day=day, cuda=cuda) for day in (0, 1) for cuda in ("12.8", "13.0")]
    publish([*wheels, make_wheel(tmp_path, "plain")], index_at(folder), cache)
    listed = json.loads(cli("list", "Toy", "--json", "--channel", CHANNEL).stdout)["wheels"]
    assert [each["filename"] for each in listed] == [wheels[3].name, wheels[1].name]
    assert Version(listed[0]["version"]) > Version(listed[1]["version"])
    assert listed[0]["target"]["cuda"] == "13.0"
    assert "no index at" in cli("list", "--index", "elsewhere", code=2).stderr


@pytest.mark.slow
def test_adding_a_wheel_opens_no_other_wheel_and_no_other_project(tmp_path, folder, cache):
    there = [built(tmp_path / "a", name, day=day) for name in ("toy", "other") for day in (0, 1)]
    publish(there, index_at(folder), cache)
    new = built(tmp_path / "b", day=2)
    script = (
        "import sys; from wheelfactory.cli import main\n"
        "seen = ('open', 'os.listdir', 'os.scandir')\n"
        "sys.addaudithook(lambda event, args: event in seen and print('OPENED', args[0]))\n"
        "sys.exit(main(sys.argv[1:]))"
    )
    argv = [sys.executable, "-c", script, "publish", new, "--to", folder, "--json"]
    output = subprocess.run(argv, capture_output=True, text=True, check=True).stdout
    opened = [line for line in output.splitlines() if line.startswith(f"OPENED {folder}")]
    assert any("catalog/toy.json" in line for line in opened)
    own = f"/files/toy/{files.sha256(new)[:12]}"
    assert not [
        line for line in opened if "/other" in line or ("/files" in line and own not in line)
    ]


def test_a_look_up_in_a_folder_loads_no_heavy_library(tmp_path, folder, cache):
    publish([built(tmp_path)], index_at(folder), cache)
    script = (
        "import sys; from wheelfactory.indexes import open_index\n"
        "from wheelfactory.spec.options import IndexOptions\n"
        "assert open_index(sys.argv[1], IndexOptions()).files('toy'); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script, folder], text=True).split()
    assert not {"httpx", "keyring", "pypi_simple", "filelock", "rich", "aiohttp"} & set(loaded)


@pytest.mark.slow
def test_publishers_at_once_lose_nothing(cli, tmp_path, folder):
    sets = [[built(tmp_path / str(n), day=n * 10 + day) for day in range(6)] for n in range(3)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda wheels: cli("publish", *wheels), sets))
    names = {wheel.name for wheels in sets for wheel in wheels}
    for root in ("", CHANNEL):
        assert whole_pages(index_at(folder).store.read, "toy", root) == [names, names]


def test_a_slow_publisher_cannot_put_an_older_page_back(tmp_path, folder, cache, monkeypatch):
    index = index_at(folder)
    publish([first := built(tmp_path)], index, cache)
    stale = index.catalog.record("toy")
    publish([second := built(tmp_path, day=1)], index_at(folder), cache)
    monkeypatch.setattr(index.catalog, "written", lambda project: 0)  # As it was when read.
    pages.write_pages(index.catalog, "toy", stale)
    assert set(on_page(folder)) == {first.name, second.name}


def test_what_the_owner_keeps_in_the_folder_is_left_alone(tmp_path, folder, cache):
    files.write(folder / "index.html", "Our own welcome")
    publish([wheel := built(tmp_path)], index_at(folder), cache)
    assert (folder / "index.html").read_text() == "Our own welcome"
    files.write(tmp_path / "theirs/simple/index.html", "<a href='x/'>x</a>")
    with pytest.raises(InputError, match="did not write"):
        publish([wheel], index_at(tmp_path / "theirs"), cache)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("{", "damaged"),
        ("[]", "damaged"),
        ('{"files": [1]}', "damaged"),
        ('{"format": 3}', "Upgrade"),
    ],
)
def test_a_record_that_cannot_be_read_is_named_and_kept(tmp_path, folder, cache, content, said):
    files.write(folder / "catalog/toy.json", content)
    with pytest.raises((PublishError, InputError), match=said):
        publish([built(tmp_path)], index_at(folder), cache)
    assert (folder / "catalog/toy.json").read_text() == content


def test_what_a_killed_publisher_left_is_swept_away_later(tmp_path, folder, cache):
    for name, age in {"abandoned": 7200, "being written": 0}.items():
        files.write(path := folder / ".incoming" / name, "half")
        os.utime(path, (time.time() - age,) * 2)
    publish([built(tmp_path)], index_at(folder), cache)
    assert [path.name for path in (folder / ".incoming").iterdir()] == ["being written"]


def test_a_page_that_grew_line_by_line_equals_one_made_anew(tmp_path, folder, cache):
    index = index_at(folder)
    results = [publish([built(tmp_path, day=day)], index, cache)[0] for day in range(4)]
    index.yank([results[0].file], "old")
    index.remove("toy", [results[1].file])
    for day in (4, 5):
        publish([built(tmp_path, day=day)], index, cache)
    grown = {path: path.read_bytes() for path in folder.glob("**/simple/toy/*")}
    for path in [*grown, folder / "catalog.json"]:
        path.unlink()
    pages.write_pages(index.catalog, "toy", index.catalog.record("toy"))
    assert len(grown) == 4 and grown == {path: path.read_bytes() for path in grown}
