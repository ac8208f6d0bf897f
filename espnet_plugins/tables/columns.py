"""Identification of the columns of a caption table by their names.

All functions take column names as the table reader normalizes them: in lower case, with
underscores between words.
"""

import logging
import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from pathlib import Path

from espnet_plugins.errors import CfsrError

logger = logging.getLogger(__name__)

YOUTUBE_ID_COLUMNS = ("youtube_id", "ytid")

# Each tuple of names or patterns is in order of priority.
_FILE_NAME_COLUMNS = (
    *("file_name", *YOUTUBE_ID_COLUMNS),
    *("file_path", "filepath", "audio_path", "audio_filepath", "wav_path", "path"),
    *("filename", "audio_file_name", "audio_filename", "audio_file", "file", "fname"),
    *("audio", "wav", "wav_file", "sound_file", "audio_name", "recording", "clip"),
    *("audio_id", "clip_id", "image_id", "name", "id"),
)
_PREDICTION_COLUMNS = (
    *("caption_predicted", "predicted_caption", "prediction", "predictions", "pred", "preds"),
    *("generated_caption", "candidate", "candidates", "hypothesis", "hyp", "tokens"),
)
_SPLIT_COLUMNS = ("split", "data_split", "subset", "partition", "set")
_DIRECTORY_COLUMNS = ("file_path", "filepath", "path", "folder", "subfolder", "directory")
_CAPTION_STEM_PATTERNS = (
    "(?:(?:audio|reference)_)?captions?(?:_reference|_text)?",
    "references?|refs?",
    "descriptions?",
    "texts?",
    "sentences?",
)

# The optional index after a caption column's stem, as in caption_2, caption_(2) or caption_b.
_CAPTION_INDEX_PATTERN = r"(?:[_.#(]*(?P<number>\d{1,9})\)?|[_.](?P<letter>[a-z]))?"
# A stem of one or two words with an optional index in any notation, as in cap_3b or caption_two.
_LOOSELY_INDEXED_NAME = re.compile(
    r"(?P<stem>[a-z]{3,12}(?:_[a-z]{4,12})??)"
    r"(?P<index>[\W_\d]*[a-z]?|_?(?:one|two|three|four|five|i+|iv))"
)
# Columns that describe captions, such as caption_id, and are ignored without a warning.
_CAPTION_METADATA_COLUMN = re.compile(r".*(_ids?|length|count|predicted).*|predicted_.*|num_.*")
# "captoin" and "capton" reach this similarity to "caption"; "location" and "action" do not.
_MIN_MISSPELLING_SIMILARITY = 0.82
_MIN_ABBREVIATION_LENGTH = 3  # characters, as in "cap"

_SPLIT_KEYWORD_PATTERNS = {
    "train": "train(ing)?|^tr",
    "dev": "dev(el|elopment)?|^dt",
    "valid": "val(id|idate|idation)?",
    "eval": "eval(uation)?|^et",
    "test": "test(ing)?",
}
_SPLIT_KEYWORD = re.compile(
    "|".join(
        f"(?<![a-z])(?P<{keyword}>{pattern})(?![a-z])"
        for keyword, pattern in _SPLIT_KEYWORD_PATTERNS.items()
    )
)


def find_file_name_column(columns: Sequence[str]) -> str | None:
    """Return the column that identifies a clip's audio file, or None."""
    return _find_first_present(_FILE_NAME_COLUMNS, columns)


def has_caption_column(columns: Sequence[str]) -> bool:
    """Return whether any column is a caption column, or a likely misspelling of one."""
    return bool(_match_caption_columns(columns)) or any(map(_is_likely_misspelling, columns))


def find_caption_columns(path: Path, columns: Sequence[str]) -> list[str]:
    """Return the reference caption columns, sorted by their indices.

    A warning is logged for any other column whose name contains "caption", unless it is metadata.

    Raises:
        CfsrError: If the header has both `caption` and `caption_1`, or a likely misspelling of a
            caption column. `path` starts the message.
    """
    caption_columns = _match_caption_columns(columns)
    if "caption" in caption_columns and "caption_1" in caption_columns:
        raise CfsrError(f"{path}: the header has both caption and caption_1; keep one layout")
    example_column = caption_columns[0] if caption_columns else "caption"
    for column in columns:
        if column in caption_columns:
            continue
        if _is_likely_misspelling(column, example_column):
            raise CfsrError(
                f"{path}: the column {column} looks like a misspelled caption column; if it "
                "contains captions, rename it to caption or caption_<number>, and otherwise give "
                "it a distinct name"
            )
        if "caption" in column and not _CAPTION_METADATA_COLUMN.fullmatch(column):
            logger.warning("Warning: %s: the column %s is not read as captions", path, column)
    return caption_columns


def find_prediction_column(columns: Sequence[str]) -> str | None:
    """Return the column of predicted captions, or None.

    A single column named `caption`, `captions` or `text` is also accepted. Several caption columns
    are not, since they indicate that a table of references was passed by mistake.
    """
    if prediction_column := _find_first_present(_PREDICTION_COLUMNS, columns):
        return prediction_column
    caption_columns = _match_caption_columns(columns)
    if caption_columns in (["caption"], ["captions"], ["text"]):
        return caption_columns[0]
    return None


def find_split_column(columns: Sequence[str]) -> str | None:
    """Return the column that may contain each clip's split, or None."""
    return _find_first_present(_SPLIT_COLUMNS, columns)


@lru_cache(maxsize=4096)
def find_split_keyword(label: str) -> str:
    """Return the first split keyword in a cell or a path, in its canonical spelling.

    The result is "train", "dev", "valid", "eval" or "test", or "" if `label` has no such keyword.
    """
    match = _SPLIT_KEYWORD.search(label.lower())
    return str(match.lastgroup) if match else ""


def find_directory_column(columns: Sequence[str]) -> str | None:
    """Return the column that contains the directory or the path of each audio file, or None."""
    return _find_first_present(_DIRECTORY_COLUMNS, columns)


def _find_first_present(candidates: Sequence[str], columns: Sequence[str]) -> str | None:
    """Return the first of `candidates` that is in `columns`, or None."""
    return next((candidate for candidate in candidates if candidate in columns), None)


def _match_caption_columns(columns: Sequence[str]) -> list[str]:
    """Return the columns with the highest-priority caption stem, sorted by their indices."""
    for stem_pattern in _CAPTION_STEM_PATTERNS:
        pattern = f"(?:{stem_pattern}){_CAPTION_INDEX_PATTERN}"
        matches = [match for column in columns if (match := re.fullmatch(pattern, column))]
        if matches:
            matches.sort(key=lambda match: (int(match["number"] or 0), match["letter"] or ""))
            return [match[0] for match in matches]
    return []


def _is_likely_misspelling(column: str, example_column: str = "caption") -> bool:
    """Return whether `column` resembles "caption" or, if it has an index, `example_column`."""
    match = _LOOSELY_INDEXED_NAME.fullmatch(column)
    if match is None:
        return False
    stem = match["stem"].removesuffix("s")
    expected_stems = ["caption"]
    if match["index"]:
        if len(stem) >= _MIN_ABBREVIATION_LENGTH and "caption".startswith(stem):
            return True
        expected_stems.append(example_column.rstrip("_.0123456789"))
    return any(
        SequenceMatcher(None, stem, expected_stem).ratio() >= _MIN_MISSPELLING_SIMILARITY
        for expected_stem in expected_stems
    )
