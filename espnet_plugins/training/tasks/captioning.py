"""Captioner training as an ESPnet task, with CIDEr-D as its validation metric."""

import argparse
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from espnet2.torch_utils.device_funcs import to_device
from espnet2.train.abs_espnet_model import AbsESPnetModel
from espnet2.train.distributed_utils import DistributedOption
from espnet2.train.reporter import SubReporter

from espnet_plugins.config.schema import CaptionerSettings, SearchOptions, TrainerSettings
from espnet_plugins.config.serialization import parse_known_settings, parse_settings
from espnet_plugins.inference.loading.resolver import load_model
from espnet_plugins.inference.scorers.constraints import CaptionConstraints
from espnet_plugins.inference.search.beam_search import CaptionSearch
from espnet_plugins.inference.search.vocabulary import Vocabulary
from espnet_plugins.losses.base import TrainingCorpus
from espnet_plugins.metrics.cider import compute_cider_d
from espnet_plugins.models.captioner import Captioner
from espnet_plugins.nn.padding import pad_batch
from espnet_plugins.text.tokenizer import Tokenizer
from espnet_plugins.text.word_segmentation import split_words
from espnet_plugins.training.captured_step import CapturedStep
from espnet_plugins.training.dataset import Batch, ClipDataset, Sample
from espnet_plugins.training.fine_tuning import transfer_weights
from espnet_plugins.training.initialization import validate_parameter_options
from espnet_plugins.training.phases import load_phase_weights
from espnet_plugins.training.samplers import PairSampler, build_validation_batches
from espnet_plugins.training.tasks.base import ClipTask
from espnet_plugins.training.tasks.word2vec import require_gensim
from espnet_plugins.training.trainer import ResumableTrainer, ResumableTrainerOptions
from espnet_plugins.utils.progress import track_progress

logger = logging.getLogger(__name__)


class _ClipResult(NamedTuple):
    """The validation result of one clip."""

    prediction: str
    references: list[str]
    batch_stats: dict[str, float]  # the losses and accuracy of the clip's batch


class CaptioningTrainer(ResumableTrainer):
    """A trainer that replays CUDA graphs on a GPU, and decodes the validation clips."""

    @classmethod
    def build_step(
        cls, model: torch.nn.Module, options: ResumableTrainerOptions
    ) -> CapturedStep | None:
        """Return a step that captures CUDA graphs, unless the device or the model prevents that."""
        if options.ngpu == 0 or options.args.detect_anomaly:
            return None
        assert isinstance(model, Captioner)
        if class_names := model.list_dynamic_components():
            logger.info(
                "Training without CUDA graphs, since these classes do not set "
                "supports_static_shapes: %s",
                ", ".join(class_names),
            )
            return None
        return CapturedStep(model, options.args.longest_caption)

    @classmethod
    @torch.no_grad()
    def validate_one_epoch(
        cls,
        model: Any,
        iterator: Iterable[Batch],
        reporter: SubReporter,
        options: ResumableTrainerOptions,
        **kwargs: Any,
    ) -> None:
        """Report the mean losses and CIDEr-D over the validation clips of all processes."""
        distributed_option: DistributedOption = kwargs["distributed_option"]
        captioner: Captioner = getattr(model, "module", model).eval()  # unwraps DDP
        if distributed_option.distributed:
            # Batch norm statistics differ between processes. Use those that are saved: rank 0's.
            for buffer in captioner.buffers():
                contiguous_buffer = buffer.contiguous()  # as NCCL requires
                torch.distributed.broadcast(contiguous_buffer, 0)
                buffer.copy_(contiguous_buffer)

        results = _validate_clips(captioner, iterator, options)
        if distributed_option.distributed:
            shards: list[Any] = [None] * distributed_option.dist_world_size
            torch.distributed.all_gather_object(shards, results)
            results = {clip_id: result for shard in shards for clip_id, result in shard.items()}

        sorted_results = [results[clip_id] for clip_id in sorted(results)]
        mean_stats: dict[str, float] = defaultdict(float)
        for result in sorted_results:
            for name, value in result.batch_stats.items():
                mean_stats[name] += value / len(sorted_results)
        mean_stats["cider_d"], _ = compute_cider_d(
            [result.prediction for result in sorted_results],
            [result.references for result in sorted_results],
        )
        cls.report_validation(reporter, options, mean_stats)


