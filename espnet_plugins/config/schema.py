"""The settings that a config can contain, with their types, bounds, defaults and scopes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Annotated, Any, Literal

from msgspec import Meta

from espnet_plugins.config.constraints import (
    FractionBelowOne,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Probability,
)
from espnet_plugins.config.registry import ComponentConfig, WeightedComponent
from espnet_plugins.errors import CfsrError

DEFAULT_BERT_MODEL = "google-bert/bert-base-uncased"

Precision = Literal["auto", "float32", "bfloat16"]
TokenType = Literal["word", "bpe"]
_TrainerPhase = Literal["train", "valid"]
Criterion = tuple[_TrainerPhase, str, Literal["min", "max"]]  # phase, statistic, direction
_IntAtLeastTwo = Annotated[int, Meta(ge=2)]
_TokenCount = Annotated[int, Meta(ge=1, le=2000)]
_SearchCoefficient = Annotated[float, Meta(ge=0, le=10)]


class SettingScope(Enum):
    """What a setting affects. A field declares it in its metadata; the default is `WEIGHTS`."""

    WEIGHTS = auto()  # the trained weights, so a different value is a different experiment
    DECODING = auto()  # only the captions, so it can be changed after training
    RUNTIME = auto()  # only speed and logging


_DECODING = {"scope": SettingScope.DECODING}
_RUNTIME = {"scope": SettingScope.RUNTIME}


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    """Options of caption decoding: `search_conf` and `valid_search_conf`.

    Lengths are in tokens. `max_length` defaults to the length of the longest training caption.
    A positive `consensus_samples` enables minimum Bayes risk reranking with that many samples.
    """

    beam_size: Annotated[int, Meta(ge=1, le=100)] = 3
    min_length: _TokenCount = 1
    max_length: _TokenCount | None = None
    length_exponent: _SearchCoefficient = 1.0
    repeat_penalty: _SearchCoefficient = 0.0
    rarity_bonus: _SearchCoefficient = 0.0
    consensus_samples: Annotated[int, Meta(ge=0, le=1000)] = 0
    lm_weight: _SearchCoefficient = 0.0
    scorers: Mapping[str, WeightedComponent] = field(default_factory=dict)
    precision: Precision = "float32"  # in bfloat16, a caption can vary with the batch

    def __post_init__(self) -> None:
        if self.max_length is not None and self.min_length > self.max_length:
            raise CfsrError(
                f"min_length must be <= max_length ({self.max_length}), got {self.min_length}"
            )


@dataclass(frozen=True, kw_only=True)
class CaptionerObjective:
    """The `model_conf` of captioner training.

    Attributes:
        proxy_weight: The weight of the proxy constraint loss. 0 trains the baseline.
        lsm_weight: The label smoothing of the cross-entropy loss.
        final_teacher_forcing: The teacher forcing probability at the end of training. It decays
            linearly from 1.
        encoder_proxy_ratio: The weight of the encoder constraint, relative to `proxy_weight`.
        mixup_alpha: The parameter of mixup's beta distribution. 0 disables mixup.
    """

    proxy_weight: NonNegativeFloat = 0.5
    lsm_weight: FractionBelowOne = 0.1
    final_teacher_forcing: Probability = 0.7
    encoder_proxy_ratio: NonNegativeFloat = 0.0
    mixup_alpha: NonNegativeFloat = 0.0


@dataclass(frozen=True, kw_only=True)
class ProxyObjective:
    """The `model_conf` of proxy-space training: the arguments of `ProxySpaceLoss`."""

    scale: PositiveFloat = 10.0
    include_positive: bool = False


@dataclass(frozen=True, kw_only=True)
class TrainerSettings:
    """The supported options of ESPnet's trainer, with ESPnet's names."""

    seed: NonNegativeInt = 0
    max_epoch: PositiveInt = 40
    patience: NonNegativeInt | None = None
    num_iters_per_epoch: PositiveInt | None = None
    accum_grad: PositiveInt = 1
    grad_clip: PositiveFloat = 5.0
    grad_clip_type: Annotated[float, Meta(gt=0)] = 2.0
    grad_noise: bool = False
    optim: ComponentConfig = ComponentConfig("adam")
    scheduler: ComponentConfig | None = None
    exclude_weight_decay: bool = False
    exclude_weight_decay_conf: dict[str, bool] = field(default_factory=dict)
    best_model_criterion: tuple[Criterion, ...]
    early_stopping_criterion: Criterion
    val_scheduler_criterion: tuple[_TrainerPhase, str]
    keep_nbest_models: tuple[PositiveInt, ...] = (1,)
    nbest_averaging_interval: NonNegativeInt = 0
    init_param: tuple[str, ...] = ()
    freeze_param: tuple[str, ...] = ()

    num_workers: NonNegativeInt | None = field(default=None, metadata=_RUNTIME)  # None: automatic
    log_interval: PositiveInt | None = field(default=50, metadata=_RUNTIME)
    log_level: Literal["ERROR", "WARNING", "INFO", "DEBUG"] = field(
        default="INFO", metadata=_RUNTIME
    )
    detect_anomaly: bool = field(default=False, metadata=_RUNTIME)
    cudnn_enabled: bool = field(default=True, metadata=_RUNTIME)
    cudnn_benchmark: bool = field(default=False, metadata=_RUNTIME)
    cudnn_deterministic: bool = field(default=True, metadata=_RUNTIME)
    unused_parameters: bool = field(default=False, metadata=_RUNTIME)
    use_matplotlib: bool = field(default=False, metadata=_RUNTIME)
    use_tensorboard: bool = field(default=False, metadata=_RUNTIME)
    use_wandb: bool = field(default=False, metadata=_RUNTIME)
    wandb_project: str | None = field(default=None, metadata=_RUNTIME)
    wandb_entity: str | None = field(default=None, metadata=_RUNTIME)
    wandb_name: str | None = field(default=None, metadata=_RUNTIME)
    wandb_id: str | None = field(default=None, metadata=_RUNTIME)

    @property
    def checkpoint_names(self) -> list[str]:
        """The names of a completed run's weight files, starting with the best epoch's."""
        names = []
        for phase, statistic, _ in self.best_model_criterion:
            names.append(f"{phase}.{statistic}.best.pth")
            names.append(f"{phase}.{statistic}.ave.pth")
        return [*names, "latest.pth"]


@dataclass(frozen=True, kw_only=True)
class ProxySettings(TrainerSettings):
    """The settings of proxy-space training. `batch_size` is a number of clips."""

    word_embedding: str | None = DEFAULT_BERT_MODEL
    caption_encoder: ComponentConfig = ComponentConfig("lstm")
    model_conf: ProxyObjective = ProxyObjective()
    batch_size: _IntAtLeastTwo = 64
    captions_per_clip: _IntAtLeastTwo = 3
    best_model_criterion: tuple[Criterion, ...] = (("valid", "r_at_1", "max"),)
    early_stopping_criterion: Criterion = ("valid", "r_at_1", "max")
    val_scheduler_criterion: tuple[_TrainerPhase, str] = ("valid", "r_at_1")


@dataclass(frozen=True, kw_only=True)
class CaptionerSettings(TrainerSettings):
    """The settings of captioner training. `batch_size` is a number of (clip, caption) pairs."""

    frontend: ComponentConfig | None = ComponentConfig("log_mel")
    specaug: ComponentConfig | None = None
    encoder: ComponentConfig = ComponentConfig("cnn10")
    decoder: ComponentConfig = ComponentConfig("attention_gru")
    lm: ComponentConfig | None = None
    token_type: TokenType = "word"
    nbpe: PositiveInt = 1000
    model_conf: CaptionerObjective = CaptionerObjective()
    losses: Mapping[str, WeightedComponent] = field(default_factory=dict)
    # Training phases that run before the main one, in order.
    phases: dict[str, dict[str, Any]] = field(default_factory=dict)
    shuffle_centroids: bool = False
    init_model: str | None = None
    # True by default with `init_model`. Experiments of earlier releases have this default.
    keep_init_model: bool = False
    precision: Precision = "auto"
    batch_size: PositiveInt = 32
    min_iters_per_epoch: PositiveInt = 1  # a smaller corpus is repeated within each epoch
    captions_per_clip: PositiveInt = 1
    valid_batch_size: PositiveInt | None = 32
    valid_search_conf: SearchOptions = SearchOptions()
    best_model_criterion: tuple[Criterion, ...] = (("valid", "cider_d", "max"),)
    early_stopping_criterion: Criterion = ("valid", "cider_d", "max")
    val_scheduler_criterion: tuple[_TrainerPhase, str] = ("valid", "loss")

    # One of `checkpoint_names`. None selects the first.
    inference_model: str | None = field(default=None, metadata=_DECODING)
    search_conf: SearchOptions = field(default=SearchOptions(), metadata=_DECODING)
