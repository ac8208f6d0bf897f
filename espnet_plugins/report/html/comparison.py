"""Write the page of `cfsr compare --html`."""

import sys
from collections.abc import Iterator, Sequence
from itertools import batched, cycle
from pathlib import Path

from espnet_plugins.report.html.clip_selection import (
    find_audio_sources,
    find_largest_differences,
    find_references,
    load_predictions,
    rank_clip_metrics,
)
from espnet_plugins.report.html.writer import MAX_EMAIL_BYTES, ClipRow, write_page
from espnet_plugins.report.media.learning_curves import (
    SERIES_COLORS,
    TrainingRun,
    build_comparison_charts,
)
from espnet_plugins.report.media.previews import PreviewSet
from espnet_plugins.report.provenance import add_chosen_epochs, read_provenance
from espnet_plugins.report.tables.rendering import ResultTable
from espnet_plugins.report.tables.run_groups import RunGroup, list_runs
from espnet_plugins.report.training_description import describe_run, describe_validation_curve
from espnet_plugins.scoring.significance import CONFIDENCE_LEVEL
from espnet_plugins.utils.filesystem import read_json

_ROWS_PER_DIFFERENCE = 3  # of the comparison table: the difference, its interval and its p-value


def write_comparison_page(
    path: Path,
    groups: Sequence[RunGroup],
    table: ResultTable,
    references_path: Path | None = None,
    audio_directory: Path | None = None,
    single_file: bool = False,
) -> None:
    """Write a page with `table`, all learning curves and the clips on which the groups differ most.

    Args:
        path: The HTML file to write.
        groups: The baseline, followed by the systems to compare with it.
        table: The result of `build_comparison_table`.
        references_path: The references, for scores that do not contain them.
        audio_directory: The directory to search for audio that is not at its recorded path.
        single_file: Whether to embed the previews even if they are too large for an email.

    Raises:
        CfsrError: If an input is invalid, or `write_page` rejects the page.
    """
    previews = PreviewSet(path)
    systems = []
    training_runs: list[TrainingRun] = []
    warnings: list[str] = []
    for group, color in zip(groups, cycle(SERIES_COLORS)):
        system = {"name": group.name, "color": color, "run_count": len(group.runs)}
        systems.append({**system, "metadata": _merge_metadata(group)})
        training_runs += _load_training_runs(group, color)
        for directory in group.runs:
            warnings += read_provenance(directory).notes
    clip_metrics = [
        metric
        for metric in table.metrics
        if all(metric in run.get_clip_scores() for run in list_runs(groups))
    ]
    clips: list[ClipRow] = []
    clip_notes = ["The runs have no per-clip metric in common."]
    if clip_metrics:
        metric = rank_clip_metrics(clip_metrics)[0]
        clips, clip_notes = _build_clip_rows(
            groups, metric, references_path, audio_directory, previews
        )
    message = write_page(
        path,
        "comparison.html",
        previews,
        single_file,
        embed_threshold_bytes=MAX_EMAIL_BYTES,
        title=" vs ".join(group.name for group in groups),
        notes=dict.fromkeys(warnings),
        table=table,
        metric_rows=list(_transpose_table(table, len(groups))),
        main_metric=next(iter(rank_clip_metrics(clip_metrics)), None),
        confidence_level=CONFIDENCE_LEVEL,
        systems=systems,
        charts=build_comparison_charts(training_runs),
        curve_note=describe_validation_curve({}),
        has_chosen_epochs=any(run.chosen_epochs for run in training_runs),
        clips=clips,
        clip_notes=clip_notes,
        score_labels=[f"{group.name} \N{MINUS SIGN} {groups[0].name}" for group in groups[1:]],
        signed_scores=True,
    )
    print(message, file=sys.stderr)


def _transpose_table(table: ResultTable, group_count: int) -> Iterator[dict[str, object]]:
    """Yield each metric's mean for every group, and its difference for each later group."""
    for column_index, (metric, label) in enumerate(table.metrics.items()):
        texts = [row.cells[column_index].text for row in table.rows]
        differences = list(batched(texts[group_count:], _ROWS_PER_DIFFERENCE))
        yield {
            "metric": metric,
            "label": label,
            "means": texts[:group_count],
            "differences": differences,
        }


