"""Write an experiment's report: its setup, scores, learning curves, proxy space and clips."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from espnet_plugins.audio.source import AudioSource
from espnet_plugins.corpora.splits import TEST
from espnet_plugins.errors import CfsrError
from espnet_plugins.metrics.registry import sort_metrics
from espnet_plugins.report.html.clip_selection import load_predictions, rank_clip_metrics
from espnet_plugins.report.html.writer import ClipRow, write_page
from espnet_plugins.report.media.learning_curves import History, TrainingRun, build_run_charts
from espnet_plugins.report.media.previews import PreviewSet
from espnet_plugins.report.media.tsne import build_tsne_map
from espnet_plugins.report.provenance import add_chosen_epochs
from espnet_plugins.report.tables.comparison import format_scale_note
from espnet_plugins.report.training_description import describe_validation_curve
from espnet_plugins.scoring.score_files import load_scores
from espnet_plugins.scoring.scores import Scores
from espnet_plugins.scoring.significance import CONFIDENCE_LEVEL, compute_score_intervals

_MAX_SCORE_COLUMNS = 7
_RESAMPLE_COUNT = 2_000


@dataclass(frozen=True)
class ReportClip:
    """A clip in the report's list.

    Attributes:
        name: The clip's name in the scores.
        references: Its reference captions.
        audio_path: Its audio file, or None for a corpus of precomputed features.
        features_path: A .npy file, (frames, bins), that is drawn if there is no audio.
        span: The clip's start and end in the audio file, in seconds. None for the entire file.
    """

    name: str
    references: Sequence[str]
    audio_path: Path | None
    features_path: Path | None = None
    span: tuple[float, float] | None = None


@dataclass(frozen=True)
class ProxyPlot:
    """Held-out captions to plot in the proxy space.

    Attributes:
        embeddings: (captions, dimensions).
        clip_names: The clip of each row of `embeddings`.
        captions: The text of each row.
        retrieval: The recalls "r_at_1" and "r_at_10", from 0 to 1.
        total_clip_count: The number of clips from which these were sampled. By default, the
            number of clips in the report.
    """

    embeddings: np.ndarray
    clip_names: Sequence[str]
    captions: Sequence[str]
    retrieval: Mapping[str, float]
    total_clip_count: int | None = None


@dataclass(frozen=True)
class ReportContent:
    """The input of `write_report`.

    Attributes:
        title: The page's heading.
        notes: Warnings to display at the top.
        decode_directories: The directory of each split's scores.
        clips: The clips of `split` to list.
        history: The training log, for the learning curves.
        proxy: The captions for the t-SNE map, or None for no map.
        split: The split to which `clips` belong.
        metadata: Descriptions of the corpus, model, search and command, by display label.
        chosen_epochs: The epoch of the decoded checkpoint, or several if they were averaged.
    """

    title: str
    notes: Sequence[str]
    decode_directories: Mapping[str, Path]
    clips: Sequence[ReportClip]
    history: History = ()
    proxy: ProxyPlot | None = None
    split: str = TEST
    metadata: Mapping[str, str] = field(default_factory=dict)
    chosen_epochs: Sequence[int] = ()


def write_report(path: Path, content: ReportContent, single_file: bool = False) -> None:
    """Write the report to `path`. Its previews go to <stem>_assets/, unless `single_file` is set.

    Raises:
        CfsrError: If scores, predictions or audio are missing, or `write_page` rejects the page.
    """
    scores_by_split = {
        split: load_scores(directory) for split, directory in content.decode_directories.items()
    }
    results = {
        metric: result
        for scores in scores_by_split.values()
        for metric, result in scores.results.items()
    }
    previews = PreviewSet(path, link_from_siblings=True)
    clip_metrics: list[str] = []
    clips: list[ClipRow] = []
    if split_scores := scores_by_split.get(content.split):
        top_metrics = rank_clip_metrics(split_scores.get_clip_scores())[:_MAX_SCORE_COLUMNS]
        clip_metrics = list(reversed(sort_metrics(top_metrics)))
        clips = list(_build_clip_rows(content, split_scores, clip_metrics, previews))

    cells_by_split = [_format_score_cells(scores) for scores in scores_by_split.values()]
    score_rows = [
        (results[metric].label, [cells.get(metric, ("n/a", "")) for cells in cells_by_split])
        for metric in sort_metrics(results)
    ]
    score_notes = [
        f"{format_scale_note(results.values())}. The brackets give a {CONFIDENCE_LEVEL:.0%} "
        f"bootstrap interval ({_RESAMPLE_COUNT:,} resamples), which reflects the sampling of "
        "clips, not the variance between training runs."
    ]
    for scores in scores_by_split.values():
        score_notes += scores.get_notes()

    proxy = content.proxy
    write_page(
        path,
        "experiment.html",
        previews,
        single_file,
        title=content.title,
        notes=content.notes,
        metadata=add_chosen_epochs(content.metadata, content.chosen_epochs),
        clip_counts={split: len(scores.clip_names) for split, scores in scores_by_split.items()},
        score_rows=score_rows,
        score_notes=dict.fromkeys(score_notes),
        charts=build_run_charts(TrainingRun(content.history, content.chosen_epochs)),
        curve_note=describe_validation_curve(content.metadata),
        proxy=proxy,
        tsne=build_tsne_map(proxy.embeddings, proxy.clip_names, proxy.captions) if proxy else None,
        split=content.split,
        score_labels=[results[metric].label for metric in clip_metrics],
        clips=clips,
    )


def _format_score_cells(scores: Scores) -> dict[str, tuple[str, str]]:
    """Return the text of each metric's corpus score and of its interval, which may be empty."""
    intervals = compute_score_intervals(scores, _RESAMPLE_COUNT)
    cells = {}
    for metric, result in scores.results.items():
        interval_text = ""
        if metric in intervals:
            low, high = intervals[metric]
            interval_text = f"[{result.format_score(low)}, {result.format_score(high)}]"
        cells[metric] = (result.format_score(result.corpus), interval_text)
    return cells


def _build_clip_rows(
    content: ReportContent, scores: Scores, metrics: Sequence[str], previews: PreviewSet
) -> Iterator[ClipRow]:
    """Yield the row of each of `content.clips`, and add its previews to `previews`."""
    directory = content.decode_directories[content.split]
    predictions = load_predictions(directory, scores)
    clip_scores = scores.get_clip_scores()
    index_by_name = {name: index for index, name in enumerate(scores.clip_names)}
    for clip in content.clips:
        if clip.name not in index_by_name:
            raise CfsrError(f"{directory}: has no prediction for {clip.name!r}; rerun stage 8")
        clip_index = index_by_name[clip.name]
        row: ClipRow = {
            "name": clip.name,
            "span": clip.span,
            "captions": [{"text": predictions[clip.name]}],
            "references": list(clip.references),
            "scores": [
                round(scores.results[metric].scale * clip_scores[metric][clip_index], 3)
                for metric in metrics
            ],
        }
        if clip.audio_path:
            row.update(previews.add_audio(AudioSource(clip.audio_path, clip.span)))
        elif clip.features_path:
            row.update(previews.add_features(clip.features_path))
        yield row
