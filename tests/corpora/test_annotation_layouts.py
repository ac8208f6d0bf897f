"""The layouts of other tools' annotation formats, as corpora and as references."""

import json

import numpy as np
import pytest
import soundfile
from support.annotation_formats import (
    FORMAT_WRITERS,
    RAVEN_HEADER,
    build_cut,
    build_recording,
    build_supervision,
    write_json_lines,
)

from espnet_plugins.corpora.layouts import LAYOUTS
from espnet_plugins.corpora.loading import read_corpus
from espnet_plugins.corpora.splits import TEST, TRAIN
from espnet_plugins.errors import CfsrError
from espnet_plugins.scoring.pairing import read_caption_pairs
from espnet_plugins.tables.captions import read_captions, write_predictions

CLIPS = [("a.wav", 'A "bell", café', 0.25, 0.5), ("b.wav", "No", 0.5, 0.75)]
RECORDING = build_recording("audio/a.wav", duration=1.0)
SUPERVISION = build_supervision("s", RECORDING["id"], 0.25, 0.25, text="x")
CUT = build_cut("c", RECORDING, 0.5, 0.5, [SUPERVISION])


def write_files(directory, files):
    """Write text, bytes or JSON by relative path. `None` gives one second of audio."""
    for name, content in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            soundfile.write(path, np.zeros(8000), 8000)
        elif isinstance(content, list):
            write_json_lines(path, content)
        elif isinstance(content, dict):
            path.write_text(json.dumps(content))
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())


def list_clips(corpus, root=None):
    return [
        (clip.path and clip.path.relative_to(root or corpus).as_posix(), clip.span, clip.captions)
        for clip in read_corpus(corpus).clips
    ]


@pytest.mark.parametrize("layout", FORMAT_WRITERS)
def test_layout_is_detected_and_lists_files_spans_and_captions(layout, tmp_path):
    write_corpus, has_segments = FORMAT_WRITERS[layout]
    write_files(tmp_path, {"audio/a.wav": None, "audio/b.wav": None, "README.txt": "Notes"})
    write_corpus(tmp_path, CLIPS)
    assert list_clips(tmp_path) == [
        (f"audio/{name}", (start, end) if has_segments else None, [caption])
        for name, caption, start, end in CLIPS
    ]
    assert type(read_corpus(tmp_path).layout) is LAYOUTS.resolve_class(layout)


@pytest.mark.parametrize(
    ("case", "expected_seconds", "caption_count"),
    [
        ("ids-in-another-list/coco", None, 2),
        ("ids-in-another-list/lhotse_cuts", 0.5, 2),
        ("ids-in-another-list/lhotse_sup", 0.5, 1),
        ("yaml-captions", None, 2),
        ("raven-table", 0.6, 1),
    ],
)
def test_field_case_has_eight_clips(case, expected_seconds, caption_count, real_data):
    clips = read_corpus(real_data / "field_cases" / case).clips
    assert len({(clip.path, clip.span) for clip in clips if clip.path}) == len(clips) == 8
    for clip in clips:
        assert len(clip.captions) == caption_count
        assert (clip.span and round(clip.span[1] - clip.span[0], 6)) == expected_seconds
        assert case != "raven-table" or clip.span == (0.2, 0.8)


def write_permuted_coco(directory):
    """Write a file in which each id is the stem of the other clip's file name."""
    images = [{"id": 1, "file_name": "2.wav"}, {"id": 2, "file_name": "1.wav"}]
    annotations = [{"image_id": 1, "caption": "two"}, {"image_id": 2, "caption": "one"}]
    write_files(directory, {"c.json": {"images": images, "annotations": annotations}})


def test_coco_layout_never_finds_a_file_by_its_id(tmp_path):
    write_permuted_coco(tmp_path)
    write_files(tmp_path, {"1.wav": None})
    assert list_clips(tmp_path) == [(None, None, ["two"]), ("1.wav", None, ["one"])]


@pytest.mark.parametrize(
    "predictions", [{"1": "two", "2": "one"}, {"1.wav": "one", "2.wav": "two"}]
)
def test_coco_references_match_predictions_by_id_or_by_file(predictions, tmp_path):
    write_permuted_coco(tmp_path)
    write_predictions(tmp_path / "p.csv", predictions)
    pairs = read_caption_pairs(tmp_path / "c.json", tmp_path / "p.csv")
    assert pairs.references == {name: [caption] for name, caption in predictions.items()}
    assert pairs.predictions == predictions


