"""Detect errors in the selected stages' settings and resources before any stage starts."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from espnet_plugins.config.schema import CaptionerSettings
from espnet_plugins.corpora.loading import read_corpus
from espnet_plugins.corpora.splits import TEST, TRAIN
from espnet_plugins.errors import CfsrError
from espnet_plugins.inference.search.beam_search import CaptionSearch
from espnet_plugins.inference.search.vocabulary import Vocabulary
from espnet_plugins.models.captioner import Captioner
from espnet_plugins.models.registry import strip_pretrained_weights
from espnet_plugins.pipeline.artifacts import names
from espnet_plugins.pipeline.artifacts.dependencies import (
    describe_changes,
    serialize_captioner_settings,
)
from espnet_plugins.pipeline.artifacts.manifest import read_manifest
from espnet_plugins.pipeline.artifacts.training import has_weights, require_no_foreign_files
from espnet_plugins.pipeline.context import RunContext
from espnet_plugins.pipeline.experiments.extension import is_extension, is_reduction
from espnet_plugins.pipeline.proxy_artifacts import validate_proxy_settings
from espnet_plugins.pipeline.stages.base import Stage
from espnet_plugins.pipeline.stages.graph import StageGraph
from espnet_plugins.scoring.scorer import require_metrics
from espnet_plugins.text.tokenizer import build_word_token_list
from espnet_plugins.training.config import get_phase_settings
from espnet_plugins.training.initialization import validate_freeze_param
from espnet_plugins.training.tasks.captioning import CaptioningTask

_PLACEHOLDER_CENTROID_SIZE = 3


def run_preflight_checks(context: RunContext, stages: StageGraph) -> None:
    """Check all that can be checked without running a stage.

    Raises:
        CfsrError: If a selected stage would fail, or would overwrite another experiment.
    """
    options = context.options
    run_offline_checks(context, stages)
    if not has_weights(context.experiment_directory):
        with _name_config_in_errors(context):
            _validate_captioner(context, stages)
        _validate_proxy_space(context, stages)
    if _is_selected(stages.score):
        require_metrics(options.metrics, options.sentence_model)
    if _is_selected(stages.data):
        for resource in (context.encoder_weights, *context.corpus.resources):
            if resource is not None:
                resource.require_download_space()


def run_offline_checks(context: RunContext, stages: StageGraph) -> None:
    """Run the checks of `run_preflight_checks` that build no model and download nothing.

    Raises:
        CfsrError: If a selected stage would fail, or would overwrite another experiment.
    """
    options = context.options
    if _is_selected(stages.captioner):
        _validate_experiment_directory(context)
    if not has_weights(context.experiment_directory):
        settings = context.settings
        with _name_config_in_errors(context):
            CaptioningTask.validate_trainer_settings(settings)
            for phase_name in settings.phases:
                CaptioningTask.validate_trainer_settings(get_phase_settings(settings, phase_name))
    if _is_selected(stages.export) and TEST not in options.test_sets:
        raise CfsrError(
            f"stage 10 reports on {TEST}, but --test_sets is {' '.join(options.test_sets)}; "
            f"add {TEST} or pass --stop_stage 9"
        )


@contextmanager
def _name_config_in_errors(context: RunContext) -> Iterator[None]:
    try:
        yield
    except CfsrError as error:
        raise CfsrError(f"{context.options.config_path}: {error}") from error


def _is_selected(stage: Stage) -> bool:
    return stage.number in stage.context.options.stage_numbers


def _validate_experiment_directory(context: RunContext) -> None:
    """Raise if the directory contains foreign files, or weights trained with other settings."""
    directory = context.experiment_directory
    require_no_foreign_files(directory, names.CAPTIONER)
    manifest = read_manifest(directory, names.CAPTIONER)
    if manifest is None or not has_weights(directory):
        return
    # The other dependencies are not known until the earlier stages have run.
    changes = describe_changes(
        {"settings": manifest.get_dependencies()["settings"]},
        {"settings": serialize_captioner_settings(context.settings)},
    )
    max_epoch = context.settings.max_epoch
    if changes and not (
        is_reduction(manifest, changes, max_epoch)
        or is_extension(directory, manifest, changes, max_epoch)
    ):
        raise CfsrError(
            f"{directory} contains an experiment with different {', '.join(changes.values())}. "
            "Use the options that it was trained with, or run stage 7 with another --tag."
        )


def _validate_captioner(context: RunContext, stages: StageGraph) -> None:
    """Build the captioner and its searches, with placeholders for the earlier stages' outputs."""
    settings = context.settings
    frontend = stages.features.frontend
    if frontend is None:  # the size of precomputed features is not known before stage 1
        return

    vocabulary = Vocabulary.from_captions(build_word_token_list([]), "word", [])

    def build_captioner(phase_settings: CaptionerSettings) -> Captioner:
        return Captioner(
            replace(phase_settings, encoder=strip_pretrained_weights(settings.encoder)),
            frontend.output_size(),
            len(vocabulary),
            centroid_size=_PLACEHOLDER_CENTROID_SIZE,
        )

    model = build_captioner(settings)
    validate_freeze_param(model, settings.freeze_param)
    for phase_name, phase in settings.phases.items():
        phase_model = model
        if "losses" in phase:
            phase_model = build_captioner(get_phase_settings(settings, phase_name))
        validate_freeze_param(phase_model, phase.get("freeze_param", ()))
    for search_options in (settings.valid_search_conf, settings.search_conf):
        CaptionSearch(model.decoder, vocabulary, search_options, model.lm)

    # Stage 1 downloads the weights and then makes the same check.
    encoder_weights = context.encoder_weights
    if encoder_weights and _is_selected(stages.captioner) and not _is_selected(stages.data):
        encoder_weights.require_available()
        stages.data.validate_encoder_weights()


def _validate_proxy_space(context: RunContext, stages: StageGraph) -> None:
    """Validate the proxy config and fetch its text models, if stage 4 or 5 will run."""
    settings = context.config.proxy
    needs_word_embedding = _is_selected(stages.word_vectors)
    if settings is None or not (needs_word_embedding or _is_selected(stages.proxy)):
        return
    if _has_one_caption_per_clip(context):  # stages 4 to 6 will be skipped
        return
    try:
        validate_proxy_settings(settings, needs_word_embedding)
    except CfsrError as error:
        raise CfsrError(f"{context.config.saved_run.proxy.path}: {error}") from error


def _has_one_caption_per_clip(context: RunContext) -> bool:
    """Return whether all corpora are on disk and no training clip has several captions."""
    resources = context.corpus.resources
    if not all(resource.is_available() for resource in resources):
        return False
    return not any(
        len(clip.captions) > 1 and clip.split in (None, TRAIN)
        for resource in resources
        for clip in read_corpus(resource.path, context.options.layout).clips
    )
