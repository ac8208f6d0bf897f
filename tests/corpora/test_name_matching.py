"""Matching of a table's file names to the files of a corpus."""

import unicodedata
from pathlib import Path
from unittest.mock import Mock

import pytest
import soundfile
from support.corpora import write_rows

from espnet_plugins.corpora import name_matching
from espnet_plugins.corpora.loading import read_corpus
from espnet_plugins.errors import CfsrError
from espnet_plugins.tables.captions import TableEntry


def create_files(directory, names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def write_table(corpus, columns, rows):
    """Write `rows` under `columns`, with a caption column added."""
    write_rows(corpus / "log.csv", [[*columns, "caption"], *([*row, "x"] for row in rows)])


def list_matched_paths(corpus):
    """Return each clip's path relative to `corpus`, or `None` for a missing clip."""
    clips = read_corpus(corpus).clips
    return [str(clip.path.relative_to(corpus)) if clip.path else None for clip in clips]


def test_missing_clip_does_not_match_the_file_of_another_clip(tmp_path):
    create_files(tmp_path, ["b/1.wav", "c/Keys.wav", "Yak.wav", "recording01_2.wav"])
    names = ["a/1.wav", "keys.wav", "Keys.wav", "ak.wav", "recording01.wav", "x" * 300]
    write_table(tmp_path, ["file"], [[name] for name in names])
    assert list_matched_paths(tmp_path) == [None, None, "c/Keys.wav", None, None, None]


def test_name_in_several_splits_matches_the_file_of_its_own_split(tmp_path):
    create_files(tmp_path, ["test/1.wav", "train/1.wav"])
    write_table(tmp_path, ["file", "split"], [["1.wav", "train"], ["1.wav", "test"]])
    assert list_matched_paths(tmp_path) == ["train/1.wav", "test/1.wav"]
    (tmp_path / "test/1.wav").unlink()
    assert list_matched_paths(tmp_path) == ["train/1.wav", None]


def test_name_in_another_unicode_form_matches_through_a_linked_directory(tmp_path):
    decomposed_name = unicodedata.normalize("NFD", "été.wav")
    create_files(tmp_path / "disk", [decomposed_name])
    corpus = tmp_path / "corpus"
    write_table(corpus, ["file"], [["été.wav"]])
    (corpus / "link").symlink_to(tmp_path / "disk")
    (corpus / "loop").symlink_to(corpus)
    assert list_matched_paths(corpus) == [f"link/{decomposed_name}"]


def test_video_with_several_start_times_matches_one_file_for_each(tmp_path):
    create_files(tmp_path, ["v_0.wav", "Yv_30.wav", "v.wav"])
    write_table(tmp_path, ["youtube_id", "start_time"], [["v", 0], ["v", 30], ["v", 60]])
    assert list_matched_paths(tmp_path) == ["v_0.wav", "Yv_30.wav", None]


def test_directory_column_prevents_a_match_in_another_directory(real_data):
    paths = list_matched_paths(real_data / "field_cases/directory-column")
    assert paths == ["siteA/0001.wav", None, "siteB/0003.wav"]


@pytest.mark.parametrize(
    ("column", "template"), [("Folder", "{}"), ("dir", r"D:\work\{}"), ("path", "{}/{}")]
)
def test_directory_column_selects_among_files_of_one_name(column, template, tmp_path):
    create_files(tmp_path, ["audio/a/1.wav", "audio/b/1.wav", "audio/b/2.wav"])
    rows = [[name, template.format("a", name)] for name in ("1.wav", "2.wav")]
    write_table(tmp_path, ["file_name", column], rows)
    assert list_matched_paths(tmp_path) == ["audio/a/1.wav", None]


def test_directory_column_is_ignored_if_it_names_no_directory(tmp_path):
    create_files(tmp_path, ["audio/1.wav"])
    write_table(tmp_path, ["file", "folder"], [["1.wav", "Box 7"]])
    assert list_matched_paths(tmp_path) == ["audio/1.wav"]


def test_missing_file_of_an_existing_directory_is_not_taken_from_its_parent(tmp_path):
    create_files(tmp_path, ["a/1.wav", "2.wav"])
    write_table(tmp_path, ["file"], [["a/1.wav"], ["a/2.wav"]])
    assert list_matched_paths(tmp_path) == ["a/1.wav", None]


def test_id_matches_audio_instead_of_a_sidecar_file(real_data):
    assert list_matched_paths(real_data / "field_cases/sidecar-file") == ["a.flac", "b.wav"]


def test_id_matches_a_file_without_an_extension_only_if_it_is_audio(tmp_path):
    create_files(tmp_path, ["audio/a", "audio/a.wav", "audio/b"])
    soundfile.write(tmp_path / "audio/c", [0.5] * 99, 8000, format="WAV")
    write_table(tmp_path, ["id"], [["a"], ["b"], ["c"]])
    assert list_matched_paths(tmp_path) == ["audio/a.wav", None, "audio/c"]


def test_name_matches_a_file_with_a_duration_before_its_extension(real_data):
    clips = read_corpus(real_data / "field_cases/double-suffix").clips
    assert len(clips) == 8
    assert [clip.path.name for clip in clips] == [
        f"{Path(clip.name).stem}.2min.mp3" for clip in clips
    ]


@pytest.mark.parametrize(
    ("file_names", "expected"),
    [
        (["a.low.mp3", "b.low.mp3"], ["a.low.mp3", "b.low.mp3"]),
        (["a.mp3", "b.2min.mp3"], ["a.mp3", "b.2min.mp3"]),
        (["a.mp3", "b.vocals.mp3"], ["a.mp3", None]),
        (["a.drums.mp3", "a.vocals.mp3"], [None, None]),
    ],
)
def test_name_matches_a_second_extension_only_if_it_is_unambiguous(file_names, expected, tmp_path):
    create_files(tmp_path, file_names)
    write_table(tmp_path, ["file"], [["a.mp3"], ["b.mp3"]])
    assert list_matched_paths(tmp_path) == expected


@pytest.mark.parametrize("is_name_repeated", [True, False])
def test_match_names_rejects_ambiguous_names_with_linearly_many_comparisons(
    is_name_repeated, monkeypatch
):
    compare_names = Mock(wraps=name_matching._compare_names)
    monkeypatch.setattr(name_matching, "_compare_names", compare_names)
    name_count = 128
    names = ["a.wav" + ("" if is_name_repeated else " " * index) for index in range(name_count)]
    queries = [(name, TableEntry("log.csv", name, name)) for name in names]
    with pytest.raises(CfsrError, match="ambiguous"):
        name_matching.match_names(queries, [f"{index}/a.wav" for index in range(name_count)])
    assert compare_names.call_count <= 20 * name_count
