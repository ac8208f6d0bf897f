"""The artifacts of proxy-space training, shared by stages 4 to 6 and by `cfsr proxy`."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from espnet_plugins.config.schema import ProxySettings
from espnet_plugins.corpora.data_directory import CaptionsByClip
from espnet_plugins.downloads.huggingface import get_model_identity, resolve_text_model_directory
from espnet_plugins.nn.state_dicts import load_weights, read_checkpoint
from espnet_plugins.pipeline.artifacts import names
from espnet_plugins.pipeline.artifacts.artifact import (
    Artifact,
    ArtifactInputs,
    find_equivalent_directory,
)
from espnet_plugins.pipeline.artifacts.code_hash import hash_custom_code
from espnet_plugins.pipeline.artifacts.dependencies import serialize_proxy_settings
from espnet_plugins.pipeline.artifacts.migration import get_word_vector_key_salt
from espnet_plugins.pipeline.artifacts.training import TrainingArtifact
from espnet_plugins.proxy.caption_encoders import CAPTION_ENCODERS
from espnet_plugins.proxy.centroids import write_centroids
from espnet_plugins.proxy.model import ProxySpaceModel
from espnet_plugins.proxy.retrieval import compute_retrieval_scores
from espnet_plugins.proxy.word_vectors import RANDOM_EMBEDDING, write_word_vectors
from espnet_plugins.text.tokenizer import count_words
from espnet_plugins.training.dataset import build_captions_entry, write_captions_scp
from espnet_plugins.training.tasks.proxy_space import ProxySpaceTask
from espnet_plugins.utils.filesystem import write_json
from espnet_plugins.utils.hashing import hash_json

CENTROIDS_DIRECTORY = "centroids"
RETRIEVAL_FILE = "retrieval.json"

logger = logging.getLogger(__name__)


def validate_proxy_settings(settings: ProxySettings, needs_word_embedding: bool) -> None:
    """Check that training can start, and fetch the text models that `settings` names.

    Args:
        settings: The settings to check.
        needs_word_embedding: Whether to fetch `settings.word_embedding` too.

    Raises:
        CfsrError: If a trainer setting is invalid or a model cannot be found.
    """
    ProxySpaceTask.validate_trainer_settings(settings)
    if needs_word_embedding and settings.word_embedding not in (None, RANDOM_EMBEDDING):
        resolve_text_model_directory(str(settings.word_embedding))
    if model_name := settings.caption_encoder.conf.get("model"):
        resolve_text_model_directory(model_name)


@dataclass(frozen=True, kw_only=True)
class ProxyArtifacts:
    """The word vectors, the proxy space and its centroids. They depend on captions only.

    Attributes:
        settings: The proxy space's settings.
        training_captions: The captions to train on.
        validation_captions: The captions that select the best epoch.
        dump_directory: The parent of `word_vectors_<key>`.
        output_directory: The proxy space's directory or, if `is_shared`, its parent.
        is_shared: Whether to train in a subdirectory `proxy_<key>`, which other runs can reuse.
        gpu_count: The number of available GPUs, of which at most one is used.
    """

    settings: ProxySettings
    training_captions: CaptionsByClip
    validation_captions: CaptionsByClip
    dump_directory: Path
    output_directory: Path
    is_shared: bool
    gpu_count: int

    @cached_property
    def word_vectors(self) -> Artifact:
        """A fixed vector for each training word; no files if `word_embedding` is null."""
        model_name = self.settings.word_embedding
        words = sorted(count_words(chain.from_iterable(self.training_captions.values())))
        dependencies = {
            "words": hash_json(words),
            "model": model_name and get_model_identity(model_name),
        }
        dependencies |= get_word_vector_key_salt(self._get_word_vector_directory(dependencies))
        directory = self._get_word_vector_directory(dependencies)

        def write_vectors() -> list[Path]:
            if not model_name:
                return []
            return write_word_vectors(directory, words, model_name, self._device)

        return Artifact(
            stage=4,
            name=names.WORD_VECTORS,
            directory=directory,
            dependencies=dependencies,
            build=write_vectors,
        )

    @cached_property
    def proxy_space(self) -> TrainingArtifact:
        """The trained caption encoder."""
        model_name = self.settings.caption_encoder.conf.get("model")
        dependencies = {
            "settings": serialize_proxy_settings(self.settings),
            "word vectors": self.word_vectors.key,
            "text model": model_name and get_model_identity(model_name),
            "captions": {
                "training": hash_json(self.training_captions),
                "validation": hash_json(self.validation_captions),
            },
            **hash_custom_code((CAPTION_ENCODERS, self.settings.caption_encoder)),
        }
        artifact = TrainingArtifact(
            stage=5,
            name=names.PROXY_SPACE,
            directory=self.output_directory,
            dependencies=dependencies,
            build=self._train_model,
        )
        if self.is_shared:
            return replace(artifact, directory=self._find_shared_directory(artifact))
        return artifact

    def create_centroid_artifact(
        self,
        captions: CaptionsByClip,
        utt2clip: Mapping[str, str],
        held_out_sets: Mapping[str, CaptionsByClip],
    ) -> Artifact:
        """Return the centroids, with the retrieval scores of the proxy space.

        Args:
            captions: The clips to compute centroids for.
            utt2clip: The clip of each utterance, for the table of centroids by utterance.
            held_out_sets: The captions to measure retrieval on, by the name of their split.
        """
        directory = self.proxy_space.directory

        def write_files() -> Iterator[Path]:
            model = self.load_trained_model()
            clip_embeddings = model.embed_clips(list(captions.values()))
            centroids = {
                clip_id: embeddings.mean(0).numpy()
                for clip_id, embeddings in zip(captions, clip_embeddings, strict=True)
            }
            yield from write_centroids(directory / CENTROIDS_DIRECTORY, centroids, utt2clip)
            write_json(directory / RETRIEVAL_FILE, _evaluate_retrieval(model, held_out_sets))
            yield directory / RETRIEVAL_FILE

        return Artifact(
            stage=6,
            name=names.CENTROIDS,
            directory=directory,
            dependencies={
                "proxy space": self.proxy_space.key,
                "captions": hash_json([captions, utt2clip]),
                "held-out captions": hash_json(held_out_sets),
                "location": str(directory.resolve()),  # the tables contain absolute paths
            },
            build=write_files,
            inputs=ArtifactInputs(proxy_space=self.proxy_space),
        )

    def load_trained_model(self) -> ProxySpaceModel:
        """Load the best epoch's model. Raises `CfsrError` unless `proxy_space` is up to date."""
        self.proxy_space.require_up_to_date()
        arguments = ProxySpaceTask.build_arguments(self.settings, **self._get_derived_arguments())
        model = ProxySpaceTask.build_model(arguments)
        load_weights(model, read_checkpoint(self._best_weights_path), self._best_weights_path)
        return model.to(self._device)

    @property
    def _best_weights_path(self) -> Path:
        return self.proxy_space.directory / self.settings.checkpoint_names[0]

    @property
    def _device(self) -> str:
        return "cuda" if self.gpu_count else "cpu"

    def _get_word_vector_directory(self, dependencies: Mapping[str, Any]) -> Path:
        return self.dump_directory / f"word_vectors_{hash_json(dependencies)}"

    def _find_shared_directory(self, artifact: Artifact) -> Path:
        """Return `proxy_<key>`, or an existing directory with an equivalent proxy space."""
        directory = self.output_directory / f"proxy_{artifact.key}"
        if directory.exists():
            return directory
        candidates = self.output_directory.glob("proxy_*")
        return find_equivalent_directory(candidates, artifact) or directory

    def _get_captions_path(self, subset: str) -> Path:
        return self.proxy_space.directory / f"{subset}_captions.scp"

    def _get_derived_arguments(self) -> dict[str, Any]:
        """Return the arguments of `ProxySpaceTask` that are not settings."""
        self.word_vectors.require_up_to_date()
        arguments: dict[str, Any] = {
            "output_dir": str(self.proxy_space.directory),
            "ngpu": min(self.gpu_count, 1),  # a sharded batch would have fewer negatives
            "word_vectors": self.settings.word_embedding and str(self.word_vectors.directory),
        }
        for subset in ("train", "valid"):
            entry = build_captions_entry(self._get_captions_path(subset))
            arguments[f"{subset}_data_path_and_name_and_type"] = [entry]
        return arguments

    def _train_model(self) -> list[Path]:
        derived_arguments = self._get_derived_arguments()
        write_captions_scp(self._get_captions_path("train"), self.training_captions)
        write_captions_scp(self._get_captions_path("valid"), self.validation_captions)
        ProxySpaceTask.train(self.settings, **derived_arguments)
        # The model is rebuilt from the training captions, so they are part of the artifact.
        return [self._best_weights_path, self._get_captions_path("train")]


def _evaluate_retrieval(
    model: ProxySpaceModel, held_out_sets: Mapping[str, CaptionsByClip]
) -> dict[str, dict[str, float]]:
    """Compute and log the recall at k on each of `held_out_sets`."""
    scores_by_split = {}
    for split, captions in held_out_sets.items():
        scores = compute_retrieval_scores(model.embed_clips(list(captions.values())))
        recalls = (f"R@{key.removeprefix('r_at_')} {value:.1%}" for key, value in scores.items())
        logger.info("Retrieval on %s captions: %s", split, ", ".join(recalls))
        scores_by_split[split] = scores
    return scores_by_split
