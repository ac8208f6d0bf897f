"""METEOR 1.5. The original jar aligns the captions, and its counts are combined here."""

import gzip
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import batched
from pathlib import Path

import numpy as np

from espnet_plugins.metrics.java.jvm import (
    FAST_STARTUP_OPTION,
    JAVA_INSTALL_COMMAND,
    JavaSession,
    get_coco_file,
    has_java,
    join_lines,
    split_output_lines,
    start_java,
)
from espnet_plugins.metrics.metric import Captions, Metric
from espnet_plugins.metrics.reference_cache import get_reference_cache_path
from espnet_plugins.utils.filesystem import atomic_path
from espnet_plugins.utils.limits import MAX_CAPTION_CHARACTERS

_TOOL_NAME = "METEOR"
_JAR_FILE = "meteor/meteor-1.5.jar"
_JAR_OPTIONS = ("-", "-", "-stdio", "-l", "en", "-norm")
_PARAPHRASE_FILE = "meteor/data/paraphrase-en.gz"
_MAX_PARAPHRASE_WORDS = 7
_READ_BUFFER_BYTES = 2**20
_FIELD_SEPARATOR = " ||| "

# METEOR 1.5's parameters for the English ranking task.
_ALPHA = 0.85  # weight of precision against recall
_BETA = 0.2  # exponent of the fragmentation penalty
_GAMMA = 0.6  # maximum fragmentation penalty
_DELTA = 0.75  # weight of content words against function words
_MATCHER_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])  # exact, stem, synonym, paraphrase

# The jar prints 23 counts per clip. Each pair of columns is (prediction, reference).
_WORD_COLUMNS = slice(0, 2)
_FUNCTION_WORD_COLUMNS = slice(2, 4)
_MATCHER_COLUMNS = slice(4, 20)  # per matcher: a pair for content words, a pair for function words
_CHUNK_COLUMN = 20
_MATCHED_WORD_COLUMNS = slice(21, 23)


class Meteor(Metric):
    """An F-measure of aligned words, stems, synonyms and paraphrases, less a word order penalty."""

    label = "METEOR"
    is_english_only = True

    def obstacle(self) -> str | None:
        """Report a missing Java runtime."""
        return None if has_java() else f"needs Java: run {JAVA_INSTALL_COMMAND}"

    @contextmanager
    def start(self, captions: Captions) -> Iterator[Callable[[], list[list[float]]]]:
        """Start the jar, and yield a function that waits for each clip's 23 counts."""
        references = [list(map(_escape_separator, clip)) for clip in captions.references]
        # Aligning a very long prediction exhausts the heap. It is truncated, and its word counts
        # are scaled back up, so that the words beyond the limit count as unmatched.
        requests = []
        length_scales = []
        for prediction, clip_references in zip(captions.predictions, references, strict=True):
            truncated = _escape_separator(prediction[:MAX_CAPTION_CHARACTERS])
            requests.append(_FIELD_SEPARATOR.join(["SCORE", *clip_references, truncated]))
            length_scales.append(max(1, len(prediction) / MAX_CAPTION_CHARACTERS))
        if (session := self._training_session) is not None:
            yield lambda: _parse_counts(
                "".join(map(session.exchange_line, requests)), length_scales
            )
            return
        arguments = [FAST_STARTUP_OPTION, *_build_jar_arguments(captions.references)]
        with start_java(_TOOL_NAME, arguments, join_lines(requests)) as wait_for_output:
            yield lambda: _parse_counts(wait_for_output(), length_scales)

    @cached_property
    def _training_session(self) -> JavaSession | None:
        """One JVM for all batches, if the metric is a reward."""
        if self.training_references is None:
            return None
        return JavaSession(_TOOL_NAME, _build_jar_arguments(self.training_references))

    def from_totals(self, totals: np.ndarray, clips: np.ndarray) -> np.ndarray:
        """Compute METEOR, (samples,), from summed counts, (samples, 23)."""
        function_words = totals[:, _FUNCTION_WORD_COLUMNS]
        content_words = totals[:, _WORD_COLUMNS] - function_words
        weighted_lengths = _DELTA * content_words + (1 - _DELTA) * function_words
        # (samples, matcher, content or function word, prediction or reference)
        matches = totals[:, _MATCHER_COLUMNS].reshape(-1, 4, 2, 2)
        word_weights = [_DELTA, 1 - _DELTA]
        weighted_matches = np.einsum("rmks,m,k->rs", matches, _MATCHER_WEIGHTS, word_weights)
        with np.errstate(invalid="ignore"):  # a sample without matches gives 0 / 0, and scores 0
            precision, recall = (weighted_matches / weighted_lengths).T
            f_mean = precision * recall / (_ALPHA * precision + (1 - _ALPHA) * recall)
            fragmentation = totals[:, _CHUNK_COLUMN] / totals[:, _MATCHED_WORD_COLUMNS].mean(axis=1)
        return np.nan_to_num(f_mean * (1 - _GAMMA * fragmentation**_BETA))


