"""Pairing of references and predictions in the formats and naming conventions of other tools."""

import json

import pytest

from espnet_plugins.errors import CfsrError
from espnet_plugins.scoring.pairing import read_caption_pairs

REFERENCES = {"a.wav": ["a dog", "it barks"], "b.wav": ["rain", "it pours"]}
PREDICTIONS = {"a.wav": "a pup", "b.wav": ""}
REFERENCE_ROWS = [(name, text) for name, texts in REFERENCES.items() for text in texts]


def write_and_pair(directory, references_file, predictions_file, **options):
    """Write two files and pair them. Each is (file name, text or JSON value)."""
    paths = []
    for file_name, content in (references_file, predictions_file):
        path = directory / file_name
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        paths.append(path)
    return read_caption_pairs(*paths, **options)


@pytest.mark.parametrize("naming", ["id_start", "suffix", "subset"])
def test_read_caption_pairs_matches_audiocaps_names(naming, real_data):
    directory = real_data / "field_cases/audiocaps-names"
    references_path = directory / "y_names/clotho_captions_evaluation.csv"
    predictions_path = directory / f"predictions_{naming}.csv"
    is_subset = naming == "subset"
    if is_subset:
        with pytest.raises(CfsrError, match=r"1 missing: 'evaclip0002'\n.*--skip_missing"):
            read_caption_pairs(references_path, predictions_path)
    pairs = read_caption_pairs(references_path, predictions_path, skip_missing=is_subset)
    assert {name: [text] for name, text in pairs.predictions.items()} == pairs.references
    assert (len(pairs.references), pairs.skipped_count) == ((2, 1) if is_subset else (3, 0))


REFERENCE_FILES = {
    "mapping": ("r.json", REFERENCES),
    "records": (
        "r.json",
        [{"file_path": name, "captions": texts} for name, texts in REFERENCES.items()],
    ),
    "coco": (
        "r.json",
        {
            "annotations": [
                {"id": text, "image_id": name, "caption": text} for name, text in REFERENCE_ROWS
            ]
        },
    ),
    "nested": (
        "r.json",
        {
            "audios": [
                {"audio_id": name, "captions": [{"caption": text} for text in texts]}
                for name, texts in REFERENCES.items()
            ]
        },
    ),
    "json_lines": (
        "r.jsonl",
        "\n".join(json.dumps({"audio": name, "text": text}) for name, text in REFERENCE_ROWS),
    ),
    "csv_with_lists": (
        "r.csv",
        "fname,captions\n" + "".join(f'{name},"{texts}"\n' for name, texts in REFERENCES.items()),
    ),
}


@pytest.mark.parametrize("format_name", REFERENCE_FILES)
def test_read_caption_pairs_accepts_reference_format(format_name, tmp_path):
    pairs = write_and_pair(tmp_path, REFERENCE_FILES[format_name], ("p.json", PREDICTIONS))
    assert pairs.references == REFERENCES


PREDICTION_FILES = {
    "json": (
        "p.json",
        {"predictions": [{"filename": name, "tokens": text} for name, text in PREDICTIONS.items()]},
    ),
    "csv": ("p.csv", "audio,caption,prediction\n/data/b.wav,rain,\nC:\\a.flac,a dog,a pup\n"),
    "kaldi": ("text", "b\na a pup\n"),
}


@pytest.mark.parametrize("format_name", PREDICTION_FILES)
def test_read_caption_pairs_accepts_prediction_format(format_name, tmp_path):
    pairs = write_and_pair(tmp_path, ("r.json", REFERENCES), PREDICTION_FILES[format_name])
    assert list(pairs.predictions.items()) == list(PREDICTIONS.items())


@pytest.mark.parametrize("reference_name", ["-abcdefghij", "Y-abcdefghij.wav"])
@pytest.mark.parametrize(
    "prediction_name", ["-abcdefghij", "Y-abcdefghij.ogg", "-abcdefghij_30.flac"]
)
def test_read_caption_pairs_matches_youtube_id_variants(reference_name, prediction_name, tmp_path):
    references_file = ("r.json", {reference_name: "x"})
    pairs = write_and_pair(tmp_path, references_file, ("p.json", {prediction_name: "y"}))
    assert pairs.predictions == {reference_name: "y"}


def test_read_caption_pairs_matches_segments_by_time(tmp_path):
    references = "file,start,end,caption\nx/a.wav,0,5,one\nx/a.wav,5,1:10,two\n"
    predictions = "file_name,start,end,caption_predicted\na.wav,5.0,70,2\na.wav,0,5.00,1\n"
    pairs = write_and_pair(tmp_path, ("r.csv", references), ("p.csv", predictions))
    assert pairs.predictions == {"x/a.wav@0-5": "1", "x/a.wav@5-70": "2"}


@pytest.mark.parametrize("predictions", ["u1 x\nu3 y", "u1 x\nu2 x\nu3 y", "a.wav x\nb.wav y"])
def test_read_caption_pairs_groups_kaldi_utterances_by_audio_file(predictions, tmp_path):
    (tmp_path / "wav.scp").write_text("u1 a.wav\nu2 a.wav\nu3 b.wav\n")
    references_file = ("text", "u1 one\nu2 two\nu3 three")
    pairs = write_and_pair(tmp_path, references_file, ("decoded.text", predictions))
    assert pairs.references == {"u1": ["one", "two"], "u3": ["three"]}
    assert pairs.predictions == {"u1": "x", "u3": "y"}
    assert read_caption_pairs(tmp_path, tmp_path / "decoded.text") == pairs


def test_read_caption_pairs_ignores_kaldi_directory_for_another_text_file(tmp_path):
    (tmp_path / "wav.scp").write_text("u1 a.wav\nu2 a.wav\n")
    (tmp_path / "text").write_text("u1 one\nu2 two\n")
    pairs = write_and_pair(tmp_path, ("other.text", "u1 four"), ("decoded.text", "u1 x"))
    assert pairs.references == {"u1": ["four"]}


def test_read_caption_pairs_lists_missing_and_extra_clips(tmp_path):
    references_file = ("r.json", {"c": ["x"], "b": ["y"]})
    with pytest.raises(CfsrError, match=r"1 missing: 'c'\s+1 extra: 'a'"):
        write_and_pair(tmp_path, references_file, ("p.json", {"a": "x", "b": "y"}))


@pytest.mark.parametrize(
    ("predictions", "message"),
    [
        (PREDICTIONS | {"c.wav": "x"}, "1 extra: 'c.wav'"),
        ({"a.flac": "x", "a.mp3": "y"}, "'a.wav' matches a.flac and a.mp3"),
        ('{"a.wav": "x", "a.wav": "y"}', "'a.wav' is repeated"),
        (REFERENCES, "expected entries with the keys file_name,caption_predicted"),
    ],
)
def test_read_caption_pairs_with_skip_missing_raises_on_other_errors(
    predictions, message, tmp_path
):
    with pytest.raises(CfsrError, match=message):
        write_and_pair(tmp_path, ("r.json", REFERENCES), ("p.json", predictions), skip_missing=True)
