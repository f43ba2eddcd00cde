"""Every flag has help. One that is given twice adds up, or is refused: it never loses a value."""

import json
import tomllib

import pytest

from tests.promises.interface import flags_of
from tests.support.projects import write_recipe
from wheelfactory.cli import SUMMARIES, configure_command
from wheelfactory.cli.flags import FLAGS, PROJECT
from wheelfactory.cli.parser import Parser

REQUIRED = {
    "copy": ["--from=a"],
    "prune": ["--keep=1"],
    "completion": ["bash"],
    "schema": ["recipe"],
    **{name: ["x"] for name in ("verify", "adopt", "inspect", "rebuild", "yank", "shell")},
}


def parser_of(command):
    parser = Parser(command)
    configure_command(command, parser)
    return parser


@pytest.mark.parametrize("command", SUMMARIES)
def test_no_flag_of_any_command_drops_a_value(command, capsys):
    parser = parser_of(command)
    for action in parser._actions:
        values = list(action.choices or ("31", "47"))[:2]
        if not action.option_strings or action.nargs == 0 or len(values) < 2:
            continue
        flags = action.option_strings[0], action.option_strings[-1]
        others = [word for word in REQUIRED.get(command, ()) if not word.startswith(flags)]
        parser.parse_intermixed_args([*others, flags[0], values[0], flags[1], values[0]])
        try:
            args = parser.parse_intermixed_args([*others, flags[0], values[0], flags[1], values[1]])
        except SystemExit as refusal:
            assert refusal.code == 2
            assert f"{flags[1]}: takes one value" in capsys.readouterr().err
            assert action.metavar != "A,B"
        else:
            assert all(value in str(getattr(args, action.dest)) for value in values), flags


@pytest.mark.parametrize("command", SUMMARIES)
def test_every_flag_has_help(command):
    parser = parser_of(command)
    assert [action.dest for action in parser._actions if not action.help] == []
    assert command in parser.format_help()


def test_every_flag_in_the_table_belongs_to_a_command():
    used = {action.help for command in SUMMARIES for action in parser_of(command)._actions}
    assert [name for name, options in FLAGS.items() if options["help"] not in used] == []


@pytest.mark.parametrize("command", ["build", "plan", "pin", "install", "copy", "image"])
def test_a_command_that_takes_a_project_has_all_its_flags(command):
    assert set(PROJECT.names.split()) <= flags_of(command).keys()


def test_a_choice_may_be_in_any_case(capsys):
    parser = parser_of("image")
    args = parser.parse_args(["--mode=Pinned", "--stage=OPEN", "--device=GPU,cpu", "--device=tpu"])
    assert (args.mode, args.stage, args.device) == ("pinned", "open", "gpu,cpu,tpu")
    with pytest.raises(SystemExit):
        parser.parse_args(["--device=gpu,npu"])
    assert "'tpu'" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["pin", "install", "verify", "adopt"])
def test_a_command_for_one_environment_refuses_two_versions(cli, command):
    assert "one" in cli(command, "x", "--cuda=12.8", "--cuda=13.0", code=2).stderr


@pytest.mark.parametrize("command", ["build", "plan", "copy", "image", "init", "recipes"])
@pytest.mark.parametrize("axis", ["python", "cuda", "torch", "jax"])
def test_the_axes_of_a_matrix_add_up(command, axis):
    words = [*REQUIRED.get(command, ()), f"--{axis}=1,2", f"--{axis}=3"]
    assert "1,2,3" in vars(parser_of(command).parse_intermixed_args(words)).values()


def test_init_writes_both_pythons(cli, tmp_path):
    cli("init", "causal-conv1d", "--python", "3.11", "--python", "3.12")
    assert tomllib.loads((tmp_path / "wheelfactory.toml").read_text())["python"] == ["3.11", "3.12"]


def test_recipes_check_tries_each_python_and_only_the_frameworks_that_apply(cli, tmp_path):
    write_recipe(tmp_path, tmp_path, 'uses-cuda = false\nrefuse = "given up"')
    done = cli("recipes", "check", "--python=3.11", "--python=3.12", "--jax=0.9,0.10", "--json")
    assert [each["status"] for each in json.loads(done.stdout)] == ["refused", "refused"]


@pytest.mark.parametrize("flag", ["--env", "--option"])
def test_one_name_with_two_values_is_refused(cli, flag):
    said = cli("plan", "toy", flag, "fast=1", flag, "fast=0", code=2).stderr
    assert "fast is given two different values" in said
