"""Stage 7: train the captioner, in this process or through a launcher."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch

from espnet_plugins.config.registry import ComponentConfig, Registry
from espnet_plugins.config.schema import CaptionerSettings
from espnet_plugins.config.serialization import ConfigDict, to_dict
from espnet_plugins.corpora.splits import TRAIN, VALID
from espnet_plugins.inference.loading.archive import write_fallback
from espnet_plugins.inference.loading.experiment import (
    CONFIG_FILE,
    EXPERIMENT_FORMAT,
    FALLBACK_FILE,
    FRONTEND_FILE,
    save_frontend,
    save_model_card,
)
from espnet_plugins.inference.loading.trained_model import TrainedModel
from espnet_plugins.inference.search.vocabulary import Vocabulary
from espnet_plugins.losses.registry import LOSSES
from espnet_plugins.metrics.registry import METRIC_REGISTRY, expand_metrics
from espnet_plugins.models.registry import DECODERS, ENCODERS, LANGUAGE_MODELS, SPECAUGS
from espnet_plugins.pipeline.artifacts import names
from espnet_plugins.pipeline.artifacts.artifact import Artifact, ArtifactInputs
from espnet_plugins.pipeline.artifacts.code_hash import hash_custom_code
from espnet_plugins.pipeline.artifacts.dependencies import serialize_captioner_settings
from espnet_plugins.pipeline.artifacts.training import has_weights
from espnet_plugins.pipeline.context import RunContext
from espnet_plugins.pipeline.experiments.extension import ExtendableTrainingArtifact
from espnet_plugins.pipeline.experiments.initial_weights import InitialWeights, locate_model
from espnet_plugins.pipeline.experiments.provenance import build_run_model_card
from espnet_plugins.pipeline.proxy_artifacts import CENTROIDS_DIRECTORY
from espnet_plugins.pipeline.stages.base import Stage
from espnet_plugins.pipeline.stages.build_tokens import TokenStage
from espnet_plugins.pipeline.stages.extract_features import FeatureStage
from espnet_plugins.pipeline.stages.train_phases import train_phases
from espnet_plugins.pipeline.stages.train_proxy import CentroidStage, ProxySpaceStage
from espnet_plugins.proxy.centroids import (
    CLIP_CENTROIDS_FILE,
    read_centroid_size,
    write_shuffled_centroids,
)
from espnet_plugins.tables.kaldi import write_kaldi_table
from espnet_plugins.text.tokenizer import Tokenizer
from espnet_plugins.training.config import get_phase_settings
from espnet_plugins.training.dataset import write_captions_scp
from espnet_plugins.training.distributed import train_distributed
from espnet_plugins.training.fine_tuning import build_fallback, extend_vocabulary
from espnet_plugins.training.memory_estimate import require_memory
from espnet_plugins.training.phases import CAPTIONER_TASK, train_task
from espnet_plugins.training.tasks.captioning import CaptioningTask
from espnet_plugins.training.trainer import HISTORY_FILE
from espnet_plugins.utils.filesystem import remove_temporary_files
from espnet_plugins.utils.hashing import hash_json


class CaptionerStage(Stage):
    """Trains the captioner in `exp/<tag>`, after any earlier phases."""

    number = 7
    title = "captioner"

    def __init__(
        self,
        context: RunContext,
        features: FeatureStage,
        tokens: TokenStage,
        proxy: ProxySpaceStage,
        centroids: CentroidStage,
    ) -> None:
        super().__init__(context)
        self._features = features
        self._tokens = tokens
        self._proxy = proxy
        self._centroids = centroids

    @property
    def log_path(self) -> Path:
        """`train.log`, as in ESPnet's recipes."""
        return self.context.experiment_directory / "train.log"

    def run(self) -> None:
        self.artifact.build_if_stale()

    @cached_property
    def artifact(self) -> Artifact:
        """The trained captioner."""
        context = self.context
        settings = context.settings
        corpus = context.corpus
        initial_weight_paths = self._list_initial_weights()
        frontend_dependencies = self._features.frontend_dependencies
        proxy_space = self._proxy.artifacts.proxy_space if context.uses_proxy_space else None
        dependencies: dict[str, Any] = {
            "settings": serialize_captioner_settings(settings),
            "front end": frontend_dependencies,
            "audio": {split: corpus.get_audio_key(split) for split in (TRAIN, VALID)},
            "captions": {split: hash_json(corpus.get_captions(split)) for split in (TRAIN, VALID)},
            "proxy space": proxy_space.key if proxy_space else None,
            "initial weights": InitialWeights(context.options).hash_files(initial_weight_paths),
            **hash_custom_code(
                (SPECAUGS, settings.specaug),
                (ENCODERS, settings.encoder),
                (DECODERS, settings.decoder),
                (LANGUAGE_MODELS, settings.lm),
                *_list_loss_components(settings),
            ),
        }
        if settings.phases:  # comparing the `phases` mappings would ignore their order
            dependencies["order of phases"] = list(settings.phases)
        return ExtendableTrainingArtifact(
            stage=self.number,
            name=names.CAPTIONER,
            directory=context.experiment_directory,
            dependencies=dependencies,
            build=self._train_captioner,
            optional_files=settings.checkpoint_names,
            inputs=ArtifactInputs(
                corpus=corpus,
                proxy_space=proxy_space,
                proxy_raw_config=context.config.saved_run.proxy.raw_config,
            ),
        )

    def _list_initial_weights(self) -> list[Path]:
        """Return the files of `init_param`, of the pretrained encoder and of `init_model`."""
        context = self.context
        paths = [Path(entry.split(":")[0]) for entry in context.settings.init_param]
        if context.encoder_weights is not None:
            context.encoder_weights.require_available()
            paths.append(context.encoder_weights.path)
        if context.config.init_model is not None:
            paths.append(context.config.init_model.source)
        return paths

    def _train_captioner(self) -> list[Path]:
        context = self.context
        directory = context.experiment_directory
        self._require_earlier_stages()
        settings = replace(context.settings, encoder=context.encoder_config)
        if not context.uses_proxy_space:
            settings = replace(settings, model_conf=replace(settings.model_conf, proxy_weight=0.0))
        if context.config.init_model is not None:
            init_model = locate_model(str(settings.init_model), context.config.init_model)
            settings = replace(settings, init_model=init_model)

        feature_shapes = {
            clip.id: np.load(self._features.get_array_path(clip), mmap_mode="r").shape
            for clip in context.corpus.clips[TRAIN]
        }
        _, feature_size = min(feature_shapes.values())
        derived_arguments = {
            **self._get_corpus_arguments(),
            "cfsr_format": EXPERIMENT_FORMAT,
            "output_dir": str(directory),
            "ngpu": context.gpu_count,
            **self._write_input_tables(),
            "input_size": feature_size,
        }
        if not context.launcher:  # a launcher may train on machines with more memory than this one
            frame_counts = {clip_id: shape[0] for clip_id, shape in feature_shapes.items()}
            caption_counts = {clip.id: len(clip.captions) for clip in context.corpus.clips[TRAIN]}
            context.call_on_device(
                _require_memory, settings, derived_arguments, frame_counts, caption_counts
            )

        context.config.saved_run.write(directory)
        save_frontend(directory, self._features.frontend)
        save_model_card(directory, build_run_model_card(context))
        if not has_weights(directory):  # `init_model` may have changed since the first checkpoint
            self._save_fallback()
        phase_weight_paths = train_phases(settings, derived_arguments, self._run_training)
        self._run_training(settings, derived_arguments | {"earlier_phases": phase_weight_paths})

        file_names = (
            *(CONFIG_FILE, HISTORY_FILE, FRONTEND_FILE, FALLBACK_FILE),
            *settings.checkpoint_names,
        )
        return [directory / name for name in file_names if (directory / name).exists()]

    @property
    def _kept_model(self) -> TrainedModel | None:
        """`init_model`, if the new model keeps its vocabulary."""
        return self.context.config.init_model if self.context.settings.keep_init_model else None

    def _save_fallback(self) -> None:
        """Save a tag-based `init_model`, with the anchors of the training clips."""
        if self._kept_model is None or self._kept_model.config.encoder.name != "tags":
            return
        paths = map(self._features.get_array_path, self.context.corpus.clips[TRAIN])
        features = [torch.from_numpy(np.load(path)) for path in paths]
        fallback = build_fallback(self._kept_model, features)
        write_fallback(fallback, self.context.experiment_directory / FALLBACK_FILE)

    def _require_earlier_stages(self) -> None:
        artifacts = [
            self._features.create_artifact(TRAIN),
            self._features.create_artifact(VALID),
            self._tokens.artifact,
        ]
        if self.context.uses_proxy_space:
            artifacts += [self._proxy.artifacts.proxy_space, self._centroids.artifact]
        for artifact in artifacts:
            artifact.require_up_to_date()

    def _get_corpus_arguments(self) -> dict[str, Any]:
        """Return the task arguments that describe the vocabulary and the training clips."""
        corpus = self.context.corpus
        token_list = self._tokens.read_token_list()
        bpe_model_path = self._tokens.bpe_model_path
        bpemodel = None if bpe_model_path is None else str(bpe_model_path)
        captions = chain.from_iterable(corpus.get_captions(TRAIN).values())
        tokenized_captions = list(map(Tokenizer(token_list, bpemodel), captions))
        token_type = self.context.settings.token_type
        vocabulary = Vocabulary.from_captions(token_list, token_type, tokenized_captions)
        max_clip_seconds = max(clip.seconds or 0 for clip in corpus.clips[TRAIN])
        if self._kept_model is not None:
            initial_config = self._kept_model.config
            vocabulary = extend_vocabulary(vocabulary, initial_config, tokenized_captions)
            max_clip_seconds = max(max_clip_seconds, initial_config.longest_seconds or 0)
        return {
            **to_dict(vocabulary),
            "bpemodel": bpemodel,
            "longest_seconds": max_clip_seconds or None,  # None for precomputed features
        }

    def _write_input_tables(self) -> dict[str, Any]:
        """Write the scp files in `exp/<tag>/inputs`, and return the task arguments for them."""
        context = self.context
        directory = context.experiment_directory / "inputs"
        remove_temporary_files(directory)
        entries = {}
        for subset, split in (("train", TRAIN), ("valid", VALID)):
            features_path = directory / f"{subset}_feats.scp"
            array_paths = {
                clip.id: self._features.get_array_path(clip) for clip in context.corpus.clips[split]
            }
            write_kaldi_table(features_path, array_paths)
            captions_path = directory / f"{subset}_captions.scp"
            captions_entry = write_captions_scp(captions_path, context.corpus.get_captions(split))
            entries[subset] = [[str(features_path), "feats", "npy"], captions_entry]

        centroid_size = None
        if context.uses_proxy_space:
            centroids_directory = self._centroids.artifact.directory / CENTROIDS_DIRECTORY
            centroid_size = read_centroid_size(centroids_directory)
            centroids_path = centroids_directory / CLIP_CENTROIDS_FILE
            if context.settings.shuffle_centroids:
                centroids_path = directory / "shuffled_centroids.scp"
                write_shuffled_centroids(centroids_directory, centroids_path, context.settings.seed)
            entries["train"].append([str(centroids_path), "centroid", "npy"])
        return {
            "centroid_size": centroid_size,
            "train_data_path_and_name_and_type": entries["train"],
            "valid_data_path_and_name_and_type": entries["valid"],
        }

    def _run_training(
        self,
        settings: CaptionerSettings,
        derived_arguments: ConfigDict,
        task_name: str = CAPTIONER_TASK,
    ) -> None:
        """Train a task of `PHASE_TASKS` in workers or in this process."""
        context = self.context
        if context.uses_workers:
            # Without --ngpu this is None, and each worker looks for a GPU on its own machine.
            arguments = {**derived_arguments, "ngpu": context.options.ngpu}
            train_distributed(settings, arguments, context.launcher, task_name)
        else:
            train_task(task_name, settings, derived_arguments)


def _list_loss_components(
    settings: CaptionerSettings,
) -> Iterator[tuple[Registry, ComponentConfig]]:
    """Yield the `losses` of the config and of its phases, and the metrics that are rewards."""
    phase_names = [name for name, phase in settings.phases.items() if "losses" in phase]
    for phase_settings in (settings, *(get_phase_settings(settings, name) for name in phase_names)):
        for loss in phase_settings.losses.values():
            yield LOSSES, loss.component
            if loss.component.name == "scst":
                for metric_name in expand_metrics([loss.component.conf["reward"]]):
                    yield METRIC_REGISTRY, ComponentConfig(metric_name)


def _require_memory(
    settings: CaptionerSettings,
    derived_arguments: ConfigDict,
    frame_counts: Mapping[str, int],
    caption_counts: Mapping[str, int],
) -> None:
    """Raise `CfsrError` if the largest batch would not fit on the device."""
    arguments = CaptioningTask.build_arguments(settings, **derived_arguments)
    require_memory(
        CaptioningTask.build_model(arguments),
        settings,
        arguments.input_size,
        frame_counts,
        caption_counts,
        torch.device("cuda" if arguments.ngpu else "cpu"),
        max(arguments.ngpu, 1),
    )