class CaptioningTask(ClipTask):
    """Trains a `Captioner`.

    Each clip has the inputs `feats` (npy), `captions` (json) and optionally `centroid` (npy). The
    derived arguments include the fields of `ModelConfig`, `bpemodel`, `centroid_size` and
    `earlier_phases`, which lists the checkpoints of the preceding phases.
    """

    trainer: type[ResumableTrainer] = CaptioningTrainer
    input_names: tuple[str, ...] = ("feats", "captions", "centroid")

    @classmethod
    def required_data_names(cls, train: bool = True, inference: bool = False) -> tuple[str, ...]:
        return tuple(name for name in cls.input_names if name != "centroid")

    @classmethod
    def optional_data_names(cls, train: bool = True, inference: bool = False) -> tuple[str, ...]:
        return ("centroid",)

    @classmethod
    def validate_trainer_settings(cls, settings: TrainerSettings) -> None:
        """Validate the optimizer and scheduler, and the packages that the phases require.

        Raises:
            CfsrError: If an argument is invalid, or a required package is not installed.
        """
        super().validate_trainer_settings(settings)
        phases = settings.phases.values() if isinstance(settings, CaptionerSettings) else ()
        if any(phase["task"] == "word2vec" for phase in phases):
            require_gensim()

    @classmethod
    def build_collate_fn(cls, args: argparse.Namespace, train: bool) -> Callable[..., Batch]:
        with_references = not train
        return partial(collate_clips, Tokenizer(args.token_list, args.bpemodel), with_references)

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
            return PairSampler(
                caption_counts, args.captions_per_clip, args.batch_size, rank, world_size
            )
        # Each process gets complete batches, so the results do not depend on `world_size`.
        batches = build_validation_batches(caption_counts, args.valid_batch_size or args.batch_size)
        return batches[rank::world_size]

    @classmethod
    def build_model(cls, args: argparse.Namespace) -> AbsESPnetModel:
        """Build a captioner, and load `init_model`, `earlier_phases` and `init_param` in turn."""
        settings = parse_known_settings(CaptionerSettings, vars(args))
        model = Captioner(settings, args.input_size, len(args.token_list), args.centroid_size)
        if settings.init_model is not None:
            transfer_weights(model, load_model(settings.init_model), args.token_list)
        load_phase_weights(model, args.earlier_phases)
        validate_parameter_options(model, settings)
        if settings.losses:  # those of `model_conf` need no corpus
            references = ClipDataset(args.train_data_path_and_name_and_type).get_captions_by_clip()
            corpus = build_training_corpus(references, parse_known_settings(Vocabulary, vars(args)))
            for loss in model.list_losses():
                loss.set_training_corpus(corpus)
        return model


def build_training_corpus(
    references: Mapping[str, Sequence[str]], vocabulary: Vocabulary
) -> TrainingCorpus:
    """Combine the captions of each training clip with the search's rules for `vocabulary`."""
    constraints = CaptionConstraints(vocabulary, 1, vocabulary.longest_caption)
    return TrainingCorpus(
        references, vocabulary.decode, constraints.is_incomplete, constraints.max_length
    )


def collate_clips(tokenizer: Tokenizer, with_references: bool, samples: Sequence[Sample]) -> Batch:
    """Tokenize and pad `samples` into the keyword arguments of `Captioner.forward`.

    Returns:
        The clip IDs, and a dictionary of these entries:

        - `feats`, (clips, frames, size), and `feats_lengths`, (clips,).
        - `captions`, (clips, max_captions, tokens), and `captions_lengths`, (clips, max_captions).
          A clip with fewer captions is padded with captions of length 0.
        - `recordings`, (clips,): the first row that has the same clip.
        - `centroid`, (clips, centroid_size), if the samples have centroids.
        - `references`, the caption strings of each clip, if `with_references` is true.
    """
    clip_ids = [clip_id for clip_id, _ in samples]
    clips = [inputs for _, inputs in samples]
    features, feature_lengths = pad_batch([torch.from_numpy(clip["feats"]) for clip in clips])

    max_captions = max(len(clip["captions"]) for clip in clips)
    texts = []
    for clip in clips:
        texts += clip["captions"]
        texts += [""] * (max_captions - len(clip["captions"]))
    tokens, lengths = pad_batch([torch.tensor(tokenizer(text), dtype=torch.long) for text in texts])

    batch: dict[str, Any] = {
        "feats": features,
        "feats_lengths": feature_lengths,
        "captions": tokens.unflatten(0, (-1, max_captions)),
        "captions_lengths": lengths.unflatten(0, (-1, max_captions)),
        "recordings": torch.tensor([clip_ids.index(clip_id) for clip_id in clip_ids]),
    }
    if "centroid" in clips[0]:
        batch["centroid"] = torch.from_numpy(np.stack([clip["centroid"] for clip in clips]))
    if with_references:
        batch["references"] = [clip["captions"] for clip in clips]
    return clip_ids, batch


def _validate_clips(
    captioner: Captioner, batches: Iterable[Batch], options: ResumableTrainerOptions
) -> dict[str, _ClipResult]:
    """Compute the losses and the best caption of each clip, from one encoder pass."""
    args = vars(options.args)
    search = CaptionSearch(
        captioner.decoder,
        parse_known_settings(Vocabulary, args),
        parse_settings(SearchOptions, args["valid_search_conf"]),
        captioner.lm,
    )
    device = "cuda" if options.ngpu > 0 else "cpu"
    results = {}
    for clip_ids, inputs in track_progress(batches, "Validating"):
        batch_references = inputs.pop("references")
        inputs = to_device(inputs, device)
        features = inputs.pop("feats")
        feature_lengths = inputs.pop("feats_lengths")
        encoded, lengths = search.encode(captioner.encoder, features, feature_lengths)
        stats = captioner.compute_loss(encoded, lengths, **inputs)[1]
        batch_stats = {name: value.item() for name, value in stats.items()}
        for clip_id, hypotheses, references in zip(
            clip_ids, search(encoded, lengths), batch_references, strict=True
        ):
            prediction = " ".join(split_words(hypotheses[0].caption))
            results[clip_id] = _ClipResult(prediction, references, batch_stats)
    return results