def _enumerate_runs(group: RunGroup) -> Iterator[tuple[str, Path]]:
    """Yield each run's label suffix (" #2", or "" for a group's only run) and its directory."""
    for run_number, directory in enumerate(group.runs, start=1):
        suffix = f" #{run_number}" if len(group.runs) > 1 else ""
        yield suffix, directory


def _merge_metadata(group: RunGroup) -> dict[str, str]:
    """Merge the metadata of a group's runs. A value that differs gets one line per run."""
    metadata_by_run = []
    for directory in group.runs:
        provenance = read_provenance(directory)
        metadata = {"Directory": "/".join(directory.resolve().parts[-2:])}
        metadata |= add_chosen_epochs(provenance.metadata, provenance.chosen_epochs)
        metadata |= describe_run(directory)
        metadata_by_run.append(metadata)
    merged_metadata = {}
    for label in dict.fromkeys(label for metadata in metadata_by_run for label in metadata):
        values = [metadata.get(label, "not recorded") for metadata in metadata_by_run]
        if len(set(values)) == 1:
            merged_metadata[label] = values[0]
        else:
            lines = [f"#{run_number}: {value}" for run_number, value in enumerate(values, start=1)]
            merged_metadata[label] = "\n".join(lines)
    return merged_metadata


def _load_training_runs(group: RunGroup, color: str) -> Iterator[TrainingRun]:
    """Yield the training history of each run that is inside an experiment directory."""
    for suffix, directory in _enumerate_runs(group):
        decode_directory = directory.resolve()
        history_path = decode_directory.with_name("history.json")
        if decode_directory.name.startswith("decode_") and history_path.is_file():
            chosen_epochs = read_provenance(directory).chosen_epochs
            yield TrainingRun(read_json(history_path), chosen_epochs, group.name, suffix, color)


def _build_clip_rows(
    groups: Sequence[RunGroup],
    metric: str,
    references_path: Path | None,
    audio_directory: Path | None,
    previews: PreviewSet,
) -> tuple[list[ClipRow], list[str]]:
    """Return the rows of the clips that differ most in `metric`, and the notes above them."""
    first_run = groups[0].first_run
    result = first_run.results[metric]
    differences = find_largest_differences(groups, metric)
    if not differences:
        return [], [f"The systems have the same {result.label} on every clip."]
    clip_names = list(differences)
    references = find_references(groups, references_path)
    audio_sources = find_audio_sources(groups, clip_names, audio_directory)
    captions_by_group = [
        _collect_captions(group, color, metric, clip_names)
        for group, color in zip(groups, cycle(SERIES_COLORS))
    ]
    rows = []
    for name in clip_names:
        source = audio_sources.get(name)
        row: ClipRow = {
            "name": name,
            "span": source.span if source else None,
            "captions": [caption for captions in captions_by_group for caption in captions[name]],
            "references": references.get(name, []),
            "scores": [round(result.scale * difference, 3) for difference in differences[name]],
        }
        if source:
            row.update(previews.add_audio(source))
        rows.append(row)
    notes = [
        f"The {len(rows)} of {len(first_run.clip_names):,} clips with the largest difference in "
        f"{result.label}, averaged over each system's runs. Each caption is shown with its score."
    ]
    if not references:
        notes.append("The scores contain no references: pass their table with `--references`.")
    if missing_count := len(rows) - len(audio_sources):
        notes.append(
            f"No audio was found for {missing_count} of them: pass its directory with `--audio`."
        )
    return rows, notes


def _collect_captions(
    group: RunGroup, color: str, metric: str, clip_names: Sequence[str]
) -> dict[str, list[dict[str, str]]]:
    """Return each clip's distinct predictions, each labeled with the runs that generated it."""
    captions_by_clip: dict[str, dict[str, dict[str, str]]] = {name: {} for name in clip_names}
    for suffix, directory in _enumerate_runs(group):
        run = group.runs[directory]
        predictions = load_predictions(directory, run)
        clip_scores = run.select_clips(clip_names).get_clip_scores()[metric]
        for name, score in zip(clip_names, clip_scores, strict=True):
            text = predictions[name]
            captions = captions_by_clip[name]
            if text not in captions:
                captions[text] = {
                    "text": text,
                    "label": group.name,
                    "color": color,
                    "score": run.results[metric].format_score(score),
                }
            captions[text]["label"] += suffix
    return {name: list(captions.values()) for name, captions in captions_by_clip.items()}
