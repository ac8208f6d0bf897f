"""Describe how an experiment was trained, for `origin.json`, the report and the model card."""

from pathlib import Path

from espnet_plugins.audio.source import AudioSource
from espnet_plugins.corpora.splits import SPLITS
from espnet_plugins.inference.loading.model_card import build_model_card
from espnet_plugins.pipeline.context import RunContext
from espnet_plugins.pipeline.experiments.model_metadata import describe_model
from espnet_plugins.pipeline.options import DEMO_CORPUS_NAME
from espnet_plugins.report.provenance import Provenance
from espnet_plugins.report.training_description import REGULARIZER_LABEL, describe_training
from espnet_plugins.training.trainer import HISTORY_FILE
from espnet_plugins.utils.filesystem import read_json


def build_provenance(context: RunContext, split: str) -> Provenance:
    """Return the provenance of the predictions for `split`. The captioner must be trained."""
    settings = context.settings
    metadata = {
        "Corpus": _describe_corpus(context),
        **describe_model(settings),
        "Fine-tuned from": settings.init_model,
        REGULARIZER_LABEL: context.baseline_reason and f"none, since {context.baseline_reason}",
        **describe_training(context.experiment_directory),
        "Seed": str(settings.seed),
        "Weights": settings.inference_model,
        "Command": context.config.saved_run.command,
    }
    return Provenance(
        metadata={label: text for label, text in metadata.items() if text},
        chosen_epochs=_find_chosen_epochs(context),
        audio_sources={
            clip.name: AudioSource(Path(clip.path), clip.span)
            for clip in context.corpus.clips[split]
            if clip.seconds  # None for precomputed features
        },
        notes=get_corpus_notes(context),
    )


def build_run_model_card(context: RunContext) -> str:
    """Return the Markdown card that states the captioner's training data and inherited terms."""
    corpus_layouts = context.corpus.detect_layouts()
    return build_model_card(corpus_layouts, context.settings, context.config.init_model)


def get_corpus_notes(context: RunContext) -> list[str]:
    """Return the caveats that must be shown with this run's scores."""
    notes = []
    if context.options.corpus == DEMO_CORPUS_NAME:
        notes.append(
            "Synthetic corpus: the scores show that the recipe works, "
            "and are not comparable with scores on Clotho."
        )
    if context.settings.frontend is None:
        notes.append(
            "Precomputed features: these are audio captioning scores only if the features were "
            "extracted from audio."
        )
    return notes


def _describe_corpus(context: RunContext) -> str:
    corpus = context.corpus
    clip_counts = ", ".join(f"{len(corpus.clips[split]):,} {split}" for split in SPLITS)
    description = f"{context.options.corpus_name}: {clip_counts} clips"
    if skipped_count := sum(corpus.count_skipped_clips(split) for split in SPLITS):
        description += f"; {skipped_count:,} missing clips left out"
    return description


def _find_chosen_epochs(context: RunContext) -> list[int]:
    """Return the epoch of `inference_model`, or all the epochs that it averages."""
    directory = context.experiment_directory
    settings = context.settings
    # ESPnet stores names such as `valid.cider_d.best.pth` as links to `<N>epoch.pth`.
    file_name = (directory / str(settings.inference_model)).resolve().name
    if file_name.endswith("epoch.pth"):
        return [int(file_name.removesuffix("epoch.pth"))]
    history = read_json(directory / HISTORY_FILE)
    for subset, statistic, mode in settings.best_model_criterion:
        if file_name.startswith(f"{subset}.{statistic}."):
            column = f"{subset}_{statistic}"
            ranked_rows = sorted(history, key=lambda row: row[column], reverse=mode == "max")
            epoch_count = max(settings.keep_nbest_models) if ".ave" in file_name else 1
            return sorted(row["epoch"] for row in ranked_rows[:epoch_count])
    return [history[-1]["epoch"]]
