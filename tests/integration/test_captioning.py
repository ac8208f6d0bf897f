"""`Audio2Text` and `cfsr caption`, with models that the recipe has trained."""

import csv
import io
import shutil

import numpy as np
import pytest
import soundfile
import torch
from support.stubs import are_weights_equal

from espnet_plugins import Audio2Text, CfsrError
from espnet_plugins.cli.main import main
from espnet_plugins.inference.loading.archive import read_packed_model
from espnet_plugins.tables.captions import read_predictions


@pytest.fixture
def experiment_directory(completed_recipe):
    return completed_recipe.experiment_directory


@pytest.fixture
def audio_paths(completed_recipe):
    return sorted((completed_recipe.corpus_directory / "evaluation").iterdir())


@pytest.fixture
def audio2text(experiment_directory):
    return Audio2Text.from_pretrained(experiment_directory)


def run_caption(capsys, *arguments, expected_exit_code=0):
    """Run `cfsr caption`, and return its CSV rows and its stderr."""
    assert main(["caption", *map(str, arguments)]) == expected_exit_code
    stdout, stderr = capsys.readouterr()
    return list(csv.reader(io.StringIO(stdout))), stderr


def test_all_interfaces_reproduce_stage_8(experiment_directory, audio_paths, tmp_path, capsys):
    expected = read_predictions(experiment_directory / "decode_evaluation/predictions.csv")
    archive_path = shutil.copy(experiment_directory / "model.zip", tmp_path)
    for model in (archive_path, experiment_directory, tmp_path):
        assert Audio2Text.from_pretrained(model)(audio_paths) == list(expected.values())
    rows, _ = run_caption(capsys, archive_path, audio_paths[0].parent)
    assert rows == [["file_name", "caption_predicted"], *map(list, expected.items())]


def test_files_and_arrays_get_equal_scores(audio2text, audio_paths):
    waveform, sample_rate = soundfile.read(audio_paths[0])
    expected = audio2text.nbest(str(audio_paths[0]), 2)
    assert len(expected) == 2
    assert audio2text.nbest(audio_paths[1], 2) != expected
    assert audio2text.nbest(waveform, 2, sample_rate) == expected
    assert audio2text.nbest([(torch.tensor(waveform)[None], sample_rate)], 2) == [expected]
    assert audio2text(waveform, sample_rate=sample_rate) == expected[0].caption
    assert audio2text([]) == []
    with pytest.raises(CfsrError, match="sample_rate"):
        audio2text(waveform)


def test_bfloat16_tensor_and_float_sample_rate_are_accepted(audio2text, audio_paths):
    waveform, sample_rate = soundfile.read(audio_paths[0])
    tensor = torch.tensor(waveform, dtype=torch.bfloat16, requires_grad=True)
    expected = audio2text.nbest(tensor.float(), 2, sample_rate)
    assert audio2text.nbest((tensor, float(sample_rate)), 2) == expected
    with pytest.raises(CfsrError, match="could be a batch"):
        audio2text(tensor.expand(8, -1), sample_rate)


def test_digital_silence_is_captioned_as_silence(
    audio2text, experiment_directory, audio_paths, tmp_path, capsys
):
    dither = np.random.default_rng(0).integers(-1, 2, 9000, dtype=np.int16)
    captions = audio2text([np.zeros(99), audio_paths[0], dither], 8000)
    assert [caption == "silence" for caption in captions] == [True, False, True]
    soundfile.write(tmp_path / "zeros.wav", np.zeros((9000, 2)), 8000)
    rows, _ = run_caption(capsys, experiment_directory, tmp_path, "--nbest", 3)
    assert rows[1:] == [["zeros.wav", "silence", "1", "0.0"]]


def test_caption_is_independent_of_batch(experiment_directory, audio_paths, on_cpu):
    audio2text = Audio2Text.from_pretrained(experiment_directory)
    long_waveform = np.concatenate([soundfile.read(path)[0] for path in audio_paths] * 3)
    long_clip = (long_waveform, soundfile.info(audio_paths[0]).samplerate)
    clips = [audio_paths[0], long_clip, *audio_paths[1:]]
    assert audio2text(clips) == [audio2text(clip) for clip in clips]
    assert audio2text.segments(clips) == [audio2text.segments(clip) for clip in clips]


