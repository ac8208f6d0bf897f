"""Export a model trained on the corpus of synthetic tags as a packed model that accepts audio."""

from dataclasses import replace
from pathlib import Path

from espnet_plugins.builtin_training.write_corpus import MATCHER_FILE, TAGGER_NAME
from espnet_plugins.config.registry import ComponentConfig
from espnet_plugins.inference.loading.archive import pack_model
from espnet_plugins.inference.loading.builtin import build_tagger_config, read_base_card
from espnet_plugins.inference.loading.trained_model import TrainedModel
from espnet_plugins.models.efficientat import NUM_AUDIOSET_CLASSES
from espnet_plugins.models.tag_captioner.matcher import TagMatcher

# The encoder raises real probabilities to this power, so that weaker sounds are named too. It was
# chosen on validation clips.
_PROBABILITY_EXPONENT = 0.8
# The training captions describe clips up to the length of Clotho's longest.
_TRAINING_CLIP_SECONDS = 30.0


def export_base_model(model: TrainedModel, corpus_directory: Path, archive_path: Path) -> None:
    """Pack `model` in float16, with a tagger as its frontend, the matcher and `base`'s model card.

    The archive names the tagger but omits its weights.

    Args:
        model: A model trained on the corpus of synthetic tags.
        corpus_directory: That corpus, which includes the matcher.
        archive_path: The packed model to write.
    """
    encoder = model.config.encoder
    config = replace(
        model.config,
        encoder=ComponentConfig(encoder.name, {**encoder.conf, "exponent": _PROBABILITY_EXPONENT}),
        frontend=build_tagger_config(TAGGER_NAME),
        input_size=NUM_AUDIOSET_CLASSES,
        longest_seconds=_TRAINING_CLIP_SECONDS,
    )
    matcher = TagMatcher.deserialize((corpus_directory / MATCHER_FILE).read_bytes())
    exported_model = replace(model, config=config, card=read_base_card(), matcher=matcher)
    pack_model(exported_model, archive_path, include_frontend=False, half_precision=True)
