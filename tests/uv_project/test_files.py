"""Our lines go into a pyproject.toml however it is laid out, and come out again."""

import os
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pytest
from packaging.markers import Marker

from wheelfactory.errors import InputError
from wheelfactory.resolve.uv_files import markers
from wheelfactory.resolve.uv_files.edits import UV, Editor, undone, with_record
from wheelfactory.resolve.uv_files.markers import Platform
from wheelfactory.resolve.uv_files.record import Record
from wheelfactory.uv_project.replacing import replace_together

PLATFORMS = [Platform("3.11", "x86_64"), Platform("3.12", "x86_64"), Platform("3.12", "aarch64")]
HEAD = '[project]\nname = "app"  # Ours.\n\n[project.optional-dependencies]\ngpu = []\n\n'
LAYOUTS = {
    "nothing for uv": "[tool.ruff]\nfix = true\n",
    "one source": '[tool.uv.sources]\nMy_Ext = { git = "u" }  # A fork.\n',
    "no spaces": "[tool.uv.sources]\nmy-ext={git='u',marker=\"os_name == 'posix'\"}\n",
    "a list of one": '[tool.uv.sources]\nmy-ext = [\n  # Why.\n  { git = "u" },\n]\n',
    "a table": '[tool.uv.sources.my-ext]\ngit = "u"\n',
    "tables": '[[tool.uv.sources.my-ext]]\ngit = "u"\n',
    "dotted keys": '[tool.uv.sources]\nmy-ext.git = "u"\nmy-ext.rev = "v1"\n',
    "dotted from uv": '[tool.uv]\nsources.my-ext = { git = "u" }\n',
    "indexes in a list": '[tool.uv]\nindex = [{ name = "a", url = "u" }]\n',
    "scattered": (
        '[[tool.uv.index]]\nname = "a"\nurl = "u"\n\n[tool.ruff]\nfix = true\n\n'
        '[tool.uv]\npackage = false\n\n[dependency-groups]\ndev = ["a"]\n# The end.\n'
    ),
}


def with_our_lines(text):
    editor, here = Editor(text), markers.here(PLATFORMS)
    for position, source in enumerate(editor.sources("my-ext")):
        editor.set_marker(
            "my-ext", position, markers.elsewhere(PLATFORMS, source.get("marker", ""))
        )
    editor.add_sources("my-ext", [{"index": "wheelfactory", "marker": here}])
    editor.append([*UV, "environments"], markers.elsewhere(PLATFORMS), here)
    for keys in (
        ["dependency-groups", "wheelfactory"],
        ["project", "optional-dependencies", "gpu"],
    ):
        editor.append(keys, f"my-ext==1+x ; {here}")
    editor.append_table([*UV, "index"], {"name": "wheelfactory", "url": "w"})
    return with_record(str(editor), Record(indexes=("wheelfactory",)))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_undo_gives_back_the_users_file(layout):
    text = HEAD + LAYOUTS[layout]
    locked = with_our_lines(text)
    uv = tomllib.loads(locked)["tool"]["uv"]
    [sources] = uv["sources"].values()
    assert sum("index" in each for each in sources) == 1
    assert all(markers.is_ours(each["marker"]) for each in sources)
    assert uv["index"][-1]["name"] == "wheelfactory"

    back = undone(locked, Path("pyproject.toml"))
    assert tomllib.loads(back) == tomllib.loads(text)
    if layout != "dotted keys":  # These come back as one inline table.
        assert back == text


def test_a_record_of_a_later_format_is_refused():
    text = with_our_lines(HEAD).replace("format = 1", "format = 2")
    with pytest.raises(InputError, match="Upgrade wheelfactory"):
        undone(text, Path("pyproject.toml"))


@pytest.mark.parametrize("system", ["linux", "darwin"])
@pytest.mark.parametrize("machine", ["x86_64", "aarch64", "arm64"])
@pytest.mark.parametrize("python", ["3.10", "3.11", "3.12"])
def test_a_machine_is_either_here_or_elsewhere(system, machine, python):
    values = {"sys_platform": system, "platform_machine": machine, "python_version": python}
    is_here = system == "linux" and (python, machine) in PLATFORMS
    assert Marker(markers.here(PLATFORMS)).evaluate(values) == is_here
    assert Marker(markers.elsewhere(PLATFORMS)).evaluate(values) != is_here


def test_a_file_keeps_its_line_ends_its_mode_and_its_link(tmp_path):
    (real := tmp_path / "real").write_bytes(b"old\r\n")
    real.chmod(0o640)
    (link := tmp_path / "link").symlink_to(real)
    replace_together({link: "new\n"})
    assert (link.is_symlink(), real.read_bytes()) == (True, b"new\r\n")
    assert real.stat().st_mode & 0o777 == 0o640


@pytest.mark.slow
def test_a_kill_between_the_two_renames_leaves_both_files_new(tmp_path):
    paths = [tmp_path / "pyproject.toml", tmp_path / "uv.lock"]
    for path in paths:
        path.write_text("old")
    # The second rename waits until the command has been killed.
    code = """if True:
        from pathlib import Path
        from wheelfactory.uv_project import replacing
        wait = "(first(a, b), [time.sleep(.01) for _ in iter(lambda: os.path.exists('go'), True)])"
        slowed = f"import os, time; first = os.replace; os.replace = lambda a, b: {wait}; "
        replacing.RENAME = slowed + replacing.RENAME
        replacing.replace_together({Path("pyproject.toml"): "new", Path("uv.lock"): "new"})
    """
    with subprocess.Popen(
        [sys.executable, "-c", code], cwd=tmp_path, start_new_session=True
    ) as run:
        while paths[0].read_text() == "old":
            assert run.poll() is None
        os.killpg(run.pid, signal.SIGKILL)
    assert paths[1].read_text() == "old"
    (tmp_path / "go").touch()
    for _ in range(1000):
        if paths[1].read_text() == "new":
            break
        time.sleep(0.01)
    assert [path.read_text() for path in paths] == ["new", "new"]
