"""Recipe runs on corpora with unusual names, captions, formats and layouts."""

import re
import shutil

import numpy as np
import soundfile
from support.corpora import write_noise_corpus, write_rows
from support.paths import load_json

from espnet_plugins import Audio2Text
from espnet_plugins.corpora.data_directory import read_prepared_clips, read_skipped_names
from espnet_plugins.corpora.loading import load_split
from espnet_plugins.corpora.splits import SPLITS, TEST, TRAIN
from espnet_plugins.tables.captions import read_captions, read_predictions
from espnet_plugins.tables.kaldi import read_kaldi_table

PREDICTIONS_PATH = "decode_evaluation/predictions.csv"


def test_unusual_names_audio_and_caption_counts_reach_the_predictions(recipe):
    square_wave = np.sign(np.sin(np.arange(8000) / 9))
    recordings = {
        " leading, comma.wav": (np.zeros(8000), 8000),
        "Car Keys.wav": (square_wave, 8000),
        "Car_Keys.wav": (np.ones(30) / 2, 16_000),
        "a &amp; 50% [b].waves.flac": (np.outer(square_wave, np.ones(8)) / 2, 192_000),
        "$(touch ran) `touch ran` |.ogg": (square_wave / 3, 22_050),
        "=café 雨.mp3": (square_wave / 4, 44_100),
    }
    captions = {name: ["Café 雨 falls."] * (1 + 2 * index) for index, name in enumerate(recordings)}
    for split in SPLITS:
        for name, (samples, sample_rate) in recordings.items():
            soundfile.write(recipe.corpus_directory / split / name, samples, sample_rate)
        recipe.edit_captions(split, lambda table: table.update(captions))
    recipe.run()

    predictions = read_predictions(recipe.experiment_directory / PREDICTIONS_PATH)
    assert list(predictions) == list(read_captions(recipe.get_table_path(TEST)))
    assert any("café 雨" in caption for caption in predictions.values())
    assert not list(recipe.directory.rglob("ran"))
    assert "|" not in (recipe.directory / "data/tiny/evaluation/wav.scp").read_text()
    shared_audio = (recipe.directory / "data/tiny/shared_audio.txt").read_text()
    assert " = ".join(f"{split}/Car Keys.wav" for split in SPLITS) in shared_audio


def test_invalid_audio_stops_the_run_before_feature_extraction(recipe, capsys):
    path = min(recipe.corpus_directory.glob("*/*.wav"))
    path.write_text("not audio")
    assert recipe.get_exit_code() == 1
    assert f"{path.name}: cannot be read" in capsys.readouterr().err
    assert not (recipe.directory / "dump").exists()


def test_audiocaps_tables_with_bpe_tokens_give_a_working_packed_model(recipe):
    for split in SPLITS:
        audio_directory = recipe.corpus_directory / split
        table_path = recipe.get_table_path(split)
        rows = [["audiocap_id", "youtube_id", "start_time", "caption"]]
        for index, (name, captions) in enumerate(read_captions(table_path).items()):
            (audio_directory / name).rename(audio_directory / f"Yid{index}.wav")
            rows += [[index, f"id{index}", 30, caption] for caption in captions]
        write_rows(table_path, rows)
    recipe.update_config(token_type="bpe", nbpe=80)
    recipe.run()

    predictions = read_predictions(recipe.experiment_directory / PREDICTIONS_PATH)
    assert list(predictions) == ["id0", "id1", "id2", "id3"]
    assert all(re.fullmatch("[a-z]+( [a-z]+)*", caption) for caption in predictions.values())
    audio2text = Audio2Text.from_pretrained(recipe.experiment_directory / "model.zip")
    assert audio2text(recipe.corpus_directory / "evaluation/Yid2.wav") == predictions["id2"]


def test_precomputed_features_require_no_frontend_and_give_a_working_packed_model(recipe, capsys):
    rng = np.random.default_rng(0)
    for path in sorted(recipe.corpus_directory.glob("*/*.wav")):
        np.save(f"{path}.npy", rng.normal(size=(rng.integers(1, 9), 7)))
        path.unlink()
    assert recipe.get_exit_code() == 1
    assert "frontend: null" in capsys.readouterr().err

    recipe.update_config(
        frontend=None, frontend_conf={}, encoder="projection", encoder_conf={"output_size": 8}
    )
    recipe.run()
    audio2text = Audio2Text.from_pretrained(recipe.experiment_directory / "model.zip")
    for name, expected in read_predictions(recipe.experiment_directory / PREDICTIONS_PATH).items():
        path = recipe.corpus_directory / TEST / f"{name}.npy"
        assert audio2text(path) == expected
        assert audio2text(np.load(path)) == expected


def test_centroid_of_a_clip_with_one_caption_is_the_embedding_of_that_caption(recipe):
    def repeat_one_caption(captions):
        first_name, second_name, *_ = captions
        captions[first_name] = ["A bell rings."]
        captions[second_name] = ["A bell rings."] * 3

    recipe.edit_captions(TRAIN, repeat_one_caption)
    recipe.run("--stop_stage", 6)
    (directory,) = recipe.directory.glob("exp/proxy_*/centroids")
    centroid_paths = read_kaldi_table(directory / "centroids.scp").values()
    single, repeated, unrelated, *_ = map(np.load, centroid_paths)
    np.testing.assert_allclose(single, repeated, atol=1e-6)
    assert np.abs(single - unrelated).max() > 0.01
    assert load_json(directory / "centroids.json")["format"] == 1


