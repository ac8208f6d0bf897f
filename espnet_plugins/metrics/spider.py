"""SPIDEr (Liu et al., 2017)."""

from typing import Any

from espnet_plugins.metrics.metric import Captions, Metric


class Spider(Metric):
    """The mean of CIDEr-D and SPICE."""

    label = "SPIDEr"
    parts = ("cider_d", "spice")

    def statistics(self, captions: Captions, *parts: Any) -> list[float]:
        """Average each clip's CIDEr-D and SPICE."""
        return [(cider + spice) / 2 for cider, spice in zip(*parts, strict=True)]
