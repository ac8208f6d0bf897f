"""The `keywords` phase: pretraining of the encoder to predict keywords of a clip's captions."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from espnet_plugins.config.schema import CaptionerSettings
from espnet_plugins.config.serialization import parse_known_settings
from espnet_plugins.errors import CfsrError
from espnet_plugins.models.keyword_tagger import KeywordTagger
from espnet_plugins.nn.padding import pad_batch
from espnet_plugins.text.keywords import mine_keywords
from espnet_plugins.training.dataset import Batch, ClipDataset, Sample
from espnet_plugins.training.initialization import validate_freeze_param
from espnet_plugins.training.phases import load_phase_weights
from espnet_plugins.training.samplers import PairSampler
from espnet_plugins.training.tasks.captioning import CaptioningTask
from espnet_plugins.training.trainer import ResumableTrainer

_MAX_KEYWORDS = 300


class KeywordTask(CaptioningTask):
    """Trains a `KeywordTagger`. `batch_size` counts clips, each with all its captions."""

    trainer = ResumableTrainer
    input_names = ("feats", "captions")

    @classmethod
    def build_collate_fn(cls, args: argparse.Namespace, train: bool) -> Callable[..., Batch]:
        return partial(_collate_keywords, _extract_keyword_ids(args))

    @classmethod
    def build_batches(
        cls,
        args: argparse.Namespace,
        caption_counts: Mapping[str, int],
        train: bool,
        rank: int,
        world_size: int,
    ) -> Any:
        if not train:
            return super().build_batches(args, caption_counts, train, rank, world_size)
        pair_count = sum(caption_counts.values())
        pairs_per_batch = round(args.batch_size * pair_count / len(caption_counts))
        return PairSampler(caption_counts, max(caption_counts.values()), pairs_per_batch)

    @classmethod
    def build_model(cls, args: argparse.Namespace) -> KeywordTagger:
        """Build a tagger, and load the weights of `earlier_phases`."""
        settings = parse_known_settings(CaptionerSettings, vars(args))
        keyword_count = _count_keywords(_extract_keyword_ids(args))
        model = KeywordTagger(settings, args.input_size, keyword_count)
        load_phase_weights(model, args.earlier_phases)
        validate_freeze_param(model, settings.freeze_param)
        return model


def _extract_keyword_ids(args: argparse.Namespace) -> dict[str, int]:
    """Map words of the training captions to keyword IDs. Inflections of a word share one ID."""
    captions = ClipDataset(args.train_data_path_and_name_and_type).get_all_captions()
    keyword_ids = mine_keywords(captions, _MAX_KEYWORDS)
    if not keyword_ids:
        raise CfsrError(
            "the training captions have too few words to extract keywords; "
            "remove the phase with `task: keywords`"
        )
    return keyword_ids


def _count_keywords(keyword_ids: Mapping[str, int]) -> int:
    """Return the number of distinct keyword IDs."""
    return max(keyword_ids.values()) + 1


def _collate_keywords(keyword_ids: Mapping[str, int], samples: Sequence[Sample]) -> Batch:
    """Pad the features, and build the multi-hot targets, (clips, keyword_count)."""
    features, lengths = pad_batch([torch.from_numpy(inputs["feats"]) for _, inputs in samples])
    targets = torch.zeros(len(samples), _count_keywords(keyword_ids))
    for target, (_, inputs) in zip(targets, samples, strict=True):
        words = " ".join(inputs["captions"]).split()
        present_ids = [keyword_ids[word] for word in words if word in keyword_ids]
        target[present_ids] = 1
    clip_ids = [clip_id for clip_id, _ in samples]
    return clip_ids, {"feats": features, "feats_lengths": lengths, "keywords": targets}
