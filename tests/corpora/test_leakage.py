"""No recording is on both sides of a split that the recipe makes."""

import csv
import shutil
from collections import defaultdict
from pathlib import Path

import pytest
import soundfile
from support.corpora import prepare_splits, write_noise_corpus, write_rows

from espnet_plugins.corpora.loading import load_split
from espnet_plugins.corpora.splits import SPLITS, TEST, TRAIN, VALID
from espnet_plugins.corpora.validation import find_shared_audio


def get_names(prepared):
    return {clip.name for clip in prepared.clips}


def count_splits_by_key(splits, get_key):
    """Return the distinct numbers of splits in which a value of `get_key(clip)` occurs."""
    splits_by_key = defaultdict(set)
    for split, prepared in splits.items():
        for clip in prepared.clips:
            splits_by_key[get_key(clip)].add(split)
    return {len(key_splits) for key_splits in splits_by_key.values()}


def test_clotho_layout_keeps_identical_audio_in_one_split(tmp_path):
    write_noise_corpus(tmp_path / TRAIN, {f"{index}.wav": index // 4 for index in range(40)})
    (tmp_path / TRAIN / "log.csv").rename(tmp_path / f"clotho_captions_{TRAIN}.csv")
    assert count_splits_by_key(prepare_splits(tmp_path), lambda clip: clip.content) == {1}


def test_split_directories_are_used_as_splits(real_data):
    corpus = real_data / "field_cases/directories-as-splits"
    splits = prepare_splits(corpus)
    expected_names = {f"test/b{index}.wav" for index in range(8)}
    assert get_names(splits[TEST]) == expected_names
    assert [len(splits[split].clips) for split in SPLITS] == [14, 2, 8]
    assert {clip.name for clip in load_split(corpus).clips} == expected_names


@pytest.mark.parametrize(
    ("training_directory", "test_directory", "is_split"),
    [
        ("audio/Train/dog", "audio/Test/dog", True),
        ("training_set", "test_set", True),
        ("development", "evaluation", True),
        ("other", "test", True),
        ("train", "dog", False),
        ("train_station", "engine_test", False),
    ],
)
def test_directory_is_a_split_only_if_its_name_is_one(
    training_directory, test_directory, is_split, tmp_path
):
    seeds = {f"{index}.wav": index for index in range(14)}
    write_noise_corpus(tmp_path, seeds)
    for name, seed in seeds.items():
        directory = tmp_path / (test_directory if seed < 5 else training_directory)
        directory.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).rename(directory / name)
    test_names = get_names(prepare_splits(tmp_path)[TEST])
    assert (test_names == set(list(seeds)[:5])) == is_split


def test_clips_of_one_video_stay_in_one_split(real_data):
    splits = prepare_splits(real_data / "field_cases/one-video-two-splits")
    assert count_splits_by_key(splits, lambda clip: clip.name[:11]) == {1}


def test_clips_with_the_same_video_column_stay_in_one_split(tmp_path):
    write_noise_corpus(tmp_path, {f"{index}.wav": index for index in range(30)})
    rows = [[f"{index}.wav", f"v{index // 3}", "x"] for index in range(30)]
    write_rows(tmp_path / "log.csv", [["file_name", "video_id", "caption"], *rows])
    splits = prepare_splits(tmp_path)
    assert count_splits_by_key(splits, lambda clip: int(Path(clip.name).stem) // 3) == {1}


def test_numbered_files_with_an_eleven_character_prefix_are_not_one_video(tmp_path):
    write_noise_corpus(tmp_path, {f"dog_barking_{index}.wav": index for index in range(20)})
    splits = prepare_splits(tmp_path)
    assert [len(splits[split].clips) for split in SPLITS] == [16, 2, 2]


def test_wav_and_mp3_of_one_recording_stay_in_one_split(real_data):
    splits = prepare_splits(real_data / "field_cases/one-recording-two-formats")
    assert count_splits_by_key(splits, lambda clip: Path(clip.name).stem) == {1}


def test_renamed_lossy_copy_stays_in_the_split_of_its_original(real_data, tmp_path):
    rows = [["file", "caption"]]
    for index, path in enumerate(sorted((real_data / "esc10/validation").iterdir())[:12]):
        samples, sample_rate = soundfile.read(path, frames=88_200)
        soundfile.write(tmp_path / f"original{index}.wav", samples, sample_rate)
        soundfile.write(tmp_path / f"copy{index}.mp3", samples / 2, sample_rate)
        rows += [[f"original{index}.wav", f"n {index}"], [f"copy{index}.mp3", f"n {index}"]]
    write_rows(tmp_path / "log.csv", rows)
    splits = prepare_splits(tmp_path)
    assert count_splits_by_key(splits, lambda clip: clip.references[0]) == {1}
    assert [len(splits[split].clips) for split in SPLITS] == [20, 2, 2]


def test_additional_corpus_excludes_held_out_videos_under_every_name(real_data):
    case = real_data / "field_cases/held-out-videos"
    splits = prepare_splits(case / "ac", case / "more")
    assert get_names(splits[TRAIN]) == {"abcdefghij0", "abcdefghij1"}


def test_additional_corpus_excludes_its_test_directory(real_data, tmp_path):
    write_noise_corpus(tmp_path, {f"{index}.wav": index for index in range(6)})
    splits = prepare_splits(tmp_path, real_data / "field_cases/directories-as-splits")
    assert len(splits[TRAIN].clips) == 2 + 16


def write_labeled_segments(corpus, segments):
    """List each `(file, start, end, split)`. b.wav is a copy of a.wav, which lasts 0.1 s."""
    write_noise_corpus(corpus, {"a.wav": 0} | {f"{index}.wav": index + 1 for index in range(6)})
    shutil.copy(corpus / "a.wav", corpus / "b.wav")
    rows = [[f"{index}.wav", "", "", SPLITS[index % 3]] for index in range(6)] + segments
    with (corpus / "log.csv").open("w", newline="") as file:
        header = ["file", "start", "end", "split", "caption"]
        csv.writer(file).writerows([header, *([*row, "x"] for row in rows)])


@pytest.mark.parametrize(
    ("test_segment", "expected_name"),
    [
        (["a.wav", 0.04, 0.08], "a.wav@0.04-0.08"),
        (["b.wav", 0.01, 0.02], "b.wav@0.01-0.02"),
        (["b.wav", "", ""], "b.wav"),
        (["a.wav", 0.05, 0.1], None),
    ],
)
def test_find_shared_audio_reports_overlapping_segments(test_segment, expected_name, tmp_path):
    write_labeled_segments(tmp_path, [["a.wav", 0, 0.05, TRAIN], [*test_segment, TEST]])
    clips = {split: prepared.clips for split, prepared in prepare_splits(tmp_path).items()}
    expected = [f"{TRAIN}/a.wav@0-0.05 = {TEST}/{expected_name}"] if expected_name else []
    assert find_shared_audio(clips) == expected


def test_unlabeled_segment_that_overlaps_a_training_segment_is_not_held_out(tmp_path):
    segments = [["a.wav", 0, 0.04, TRAIN], ["a.wav", 0.02, 0.05, ""], ["a.wav", 0.06, 0.1, VALID]]
    write_labeled_segments(tmp_path, segments)
    assert "a.wav@0.02-0.05" in get_names(prepare_splits(tmp_path)[TRAIN])
