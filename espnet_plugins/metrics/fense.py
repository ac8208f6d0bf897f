"""FENSE (Zhou et al., 2022): sentence similarity with a penalty for fluency errors."""

from espnet_plugins.metrics.fer import FluencyPenalizedMetric


class Fense(FluencyPenalizedMetric):
    """SBERT-sim under FENSE's own sentence model, with the fluency penalty."""

    label = "FENSE"
    parts = ("sbert_sim", "fer")


class SbertSimFl(Fense):
    """FENSE's formula with another sentence model. It is not comparable with FENSE."""

    label = "SBERT-sim-FL"
