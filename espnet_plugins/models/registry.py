"""The registries of the model components that a config can name."""

from espnet2.asr.decoder.abs_decoder import AbsDecoder
from espnet2.asr.encoder.abs_encoder import AbsEncoder
from torch import nn

from espnet_plugins.config.registry import ComponentConfig, Registry
from espnet_plugins.errors import CfsrError
from espnet_plugins.models.espnet_legacy import BatchScorerInterface

FRONTENDS = Registry(
    "frontend",
    "espnet2.asr.frontend.abs_frontend:AbsFrontend",
    {
        "log_mel": "models.frontends.log_mel:LogMelFrontend",
        "pretrained": "models.frontends.huggingface:PretrainedFrontend",
        "audioset_tags": "models.tag_captioner.frontend:AudioSetTagFrontend",
        "ced": "models.frontends.ced:CedFrontend",
        "cnn10": "models.frontends.cnn10:Cnn10Frontend",
        "efficientat": "models.frontends.efficientat:EfficientAtFrontend",
        "efficientat_tags": "models.frontends.efficientat_tags:EfficientAtTagFrontend",
        "efficientat_mel": "models.frontends.efficientat_mel:EfficientAtMelFrontend",
    },
)
SPECAUGS = Registry(
    "specaug",
    "espnet2.asr.specaug.abs_specaug:AbsSpecAug",
    {
        "clip_specaug": "models.augmentation.spec_augment:ClipSpecAugment",
        "tag_noise": "models.tag_captioner.augmentation:TagNoise",
    },
)
ENCODERS = Registry(
    "encoder",
    "espnet2.asr.encoder.abs_encoder:AbsEncoder",
    {
        "cnn10": "models.encoders.cnn10:Cnn10Encoder",
        "conformer": "models.encoders.conformer:Conformer",
        "projection": "models.encoders.projection:ProjectionEncoder",
        "efficientat": "models.encoders.efficientat:EfficientAtEncoder",
        "tags": "models.tag_captioner.encoder:TagEncoder",
    },
    injected_arguments=("input_size",),
)
DECODERS = Registry(
    "decoder",
    "espnet2.asr.decoder.abs_decoder:AbsDecoder",
    {
        "attention_gru": "models.decoders.gru:AttentionGruDecoder",
        "grounded_gru": "models.tag_captioner.decoder:GroundedGruDecoder",
        "gated_lstm": "models.decoders.gated_lstm:GatedLstmDecoder",
        "cached_transformer": "models.decoders.transformer:CachedTransformerDecoder",
    },
    injected_arguments=("vocab_size", "encoder_output_size"),
)
LANGUAGE_MODELS = Registry(
    "lm",
    "espnet2.lm.abs_model:AbsLM",
    {"seq_rnn": "models.language_model:RnnLanguageModel"},
    injected_arguments=("vocab_size",),
)


def build_networks(
    encoder: ComponentConfig, decoder: ComponentConfig, input_size: int, vocab_size: int
) -> tuple[AbsEncoder, AbsDecoder]:
    """Build an encoder, and a decoder for its output size.

    Args:
        encoder: The name and arguments of the encoder.
        decoder: The name and arguments of the decoder.
        input_size: The size of a feature frame.
        vocab_size: The number of tokens.

    Raises:
        CfsrError: If an argument is invalid, or the decoder does not support batched search.
    """
    encoder_module = ENCODERS.build_component(encoder, input_size=input_size)
    decoder_module = DECODERS.build_component(
        decoder, vocab_size=vocab_size, encoder_output_size=encoder_module.output_size()
    )
    has_output_layer = isinstance(getattr(decoder_module, "output_layer", None), nn.Linear)
    if not (isinstance(decoder_module, BatchScorerInterface) and has_output_layer):
        raise CfsrError(
            f"decoder {decoder.name} must extend BatchScorerInterface and have an nn.Linear named "
            "output_layer; see docs/custom-classes.md"
        )
    return encoder_module, decoder_module


def get_pretrained_name(encoder: ComponentConfig) -> str | None:
    """Return the name of the pretrained weights that initialize `encoder`, or None.

    Only a class with the attribute `pretrained_frontends`, which maps each supported name to the
    frontend that those weights require, counts. A custom encoder may have an unrelated argument
    named `pretrained`.
    """
    if not hasattr(ENCODERS.resolve_class(encoder.name), "pretrained_frontends"):
        return None
    return encoder.conf.get("pretrained")


def strip_pretrained_weights(encoder: ComponentConfig) -> ComponentConfig:
    """Return the config of the same architecture that reads no pretrained checkpoint.

    A trained model has its own weights, and must load after that checkpoint has been deleted.
    """
    if get_pretrained_name(encoder) is None:
        return encoder
    conf = {**encoder.conf, "pretrained": None, "pretrained_path": None}
    return ComponentConfig(encoder.name, conf)
