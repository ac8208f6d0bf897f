"""Argument parsing of `cfsr`."""

import argparse
import tomllib

import pytest
from support.paths import REPOSITORY_ROOT

from espnet_plugins.cli.main import build_parser, main


def test_version_prints_package_version(capsys):
    project = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]
    with pytest.raises(SystemExit) as exit_info:
        main(["--version"])
    assert exit_info.value.code == 0
    assert capsys.readouterr().out == f"cfsr {project['version']}\n"


@pytest.mark.parametrize(
    "option", ["--single_file_report", "--single-file-report", "--skip_missing"]
)
@pytest.mark.parametrize(("values", "expected"), [([], True), (["true"], True), (["false"], False)])
def test_run_flag_takes_optional_boolean(option, values, expected):
    args = build_parser().parse_args(["run", option, *values, "--stage", "2"])
    assert getattr(args, option.removeprefix("--").replace("-", "_")) is expected
    assert args.stage == 2


def test_run_leaves_omitted_options_unset():
    assert vars(build_parser().parse_args(["run"])).keys() == {"run"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--single_file_report", "maybe"], "must be true or false, got 'maybe'"),
        (["--nj", "0"], "must be at least 1, got 0"),
        (["--nj", "1.5"], "must be an integer, got '1.5'"),
        (["--proxy_weight", "nan"], "must be finite, got nan"),
    ],
)
def test_run_rejects_invalid_value(arguments, message, capsys):
    with pytest.raises(SystemExit):
        build_parser().parse_args(["run", *arguments])
    assert message in capsys.readouterr().err


def test_help_renders_for_every_command():
    parsers = [build_parser()]
    while parsers:
        parser = parsers.pop()
        assert parser.format_help().startswith("usage:")
        for action in parser._actions:
            if isinstance(action, argparse._SubParsersAction):
                parsers += action.choices.values()
            else:
                assert action.help, f"{parser.prog}: {action.dest} has no help text"
