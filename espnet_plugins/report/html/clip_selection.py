"""Select the clips and metrics that a page shows, and find each clip's captions and audio."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from espnet_plugins.audio.source import AudioSource
from espnet_plugins.errors import CfsrError
from espnet_plugins.report.provenance import read_provenance
from espnet_plugins.report.tables.run_groups import RunGroup, list_runs
from espnet_plugins.scoring.score_files import PREDICTIONS_FILE
from espnet_plugins.scoring.scores import Scores
from espnet_plugins.tables.captions import read_captions, read_predictions

_MAX_CLIP_COUNT = 50
# Both are in descending order of how informative the metric is for a single clip.
_PREFERRED_METRICS = (
    "fense",
    "sbert_sim_fl",
    "spider_fl",
    "spider",
    "cider_d",
    "sbert_sim",
    "spice",
)
_FALLBACK_METRICS = ("meteor", "rouge_l", "bleu_4", "bleu_1", "fer", "bleu_3", "bleu_2")


def rank_clip_metrics(metrics: Collection[str]) -> list[str]:
    """Sort `metrics` by how informative they are for a single clip, with custom ones midway."""
    ranked_builtins = (*_PREFERRED_METRICS, *_FALLBACK_METRICS)
    custom_metrics = [metric for metric in metrics if metric not in ranked_builtins]
    ranking = (*_PREFERRED_METRICS, *custom_metrics, *_FALLBACK_METRICS)
    return [metric for metric in ranking if metric in metrics]


def load_predictions(directory: Path, scores: Scores) -> dict[str, str]:
    """Return the predictions by clip name: from `scores` or, for format 1, from `directory`."""
    if scores.predictions is None:
        return read_predictions(directory / PREDICTIONS_FILE)
    return dict(zip(scores.clip_names, scores.predictions, strict=True))


def find_largest_differences(groups: Sequence[RunGroup], metric: str) -> dict[str, list[float]]:
    """Find up to 50 clips on which the groups' mean scores differ, largest range first.

    Returns:
        By clip name, the mean score of each later group minus that of the first group.
    """
    clip_names = groups[0].first_run.clip_names
    group_means = []
    for group in groups:
        run_scores = [
            run.select_clips(clip_names).get_clip_scores()[metric] for run in group.runs.values()
        ]
        group_means.append(np.mean(run_scores, axis=0))
    means = np.array(group_means)  # (groups, clips)
    score_ranges = np.ptp(means, axis=0).round(9)  # rounding errors are not differences
    clip_indices = np.argsort(-score_ranges, kind="stable")[:_MAX_CLIP_COUNT]
    return {
        clip_names[index]: (means[1:, index] - means[0, index]).tolist()
        for index in clip_indices
        if score_ranges[index]
    }


def find_references(
    groups: Sequence[RunGroup], references_path: Path | None
) -> Mapping[str, Sequence[str]]:
    """Return the references by clip name, or an empty mapping if they are not available.

    Scores in format 1 do not contain their references, so those are read from `references_path`
    or from a references.csv next to the scores.

    Raises:
        CfsrError: If `references_path` is needed, but the runs were scored against other ones.
    """
    for run in list_runs(groups):
        if run.references:
            return dict(zip(run.clip_names, run.references, strict=True))
    first_run = groups[0].first_run
    if references_path is not None:
        references = read_captions(references_path)
        if not first_run.matches_references(references):
            raise CfsrError(
                f"--references {references_path}: not the references that the runs were scored "
                "against"
            )
        return references
    for group in groups:
        for directory in group.runs:
            if (directory / "references.csv").is_file():
                references = read_captions(directory / "references.csv")
                return references if first_run.matches_references(references) else {}
    return {}


def find_audio_sources(
    groups: Sequence[RunGroup], clip_names: Sequence[str], audio_directory: Path | None
) -> dict[str, AudioSource]:
    """Find each clip's audio at the path that a run recorded, or else in `audio_directory`.

    Clips whose audio is not found are omitted.

    Raises:
        CfsrError: If `audio_directory` is not a directory.
    """
    if audio_directory and not audio_directory.is_dir():
        raise CfsrError(f"--audio {audio_directory}: is not a directory")
    sources_by_run = [
        read_provenance(directory).audio_sources for group in groups for directory in group.runs
    ]
    audio_sources = {}
    for name in clip_names:
        candidates = [sources[name] for sources in sources_by_run if name in sources]
        if audio_directory:
            relocated_sources = [
                AudioSource(audio_directory / source.path.name, source.span)
                for source in candidates
            ]
            candidates += relocated_sources or [AudioSource(audio_directory / name)]
        for candidate in candidates:
            if candidate.path.is_file():
                audio_sources[name] = candidate
                break
    return audio_sources
