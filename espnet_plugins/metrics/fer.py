"""The fluency error rate, and the penalty that FENSE and SPIDEr-FL derive from it."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

from espnet_plugins.downloads.huggingface import resolve_text_model_directory
from espnet_plugins.errors import CfsrError
from espnet_plugins.metrics.metric import Captions, Metric
from espnet_plugins.utils.filesystem import get_cache_directory
from espnet_plugins.utils.hashing import hash_file

DETECTOR_VARIABLE = "CFSR_FENSE_DETECTOR"
MODEL_ROLE = "error detector"  # stored in scoring.json
DETECTOR_FILE = "echecker_clotho_audiocaps_base.ckpt"
_DETECTOR_URL = f"https://github.com/blmoistawinde/fense/releases/download/V0.1/{DETECTOR_FILE}"
_DETECTOR_SHA256 = "1a719f090af70614bbdb9f9437530b7e133c48cfa4a58d964de0d47fc974a2fa"
_DETECTOR_ENCODER = "bert-base-uncased"
_ERROR_PROBABILITY_THRESHOLD = 0.9
_PENALTY_FACTOR = 0.1


class FluencyErrorRate(Metric):
    """The fraction of predictions in which FENSE's detector finds a fluency error."""

    label = "FER"
    higher_is_better = False
    is_english_only = True

    @cached_property
    def _checkpoint_path(self) -> Path:
        """The detector's checkpoint: the user's file, or the published one, downloaded once."""
        if custom_path := os.environ.get(DETECTOR_VARIABLE):
            if not Path(custom_path).is_file():
                raise CfsrError(f"{DETECTOR_VARIABLE} must name a file, got {custom_path}")
            return Path(custom_path)
        from espnet_plugins.downloads.http import download_file

        path = get_cache_directory() / "fense" / DETECTOR_FILE
        try:
            download_file(_DETECTOR_URL, f"sha256:{_DETECTOR_SHA256}", path)
        except CfsrError as error:
            raise CfsrError(f"{error} Or set {DETECTOR_VARIABLE} to a copy of it.") from error
        # Fetch the tokenizer too, so that a failed download is reported before training.
        resolve_text_model_directory(_DETECTOR_ENCODER, with_weights=False)
        return path

    def obstacle(self) -> str | None:
        """Fetch the detector if necessary, and report a failure to do so."""
        try:
            _ = self._checkpoint_path
        except CfsrError as error:
            return f"needs FENSE's {MODEL_ROLE}: {error}"
        return None

    def models(self) -> dict[str, str]:
        """Identify the detector by its published name, or else by its checksum."""
        if os.environ.get(DETECTOR_VARIABLE):
            sha256 = hash_file(self._checkpoint_path)
            if sha256 != _DETECTOR_SHA256:
                return {MODEL_ROLE: f"not FENSE's (SHA-256 {sha256[:16]})"}
        return {MODEL_ROLE: DETECTOR_FILE}

    def statistics(self, captions: Captions, *parts: Any) -> list[float]:
        """Return 1 for each prediction that is degenerate or has a fluency error, else 0."""
        from espnet_plugins.metrics.fluency_detector import predict_error_probabilities

        predictions = captions.blank_degenerate(captions.predictions)
        probabilities = predict_error_probabilities(self._checkpoint_path, predictions)
        pairs = zip(probabilities, captions.is_degenerate, strict=True)
        return [
            float(is_degenerate or probability > _ERROR_PROBABILITY_THRESHOLD)
            for probability, is_degenerate in pairs
        ]


class FluencyPenalizedMetric(Metric):
    """Base class of the metrics whose `parts` are a base metric and "fer", in that order."""

    def statistics(self, captions: Captions, *parts: Any) -> list[float]:
        """Multiply the base score by 0.1 for each prediction that has a fluency error."""
        base_scores, error_flags = parts
        return [
            score * (_PENALTY_FACTOR if has_error else 1)
            for score, has_error in zip(base_scores, error_flags, strict=True)
        ]
