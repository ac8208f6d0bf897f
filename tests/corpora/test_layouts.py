"""The built-in layouts, which must all give the same clips for the same data."""

import json
import shutil
from collections import defaultdict
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
import soundfile
from support.corpora import prepare_splits, write_rows

from espnet_plugins.corpora.data_directory import write_data_directory
from espnet_plugins.corpora.loading import load_split, read_corpus
from espnet_plugins.corpora.splits import SPLITS, TEST, TRAIN, VALID
from espnet_plugins.errors import CfsrError


class ExampleClip(NamedTuple):
    split: str
    name: str  # has 11 characters, so it is also a valid YouTube id
    captions: list[str]


SAMPLE_RATE_HZ = 8000
SPLIT_LABELS = {TRAIN: "train", VALID: "val", TEST: "test"}
CLIPS = [
    ExampleClip(
        split,
        f"{split[:3]}-clip_{index:02}",
        [f"A {split} sound, number {index}.", f"Café {index}"],
    )
    for split, clip_count in {TRAIN: 4, VALID: 2, TEST: 3}.items()
    for index in range(clip_count)
]


def generate_samples(name):
    """Return 0.1 s of noise that is determined by `name`."""
    return np.random.default_rng(list(name.encode())).integers(-9999, 9999, 800, np.int16)


def write_audio(path, name):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, generate_samples(name), SAMPLE_RATE_HZ)


def write_concatenated_audio(path):
    samples = np.concatenate([generate_samples(clip.name) for clip in CLIPS])
    soundfile.write(path, samples, SAMPLE_RATE_HZ)


def write_clotho(directory, table_suffix=".csv"):
    for split in SPLITS:
        rows = [["file_name", "Caption1", "Caption2"]]
        rows += [[f"{clip.name}.wav", *clip.captions] for clip in CLIPS if clip.split == split]
        write_rows(directory / f"clotho_captions_{split}{table_suffix}", rows)
    for clip in CLIPS:
        write_audio(directory / clip.split / f"{clip.name}.wav", clip.name)


def write_sheet(directory, table_name="log.csv", name_template="{name}.wav"):
    """Write one table with a title row, beside an unrelated table and a lock file."""
    rows = [["Field recordings, spring"], [], ["File", "Location", "Caption", "Set"]]
    for split, name, captions in CLIPS:
        site = name[-1]
        write_audio(directory / "sounds" / site / f"{name}.wav", name)
        file_name = name_template.format(name=name, upper=name.upper(), site=site, root=directory)
        rows += [[file_name, "Oslo", caption, SPLIT_LABELS[split].title()] for caption in captions]
    write_rows(directory / table_name, rows, delimiter=";")
    (directory / "gear.csv").write_bytes("mic;price\nRøde;9\n".encode("cp1252"))
    (directory / "~$log.xlsx").write_text("a lock")


def write_segment_sheet(directory):
    rows = [["audio", "start (s)", "end (s)", "split", "caption_a", "caption_b"]]
    for index, clip in enumerate(CLIPS):
        rows.append(["long.wav", f"0,{index}", f"0:00.{index + 1}", clip.split, *clip.captions])
    write_rows(directory / "log.csv", rows, delimiter=";")
    write_concatenated_audio(directory / "long.wav")


def write_audiocaps(directory, path_template="{label}/Y{name}.wav", tables_subdirectory="."):
    tables_directory = directory / tables_subdirectory
    for split, label in SPLIT_LABELS.items():
        rows = [["audiocap_id", "youtube_id", "start_time", "caption"]]
        for index, clip in enumerate(CLIPS):
            if clip.split != split:
                continue
            for caption_id, caption in enumerate(clip.captions, start=2 * index):
                rows.append([caption_id, clip.name, 30, caption])
            path = path_template.format(label=label, name=clip.name, caption_id=2 * index + 1)
            write_audio(directory / path, clip.name)
        write_rows(tables_directory / f"{label}.csv", rows)
    shutil.copy(tables_directory / "train.csv", tables_directory / "train_v2.csv")


def write_wavcaps(directory):
    """Write JSON tables as the WavCaps code does for other corpora."""
    (directory / "json_files").mkdir(parents=True)
    for split, label in SPLIT_LABELS.items():
        records = [
            {
                "audio": f"/elsewhere/waveforms/{clip.name}.wav",
                "caption_1": clip.captions[0],
                "caption_2": clip.captions[1],
            }
            for clip in CLIPS
            if clip.split == split
        ]
        (directory / f"json_files/{label}.json").write_text(json.dumps({"data": records}))
    for clip in CLIPS:
        write_audio(directory / f"waveforms/{clip.name}.flac", clip.name)


