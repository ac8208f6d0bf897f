"""The registry of the losses that a config can name."""

from collections.abc import Mapping

from espnet_plugins.config.registry import ComponentConfig, Registry, WeightedComponent
from espnet_plugins.config.schema import CaptionerObjective

LOSSES = Registry(
    "losses",
    "espnet_plugins.losses.base:CaptionLoss",
    {
        "ce": "losses.cross_entropy:CrossEntropy",
        "proxy": "losses.proxy_constraint:DecoderConstraint",
        "encoder": "losses.encoder_constraint:EncoderConstraint",
        "match": "losses.match:MatchLoss",
        "scst": "losses.self_critical:SelfCriticalLoss",
    },
    injected_arguments=("sizes",),
)


def get_objective_losses(objective: CaptionerObjective) -> Mapping[str, WeightedComponent]:
    """Return the losses that `model_conf` configures, by label, including those of weight 0.

    They are the two terms of Eq. 8 and the encoder constraint.
    """
    cross_entropy = ComponentConfig("ce", {"label_smoothing": objective.lsm_weight})
    encoder_weight = objective.proxy_weight * objective.encoder_proxy_ratio
    return {
        "ce": WeightedComponent(cross_entropy, 1.0),
        "proxy": WeightedComponent(ComponentConfig("proxy"), objective.proxy_weight),
        "encoder": WeightedComponent(ComponentConfig("encoder"), encoder_weight),
    }