def test_caption_handles_irregular_audio_files(experiment_directory, real_data, capsys):
    case_names = [
        "audio-partly-read",
        "whole-audio-refused",
        "formats-skipped",
        "channels-cancel",
        "truncation-missed",
    ]
    directories = [real_data / "field_cases" / name for name in case_names]
    rows, stderr = run_caption(
        capsys, experiment_directory, *directories, "--nbest", 1, expected_exit_code=1
    )
    results = {name: (caption, score) for name, caption, _, score in rows[1:]}
    assert len(results) == 13
    assert stderr.count("\n") == 1
    assert "\r" not in stderr
    assert stderr.endswith("cut_with_cover.mp3: the file is truncated\n")
    assert results["silence.wav"][0] == "silence"
    assert results["left_only.wav"][0] != "silence"
    assert results["opposite.wav"] == results["left_only.wav"]


def test_caption_nbest_with_duplicate_names_uses_paths(
    experiment_directory, audio_paths, tmp_path, capsys
):
    paths = [audio_paths[0], shutil.copy(audio_paths[1], tmp_path / audio_paths[0].name)]
    (header, *rows), _ = run_caption(capsys, experiment_directory, *paths, "--nbest", 2)
    assert header[2:] == ["rank", "score"]
    expected = [(str(path), rank) for path in paths for rank in ("1", "2")]
    assert [(name, rank) for name, _, rank, _ in rows] == expected
    assert 0 > float(rows[0][3]) >= float(rows[1][3])


def test_caption_features_consumes_input_lazily(audio2text, audio_paths):
    features = iter([audio2text.extract_features(audio_paths[0])] * 200)
    next(audio2text.caption_features(features))
    assert len(list(features)) > 150


def test_model_trained_in_bfloat16_decodes_in_float32_by_default(recipe):
    recipe.update_config(precision="bfloat16", max_epoch=1)
    recipe.run("--proxy_weight", 0, "--tag", "tiny", "--stop_stage", 7)

    def collect_output_dtypes(**options):
        audio2text = Audio2Text.from_pretrained(recipe.experiment_directory, **options)
        dtypes = set()
        for module in (audio2text.networks.encoder, audio2text.networks.decoder.output_layer):
            module.register_forward_hook(lambda module, inputs, output: dtypes.add(output[0].dtype))
        audio2text(min((recipe.corpus_directory / "evaluation").iterdir()))
        return dtypes

    assert collect_output_dtypes() == {torch.float32}
    assert collect_output_dtypes(precision="bfloat16") == {torch.bfloat16}


def test_fine_tuning_keeps_weights_of_shared_tokens(experiment_directory, recipe, capsys):
    def add_new_words(captions):
        captions[min(captions)] = ["Zebras bray."] * 9

    def select_transferred_weights(model):
        weights = {
            key: tensor
            for key, tensor in model.weights.items()
            if ".convs." in key or ".cell." in key
        }
        token_id = model.config.token_list.index("a")
        return weights | {"embedding of a": model.weights["decoder.embedding.weight"][token_id]}

    recipe.edit_captions("development", add_new_words)
    initial_model = read_packed_model(experiment_directory / "model.zip")
    recipe.update_config(
        init_model=str(initial_model.source),
        optim_conf={"lr": 0},
        scheduler=None,
        scheduler_conf={},
        max_epoch=1,
    )
    recipe.run()
    tuned_model = read_packed_model(recipe.experiment_directory / "model.zip")
    assert "zebras" in set(tuned_model.config.token_list) - set(initial_model.config.token_list)
    assert are_weights_equal(
        select_transferred_weights(initial_model), select_transferred_weights(tuned_model)
    )
    assert "- The corpus `tiny`." in tuned_model.card

    recipe.update_config(frontend_conf={"preset": "pann", "n_mels": 16})
    assert recipe.get_exit_code("--tag", "other") == 1
    assert "whose features differ" in capsys.readouterr().err