def write_kaldi(directory, has_segments=False):
    directory_names = {TRAIN: "train", VALID: "dev", TEST: "eval1"}
    tables = defaultdict(dict)
    for index, clip in enumerate(CLIPS):
        write_audio(directory.parent / f"downloads/my {clip.name}.wav", clip.name)
        split_directory = directory / directory_names[clip.split]
        for caption_index, caption in enumerate(clip.captions):
            utterance_id = f"{clip.name}_{caption_index}"
            tables[split_directory / "text"][utterance_id] = caption
            if has_segments:
                end = -1 if clip is CLIPS[-1] else (index + 1) / 10
                tables[split_directory / "segments"][utterance_id] = f"all 0.{index} {end}"
                tables[split_directory / "wav.scp"]["all"] = directory / "long.wav"
            else:
                tables[split_directory / "wav.scp"][utterance_id] = f"downloads/my {clip.name}.wav"
    for path, entries in tables.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"{key} {value}\n" for key, value in entries.items()), "utf-8")
    write_concatenated_audio(directory / "long.wav")
    shutil.copytree(directory / "train", directory / "train_sp")


CORPUS_WRITERS = {
    "clotho_xlsx": partial(write_clotho, table_suffix=".xlsx"),
    "sheet_csv": write_sheet,
    "sheet_xlsx": partial(write_sheet, table_name="log.xlsx"),
    "sheet_in_subdirectory": partial(
        write_sheet, table_name="notes/log.csv", name_template="../sounds/{site}/{name}.wav"
    ),
    "sheet_windows_paths": partial(write_sheet, name_template=r"D:\work\sounds\{site}\{name}.wav"),
    "sheet_absolute_paths": partial(write_sheet, name_template="{root}/sounds/{site}/{name}.wav"),
    "sheet_inexact_names": partial(write_sheet, name_template="{upper} "),
    "sheet_segments": write_segment_sheet,
    "audiocaps": write_audiocaps,
    "audiocaps_flat": partial(write_audiocaps, path_template="audio/{name}_30.000_40.000.wav"),
    "audiocaps_caption_ids": partial(write_audiocaps, path_template="{label}/{caption_id}.wav"),
    "audiocaps_aac_datasets": partial(
        write_audiocaps,
        path_template="audio_32000Hz/{label}/{name}_30.flac",
        tables_subdirectory="csv_files_v1",
    ),
    "wavcaps": write_wavcaps,
    "kaldi": write_kaldi,
    "kaldi_segments": partial(write_kaldi, has_segments=True),
}


def read_hashes_and_references(corpus):
    return {
        split: [(clip.content, clip.references) for clip in prepared.clips]
        for split, prepared in prepare_splits(corpus).items()
    }


@pytest.mark.parametrize("variant", CORPUS_WRITERS)
def test_layout_gives_the_same_clips_as_clotho_layout(variant, tmp_path):
    write_clotho(tmp_path / "reference")
    expected = read_hashes_and_references(tmp_path / "reference")
    expected_captions = [captions for split in SPLITS for _, captions in expected[split]]
    assert expected_captions == [clip.captions for clip in CLIPS]
    CORPUS_WRITERS[variant](tmp_path / "corpus")
    assert read_hashes_and_references(tmp_path / "corpus") == expected


def test_data_directories_with_segments_can_be_read_as_a_kaldi_corpus(tmp_path):
    write_segment_sheet(tmp_path / "corpus")
    splits = prepare_splits(tmp_path / "corpus")
    for split, prepared in splits.items():
        write_data_directory(tmp_path / "data" / split, prepared.clips)
    reloaded = read_hashes_and_references(tmp_path / "data")
    for split, prepared in splits.items():
        expected = sorted((clip.content, clip.captions) for clip in prepared.clips)
        assert sorted(reloaded[split]) == expected


def test_wavcaps_layout_names_clips_by_source_and_id(tmp_path):
    for source in ("FreeSound", "SoundBible"):
        record = {"id": "7", "file_name": "Title.wav", "audio": "wav_path", "caption": source}
        table_path = tmp_path / f"json_files/{source}/x_final.json"
        table_path.parent.mkdir(parents=True)
        table_path.write_text(json.dumps({"num_captions_per_audio": 1, "data": [record]}))
        write_audio(tmp_path / f"Zip_files/{source}/mnt/{source}_flac/7.flac", source)
    directories = {clip.name: clip.path.parent.name for clip in read_corpus(tmp_path).clips}
    assert directories == {"FreeSound/7": "FreeSound_flac", "SoundBible/7": "SoundBible_flac"}
    (clip,) = read_corpus(tmp_path / "json_files/SoundBible/x_final.json").clips
    assert clip.path.parent.name == "SoundBible_flac"


