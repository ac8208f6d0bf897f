"""Score a file of predictions against a file of references."""

from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path

from espnet_plugins.corpora.splits import SPLITS
from espnet_plugins.metrics.java.jvm import has_java
from espnet_plugins.metrics.metric import Captions
from espnet_plugins.scoring.metric_set import MetricSet
from espnet_plugins.scoring.pairing import read_caption_pairs
from espnet_plugins.scoring.score_files import (
    find_saved_scores,
    has_scores,
    load_scores,
    save_scores,
)
from espnet_plugins.scoring.scores import MetricResult, Scores, format_scores, hash_metric_code
from espnet_plugins.scoring.tokenization import (
    PTB_TOKENIZER,
    get_tokenizer_name,
    normalize_references,
    tokenize_captions,
)
from espnet_plugins.tables.captions import read_captions
from espnet_plugins.text.ngrams import count_ngrams
from espnet_plugins.text.normalizer import normalize_unicode
from espnet_plugins.utils.hashing import hash_json
from espnet_plugins.utils.limits import MAX_CAPTION_CHARACTERS, MAX_CAPTION_WORDS

_MAX_REPETITIVE_WORDS = 50  # SPICE's parser takes minutes for 200 repetitive words


def compute_scores(
    references_path: Path,
    predictions_path: Path,
    metrics: Sequence[str] | None = None,
    *,
    skip_missing: bool = False,
    skipped_count: int = 0,
    split: str | None = None,
    sentence_model: str | None = None,
) -> Scores:
    """Score the predictions, without saving the scores.

    Args:
        references_path: The references, in any format that `read_caption_pairs` accepts.
        predictions_path: The predictions, likewise.
        metrics: Names of metrics or groups. None selects the default metrics that are available.
        skip_missing: Whether to skip the clips that have no prediction.
        skipped_count: The number of clips that were skipped before the references were written.
        split: The split to record. By default it is inferred from `references_path`.
        sentence_model: The model for `sbert_sim`. By default, FENSE's.

    Raises:
        CfsrError: If the files are invalid or do not match, or one of `metrics` cannot be computed.
    """
    metric_set = MetricSet(metrics, sentence_model)
    pairs = read_caption_pairs(references_path, predictions_path, skip_missing)
    references_by_name = normalize_references(pairs.references)
    references = list(references_by_name.values())
    predictions = list(pairs.predictions.values())
    use_ptb = has_java()
    skip_reasons = metric_set.find_skipped_metrics(references)
    metric_names = [name for name in metric_set.requested_names if name not in skip_reasons]
    captions = _prepare_captions(list(map(normalize_unicode, predictions)), references, use_ptb)
    statistics = metric_set.compute_statistics(metric_names, captions)
    results = {
        name: MetricResult.from_statistics(
            metric_set.metrics[name], statistics[name], metric_set.get_models(name)
        )
        for name in metric_names
    }
    return Scores(
        clip_names=list(references_by_name),
        results=results,
        not_computed=skip_reasons,
        tokenizer=get_tokenizer_name(use_ptb, references),
        references_hash=hash_json(references_by_name),
        predictions=predictions,
        references=references,
        skipped_count=skipped_count + pairs.skipped_count,
        degenerate_count=sum(captions.is_degenerate),
        split=split or _infer_split(references_path),
    )


def score_and_save(
    references_path: Path,
    predictions_path: Path,
    metrics: Sequence[str] | None = None,
    *,
    skipped_count: int = 0,
    split: str | None = None,
    sentence_model: str | None = None,
) -> dict[str, float]:
    """Run `compute_scores`, save the result next to the predictions and return corpus scores."""
    scores = compute_scores(
        references_path,
        predictions_path,
        metrics,
        skipped_count=skipped_count,
        split=split,
        sentence_model=sentence_model,
    )
    save_scores(scores, predictions_path)
    return scores.get_corpus_scores()


def require_metrics(metrics: Sequence[str] | None, sentence_model: str | None = None) -> None:
    """Check that explicitly requested metrics are available, and download their models.

    Raises:
        CfsrError: If one of them cannot be computed on this machine.
    """
    if metrics is not None or sentence_model is not None:
        MetricSet(metrics, sentence_model).find_skipped_metrics()


def has_complete_scores(
    references_path: Path,
    predictions_path: Path,
    metrics: Sequence[str] | None = None,
    *,
    skipped_count: int = 0,
    sentence_model: str | None = None,
) -> bool:
    """Return whether the saved scores already include all that `score_and_save` would compute."""
    saved_scores = find_saved_scores(predictions_path)
    if saved_scores is None or not has_scores(predictions_path.parent):
        return False
    if saved_scores.skipped_count != skipped_count:
        return False
    references_by_name = normalize_references(read_captions(references_path))
    if saved_scores.references_hash != hash_json(references_by_name):
        return False
    references = list(references_by_name.values())
    # Scores that were computed with Java remain valid on a machine without it.
    use_ptb = saved_scores.tokenizer.startswith(PTB_TOKENIZER) or has_java()
    if saved_scores.tokenizer != get_tokenizer_name(use_ptb, references):
        return False
    metric_set = MetricSet(metrics, sentence_model)

    def is_up_to_date(name: str) -> bool:
        if result := saved_scores.results.get(name):
            has_same_code = result.code_hash in (None, hash_metric_code(metric_set.metrics[name]))
            return has_same_code and result.models == metric_set.get_models(name)
        was_skipped = metric_set.is_default and name in saved_scores.not_computed
        return was_skipped and bool(metric_set.find_skip_reason(name, references))

    return all(map(is_up_to_date, metric_set.requested_names))


def format_saved_scores(directory: Path) -> str:
    """Load the scores in `directory` and format them for a terminal."""
    return format_scores(load_scores(directory))


def _prepare_captions(
    predictions: list[str], references: list[list[str]], use_ptb: bool
) -> Captions:
    """Tokenize all captions in one call, which starts at most one JVM."""
    tokenized_texts = iter(tokenize_captions([*chain(*references), *predictions], use_ptb))
    tokenized_references = [list(islice(tokenized_texts, len(clip))) for clip in references]
    tokenized_predictions = list(tokenized_texts)
    return Captions(
        predictions=tokenized_predictions,
        references=tokenized_references,
        written_predictions=predictions,
        written_references=references,
        is_degenerate=list(map(_is_degenerate, tokenized_predictions)),
    )


def _is_degenerate(prediction: str) -> bool:
    """Return whether `prediction` exceeds a length limit, or is long and mostly repetition."""
    words = prediction.split()
    if len(words) > MAX_CAPTION_WORDS or len(prediction) > MAX_CAPTION_CHARACTERS:
        return True
    distinct_trigram_count = len(count_ngrams(words, 3))
    return len(words) > _MAX_REPETITIVE_WORDS and 2 * distinct_trigram_count < len(words)


def _infer_split(references_path: Path) -> str | None:
    """Infer the split from a path like captions_evaluation.csv or evaluation/references.csv."""
    stem_suffix = references_path.stem.rpartition("_")[2]
    directory_name = references_path.absolute().parent.name
    return next((name for name in (stem_suffix, directory_name) if name in SPLITS), None)