def _build_jar_arguments(references: Sequence[Sequence[str]]) -> list[str | Path]:
    """Return the arguments of a JVM that can score predictions against any of `references`."""
    table_path = _get_paraphrase_table([list(map(_escape_separator, clip)) for clip in references])
    return ["-Xmx2G", "-jar", get_coco_file(_JAR_FILE), *_JAR_OPTIONS, "-a", table_path]


def _escape_separator(text: str) -> str:
    """Put spaces around "|", as METEOR's normalizer does, so that it cannot separate fields."""
    return text.replace("|", " | ")


def _parse_counts(output: str, length_scales: Sequence[float]) -> list[list[float]]:
    """Parse the jar's output, and multiply each prediction's word counts by its length scale."""
    counts = np.loadtxt(split_output_lines(_TOOL_NAME, output, len(length_scales)), ndmin=2)
    prediction_columns = [_WORD_COLUMNS.start, _FUNCTION_WORD_COLUMNS.start]
    counts[:, prediction_columns] *= np.array(length_scales)[:, None]
    # A perfect match has no fragmentation penalty, in the clip's score or in the corpus score.
    is_fully_matched = (counts[:, _MATCHED_WORD_COLUMNS] == counts[:, _WORD_COLUMNS]).all(axis=1)
    counts[is_fully_matched & (counts[:, _CHUNK_COLUMN] == 1), _CHUNK_COLUMN] = 0
    return counts.tolist()


def _get_paraphrase_table(references: Sequence[Sequence[str]]) -> Path:
    """Return the path of a cached table of the paraphrases that `references` can match.

    Loading the full table of five million entries takes most of METEOR's time and memory.
    """
    table_path = get_reference_cache_path(references, "paraphrases.gz")
    try:
        if not table_path.exists():
            with atomic_path(table_path) as temporary_path:
                entries = _filter_paraphrases(references)
                temporary_path.write_bytes(gzip.compress(entries, compresslevel=1))
    except OSError:  # the cache is not writable; the full table gives the same scores
        return get_coco_file(_PARAPHRASE_FILE)
    return table_path


def _filter_paraphrases(references: Sequence[Sequence[str]]) -> bytes:
    """Return the entries of the paraphrase table in which either phrase occurs in a reference."""
    arguments: list[str | Path] = [FAST_STARTUP_OPTION, "-cp", get_coco_file(_JAR_FILE)]
    arguments += ["edu.cmu.meteor.util.Normalizer", "en", "true"]
    input_text = join_lines([caption for clip in references for caption in clip])
    with start_java(_TOOL_NAME, arguments, input_text) as wait_for_output:
        captions = [line.split() for line in wait_for_output().lower().encode().split(b"\n")]
    phrases = {
        b" ".join(words[start : start + length]) + b"\n"
        for words in captions
        for start in range(len(words))
        for length in range(1, _MAX_PARAPHRASE_WORDS + 1)
    }
    with gzip.open(get_coco_file(_PARAPHRASE_FILE)) as file:
        entries = batched(io.BufferedReader(file, _READ_BUFFER_BYTES), 3)
        return b"".join(
            probability + phrase + paraphrase
            for probability, phrase, paraphrase in entries
            if phrase in phrases or paraphrase in phrases
        )
