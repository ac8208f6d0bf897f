"""Split assignment, missing clips and additional corpora."""

import hashlib
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.corpora import prepare_splits, write_noise_corpus, write_rows

from espnet_plugins.corpora.layout import ListedClip
from espnet_plugins.corpora.loading import load_split
from espnet_plugins.corpora.preparation import CorpusPreparer
from espnet_plugins.corpora.split_assignment import assign_splits
from espnet_plugins.corpora.splits import SPLITS, TEST, TRAIN, VALID
from espnet_plugins.errors import CfsrError


def get_clip_names(splits):
    return {split: {clip.name for clip in prepared.clips} for split, prepared in splits.items()}


def build_distinct_seeds(clip_count):
    return {f"{index}.wav": index for index in range(clip_count)}


@given(
    key_pairs=st.lists(st.tuples(st.integers(0, 40), st.integers(41, 99)), min_size=1, max_size=40),
    random=st.randoms(),
)
def test_assign_splits_keeps_groups_together_in_any_row_order(key_pairs, random):
    group_keys = {str(index): keys for index, keys in enumerate(key_pairs)}
    clips = [ListedClip(name, Path(f"{name}.wav"), []) for name in group_keys]

    def get_splits_by_name():
        splits = assign_splits(clips, [group_keys[clip.name] for clip in clips])
        return {clip.name: split for clip, split in zip(clips, splits, strict=True)}

    splits_by_name = get_splits_by_name()
    for key in range(100):
        assert len({splits_by_name[name] for name, keys in group_keys.items() if key in keys}) <= 1
    random.shuffle(clips)
    assert get_splits_by_name() == splits_by_name


def test_legacy_splits_of_clotho_layout_use_name_hashes_even_if_audio_is_identical(tmp_path):
    """Stored experiments depend on these ids, this selection and these dependency keys."""

    def compute_hash(value):
        return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]

    names = [f"{index}.wav" for index in range(40)]
    for split, split_names in ((TRAIN, names), (TEST, names[:2])):
        write_noise_corpus(tmp_path / split, dict.fromkeys(split_names, 0))
        (tmp_path / split / "log.csv").rename(tmp_path / f"clotho_captions_{split}.csv")
    expected_names = sorted(names, key=lambda name: compute_hash(["validation", name]))[:4]
    expected_ids = {f"dev_{name.replace('.', '_')}_{compute_hash(name)}" for name in expected_names}
    preparer = CorpusPreparer([tmp_path], layout=None, skip_missing=False, use_legacy_splits=True)
    splits = preparer.prepare_splits(tmp_path / "cache.json", thread_count=1)
    assert {clip.id for clip in splits[VALID].clips} == expected_ids

    dependencies = preparer.get_dependencies()
    assert list(dependencies) == ["captions", "audio files", "clips"]
    assert dependencies["clips"] == {TRAIN: 36, VALID: 4, TEST: 2, "bad": 0}


def test_identical_audio_stays_in_one_split_and_load_split_agrees(tmp_path):
    seeds = {f"{index}.wav": index // 2 for index in range(40)}
    corpus = write_noise_corpus(tmp_path / "corpus", seeds)
    names = get_clip_names(prepare_splits(corpus))
    assert [len(names[split]) for split in SPLITS] == [32, 4, 4]
    seeds_by_split = [{seeds[name] for name in names[split]} for split in SPLITS]
    assert [len(split_seeds) for split_seeds in seeds_by_split] == [16, 2, 2]
    assert {clip.name for clip in load_split(corpus, TEST).clips} == names[TEST]
    assert len(load_split(corpus).clips) == 40


def write_segment_table(corpus, segment_counts):
    """List consecutive 10 ms segments of each file."""
    rows = [["file", "caption", "start", "end"]]
    for name, segment_count in segment_counts.items():
        rows += [[name, "x", index / 100, (index + 1) / 100] for index in range(segment_count)]
    write_rows(corpus / "log.csv", rows)


def test_segments_of_a_file_stay_together_and_the_longest_file_stays_in_training(tmp_path):
    seeds = build_distinct_seeds(5)
    corpus = write_noise_corpus(tmp_path / "corpus", seeds)
    write_segment_table(corpus, dict.fromkeys(seeds, 2) | {"0.wav": 9})
    splits = prepare_splits(corpus)
    file_names = {split: {Path(clip.path).name for clip in splits[split].clips} for split in SPLITS}
    assert [len(file_names[split]) for split in SPLITS] == [3, 1, 1]
    assert "0.wav" in file_names[TRAIN]


def test_prepare_splits_raises_if_all_segments_are_of_one_file(tmp_path):
    corpus = write_noise_corpus(tmp_path / "corpus", build_distinct_seeds(1))
    write_segment_table(corpus, {"0.wav": 9})
    with pytest.raises(CfsrError, match="segments of a file, unless a split column"):
        prepare_splits(corpus)


def test_split_column_is_respected_and_unlabeled_clips_fill_the_missing_split(tmp_path):
    labels = {f"{index}.wav": "test" if index < 2 else "train" for index in range(12)}
    seeds = build_distinct_seeds(16) | {"copy.wav": 0}
    names = get_clip_names(prepare_splits(write_noise_corpus(tmp_path / "corpus", seeds, labels)))
    assert names[TEST] == {"0.wav", "1.wav", "copy.wav"}
    assert len(names[VALID]) == 2
    assert names[VALID].isdisjoint(labels)


def test_missing_clip_is_counted_in_its_split_and_its_split_keeps_the_other_clips(tmp_path):
    corpus = write_noise_corpus(tmp_path / "corpus", build_distinct_seeds(20))
    original_test_names = get_clip_names(prepare_splits(corpus))[TEST]
    missing_name = min(original_test_names)
    (corpus / missing_name).unlink()
    with pytest.raises(CfsrError, match=rf"(?s)'{missing_name}' has no audio.*--skip_missing"):
        prepare_splits(corpus)

    splits = prepare_splits(corpus, skip_missing=True)
    assert [splits[split].skipped_names for split in SPLITS] == [[], [], [missing_name]]
    test_names = get_clip_names(splits)[TEST]
    assert len(test_names) == 2
    assert original_test_names - {missing_name} < test_names


def test_additional_corpus_adds_its_training_clips_except_held_out_ones(tmp_path):
    labels = {
        "0.wav": "val",
        "1.wav": "val",
        "2.wav": "test",
        "Yabcdefghijk.wav": "test",
        "4.wav": "train",
        "5.wav": "train",
    }
    seeds = {name: seed for seed, name in enumerate(labels)}
    primary = write_noise_corpus(tmp_path / "a", seeds, labels)
    # Only 4.wav is usable: the others are a held-out clip's audio, its video, and a test clip.
    additional_seeds = {"4.wav": 14, "copy.wav": 0, "Yabcdefghijk.flac": 15, "2.wav": 16}
    additional_labels = dict.fromkeys(additional_seeds, "train") | {"2.wav": "test"}
    additional = write_noise_corpus(tmp_path / "b", additional_seeds, additional_labels)

    expected = get_clip_names(prepare_splits(primary)) | {TRAIN: {"4.wav", "5.wav", "2:b/4.wav"}}
    assert get_clip_names(prepare_splits(primary, additional)) == expected