TABLE = "file,caption\na.wav,x\n"
KALDI_FILES = {"wav.scp": "a a.wav", "text": "a x"}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.wav": ""}, "found no CSV, XLSX or JSON table"),
        ({"a.csv": "file,caption\né,x".encode("cp1252")}, "a.csv, line 2: not UTF-8"),
        ({"a.json": "[{"}, "a.json: not valid JSON"),
        ({"a.csv": TABLE, "b.csv": TABLE}, "found several caption tables"),
        ({"train.csv": TABLE, "test.csv": b"\xff"}, "test.csv, line 1: not UTF-8"),
        ({"a.csv": TABLE, "x/a.wav": "", "y/a.wav": ""}, "'a.wav' matches x/a.wav and y/a.wav"),
        ({"a.csv": "file,caption\nx/a,x\ny/a,y", "a.wav": ""}, "a.wav matches 'x/a' and 'y/a'"),
        ({"a.csv": "file,start,caption\na,0,x\na,5,y", "a": ""}, "line 2: 'a' has several start"),
        ({"a.csv": "file,split,caption\na,tets,x"}, "line 2: split must be .*, got 'tets'"),
        ({"a.csv": "file,split,caption\na,test,x\na,,y"}, "both with and without a split"),
        ({"a.csv": "file,set,caption\na,train,x\nb,dev,x\nc,val,x"}, "both 'dev' and 'val'"),
        ({"clotho_captions_development.csv": TABLE, "evaluation/a": ""}, "evaluation.csv: no such"),
        (KALDI_FILES | {"wav.scp": "a touch ran |"}, "wav.scp: 'a' is a command"),
        (KALDI_FILES | {"wav.scp": "a all.ark:12"}, "wav.scp: 'a' is in an archive"),
        (KALDI_FILES | {"segments": "a b 0 1"}, "segments: 'a' is a segment of 'b'"),
        (KALDI_FILES | {"segments": "a a 2 1"}, "segments: 'a' ends at 1 s"),
        ({"test_a/wav.scp": "", "test_b/wav.scp": ""}, "one Kaldi directory each"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_corpus_raises_on_invalid_or_ambiguous_corpus(files, message, tmp_path):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(CfsrError, match=message):
        read_corpus(tmp_path)


@pytest.mark.parametrize(
    ("case", "missing_count"), [("id_start", 0), ("y_names", 0), ("one_gone", 1)]
)
def test_audiocaps_layout_matches_real_downloader_names(case, missing_count, real_data):
    corpus = real_data / "field_cases/audiocaps-names" / case
    if missing_count:
        with pytest.raises(CfsrError, match=r"1 clip\(s\) have no audio; pass --skip_missing"):
            prepare_splits(corpus)
    splits = prepare_splits(corpus, skip_missing=missing_count > 0)
    clips = [clip for prepared in splits.values() for clip in prepared.clips]
    assert len(clips) == 9 - missing_count
    assert all(clip.name in clip.path for clip in clips)


@pytest.mark.parametrize(
    ("name", "split"),
    [("clotho_validation.csv", None), ("clotho_validation", None), ("clotho_validation", "val")],
)
def test_load_split_returns_all_clips_of_a_table_beside_its_directory(name, split, real_data):
    audio_directory = real_data / "real_clips/clotho_validation"
    clips = load_split(audio_directory.parent / name, split).clips
    assert sorted(clip.path for clip in clips) == sorted(audio_directory.iterdir())


@pytest.mark.parametrize("split", [None, "evaluation", "test"])
@pytest.mark.parametrize("write_corpus", [write_clotho, write_audiocaps])
def test_load_split_accepts_a_corpus_with_only_an_evaluation_split(write_corpus, split, tmp_path):
    write_corpus(tmp_path)
    for path in tmp_path.iterdir():
        if path.stem.endswith(("test", "evaluation")):
            continue
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    max(tmp_path.glob("*/*.wav")).unlink()
    with pytest.raises(CfsrError, match="--skip_missing"):
        load_split(tmp_path, split)
    loaded = load_split(tmp_path, split, skip_missing=True)
    assert [clip.captions for clip in loaded.clips] == [clip.captions for clip in CLIPS[-3:-1]]
    assert len(loaded.skipped_names) == 1


def test_load_split_of_one_clotho_table_uses_the_audio_of_its_own_split(tmp_path):
    write_clotho(tmp_path)
    shutil.copytree(tmp_path / TEST, tmp_path / TRAIN, dirs_exist_ok=True)
    clips = load_split(tmp_path / "clotho_captions_evaluation.csv").clips
    assert [clip.path for clip in clips] == sorted((tmp_path / TEST).iterdir())
