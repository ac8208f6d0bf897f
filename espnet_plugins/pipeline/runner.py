"""Run the selected stages in one process, so that ESPnet is imported only once."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from espnet_plugins.errors import CfsrError
from espnet_plugins.inference.loading.archive import PACKED_MODEL_FILE
from espnet_plugins.inference.loading.experiment import (
    CARD_FILE,
    CONFIG_FILE,
    FALLBACK_FILE,
    FRONTEND_FILE,
)
from espnet_plugins.inference.loading.training_audio import TRAINING_AUDIO_FILE
from espnet_plugins.pipeline.artifacts import names
from espnet_plugins.pipeline.artifacts.manifest import MANIFEST_SUFFIX
from espnet_plugins.pipeline.artifacts.training import has_weights
from espnet_plugins.pipeline.context import RunContext
from espnet_plugins.pipeline.experiments.provenance import get_corpus_notes
from espnet_plugins.pipeline.experiments.saved_run import RUN_FILE, SavedRun, restore_options
from espnet_plugins.pipeline.init_model_comparison import compare_with_init_model
from espnet_plugins.pipeline.logging import log_to_file, log_to_terminal
from espnet_plugins.pipeline.options import CAPTIONER_STAGE, RunOptions
from espnet_plugins.pipeline.preflight import run_preflight_checks
from espnet_plugins.pipeline.stages.base import Stage
from espnet_plugins.pipeline.stages.export import REPORT_FILE
from espnet_plugins.pipeline.stages.graph import StageGraph
from espnet_plugins.scoring.score_files import PREDICTIONS_FILE
from espnet_plugins.scoring.scorer import format_saved_scores
from espnet_plugins.tables.captions import read_predictions
from espnet_plugins.utils.filesystem import remove_empty_directories
from espnet_plugins.utils.locks import lock_directory

_SUMMARY_CLIP_COUNT = 5
# All that a run writes to its experiment directory before the trainer starts.
_PRELIMINARY_PATTERNS = (
    RUN_FILE,
    CARD_FILE,
    FRONTEND_FILE,
    FALLBACK_FILE,
    TRAINING_AUDIO_FILE,
    f"{names.CAPTIONER}{MANIFEST_SUFFIX}",
    f".{names.CAPTIONER}.lock",
    ".run.lock",
    "train.log",
    "log/stage*.log",
    "inputs/*.scp",
    "inputs/task.yaml",
)

logger = logging.getLogger(__name__)


def run_recipe(cli_options: Mapping[str, Any], use_saved_options: bool = True) -> str:
    """Run the stages from `--stage` to `--stop_stage` in the current directory.

    Args:
        cli_options: The fields of `RunOptions` that were given on the command line.
        use_saved_options: Whether `--tag` restores the options that `cli_options` omits.

    Returns:
        A summary of the scores and of some captions; empty if the run stops before stage 9.

    Raises:
        CfsrError: If an option, a config or the corpus is invalid, or if an earlier stage's
            artifact is not up to date.
    """
    with log_to_terminal():
        options, saved_run = restore_options(cli_options, use_saved_options)
        with saved_run.restore_environment():
            context = RunContext(options, saved_run)
            stages = StageGraph(context)
            run_preflight_checks(context, stages)
            with _lock_experiment(context.experiment_directory):
                if not has_weights(context.experiment_directory):
                    context.config.saved_run.write(context.experiment_directory)
                stage_numbers = options.stage_numbers
                if context.reserves_gpus and context.gpu_count and options.stage < CAPTIONER_STAGE:
                    earlier_options = replace(options, stop_stage=CAPTIONER_STAGE - 1)
                    context.call_on_device(_run_stages_in_child, earlier_options, saved_run)
                    stage_numbers = range(CAPTIONER_STAGE, options.stop_stage + 1)
                for stage in stages.select_stages(stage_numbers):
                    _run_stage(stage)
                return _format_summary(context, stages)


def _run_stages_in_child(options: RunOptions, saved_run: SavedRun) -> None:
    """Run the stages of `options` for a parent process that holds the lock."""
    with log_to_terminal():
        for stage in StageGraph(RunContext(options, saved_run)).select_stages(
            options.stage_numbers
        ):
            _run_stage(stage)


def _run_stage(stage: Stage) -> None:
    with log_to_file(stage.log_path):
        if skip_reason := stage.get_skip_reason():
            logger.info("Stage %d: skipped, since %s", stage.number, skip_reason)
        else:
            logger.info("Stage %d: %s", stage.number, stage.title)
            stage.run()


@contextmanager
def _lock_experiment(directory: Path) -> Iterator[None]:
    """Create and lock `directory`. If it is new and the run fails before training, undo it."""
    is_new = not directory.exists()
    new_parents = [parent for parent in directory.parents if not parent.exists()]
    with lock_directory(directory, ".run.lock", wait=False):
        try:
            yield
        except CfsrError:
            has_started_training = has_weights(directory) or (directory / CONFIG_FILE).exists()
            if is_new and not has_started_training:
                paths = [path for name in _PRELIMINARY_PATTERNS for path in directory.glob(name)]
                for path in paths:
                    path.unlink()
                remove_empty_directories(
                    [*(path.parent for path in paths), directory, *new_parents]
                )
            raise


def _format_summary(context: RunContext, stages: StageGraph) -> str:
    options = context.options
    if options.stop_stage < stages.score.number:
        return ""
    split = options.test_sets[-1]
    decode_directory = stages.decode.get_directory(split)
    lines = [
        "",
        f"Scores on {split}, in {decode_directory}",
        *get_corpus_notes(context),
        format_saved_scores(decode_directory),
    ]
    references = {clip.name: clip.references[0] for clip in context.corpus.clips[split]}
    predictions = read_predictions(decode_directory / PREDICTIONS_FILE)
    for name, caption in islice(predictions.items(), _SUMMARY_CLIP_COUNT):
        lines += ["", name, f"  predicted: {caption}", f"  reference: {references[name]}"]
    if stages.score.number in options.stage_numbers:
        lines += compare_with_init_model(context, stages.decode, split)
    if stages.export.number in options.stage_numbers:
        directory = context.experiment_directory.absolute()
        lines += [
            "",
            f"Report: {directory / REPORT_FILE}",
            f"Model:  {directory / PACKED_MODEL_FILE}",
        ]
    return "".join(f"{line}\n" for line in lines)
