"""Pins every stored key and path: the current code must write all that commit 59ce86a wrote."""

import io
import json
import shlex
import shutil
import zipfile

import pytest
import safetensors.torch
import torch
import yaml
from support.experiments import extract_fixture

from espnet_plugins.cli.main import main

METRICS = "--metrics bleu,rouge_l,cider_d"
# Which epochs are kept depends on floating-point rounding.
EPOCH_WEIGHTS_PATTERN = "[0-9]*epoch.pth"


def format_run_command(config, options=""):
    configs = f"--config conf/{config}.yaml --proxy_config conf/small_proxy.yaml"
    # The number of iterations affects no key or path.
    train_args = "--train_args '--num_iters_per_epoch 2'"
    return f"run --corpus tiny {configs} --tag {config} {METRICS} {train_args} {options}"


COMMANDS = [
    format_run_command("gru", "--metrics meteor"),
    format_run_command("transformer"),
    format_run_command("frozen", "--proxy_weight 0"),
    format_run_command("phases"),
    "evaluate exp/gru/model.zip tiny --metrics bleu,cider_d --output evaluated",
]
OUTPUT_PATTERNS = [
    "data",
    "dump",
    "evaluated",
    "exp/proxy_*",
    *(f"exp/{tag}" for tag in ("gru", "transformer", "frozen", "phases")),
]


def list_keys(value, prefix=""):
    """Yield the path of each mapping key in `value`."""
    if isinstance(value, dict):
        for key, child in value.items():
            yield f"{prefix}/{key}"
            yield from list_keys(child, f"{prefix}/{key}")
    elif isinstance(value, list):
        for child in value:
            yield from list_keys(child, f"{prefix}[]")


def list_file_keys(name, content):
    """Yield the keys that the file `name` stores."""
    if name.endswith(".json"):
        yield from list_keys(json.loads(content))
    elif name.endswith(".yaml"):
        yield from list_keys(yaml.safe_load(content))
    elif name.endswith(".safetensors"):
        yield from safetensors.torch.load(content)
    elif name.endswith(".pth"):
        yield from torch.load(io.BytesIO(content), map_location="cpu")
    elif name.endswith(".zip"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            for member in archive.namelist():
                yield member
                for key in list_file_keys(member, archive.read(member)):
                    yield f"{member}:{key}"


def list_stored_names(root, recipe_directory):
    """Return each output path below `root` and each key in those files."""
    names = set()
    for pattern in OUTPUT_PATTERNS:
        for path in root.glob(f"{pattern}/**/*"):
            if path.match(EPOCH_WEIGHTS_PATTERN) or "beam_size_5" in str(path):
                continue
            relative_path = str(path.relative_to(root))
            names.add(relative_path)
            if path.parent.name != "audio" and path.is_file():
                keys = list_file_keys(path.name, path.read_bytes())
                names.update(f"{relative_path}:{key}" for key in keys)
    # The name of a report's asset is a hash of the source file's path and modification time.
    return {name.replace(recipe_directory, "") for name in names if "report_assets/" not in name}


@pytest.mark.usefixtures("on_cpu")
def test_current_code_writes_every_key_and_path_of_format2(tmp_path, monkeypatch):
    released = extract_fixture("format2", tmp_path / "released")
    current = tmp_path / "current"
    outputs = shutil.ignore_patterns("data", "dump", "exp", "evaluated", "scored")
    shutil.copytree(released, current, ignore=outputs)
    monkeypatch.chdir(current)
    monkeypatch.syspath_prepend(current)
    monkeypatch.setenv("DOWNLOADS", "downloads")
    for command in COMMANDS:
        assert main(shlex.split(command)) == 0

    expected = list_stored_names(released, "/tmp/recipe")
    # METEOR takes seconds to start, so its keys are pinned in only one of the experiments.
    expected = {name for name in expected if "meteor" not in name or name.startswith("exp/gru/")}
    # This row of a report's setup table now lists every loss. Rows are displayed, not looked up.
    expected = {name.replace("/facts/Other losses", "/facts/Losses") for name in expected}
    assert len(expected) > 2000
    assert sorted(expected - list_stored_names(current, str(current))) == []
