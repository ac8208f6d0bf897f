"""Check the documentation's commands, configs and links without running them."""

import argparse
import ast
import pkgutil
import re
import runpy
import shlex
import shutil
import sys
import tomllib
from unittest import mock

import pytest
import yaml
from support.docs import (
    PAGES,
    find_anchors,
    find_code_blocks,
    find_heredocs,
    find_inline_code,
    find_link_targets,
    split_commands,
)
from support.paths import REPOSITORY_ROOT

from espnet_plugins.cli.main import build_parser
from espnet_plugins.config.loading import PROXY_CONFIG_KEY, read_config
from espnet_plugins.config.merge import ConfPolicy, merge_configs
from espnet_plugins.config.overrides import parse_overrides
from espnet_plugins.config.schema import CaptionerSettings
from espnet_plugins.errors import CfsrError
from espnet_plugins.training.config import parse_captioner_settings

RECIPE_DIRECTORY = REPOSITORY_ROOT / "egs2/clotho_cfsr"
PROJECT = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]

# Shell syntax and other projects' programs, whose argument parsers are not available here.
EXTERNAL_PROGRAMS = {
    "cd",
    "cp",
    "done",
    "ffmpeg",
    "for",
    "source",
    "./asr.sh",
    "$ESPNET/egs2/TEMPLATE/asr1/setup.sh",
}
INLINE_COMMAND = re.compile(r"(cfsr|make|\./run\.sh|local/\w+\.sh|python -m benchmarks\S+) ")

for_each_page = pytest.mark.parametrize(
    "page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY_ROOT))
)


def make_arguments_optional(parser):
    """Let `parser` accept partial commands, such as `cfsr caption --html PAGE` in a sentence."""
    for action in parser._actions:
        action.required = False
        if isinstance(action, argparse._SubParsersAction):
            for subparser in action.choices.values():
                make_arguments_optional(subparser)


def validate_cfsr_arguments(arguments, allow_partial):
    parser = build_parser()
    if allow_partial:
        make_arguments_optional(parser)
    try:
        options = vars(parser.parse_args(arguments))
    except SystemExit as exit_request:  # --help and --version exit with status 0
        assert exit_request.code == 0, f"invalid arguments: {arguments}"
        return

    for name in ("config", "proxy_config"):
        if options.get(name):
            assert (RECIPE_DIRECTORY / options[name]).is_file(), f"no such config: {options[name]}"
    if options.get("train_args"):
        config = read_config(RECIPE_DIRECTORY / (options.get("config") or "conf/default.yaml"))
        config.pop(PROXY_CONFIG_KEY, None)
        overrides = parse_overrides(CaptionerSettings, " ".join(options["train_args"]))
        policy = ConfPolicy.DROP_IF_DISABLED
        parse_captioner_settings(merge_configs(config, overrides, on_component_change=policy))


def validate_script_arguments(script_name, arguments):
    """Validate the arguments of a script in local/, which forwards unknown ones."""
    script = (RECIPE_DIRECTORY / script_name).read_text()
    script_options = re.findall(r"^  (--\w+) [A-Z]+", script, re.M)
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for option in script_options:
        parser.add_argument(option)
    _, forwarded_arguments = parser.parse_known_args(arguments)
    command = "sweep" if "local/sweep.sh" in script else "run"
    validate_cfsr_arguments([command, *forwarded_arguments], allow_partial=False)


def validate_benchmark_arguments(module_name, arguments):
    """Run a benchmark's `main` only until it has parsed its arguments."""

    class ArgumentsAccepted(Exception):
        pass

    def parse_and_stop(parser):
        _, unknown_arguments = parser.parse_known_args(arguments)
        assert unknown_arguments == []
        raise ArgumentsAccepted

    with (
        mock.patch.object(argparse.ArgumentParser, "parse_args", parse_and_stop),
        mock.patch.object(sys, "path", [str(REPOSITORY_ROOT), *sys.path]),
        pytest.raises(ArgumentsAccepted),
    ):
        runpy.run_module(module_name)["main"]()


