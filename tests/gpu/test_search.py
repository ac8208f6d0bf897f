"""Beam search, MBR reranking and `Audio2Text` on CUDA against the CPU."""

import copy

import pytest
import torch
from espnet2.asr.decoder.transformer_decoder import TransformerDecoder
from support.stubs import GENERIC_DECODERS, build_vocabulary

from espnet_plugins import Audio2Text
from espnet_plugins.config.schema import SearchOptions
from espnet_plugins.inference.job_size import LARGE_JOB_CLIP_COUNT
from espnet_plugins.inference.search.beam_search import CaptionSearch
from espnet_plugins.models.efficientat import NUM_AUDIOSET_CLASSES
from espnet_plugins.models.language_model import RnnLanguageModel
from espnet_plugins.models.registry import DECODERS
from espnet_plugins.nn.padding import pad_batch
from espnet_plugins.text.tokenizer import build_word_token_list

pytestmark = pytest.mark.gpu

TOKENS = build_word_token_list([" ".join("abcdefghijklmn")])
VOCABULARY = build_vocabulary(TOKENS, 6, open_endings=("a", "b c"))


def generate_tags(clip_count):
    generator = torch.Generator().manual_seed(0)
    return list(torch.rand(clip_count, 1, NUM_AUDIOSET_CLASSES, generator=generator) ** 200)


@pytest.mark.parametrize("sample_count", [0, 20])
@pytest.mark.parametrize("decoder_name", [*GENERIC_DECODERS, "espnet_transformer"])
def test_search_on_cuda_matches_cpu(decoder_name, sample_count):
    torch.manual_seed(0)
    if decoder_name == "espnet_transformer":
        decoder = TransformerDecoder(len(TOKENS), 16, linear_units=16, num_blocks=1)
    else:
        decoder = DECODERS.resolve_class(decoder_name)(len(TOKENS), 16, hidden_size=16)
    decoder.output_layer.weight.data *= 4  # separates the logits, to avoid near ties
    networks = torch.nn.ModuleList([decoder, RnnLanguageModel(len(TOKENS), unit=8)]).eval()
    encoded, lengths = pad_batch([3 * torch.randn(length, 16) for length in (4, 9, 1, 6)])
    options = SearchOptions(
        beam_size=4,
        repeat_penalty=1,
        rarity_bonus=0.2,
        lm_weight=0.3,
        consensus_samples=sample_count,
    )

    def run_search(device):
        device_decoder, lm = copy.deepcopy(networks).to(device)
        search = CaptionSearch(device_decoder, VOCABULARY, options, lm)
        return search(encoded.to(device), lengths.to(device))

    for captions, expected in zip(run_search("cuda"), run_search("cpu"), strict=True):
        assert dict(captions) == pytest.approx(dict(expected), abs=1e-4)


def test_base_on_cuda_matches_cpu():
    tags = generate_tags(8)
    cuda_results, cpu_results = (
        list(Audio2Text.from_pretrained("base:tags", device=device).caption_features(tags))
        for device in ("cuda", "cpu")
    )
    for captions, expected in zip(cuda_results, cpu_results, strict=True):
        # Rounding can change one of the samples, which changes a score by under 1%.
        assert dict(captions) == pytest.approx(dict(expected), abs=0.01)


def test_default_device_after_large_job_is_cuda():
    audio2text = Audio2Text.from_pretrained("base:tags", beam_size=2, consensus_samples=0)
    tags = generate_tags(LARGE_JOB_CLIP_COUNT)
    expected = audio2text(tags[:2])
    assert audio2text.device == "cpu"
    assert audio2text(tags)[:2] == expected
    assert audio2text.device == "cuda"
    assert all(parameter.is_cuda for parameter in audio2text.networks.parameters())
