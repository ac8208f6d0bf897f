"""ESPnet's ASR programs with this package's classes. `test_docs.py` also runs `asr_train`."""

import os
import subprocess
import sys

import pytest
from espnet2.tasks.asr import ASRTask

from espnet_plugins import register
from espnet_plugins.asr_integration.train import train_asr
from espnet_plugins.tables.kaldi import read_kaldi_table, write_kaldi_table

WRAPPER_COMMAND = [sys.executable, "-m", "espnet_plugins.with_espnet"]
# A stub of `asr_train`, which spawns workers only on a machine with several GPUs.
SPAWNING_PROGRAM = """
import multiprocessing
from espnet2.tasks.asr import encoder_choices

def print_encoder_class():
    print(encoder_choices.get_class("cnn10").__name__)

def main():
    multiprocessing.get_context("spawn").Process(target=print_encoder_class).start()
"""


def test_train_asr_with_filtered_utterances_collects_statistics(completed_recipe, tmp_path):
    recipe_directory = completed_recipe.directory
    data_directory = recipe_directory / "data/tiny/development"
    (centroids_path,) = recipe_directory.glob("exp/proxy_*/centroids/utt_centroids.scp")
    (tokens_path,) = recipe_directory.glob("dump/tokens_*/tokens.txt")
    utterance_ids = list(read_kaldi_table(data_directory / "text"))[5:10]
    options = (
        "--frontend log_mel --encoder cnn10 --encoder_conf channels=[4,8] "
        "--decoder attention_gru --decoder_conf hidden_size=16 "
        "--model proxy_asr --model_conf ctc_weight=0.0 "
        f"--token_type word --token_list {tokens_path} --num_workers 0 "
        "--allow_variable_data_keys true "
        f"--train_data_path_and_name_and_type {centroids_path},centroid,npy "
        f"--collect_stats true --output_dir {tmp_path}"
    ).split()
    for file_name, name_and_type in (("wav.scp", "speech,sound"), ("text", "text,text")):
        table = read_kaldi_table(data_directory / file_name)
        filtered_path = tmp_path / file_name
        write_kaldi_table(filtered_path, {key: table[key] for key in utterance_ids})
        for mode in ("train", "valid"):
            options += [f"--{mode}_data_path_and_name_and_type", f"{filtered_path},{name_and_type}"]

    register()
    with pytest.raises(RuntimeError, match="Keys are mismatched"):
        ASRTask.main(cmd=options)
    train_asr(options)
    assert list(read_kaldi_table(tmp_path / "train/speech_shape")) == utterance_ids


@pytest.mark.slow
def test_with_espnet_registers_classes_in_spawned_workers(tmp_path):
    (tmp_path / "asr_spawning.py").write_text(SPAWNING_PROGRAM)
    (tmp_path / "sitecustomize.py").write_text(
        f"import espnet2.bin; espnet2.bin.__path__.append({str(tmp_path)!r})"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    command = [*WRAPPER_COMMAND, "-m", "espnet2.bin.asr_spawning"]
    assert b"Cnn10Encoder" in subprocess.check_output(command, env=environment)


def test_with_espnet_forwards_other_commands_to_python():
    assert subprocess.check_output([*WRAPPER_COMMAND, "-c", "print(6 * 7)"]) == b"42\n"