def validate_command(command, allow_partial=False):
    """Fail unless the parser of the program `command[0]` accepts the remaining arguments."""
    match command:
        case ["cfsr", *arguments]:
            validate_cfsr_arguments(arguments, allow_partial)
        case ["./run.sh", *arguments]:
            # A loop variable stands for an integer.
            arguments = [argument.replace("$seed", "1") for argument in arguments]
            validate_cfsr_arguments(["run", *arguments], allow_partial)
        case ["local/sweep.sh", *arguments]:
            validate_cfsr_arguments(["sweep", *arguments], allow_partial)
        case ["local/base.sh" | "local/table1.sh" as script_name, *arguments]:
            validate_script_arguments(script_name, arguments)
        case ["python", "-m", module_name, *arguments]:
            validate_benchmark_arguments(module_name, arguments)
        case ["make", target, *_]:
            assert f"\n{target}:" in (REPOSITORY_ROOT / "Makefile").read_text()
        case ["pip", "install", *_, requirement] | ["uv", "pip", "install", *_, requirement]:
            extras = PROJECT["optional-dependencies"]
            assert requirement in [".", *(f".[{extra}]" for extra in extras)]
        case [program, *_]:
            assert program in EXTERNAL_PROGRAMS, f"cannot validate {command}"


@for_each_page
def test_commands_are_accepted_by_their_parsers(page):
    blocks = find_code_blocks(page)
    # Commands that use a file written by the page are checked by running them instead.
    writes_files = any(find_heredocs(block.code) for block in blocks)
    for block in blocks:
        assert block.language in ("sh", "python", "yaml", "csv", "text")
        if block.language == "sh" and not (block.is_runnable and writes_files):
            for command in split_commands(block.code):
                validate_command(command)
    for code in find_inline_code(page):
        if INLINE_COMMAND.match(code) or code.startswith("pip install"):
            validate_command(shlex.split(code), allow_partial=True)


@pytest.mark.parametrize(
    "script",
    [
        "./run.sh --stage 11",
        "./run.sh --config conf/missing.yaml",
        "./run.sh --train_args '--decoder_conf width=3'",
        "cd exp && A=1 cfsr caption base a.wav \\\n  --unknown > out.csv  # comment",
        "local/table1.sh --systems pann_gru",
        "python -m benchmarks.speed.run data work --races recipe",
        "make unknown",
        "unknown_program",
    ],
)
def test_validate_command_rejects_invalid_command(script):
    with pytest.raises((AssertionError, CfsrError)):
        for command in split_commands(script):
            validate_command(command)


@for_each_page
def test_yaml_snippets_are_valid_configs(page, tmp_path):
    config_directory = shutil.copytree(RECIPE_DIRECTORY / "conf", tmp_path / "conf")
    snippet_path = config_directory / "snippet.yaml"
    for block in find_code_blocks(page):
        if block.language == "yaml":
            snippet_path.write_text(block.code)
            parse_captioner_settings(read_config(snippet_path))


@for_each_page
def test_python_snippets_import_existing_names(page):
    sources = []
    for block in find_code_blocks(page):
        if block.language == "python":
            sources.append(block.code)
        sources += [body for path, body in find_heredocs(block.code) if path.endswith(".py")]
    for source in sources:
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    pkgutil.resolve_name(f"{node.module}:{alias.name}")


@for_each_page
def test_inline_paths_and_import_paths_exist(page):
    for code in find_inline_code(page):
        if re.fullmatch(r"(espnet_plugins|docs|tests)/[\w./-]*", code):
            assert (REPOSITORY_ROOT / code).exists()
        elif re.fullmatch(r"(conf|local)/[\w./]*", code):
            assert (RECIPE_DIRECTORY / code).exists()
        elif re.fullmatch(r"espnet_plugins(\.\w+)+", code):
            pkgutil.resolve_name(code)


@for_each_page
def test_relative_links_resolve(page):
    for target in find_link_targets(page):
        if not target.startswith("https://"):
            relative_path, _, anchor = target.partition("#")
            target_path = page.parent / relative_path if relative_path else page
            assert target_path.exists(), target
            assert not anchor or anchor in find_anchors(target_path), target


def test_readme_links_to_every_docs_page():
    linked_paths = set(find_link_targets(REPOSITORY_ROOT / "README.md"))
    docs_paths = {f"docs/{page.name}" for page in PAGES if page.parent.name == "docs"}
    assert docs_paths and docs_paths <= linked_paths


def test_citation_and_changelog_match_package_version():
    citation = yaml.safe_load((REPOSITORY_ROOT / "CITATION.cff").read_text())
    releases = re.findall(r"^## (.*)", (REPOSITORY_ROOT / "CHANGELOG.md").read_text(), re.M)
    assert citation["version"] == releases[0] == PROJECT["version"]
