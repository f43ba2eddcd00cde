"""Working ahead, precompiled headers, retries, and the libstdc++ floor."""

import pytest

from tests.support.git import commit, make_repo
from tests.support.projects import answer_of, built, cuda_files, host_files, write_recipe

pytestmark = pytest.mark.slow


def with_assembler(script):
    """A project whose compiler runs `script` before each assembly."""
    before = "import os; os.chmod('tools/as', 0o755)"
    source = host_files(before, more="extra_compile_args=['-Btools']")
    return {**source, "tools/as": f'#!/bin/sh\n{script}\nexec as "$@"\n'}


def test_files_that_setuptools_compiles_in_series_run_side_by_side(cli, tmp_path):
    # Each waits until the other has started, which never happens in series.
    meet = "touch /tmp/met.$$; for i in $(seq 900); do "
    meet += "[ $(ls /tmp/met.* | wc -l) -ge 2 ] && break; sleep 0.1; done; [ $i -lt 900 ] || exit 1"
    repo = make_repo(tmp_path / "toy", with_assembler(meet))
    [row] = built(cli, repo, "--jobs", "2", "--memory", "16G")
    assert (row["compiler_cache"]["misses"], answer_of(tmp_path / row["wheel"])) == (2, 42)


def test_a_dry_pass_that_goes_wrong_only_costs_time(cli, tmp_path):
    source = with_assembler("sleep 2")
    source["setup.py"] = source["setup.py"].replace(
        'name="toy",', 'name="toy", options={"build_ext": {"build_temp": "/tmp/fixed"}},'
    )
    [row] = built(cli, make_repo(tmp_path / "toy", source), "--jobs", "2")
    assert answer_of(tmp_path / row["wheel"]) == 42


def test_work_ahead_is_dropped_if_a_header_changes_under_it(cli, tmp_path):
    # The header changes once answer.cpp, compiled ahead, has read it. a.cpp waits for that.
    script = """case "$WHEELFACTORY_AHEAD $*" in
      1*answer.cpp.o*) echo '#define VALUE 43' > include/value.h; touch /tmp/changed ;;
      *a.cpp.o*) for i in $(seq 1800); do [ -e /tmp/changed ] && break; sleep 0.1; done ;;
    esac"""
    repo = make_repo(tmp_path / "toy", {**with_assembler(script), "a.cpp": ""})
    [row] = built(cli, repo, "--jobs", "2", "--memory", "16G")
    assert answer_of(tmp_path / row["wheel"]) == 43


def test_a_killed_compile_is_retried(cli, tmp_path):
    repo = make_repo(tmp_path / "toy", with_assembler("mkdir /tmp/once 2>&- && kill -9 $$"))
    [row] = built(cli, repo)
    assert answer_of(tmp_path / row["wheel"]) == 42


def test_a_compile_that_never_fits_says_what_it_needs(cli, tmp_path):
    repo = make_repo(tmp_path / "toy", with_assembler("kill -9 $$"))
    [row] = built(cli, repo, "--memory", "4G", code=1)
    assert "killed on answer.cpp" in row["reason"] and "It needs about" in row["reason"]


def test_a_precompiled_header_is_used_and_never_stale(cli, tmp_path):
    source = host_files(more="extra_compile_args=['-H']")
    source["answer.cpp"] = '#include "shared.h"\nint answer() { return VALUE; }\n'
    source["include/shared.h"] = '#pragma once\n#include "value.h"\n'
    repo = make_repo(tmp_path / "toy", source)
    write_recipe(tmp_path, repo, 'uses-cuda = false\nprecompile = "{source}/include/shared.h"')
    [row] = built(cli, "toy")
    assert "! /wheelfactory/precompiled/" in (tmp_path / row["log"]).read_text()
    commit(repo, {"README": ""})
    assert built(cli, "toy")[0]["compiler_cache"]["misses"] == 0
    commit(repo, {"include/value.h": "#define VALUE 7\n"})
    [row] = built(cli, "toy")
    assert (row["compiler_cache"]["misses"], answer_of(tmp_path / row["wheel"])) == (1, 7)


def test_nvcc_that_is_never_cached_gets_a_warning(cli, tmp_path):
    [row] = built(cli, make_repo(tmp_path / "toy", cuda_files(["--keep"])), "--arch", "90")
    assert row["compiler_cache"]["uncacheable"] == 1
    assert "no nvcc call could be cached" in row["stderr"]


def test_new_libstdcxx_functions_do_not_raise_the_floor(cli, tmp_path):
    modern = """
    #include <condition_variable>
    #include <filesystem>
    #include <iostream>
    #include <sstream>
    void unused(std::condition_variable &c, std::unique_lock<std::mutex> &l) { c.wait(l); }
    int answer() {
      std::exception_ptr kept;
      try { throw std::runtime_error("2"); } catch (...) { kept = std::current_exception(); }
      std::ostringstream text;
      text << 4 << std::filesystem::path("a/b").parent_path().string().substr(1);
      try { std::rethrow_exception(kept); } catch (const std::exception &e) { text << e.what(); }
      return std::stoi(text.str());
    }"""
    repo = make_repo(tmp_path / "toy", {**host_files(), "answer.cpp": modern})
    [row] = built(cli, repo, "--glibc", "2.28")
    assert "manylinux_2_28" in row["wheel"] and answer_of(tmp_path / row["wheel"]) == 42


@pytest.mark.parametrize(("memory", "asked"), [("16G", True), ("2G", False)])
def test_nvcc_asks_for_huge_pages_only_with_memory_to_spare(cli, tmp_path, memory, asked):
    # nvcc starts the assembler as it does cicc.
    source = cuda_files(["-Xcompiler", "-Btools"])
    source["setup.py"] = f"import os; os.chmod('tools/as', 0o755)\n{source['setup.py']}"
    source["tools/as"] = '#!/bin/sh\ngrep huge_pages.so /proc/$$/maps >&2\nexec as "$@"\n'
    repo = make_repo(tmp_path / "toy", source)
    [row] = built(cli, repo, "--arch", "90", "--jobs", "1", "--memory", memory)
    assert ("huge_pages.so" in (tmp_path / row["log"]).read_text()) == asked
