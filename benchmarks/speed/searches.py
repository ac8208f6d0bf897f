"""Beam searches for `paired.py`: CFSR's and ESPnet's, over the same decoder and scorers."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from espnet2.legacy.nets.batch_beam_search import BatchBeamSearch
from torch import Tensor

from benchmarks.speed.datasets import MAX_CAPTION_WORDS, VOCABULARY_SIZE
from espnet_plugins.config.schema import SearchOptions
from espnet_plugins.inference.audio2text import Audio2Text
from espnet_plugins.inference.search.beam_search import CaptionSearch
from espnet_plugins.inference.search.vocabulary import Vocabulary
from espnet_plugins.models.decoders.gru import AttentionGruDecoder
from espnet_plugins.models.efficientat import NUM_AUDIOSET_CLASSES
from espnet_plugins.nn.precision import disable_tf32

_ENCODER_SIZE = 512
_MIN_FRAME_COUNT = 47
_MAX_FRAME_COUNT = 94

type SearchPair = list[Callable[[], object]]


def build_search_pairs(clip_count: int, device: torch.device) -> Iterator[tuple[str, SearchPair]]:
    """Yield a name, and functions that run CFSR's and ESPnet's search on one float32 batch.

    Neither reranks its hypotheses, since ESPnet has no MBR.
    """
    logging.getLogger(BatchBeamSearch.__module__).setLevel(logging.ERROR)
    torch.manual_seed(0)
    for name, build_inputs in (("base", _build_base_inputs), ("gru", _build_gru_inputs)):
        search, encoded, lengths = build_inputs(clip_count, device)
        functions = (CaptionSearch.__call__, _run_espnet_search)
        pair: SearchPair = [partial(function, search, encoded, lengths) for function in functions]
        yield f"search_{name}", pair


def _build_base_inputs(
    clip_count: int, device: torch.device
) -> tuple[CaptionSearch, Tensor, Tensor]:
    """Return the search of `base`, and its encoder's output for random tags."""
    audio2text = Audio2Text.from_pretrained("base:tags", device=str(device), consensus_samples=0)
    tags = (torch.rand(clip_count, 1, NUM_AUDIOSET_CLASSES) ** 200).to(device)
    lengths = torch.ones(clip_count, dtype=torch.long, device=device)
    search = audio2text.search
    return search, *search.encode(audio2text.networks.encoder, tags, lengths)


def _build_gru_inputs(
    clip_count: int, device: torch.device
) -> tuple[CaptionSearch, Tensor, Tensor]:
    """Return a search with the paper's untrained GRU, and frames of Clotho's lengths."""
    decoder = AttentionGruDecoder(VOCABULARY_SIZE, _ENCODER_SIZE).eval().requires_grad_(False)
    decoder.output_layer.bias[-1] += 10  # Every hypothesis ends at `min_length`, untruncated.
    vocabulary = Vocabulary(
        token_list=tuple(map(str, range(VOCABULARY_SIZE))),
        token_type="word",
        longest_caption=MAX_CAPTION_WORDS,
        open_endings=(),
    )
    options = SearchOptions(min_length=MAX_CAPTION_WORDS)
    encoded = torch.randn(clip_count, _MAX_FRAME_COUNT, _ENCODER_SIZE)
    lengths = torch.linspace(_MAX_FRAME_COUNT, _MIN_FRAME_COUNT, clip_count).long()
    search = CaptionSearch(decoder.to(device), vocabulary, options)
    return search, encoded.to(device), lengths.to(device)


@torch.no_grad()
def _run_espnet_search(search: CaptionSearch, encoded: Tensor, lengths: Tensor) -> object:
    """Run ESPnet's `BatchBeamSearch` with the decoder, scorers and options of `search`."""
    scorers: dict[str, Any] = {"decoder": search.decoder, "constraints": search.constraints}
    weights = dict.fromkeys(scorers, 1.0)
    for index, (scorer, weight) in enumerate(search.scorers):
        scorers[f"scorer_{index}"] = scorer
        weights[f"scorer_{index}"] = weight
    end_id = search.vocabulary.end_id
    espnet_search = BatchBeamSearch(
        scorers, weights, search.options.beam_size, len(search.vocabulary), sos=end_id, eos=end_id
    )
    with disable_tf32():
        # ESPnet reads a negative `maxlenratio` as a number of steps.
        return espnet_search(encoded, -(search.max_length + 1), x_lengths=lengths)
