"""Stage 8: caption the test sets."""

import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from espnet_plugins.audio.feature_files import read_features
from espnet_plugins.config.merge import find_differences
from espnet_plugins.config.schema import SettingScope
from espnet_plugins.config.serialization import format_value, to_dict
from espnet_plugins.corpora.splits import TEST, VALID
from espnet_plugins.errors import CfsrError
from espnet_plugins.inference.audio2text import SILENCE, Audio2Text
from espnet_plugins.inference.loading.experiment import read_experiment
from espnet_plugins.inference.loading.trained_model import TrainedModel
from espnet_plugins.inference.scorers import SCORERS
from espnet_plugins.pipeline.artifacts import names
from espnet_plugins.pipeline.artifacts.artifact import Artifact, ArtifactInputs
from espnet_plugins.pipeline.artifacts.code_hash import hash_custom_code
from espnet_plugins.pipeline.artifacts.manifest import read_manifest
from espnet_plugins.pipeline.artifacts.owned_files import list_foreign_outputs
from espnet_plugins.pipeline.context import RunContext
from espnet_plugins.pipeline.experiments.saved_run import RUN_FILE
from espnet_plugins.pipeline.stages.base import Stage
from espnet_plugins.pipeline.stages.extract_features import FeatureStage
from espnet_plugins.pipeline.stages.train_captioner import CaptionerStage
from espnet_plugins.scoring.score_files import PREDICTIONS_FILE, SCORE_FILES
from espnet_plugins.tables.captions import write_predictions
from espnet_plugins.utils.hashing import hash_json
from espnet_plugins.utils.progress import track_progress

_MAX_LABEL_CHARACTERS = 60
_SUFFIX_HASH_CHARACTERS = 4


class DecodeStage(Stage):
    """Writes `predictions.csv` for each of `--test_sets`."""

    number = 8
    title = "decoding"

    def __init__(
        self, context: RunContext, features: FeatureStage, captioner: CaptionerStage
    ) -> None:
        super().__init__(context)
        self._features = features
        self._captioner = captioner
        self._decoding_settings = to_dict(context.settings, [SettingScope.DECODING])

    def run(self) -> None:
        for split in self.context.options.test_sets:
            self.create_artifact(split).build_if_stale()

    @cached_property
    def model_dependencies(self) -> dict[str, Any]:
        """The hash of the weights and the decoding settings, on which stages 8 to 10 depend.

        Raises:
            CfsrError: Unless the captioner is up to date.
        """
        directory = self.context.experiment_directory
        self._captioner.artifact.require_up_to_date()
        # The options are now known to match the weights, so they can replace a missing run.json.
        if not (directory / RUN_FILE).exists():
            self.context.config.saved_run.write(directory)
        manifest = self._captioner.artifact.read_manifest()
        assert manifest is not None and manifest.file_hashes is not None
        weights_hash = manifest.file_hashes[self._decoding_settings["inference_model"]]
        return {"weights": weights_hash, **self._decoding_settings}

    def get_directory(self, split: str) -> Path:
        """Return `decode_<split>`, with a suffix unless this is the experiment's first search."""
        return self.context.experiment_directory / f"decode_{split}{self._directory_suffix}"

    def create_artifact(self, split: str) -> Artifact:
        """Return the predictions for `split`."""
        corpus = self.context.corpus
        scorers = self.context.settings.search_conf.scorers.values()
        return Artifact(
            stage=self.number,
            name=names.PREDICTIONS,
            directory=self.get_directory(split),
            dependencies={
                **self.model_dependencies,
                **hash_custom_code(*((SCORERS, scorer.component) for scorer in scorers)),
                "audio": corpus.get_audio_key(split),
            },
            build=lambda: self._write_predictions(split),
            inputs=ArtifactInputs(corpus=corpus, split=split),
        )

    def load_trained_model(self) -> TrainedModel:
        """Load the weights of `inference_model`, with this run's `search_conf`.

        Raises:
            CfsrError: If those weights have been deleted.
        """
        directory = self.context.experiment_directory
        settings = self.context.settings
        if not (directory / self._decoding_settings["inference_model"]).exists():
            raise CfsrError(
                f"{directory}: inference_model {settings.inference_model} has been deleted; "
                "choose another inference_model"
            )
        model = read_experiment(directory, settings.inference_model)
        return replace(model, config=replace(model.config, search_conf=settings.search_conf))

    def caption_split(self, model: TrainedModel, split: str) -> dict[str, str]:
        """Return the caption that `model` gives each clip of `split`, by name, in table order."""
        self._features.create_artifact(split).require_up_to_date()
        audio2text = Audio2Text(model, self.context.device)
        clips = self.context.corpus.clips[split]
        # Decode in the order of IDs, so that batches do not depend on the order of table rows.
        sorted_clips = sorted(clips, key=lambda clip: clip.id)
        features = (
            torch.from_numpy(read_features(self._features.get_array_path(clip)))
            for clip in track_progress(sorted_clips, f"Decoding {split}")
        )
        nbest_lists = audio2text.caption_features(features)
        captions = {
            clip.name: SILENCE if clip.is_silent else hypotheses[0].caption
            for clip, hypotheses in zip(sorted_clips, nbest_lists, strict=True)
        }
        return {clip.name: captions[clip.name] for clip in clips}

    def _write_predictions(self, split: str) -> list[Path]:
        captions = self.caption_split(self.load_trained_model(), split)
        directory = self.get_directory(split)
        foreign_paths = list_foreign_outputs(directory, names.SCORES)
        for file_name in SCORE_FILES:  # they belong to the predictions that are being replaced
            if directory / file_name not in foreign_paths:
                (directory / file_name).unlink(missing_ok=True)
        predictions_path = directory / PREDICTIONS_FILE
        write_predictions(predictions_path, captions)
        return [predictions_path]

    @cached_property
    def _directory_suffix(self) -> str:
        """The settings that differ from the first search's, such as `_beam_size_5_9e6c`."""
        first_settings = self._read_first_decoding_settings()
        if first_settings is None:
            return ""
        changes = [
            f"{key.removeprefix('search_conf.')}_{format_value(value)}"
            for key, _, value in find_differences(first_settings, self._decoding_settings)
        ]
        if not changes:
            return ""
        label = re.sub(r"[^\w.]+", "_", "_".join(changes))[:_MAX_LABEL_CHARACTERS]
        return f"_{label}_{hash_json(self._decoding_settings)[:_SUFFIX_HASH_CHARACTERS]}"

    def _read_first_decoding_settings(self) -> dict[str, Any] | None:
        """Return the decoding settings of `decode_<split>`, or None if there is none yet."""
        for split in (TEST, VALID):
            directory = self.context.experiment_directory / f"decode_{split}"
            if manifest := read_manifest(directory, names.PREDICTIONS):
                dependencies = manifest.get_dependencies()
                return {key: dependencies[key] for key in self._decoding_settings}
        return None
