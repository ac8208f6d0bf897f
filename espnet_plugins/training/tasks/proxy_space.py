"""Proxy-space training as an ESPnet task, with retrieval recall as its validation metric."""

import argparse
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from espnet2.train.reporter import SubReporter

from espnet_plugins.config.schema import ProxySettings
from espnet_plugins.config.serialization import parse_known_settings
from espnet_plugins.proxy.model import ProxySpaceModel
from espnet_plugins.proxy.retrieval import compute_retrieval_scores
from espnet_plugins.training.dataset import Batch, ClipDataset, Sample
from espnet_plugins.training.initialization import validate_parameter_options
from espnet_plugins.training.samplers import ProxySampler, build_validation_batches
from espnet_plugins.training.tasks.base import ClipTask
from espnet_plugins.training.trainer import ResumableTrainer, ResumableTrainerOptions


class ProxySpaceTrainer(ResumableTrainer):
    """A trainer that measures caption-to-clip retrieval after each epoch."""

    @classmethod
    def validate_one_epoch(
        cls,
        model: ProxySpaceModel,
        iterator: Iterable[Batch],
        reporter: SubReporter,
        options: ResumableTrainerOptions,
        **_: Any,
    ) -> None:
        """Report `r_at_1` and `r_at_10` on the validation captions."""
        captions_by_clip = [captions for _, inputs in iterator for captions in inputs["captions"]]
        scores = compute_retrieval_scores(model.embed_clips(captions_by_clip))
        cls.report_validation(reporter, options, scores)


class ProxySpaceTask(ClipTask):
    """Trains a `ProxySpaceModel` in one process.

    Its only input, `captions`, is a table that `write_captions_scp` wrote. The derived argument
    `word_vectors` is the directory that stage 4 wrote, or None.
    """

    trainer = ProxySpaceTrainer

    @classmethod
    def required_data_names(cls, train: bool = True, inference: bool = False) -> tuple[str, ...]:
        return ("captions",)

    @classmethod
    def optional_data_names(cls, train: bool = True, inference: bool = False) -> tuple[str, ...]:
        return ()

    @classmethod
    def build_collate_fn(cls, args: argparse.Namespace, train: bool) -> Callable[..., Batch]:
        return _collate_captions

    @classmethod
    def build_batches(
        cls,
        args: argparse.Namespace,
        caption_counts: Mapping[str, int],
        train: bool,
        rank: int,
        world_size: int,
    ) -> Any:
        if train:
            return ProxySampler(caption_counts, args.captions_per_clip, args.batch_size)
        return build_validation_batches(caption_counts, args.batch_size)

    @classmethod
    def build_model(cls, args: argparse.Namespace) -> ProxySpaceModel:
        """Build the model from the training captions, and load `init_param`."""
        settings = parse_known_settings(ProxySettings, vars(args))
        word_vectors = Path(args.word_vectors) if args.word_vectors else None
        captions = ClipDataset(args.train_data_path_and_name_and_type).get_all_captions()
        model = ProxySpaceModel(settings, word_vectors, captions)
        validate_parameter_options(model, settings)
        return model


def _collate_captions(samples: Sequence[Sample]) -> Batch:
    """Collect the caption strings of each clip. The caption encoder tokenizes them."""
    clip_ids = [clip_id for clip_id, _ in samples]
    return clip_ids, {"captions": [inputs["captions"] for _, inputs in samples]}
