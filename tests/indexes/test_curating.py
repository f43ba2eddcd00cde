"""`list`'s filters, and the record of yanks and prunes."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import publishing
from tests.support.publishing import built, index_at, on_page
from tests.support.wheels import make_provenance, make_wheel
from wheelfactory.api.curating import history, list_wheels, plan_prune, yank
from wheelfactory.api.publishing import publish
from wheelfactory.errors import InputError
from wheelfactory.spec.builds.provenance import BuilderRecord


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def versions(**filters):
    return [each.file.version for each in list_wheels(**filters).wheels]


def test_list_finds_a_commit_by_either_end_of_a_hash(tmp_path, registry, logged_in):
    wheels = built(tmp_path), built(tmp_path, version="2.0", day=1)
    publish(*wheels)
    publish(*wheels, to=registry.url)
    file = index_at("index").files("toy")[0]
    for commit in (file.commit, file.commit[:5].upper(), f"g{file.commit[:7]}"):
        assert versions(commit=commit) == [file.version]
        [by_label] = list_wheels("toy", to=registry.url, commit=commit).wheels
        assert by_label.file.version == file.version
    with pytest.raises(InputError, match="not a git hash"):
        versions(commit="main")


@pytest.mark.parametrize("has_lists", [True, False])
def test_list_says_which_wheels_have_a_library_or_build_requirement(cli, tmp_path, has_lists):
    source = make_provenance().source.model_copy(update={"submodules": {"csrc/cutlass": "e1" * 20}})
    old = BuilderRecord(requirements=("setuptools==69.0",), conda=("openssl=3.3.1=h4bc_2",))
    new = BuilderRecord(requirements=("SetupTools==80.1",))
    bundled = {"toy.libs/libpq-1a2b3c4d.so.5.16": "", "toy/libfree.py": ""}
    publish(
        make_wheel(tmp_path, version="1", provenance=make_provenance(builder=old, source=source)),
        make_wheel(tmp_path, version="2", files=bundled, provenance=make_provenance(builder=new)),
    )
    if not has_lists:  # As the first release left an index.
        for path in tmp_path.rglob("*.components.json"):
            path.unlink()
    assert versions(holds="setuptools") == versions(holds=["openssl", "pq"]) == ["2", "1"]
    for wanted in ("setuptools<70", "openssl<3.4", "cutlass", "cutlass===e1e1"):
        assert versions(holds=wanted) == ["1"]
    for wanted in ("libpq", "libpq.so.5", "libpq>=5.10"):
        assert versions(holds=wanted) == ["2"]
    assert not versions(holds=["libfree", "cutlass===f0f0", "openssl>=3.4", "libpq.so.6"])
    assert "has libpq 5.16" in cli("list", "--holds", "libpq").stdout


def test_yanks_and_prunes_are_recorded_with_who_and_when(cli, tmp_path, monkeypatch):
    old, new = built(tmp_path), built(tmp_path, day=1)
    publish(old, new)
    monkeypatch.setenv("GITHUB_ACTOR", "bot")
    monkeypatch.setenv("GITHUB_RUN_ID", "7")
    yank(new.name, reason="wrong\x1b[2J sums")
    yank(new.name, undo=True)
    plan_prune(1).carry_out()
    plan_prune(1).carry_out()
    events = history("Toy").events
    assert [(each.action, *each.wheels) for each in events] == [
        ("yanked", new.name),
        ("restored", new.name),
        ("pruned", old.name),
    ]
    assert all(each.by == "bot" and each.ci_run.endswith("7") for each in events)
    first = cli("list", "--history").stdout.splitlines()[1]
    assert first.startswith(f"{events[0].at}  bot") and first.endswith("wrong[2J sums")


def test_a_reason_that_is_not_text_is_refused_and_nothing_is_stored(cli, tmp_path):
    publish(wheel := built(tmp_path))
    done = cli("yank", wheel.name, "--reason", os.fsdecode(b"caf\xe9"), code=2)
    assert "not UTF-8 text, at character 4" in done.stderr
    assert not index_at("index").files("toy")[0].yanked and not history().events


def test_an_index_that_holds_such_a_reason_takes_wheels_again(tmp_path):
    publish(wheel := built(tmp_path))
    path = tmp_path / "index/catalog/toy.json"
    record = json.loads(path.read_text())
    record["files"][0].update(yanked=True, yank_reason="caf\udce9")
    path.write_text(json.dumps({**record, "edited": record["serial"] + 1}))
    assert publish(built(tmp_path, day=1)).ok
    assert on_page(tmp_path / "index")[wheel.name].yanked_reason == "caf?"


@pytest.mark.parametrize("kind", ["folder", "companion"])
def test_rivals_for_one_name_leave_only_the_winners_files(
    tmp_path, cache, registry, logged_in, kind
):
    rivals = [built(tmp_path / str(n), files={"toy.py": str(n)}) for n in range(5)]
    all_sending = threading.Barrier(len(rivals), timeout=60)

    def race(wheel):
        waiting = [all_sending]
        index = index_at("index")
        if kind == "companion":
            index = index_at(registry.url, provenance=str(tmp_path / "index"))

        def meet(file, sent):
            if waiting:
                waiting.pop().wait()

        return publishing.publish([wheel], index, cache, progress=meet)[0]

    with ThreadPoolExecutor(len(rivals)) as pool:
        results = list(pool.map(race, rivals))
    [winner] = [each.file for each in results if each.status == "published"]
    assert sum("conflict" in each.error for each in results) == 4
    assert [path.name for path in (tmp_path / "index/files/toy").iterdir()] == [winner.sha256[:12]]
