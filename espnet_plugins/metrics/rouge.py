"""ROUGE-L (Lin, 2004), computed by pycocoevalcap."""

from typing import Any

from pycocoevalcap.rouge.rouge import Rouge

from espnet_plugins.metrics.metric import Captions, Metric


class RougeL(Metric):
    """The F-measure of the longest common subsequence."""

    label = "ROUGE-L"

    def statistics(self, captions: Captions, *parts: Any) -> list[float]:
        """Compute each clip's ROUGE-L."""
        # pycocoevalcap would match an empty prediction with a reference that has no tokens.
        return [
            Rouge().calc_score([prediction], references) if prediction else 0.0
            for prediction, references in zip(
                captions.predictions, captions.references, strict=True
            )
        ]
