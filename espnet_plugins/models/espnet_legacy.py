"""ESPnet's scorer interface, re-exported so that a move out of `espnet2.legacy` is one edit."""

from espnet2.legacy.nets.scorer_interface import BatchScorerInterface

__all__ = ["BatchScorerInterface"]