def test_coco_layout_keeps_the_id_as_the_name_if_it_is_the_stem(tmp_path):
    document = {
        "audio samples": [{"id": "a", "file_name": "a.wav"}],
        "annotations": [{"audio_id": "a", "caption": "x"}],
    }
    write_files(tmp_path, {"c.json": document, "a.wav": None})
    assert [clip.name for clip in read_corpus(tmp_path).clips] == ["a"]


@pytest.mark.parametrize("name", ["s", "c", "a.wav", "audio/a.wav@0.75-1"])
def test_lhotse_references_match_predictions_by_id_or_by_file(name, tmp_path):
    write_predictions(tmp_path / "p.csv", {name: "y"})
    references_path = write_json_lines(tmp_path / "cuts.jsonl.gz", [CUT])
    pairs = read_caption_pairs(references_path, tmp_path / "p.csv")
    assert list(pairs.references.values()) == [["x"]]


def test_lhotse_layout_reads_a_recipes_manifests_by_split(tmp_path):
    files = {}
    for split in ("train", "test"):
        recording = build_recording(f"download/{split}.wav")
        supervision = SUPERVISION | {"recording_id": recording["id"]}
        files[f"download/{split}.wav"] = None
        files[f"data/x_recordings_{split}.jsonl.gz"] = [recording]
        files[f"data/x_supervisions_{split}.jsonl.gz"] = [supervision]
    write_files(tmp_path, files)
    clips = read_corpus(tmp_path / "data").clips
    assert {clip.split: clip.path.name for clip in clips} == {TRAIN: "train.wav", TEST: "test.wav"}


def test_lhotse_layout_prefers_cuts_and_adds_their_start(tmp_path):
    custom_supervision = SUPERVISION | {"custom": {"captions": ["y", "z"]}}
    cuts = [CUT | {"supervisions": [SUPERVISION, custom_supervision]}]
    files = {"cuts.jsonl": cuts, "supervisions.jsonl": [SUPERVISION], "audio/a.wav": None}
    write_files(tmp_path, files)
    assert list_clips(tmp_path) == [("audio/a.wav", (0.75, 1.0), ["x", "y", "z"])]


def test_macs_layout_gives_the_segments_of_a_location_one_source(tmp_path):
    names = ["park-lyon-3-10-a.wav", "park-lyon-3-11-a.wav", "park-lyon-4-12-a.wav"]
    FORMAT_WRITERS["macs"][0](tmp_path, [(name, "x") for name in names])
    sources = [clip.source for clip in read_corpus(tmp_path).clips]
    assert sources == ["park-lyon-3", "park-lyon-3", "park-lyon-4"]


@pytest.mark.parametrize(
    ("label_template", "audio_template"),
    [
        ("{site}/2.txt", "{site}/2.wav"),
        ("{site}/2.wav.txt", "{site}/2.wav"),
        ("{site}/labels/2_labels.txt", "{site}/audio/2.wav"),
        ("labels/{site}/2.txt", "audio/{site}/2.wav"),
    ],
)
def test_audacity_layout_finds_audio_only_at_its_own_site(label_template, audio_template, tmp_path):
    files = {label_template.format(site=site): f"0,25\t0,5\t{site}\r\n" for site in "ABC"}
    files |= {audio_template.format(site=site): None for site in "BC"}
    write_files(tmp_path, files)
    assert list_clips(tmp_path) == [
        (None if site == "A" else audio_template.format(site=site), (0.25, 0.5), [site])
        for site in "ABC"
    ]


def test_raven_layout_merges_tables_that_are_named_after_their_recording(tmp_path):
    header = f"{RAVEN_HEADER}\tCaption\n1\tWaveform 1\t1\t0.25\t0.5\t"
    files = {f"a.Table.{index}.selections.txt": f"{header}{index}" for index in (1, 2)}
    write_files(tmp_path, files | {"a.wav": None})
    assert list_clips(tmp_path) == [("a.wav", (0.25, 0.5), ["1", "2"])]
    table_path = tmp_path / "a.Table.1.selections.txt"
    assert list_clips(table_path, root=tmp_path) == [("a.wav", (0.25, 0.5), ["1"])]
    assert read_captions(table_path) == {"a@0.25-0.5": ["1"]}


def build_cut_files(**recording_fields):
    return {"cuts.jsonl": [CUT | {"recording": RECORDING | recording_fields}]}


