"""Scorers that adjust the decoder's next-token scores during beam search."""

from espnet_plugins.config.registry import Registry

SCORERS = Registry(
    "scorers",
    "espnet_plugins.inference.scorers.base:TokenScorer",
    {
        "repeat_penalty": "inference.scorers.repeat_penalty:RepeatPenalty",
        "rarity_bonus": "inference.scorers.rarity_bonus:RarityBonus",
        "stem_penalty": "inference.scorers.repeat_penalty:StemPenalty",
    },
    injected_arguments=("vocabulary",),
)
