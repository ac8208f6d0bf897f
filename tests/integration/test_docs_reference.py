"""Check that the reference pages have one row for each option and config key, and no others."""

import argparse
import inspect
import re

import pytest
import yaml
from support.docs import DOCS_DIRECTORY, read_table_rows
from support.paths import REPOSITORY_ROOT

from espnet_plugins.cli.main import build_parser
from espnet_plugins.config.registry import ComponentConfig
from espnet_plugins.config.schema import TrainerSettings
from espnet_plugins.config.serialization import get_key_types, to_dict
from espnet_plugins.inference.scorers import SCORERS
from espnet_plugins.losses.registry import LOSSES
from espnet_plugins.models.registry import DECODERS, ENCODERS, FRONTENDS, LANGUAGE_MODELS, SPECAUGS
from espnet_plugins.proxy.caption_encoders import CAPTION_ENCODERS
from espnet_plugins.training.config import parse_captioner_settings, parse_proxy_settings
from espnet_plugins.training.phases import PHASE_TASKS
from espnet_plugins.training.schedulers import PROGRESS_SCHEDULERS

RECIPE_DIRECTORY = REPOSITORY_ROOT / "egs2/clotho_cfsr"
CLI_SECTIONS = read_table_rows(DOCS_DIRECTORY / "cli.md")
CONFIG_SECTIONS = read_table_rows(DOCS_DIRECTORY / "configuration.md")
COMPONENT_REGISTRIES = (FRONTENDS, SPECAUGS, ENCODERS, DECODERS, LANGUAGE_MODELS, CAPTION_ENCODERS)


def get_row_names(row):
    """Return the names in a row's first cell, without placeholders such as the N of `--nbest N`."""
    return re.findall(r"`([^` ]+)[^`]*`", row[0])


def get_section_names(rows):
    return {name for row in rows for name in get_row_names(row)}


def find_parsers(parser, command="cfsr"):
    """Return a mapping from `command` and each of its subcommands to its parser."""
    parsers = {"run.sh" if command == "cfsr run" else command: parser}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                parsers |= find_parsers(subparser, f"{command} {name}")
    return parsers


def assert_rows_match_defaults(rows, defaults):
    """Assert that `rows` list exactly the keys of `defaults`, and that literal defaults agree."""
    assert get_section_names(rows) == set(defaults)
    for row in rows:
        name = get_row_names(row)[0]
        default_cell = row[1]
        if re.fullmatch(r"[\d.e-]+", default_cell):
            assert defaults[name] in (float(default_cell), [float(default_cell)]), name
        elif re.fullmatch(r"`[^`]+`", default_cell):
            assert defaults[name] == yaml.safe_load(default_cell.strip("`")), name


def get_constructor_defaults(component_class, injected_arguments):
    parameters = inspect.signature(component_class).parameters.values()
    return {
        parameter.name: (
            list(parameter.default) if isinstance(parameter.default, tuple) else parameter.default
        )
        for parameter in parameters
        if parameter.name not in injected_arguments and parameter.kind is not parameter.VAR_KEYWORD
    }


@pytest.mark.parametrize("command", find_parsers(build_parser()))
def test_cli_reference_lists_every_option(command):
    options = set()
    positional_count = 0
    for action in find_parsers(build_parser())[command]._actions:
        if action.help == argparse.SUPPRESS or action.dest == "help":
            continue
        options.update(action.option_strings)
        if not action.option_strings and not isinstance(action, argparse._SubParsersAction):
            positional_count += 1

    names = get_section_names(CLI_SECTIONS.get(command, []))
    documented_options = {name for name in names if name.startswith("-")}
    assert documented_options == options
    assert len(names - documented_options) == positional_count


@pytest.mark.parametrize("script_name", ["local/base.sh", "local/table1.sh"])
def test_cli_reference_lists_every_script_option(script_name):
    script = (RECIPE_DIRECTORY / script_name).read_text()
    (case_pattern,) = re.findall(r"^ +(--\w+(?: \| --\w+)*)\)$", script, re.M)
    assert get_section_names(CLI_SECTIONS[script_name]) == set(case_pattern.split(" | "))


def test_reference_lists_every_variable_exported_by_recipe():
    scripts = "".join(path.read_text() for path in RECIPE_DIRECTORY.glob("*.sh"))
    exported_names = set(re.findall(r"^export (\w+)", scripts, re.M))
    allocator_rows = read_table_rows(DOCS_DIRECTORY / "speed.md")["Memory allocator settings"]
    documented_names = get_section_names(CLI_SECTIONS["Environment variables"] + allocator_rows)
    assert exported_names and exported_names <= documented_names


def test_config_reference_lists_every_setting():
    captioner = to_dict(parse_captioner_settings({}))
    proxy = to_dict(parse_proxy_settings({}))
    trainer_keys = get_key_types(TrainerSettings)
    defaults_by_section = {
        "Trainer": {key: captioner[key] for key in trainer_keys},
        "Captioner": {key: value for key, value in captioner.items() if key not in trainer_keys},
        "Training objective": captioner["model_conf"],
        "Search options": captioner["search_conf"],
        "Proxy space": {key: value for key, value in proxy.items() if key not in trainer_keys},
        "Proxy-space objective": proxy["model_conf"],
    }
    for heading, defaults in defaults_by_section.items():
        assert_rows_match_defaults(CONFIG_SECTIONS[heading], defaults)


@pytest.mark.parametrize(
    ("registry", "name"),
    [
        pytest.param(registry, name, id=f"{registry.key}-{name}")
        for registry in COMPONENT_REGISTRIES
        for name in registry.builtin_classes
    ],
)
def test_config_reference_lists_every_component_argument(registry, name):
    if name == "log_mel":  # its arguments are a preset and that preset's fields
        defaults = {"preset": "pann", **registry.resolve_defaults(ComponentConfig(name)).conf}
    else:
        component_class = registry.resolve_class(name)
        defaults = get_constructor_defaults(component_class, registry.injected_arguments)
    assert_rows_match_defaults(CONFIG_SECTIONS[f"{registry.key}: {name}"], defaults)


def test_config_reference_lists_every_scst_argument():
    defaults = get_constructor_defaults(LOSSES.resolve_class("scst"), LOSSES.injected_arguments)
    assert_rows_match_defaults(CONFIG_SECTIONS["losses: scst"], defaults)


@pytest.mark.parametrize("name", PROGRESS_SCHEDULERS)
def test_config_reference_lists_every_scheduler_argument(name):
    defaults = get_constructor_defaults(PROGRESS_SCHEDULERS[name], ["optimizer"])
    assert_rows_match_defaults(CONFIG_SECTIONS[f"scheduler: {name}"], defaults)


def test_config_reference_lists_every_loss_scorer_and_phase_task():
    expected_names = {"class", "weight", *LOSSES.builtin_classes, *SCORERS.builtin_classes}
    assert get_section_names(CONFIG_SECTIONS["Losses and scorers"]) == expected_names
    assert get_section_names(CONFIG_SECTIONS["Phases"]) == set(PHASE_TASKS)