def test_chinese_captions_give_a_validation_score_and_predictions_without_spaces(recipe):
    def replace_with_chinese(captions):
        for index, name in enumerate(captions):
            phrase = ["一只狗在院子里叫", "雨水落在屋顶上"][index % 2]
            captions[name] = [f"{phrase}。", f"远处{phrase}。", f"{phrase}了很久"]

    for split in SPLITS:
        recipe.edit_captions(split, replace_with_chinese)
    recipe.update_config(max_epoch=8)
    recipe.run("--proxy_weight", 0, "--tag", "tiny", "--stop_stage", 8)

    (tokens_path,) = recipe.directory.glob("dump/tokens_*/tokens.txt")
    word_tokens = tokens_path.read_text().split()[2:-1]  # without the special tokens
    assert {len(token) for token in word_tokens} == {1}
    history = load_json(recipe.experiment_directory / "history.json")
    assert max(epoch["valid_cider_d"] for epoch in history) > 1
    for caption in read_predictions(recipe.experiment_directory / PREDICTIONS_PATH).values():
        assert len(caption) > 3
        assert " " not in caption


def test_data_directory_that_would_overwrite_the_corpus_is_rejected(recipe, capsys):
    original_paths = sorted(recipe.corpus_directory.rglob("*"))
    assert recipe.get_exit_code("--datadir", ".") == 1
    assert "--datadir" in capsys.readouterr().err
    assert sorted(recipe.corpus_directory.rglob("*")) == original_paths


def test_sheet_layout_gives_the_same_predictions_as_clotho_layout(completed_recipe, recipe):
    rows = [["Our recordings"], ["File", "Split", "Caption"], ["missing.wav", TEST, "Lost."]]
    for split in SPLITS:
        for name, captions in read_captions(recipe.get_table_path(split)).items():
            rows += [[name, split, caption] for caption in captions]
        recipe.get_table_path(split).unlink()
    write_rows(recipe.corpus_directory / "log.xlsx", rows)
    recipe.run("--skip_missing", "--stop_stage", 8)

    def read_clip_fields(source_recipe, split):
        clips = read_prepared_clips(source_recipe.directory / "data/tiny" / split)
        return [(clip.id, clip.content, clip.captions) for clip in clips]

    expected = (completed_recipe.experiment_directory / PREDICTIONS_PATH).read_text()
    assert (recipe.experiment_directory / PREDICTIONS_PATH).read_text() == expected
    for split in SPLITS:
        assert read_clip_fields(recipe, split) == read_clip_fields(completed_recipe, split)


def test_segments_without_splits_and_with_missing_files_give_a_report_and_a_model(recipe):
    names = [path.name for path in sorted(recipe.corpus_directory.glob("*/*.wav"))]
    missing_names = ["lost.wav", "gone.wav"]
    rows = [["Spring survey"], ["File", "Start", "End", "Caption 1", "Caption 2"]]
    rows += [[name, 0, "0,5", "A bell rings.", "A chime."] for name in names + missing_names]
    rows += [[name, "0,5", "1,5", "Rain falls.", "It rains."] for name in names]
    for split in SPLITS:
        recipe.get_table_path(split).unlink()
    write_rows(recipe.corpus_directory / "log.csv", rows, delimiter=";")
    recipe.run("--skip_missing")

    assert "2 missing clips" in (recipe.experiment_directory / "report.html").read_text()
    predictions = read_predictions(recipe.experiment_directory / PREDICTIONS_PATH)
    clips = load_split(recipe.corpus_directory, TEST, skip_missing=True).clips
    assert [clip.name for clip in clips] == list(predictions)
    samples, sample_rate = soundfile.read(clips[-1].path)
    segment = samples[sample_rate // 2 : 3 * sample_rate // 2]
    audio2text = Audio2Text.from_pretrained(recipe.experiment_directory / "model.zip")
    assert audio2text(segment, sample_rate) == predictions[clips[-1].name]


def test_stage1_with_two_corpora_is_stale_once_a_missing_file_appears(recipe, capsys):
    corpus = write_noise_corpus(recipe.directory / "more", {"a.wav": 1, "b.wav": 2, "c.wav": None})
    options = ["--corpus", "tiny", "--corpus", "more", "--skip_missing"]
    recipe.run(*options, "--stop_stage", 1)
    (data_directory,) = recipe.directory.glob(f"data/*/{TRAIN}")
    assert len(read_prepared_clips(data_directory)) == 11
    assert read_skipped_names(data_directory) == ["2:more/c.wav"]

    shutil.copy(corpus / "a.wav", corpus / "c.wav")
    assert recipe.get_exit_code(*options, "--stage", 2) == 1
    assert "Run stage 1 first" in capsys.readouterr().err
    recipe.run(*options, "--stop_stage", 1)
    assert len(read_prepared_clips(data_directory)) == 12
    assert read_skipped_names(data_directory) == []
