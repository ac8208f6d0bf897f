"""Stage 2: extract features. Each array is named after its audio's hash and computed once."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from espnet2.asr.frontend.abs_frontend import AbsFrontend

from espnet_plugins.audio.feature_files import is_valid_array_file, read_features, write_array
from espnet_plugins.config.serialization import to_dict
from espnet_plugins.corpora.data_directory import PreparedClip
from espnet_plugins.corpora.splits import SPLITS, TRAIN
from espnet_plugins.errors import CfsrError
from espnet_plugins.inference.loading.trained_model import TrainedModel
from espnet_plugins.models.frontends.extractor import FeatureExtractor
from espnet_plugins.models.frontends.frozen import FrozenFrontend
from espnet_plugins.models.frontends.log_mel import LogMelFrontend
from espnet_plugins.models.registry import FRONTENDS
from espnet_plugins.nn.state_dicts import hash_weights
from espnet_plugins.nn.threads import disable_intra_op_parallelism
from espnet_plugins.pipeline.artifacts import names
from espnet_plugins.pipeline.artifacts.artifact import Artifact, find_equivalent_directory
from espnet_plugins.pipeline.artifacts.code_hash import hash_custom_code
from espnet_plugins.pipeline.stages.base import Stage
from espnet_plugins.utils.concurrency import map_in_threads
from espnet_plugins.utils.filesystem import require_disk_space
from espnet_plugins.utils.hashing import hash_json
from espnet_plugins.utils.locks import lock_directory


class FeatureStage(Stage):
    """Fills the feature store `dump/features_<key>`, which all runs with one frontend share.

    The store contains `arrays/<audio hash>.npy` for each clip, and `audio_<key>/` with a manifest
    for each set of clips.
    """

    number = 2
    title = "features"

    def run(self) -> None:
        for split in SPLITS:
            self.create_artifact(split).build_if_stale()

    @cached_property
    def frontend(self) -> AbsFrontend | None:
        """The frontend module, or None for a corpus of precomputed features."""
        frontend_config = self.context.settings.frontend
        if frontend_config is None:
            return None
        if (init_model := self._get_init_model_with_same_frontend()) is not None:
            return init_model.build_frontend()
        return FRONTENDS.build_component(frontend_config)

    @cached_property
    def frontend_dependencies(self) -> dict[str, Any]:
        """The frontend's config, and hashes of any weights and custom code that it uses."""
        self._validate_input_type()
        frontend_config = self.context.settings.frontend
        settings = to_dict(self.context.settings)
        return {
            "frontend": settings["frontend"],
            "frontend_conf": settings["frontend_conf"],
            **self._identify_frontend_weights(),
            **hash_custom_code((FRONTENDS, frontend_config)),
        }

    def create_artifact(self, split: str) -> Artifact:
        """Return the features of the clips in `split`."""
        return self._create_artifact_in(self._store_directory, split)

    def get_array_path(self, clip: PreparedClip) -> Path:
        """Return the absolute path of the clip's features, an array (frames, feature_size)."""
        return (self._store_directory / "arrays" / f"{clip.content}.npy").absolute()

    @cached_property
    def _store_directory(self) -> Path:
        dumpdir = self.context.options.dumpdir
        directory = dumpdir / f"features_{hash_json(self.frontend_dependencies)}"
        if directory.exists():
            return directory
        equivalent_directory = find_equivalent_directory(
            dumpdir.glob("features_*/audio_*"),
            self._create_artifact_in(directory, TRAIN),
            ignored_keys=["audio"],
        )
        return equivalent_directory.parent if equivalent_directory else directory

    def _create_artifact_in(self, store_directory: Path, split: str) -> Artifact:
        clips = self.context.corpus.clips[split]
        audio_key = hash_json(sorted({clip.content for clip in clips}))

        def extract_features() -> list[Path]:
            self._extract_missing_features(clips)
            return []  # the arrays are too large to hash on every run, so `validate` checks them

        return Artifact(
            stage=self.number,
            name=names.FEATURES,
            directory=store_directory / f"audio_{audio_key}",
            dependencies={**self.frontend_dependencies, "audio": audio_key},
            build=extract_features,
            validate=lambda: not self._find_clips_without_features(clips),
        )

    def _get_init_model_with_same_frontend(self) -> TrainedModel | None:
        """Return `init_model` if its frontend config equals `settings.frontend`, else None."""
        init_model = self.context.config.init_model
        if init_model is None or init_model.config.frontend is None:
            return None
        model_frontend = FRONTENDS.resolve_defaults(init_model.config.frontend)
        return init_model if model_frontend == self.context.settings.frontend else None

    def _validate_input_type(self) -> None:
        """Raise `CfsrError` unless audio has a frontend and precomputed features have none."""
        config_path = self.context.options.config_path
        frontend_config = self.context.settings.frontend
        is_precomputed = self.context.corpus.clips[TRAIN][0].feature_size is not None
        if is_precomputed and frontend_config is not None:
            raise CfsrError(
                f"{config_path}: frontend is {frontend_config.name}, but the corpus contains "
                "precomputed features; set `frontend: null`"
            )
        if not is_precomputed and frontend_config is None:
            raise CfsrError(
                f"{config_path}: frontend is null, but the corpus contains audio; set a frontend"
            )

    def _identify_frontend_weights(self) -> dict[str, str]:
        """Return the dependencies that identify the weights of a frozen frontend."""
        frontend_config = self.context.settings.frontend
        if frontend_config is None:
            return {}
        frontend_class = FRONTENDS.resolve_class(frontend_config.name)
        if not issubclass(frontend_class, FrozenFrontend):
            return {}
        init_model = self._get_init_model_with_same_frontend()
        if init_model is not None and init_model.frontend_weights:
            return {"model": hash_weights(init_model.frontend_weights)}
        dependencies = {"model": frontend_class.get_identity(frontend_config.conf)}
        if revision := frontend_class.get_revision(frontend_config.conf):
            dependencies["revision"] = revision
        return dependencies

    def _find_clips_without_features(self, clips: Sequence[PreparedClip]) -> list[PreparedClip]:
        """Return one clip for each distinct audio hash whose array is missing or truncated."""
        unique_clips = {clip.content: clip for clip in clips}.values()
        return [clip for clip in unique_clips if not is_valid_array_file(self.get_array_path(clip))]

    def _extract_missing_features(self, clips: Sequence[PreparedClip]) -> None:
        extractor = None
        if self.frontend is not None:
            # A spectrogram costs less than the resampling before it. On a GPU, each clip would add
            # two copies, an FFT plan for its length, and a hundred kernel launches under the GIL.
            is_spectrogram = type(self.frontend) is LogMelFrontend
            device = "cpu" if is_spectrogram else self.context.device
            extractor = FeatureExtractor(self.frontend, device)

        def write_features(clip: PreparedClip) -> None:
            if extractor is None:
                features = read_features(Path(clip.path))
            else:
                features = extractor.extract_from_file(Path(clip.path), clip.span).numpy()
            write_array(self.get_array_path(clip), features)

        # With one thread for each clip, the features do not depend on --nj.
        with lock_directory(self._store_directory / "arrays"), disable_intra_op_parallelism():
            missing_clips = self._find_clips_without_features(clips)
            required_bytes = _estimate_feature_bytes(missing_clips, extractor)
            require_disk_space(self._store_directory, required_bytes, "stage 2")
            map_in_threads(write_features, missing_clips, self.context.options.nj, "Features")


def _estimate_feature_bytes(
    clips: Sequence[PreparedClip], extractor: FeatureExtractor | None
) -> float:
    if extractor is None:
        return sum(Path(clip.path).stat().st_size for clip in clips)
    sample_rate = extractor.frontend.fs
    bytes_per_second = extractor.extract_from_samples(np.zeros(sample_rate), sample_rate).nbytes
    return bytes_per_second * sum(clip.seconds or 0 for clip in clips)
