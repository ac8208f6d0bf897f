"""SPIDEr-FL, a metric of the DCASE captioning task."""

from espnet_plugins.metrics.fer import FluencyPenalizedMetric


class SpiderFl(FluencyPenalizedMetric):
    """SPIDEr with FENSE's penalty for fluency errors."""

    label = "SPIDEr-FL"
    parts = ("spider", "fer")