def build_raven_files(columns, *rows):
    lines = [f"{RAVEN_HEADER}\t{columns}", *(f"1\tWaveform 1\t1\t5\t6\t{row}" for row in rows)]
    return {"a.txt": "\n".join(lines)}


def build_coco_files(*file_ids):
    images = [{"id": file_id, "file_name": f"{index}"} for index, file_id in enumerate(file_ids)]
    return {"c.json": {"images": images, "annotations": [{"image_id": 1, "caption": "x"}]}}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (build_coco_files(2), "entry 1: no file with a file_name has the id '1'"),
        (build_coco_files(1, 1), "two files have the id '1'"),
        (build_cut_files(sources=[{"type": "command", "source": "ls"}]), "one source of type file"),
        (build_cut_files(transforms=[{"name": "Speed"}]), r"has the transforms \['Speed'\]"),
        ({"cuts.jsonl": [{"id": "c", "type": "MixedCut"}]}, "a MixedCut has no single file"),
        ({"cuts.jsonl": [CUT, CUT | {"start": None}]}, "entry 2: not a valid entry"),
        ({"m.yaml": "files:\n- {filename: 01, annotations: [sentence: x]}"}, "Expected `str`"),
        (build_raven_files("Begin File\tAnnotation", "a\tx", "b\ty"), "add .* File Offset"),
        (build_raven_files("File Offset (s)\tAnnotation", "1\tx"), "add .* Begin File"),
        (build_raven_files("Begin File\tEnd File\tAnnotation", "a\tb\tx"), "ends in another file"),
        (build_raven_files("Species", "x"), "expected an annotation column"),
        ({"a.txt": "1\t1\tx"}, r"line 1: the end \(1 s\) must be after"),
        ({"a.txt": "1\t2\tx\n3\t4\t\n"}, "line 2: expected a start, an end and a caption"),
        ({"a.txt": "1\t2\tx", "b.txt": "1\t2\tx".encode("utf-16"), "b.wav": None}, "not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_corpus_with_invalid_annotations_names_the_cause(files, message, tmp_path):
    write_files(tmp_path, files)
    with pytest.raises(CfsrError, match=message):
        read_corpus(tmp_path)


def test_read_captions_rejects_gzip_that_is_truncated_or_too_large(tmp_path, monkeypatch):
    path = write_json_lines(tmp_path / "cuts.jsonl.gz", [CUT] * 100)
    monkeypatch.setattr("espnet_plugins.tables.text_file.MAX_TABLE_BYTES", 2000)
    with pytest.raises(CfsrError, match="larger than the limit"):
        read_captions(path)
    path.write_bytes(path.read_bytes()[:50])
    with pytest.raises(CfsrError, match="cannot be read as a gzip file"):
        read_captions(path)


def test_raven_layout_takes_splits_from_table_names(tmp_path):
    files = {"a.wav": None, "b.wav": None}
    for split, name in {"train": "a.wav", "test": "b.wav"}.items():
        files[f"{split}.txt"] = f"{RAVEN_HEADER}\tBegin File\tNotes\n1\tW\t1\t0\t0.5\t{name}\tx"
    write_files(tmp_path, files)
    clips = read_corpus(tmp_path).clips
    assert {clip.split: clip.path.name for clip in clips} == {TRAIN: "a.wav", TEST: "b.wav"}


@pytest.mark.parametrize(
    "files",
    [
        {"supervisions.jsonl": [SUPERVISION | {"recording_id": "a", "text": '"x"', "note": 1}]},
        {"a.txt": '"2.5E-01"\t"0.5"\t"""x"""\n'},
        {
            "a.txt": f'{RAVEN_HEADER}\tNotes\n1\tWaveform 1\t1\t0.25\t0.5\t"""x"""\n'
            '1\tSpectrogram 1\t1\t0.25\t0.5\t" ""x"" "\n'
        },
    ],
    ids=["extra key", "quoted by a spreadsheet", "spaces in one view"],
)
def test_edited_annotation_file_gives_the_original_clip(files, tmp_path):
    write_files(tmp_path, files | {"a.wav": None})
    assert list_clips(tmp_path) == [("a.wav", (0.25, 0.5), ['"x"'])]


def test_read_captions_names_the_invalid_first_line_of_a_label_file(tmp_path):
    write_files(tmp_path, {"a.txt": "n/a\t2\tx\n3\t4\ty\n"})
    with pytest.raises(CfsrError, match="line 1, start: 'n/a' is not a timestamp"):
        read_captions(tmp_path / "a.txt")
