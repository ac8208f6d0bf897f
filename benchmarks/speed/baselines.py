"""Time CFSR's architectures as written in plain PyTorch and stock ESPnet, and print JSON."""

import argparse
import json
import logging
import math
from collections.abc import Sequence
from functools import partial
from itertools import batched
from pathlib import Path

import librosa
import numpy as np
import torch
import torch.nn.functional as F
from espnet2.asr.decoder.transformer_decoder import TransformerDecoder
from espnet2.legacy.nets.batch_beam_search import BatchBeamSearch
from torch import Tensor, nn

from benchmarks.speed.datasets import MAX_CAPTION_WORDS, SAMPLE_RATE_HZ, VOCABULARY_SIZE
from benchmarks.speed.timing import Measurements, measure_median_seconds
from espnet_plugins.corpora.layouts.clotho import get_captions_path
from espnet_plugins.corpora.splits import TRAIN
from espnet_plugins.nn.padding import make_length_mask, pad_batch
from espnet_plugins.nn.precision import uses_bfloat16
from espnet_plugins.tables.captions import read_captions
from espnet_plugins.text.normalizer import normalize_caption
from espnet_plugins.text.tokenizer import Tokenizer, build_word_token_list

_MEL_BIN_COUNT = 64
_CNN10_OUTPUT_SIZE = 512
_CNN10_TIME_REDUCTION = 16
_CENTROID_SIZE = 512


class BaselineCnn10(nn.Module):
    """The CNN10, computed on a batch that is padded to its longest clip."""

    def __init__(self) -> None:
        super().__init__()
        self.input_norm = nn.BatchNorm1d(_MEL_BIN_COUNT)
        self.layers = nn.Sequential()
        for block_channels, out_channels in ((1, 64), (64, 128), (128, 256), (256, 512)):
            for in_channels in (block_channels, out_channels):
                self.layers.append(nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False))
                self.layers.extend([nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True)])
            self.layers.extend([nn.AvgPool2d(2), nn.Dropout(0.2)])

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Encode (batch, frames, 64) as (batch, frames // 16, 512), with the new lengths."""
        image = self.input_norm(features.mT).mT[:, None].contiguous()
        return self.layers(image).mean(dim=3).mT, lengths // _CNN10_TIME_REDUCTION


class BaselineProjection(nn.Module):
    """A one-layer encoder for precomputed features."""

    def __init__(self, input_size: int, output_size: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.LayerNorm(input_size), nn.Dropout(0.3), nn.Linear(input_size, output_size), nn.ReLU()
        )

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Encode (batch, frames, input_size) as (batch, frames, output_size)."""
        return self.layers(features), lengths


class BaselineGru(nn.Module):
    """A GRU decoder with additive attention and scheduled sampling."""

    def __init__(self, vocab_size: int, hidden_size: int) -> None:
        super().__init__()
        self.embedding = nn.Sequential(nn.Embedding(vocab_size, hidden_size), nn.Dropout(0.5))
        self.key = nn.Linear(hidden_size, hidden_size)
        self.query = nn.Linear(hidden_size, hidden_size)
        self.energy = nn.Linear(hidden_size, 1)
        self.cell = nn.GRUCell(2 * hidden_size, hidden_size)
        self.output_layer = nn.Linear(hidden_size, vocab_size)
        self.centroid_projection = (
            nn.Identity()
            if hidden_size == _CENTROID_SIZE
            else nn.Linear(hidden_size, _CENTROID_SIZE)
        )

    def forward(
        self, encoded: Tensor, frame_mask: Tensor, tokens: Tensor, teacher_forcing: float
    ) -> Tensor:
        """Return hidden states (batch, steps, hidden_size) for `tokens` (batch, steps).

        `encoded` is (batch, frames, hidden_size), and `frame_mask` is false at its padding.
        """
        keys = self.key(encoded)
        state = torch.zeros(len(encoded), encoded.size(2), device=encoded.device)
        states = []
        for step, embedding in enumerate(self.embedding(tokens).unbind(1)):
            if step > 0 and torch.rand(()) >= teacher_forcing:
                embedding = self.embedding(self.output_layer(state.detach()).argmax(dim=1))
            energies = self.energy((keys + self.query(state)[:, None]).tanh()).mT
            weights = energies.masked_fill(~frame_mask[:, None], -torch.inf).softmax(dim=2)
            context = (weights @ encoded)[:, 0]
            state = self.cell(torch.cat([embedding, context], dim=1), state)
            states.append(state)
        return torch.stack(states, dim=1)


class BaselineCaptioner:
    """`BaselineCnn10` with ESPnet's Transformer decoder and beam search, all untrained."""

    def __init__(self, vocab_size: int, step_count: int) -> None:
        self.encoder = BaselineCnn10().eval()
        self.step_count = step_count
        decoder = TransformerDecoder(
            vocab_size, _CNN10_OUTPUT_SIZE, attention_heads=4, linear_units=2048, num_blocks=2
        )
        self.beam_search = BatchBeamSearch(
            scorers={"decoder": decoder.eval()},
            weights={"decoder": 1},
            beam_size=3,
            vocab_size=vocab_size,
            sos=vocab_size - 1,
            eos=vocab_size - 1,
        )

    @torch.no_grad()
    def encode_file(self, path: Path) -> Tensor:
        """Encode one file as (frames, 512). Encoding clips one at a time avoids padding."""
        encoded, _ = self.encoder(*pad_batch([compute_log_mel(path)]))
        return encoded[0]

    @torch.no_grad()
    def run_search(self, encoded_clips: Sequence[Tensor], batch_size: int) -> None:
        """Run beam search on batches of clips of similar length, and discard the results."""
        for batch in batched(sorted(encoded_clips, key=len), batch_size):
            encoded, lengths = pad_batch(batch)
            # ESPnet reads a negative `maxlenratio` as a number of steps.
            self.beam_search(encoded, -self.step_count, x_lengths=lengths)


def compute_log_mel(path: Path) -> Tensor:
    """Compute the (frames, 64) features of the `atcnn` preset with librosa."""
    waveform, sample_rate = librosa.load(path, sr=SAMPLE_RATE_HZ)
    mel_spectrogram = librosa.feature.melspectrogram(
        y=waveform,
        sr=sample_rate,
        n_fft=2048,
        win_length=1764,
        hop_length=882,
        n_mels=_MEL_BIN_COUNT,
        fmax=8000,
    )
    return torch.from_numpy(np.log(mel_spectrogram + math.ulp(1.0)).T)


def measure_training(
    corpus: Path, hidden_size: int, batch_size: int, precision: str, teacher_forcing: float
) -> float:
    """Return the seconds of one epoch in random batches, with all features already in memory."""
    captions_by_name = {
        name: [normalize_caption(caption) for caption in captions]
        for name, captions in read_captions(get_captions_path(corpus, TRAIN)).items()
    }
    token_list = build_word_token_list(
        caption for captions in captions_by_name.values() for caption in captions
    )
    tokenizer = Tokenizer(token_list)
    examples = []
    for name, captions in captions_by_name.items():
        path = corpus / TRAIN / name
        is_audio = path.exists()
        features = compute_log_mel(path) if is_audio else torch.tensor(np.load(f"{path}.npy"))
        examples += [(features, torch.tensor([0, *tokenizer(caption), 0])) for caption in captions]

    encoder = BaselineCnn10() if is_audio else BaselineProjection(features.size(1), hidden_size)
    decoder = BaselineGru(len(token_list), hidden_size)
    parameters = [*encoder.parameters(), *decoder.parameters()]
    optimizer = torch.optim.AdamW(parameters, lr=5e-4, fused=True)
    is_bfloat16 = precision == "auto" and uses_bfloat16("auto", torch.device("cpu"))

    def train_step(indices: Sequence[int]) -> None:
        tokens, token_counts = pad_batch([examples[index][1] for index in indices])
        target_mask = make_length_mask(token_counts - 1, tokens.size(1) - 1)
        with torch.autocast("cpu", torch.bfloat16, enabled=is_bfloat16):
            encoded, lengths = encoder(*pad_batch([examples[index][0] for index in indices]))
            frame_mask = make_length_mask(lengths, encoded.size(1))
            hidden = decoder(encoded, frame_mask, tokens[:, :-1], teacher_forcing)
            logits = decoder.output_layer(hidden[target_mask])
            projected = decoder.centroid_projection(hidden).float()
        loss = F.cross_entropy(logits.float(), tokens[:, 1:][target_mask], label_smoothing=0.1)
        loss += 0.5 * _compute_constraint_loss(projected, target_mask)
        loss.backward()
        nn.utils.clip_grad_norm_(parameters, 0.5)
        optimizer.step()
        optimizer.zero_grad()

    def train_epoch() -> None:
        for indices in batched(torch.randperm(len(examples)).tolist(), batch_size):
            train_step(indices)

    return measure_median_seconds(train_epoch)


def measure_captioning(paths: Sequence[Path]) -> Measurements:
    """Return the seconds of beam search alone and of all captioning, at the best batch size."""
    logging.disable(logging.WARNING)
    captioner = BaselineCaptioner(VOCABULARY_SIZE, MAX_CAPTION_WORDS + 1)
    encoded_clips = [captioner.encode_file(path) for path in paths]
    search_seconds = {
        batch_size: measure_median_seconds(partial(captioner.run_search, encoded_clips, batch_size))
        for batch_size in (8, 32)
    }
    best_batch_size = min(search_seconds, key=lambda batch_size: search_seconds[batch_size])

    def caption_files() -> None:
        captioner.run_search([captioner.encode_file(path) for path in paths], best_batch_size)

    total_seconds = measure_median_seconds(caption_files)
    return {"search": search_seconds[best_batch_size], "total": total_seconds}


def _compute_constraint_loss(states: Tensor, mask: Tensor) -> Tensor:
    """Compute the proxy constraint loss against constant centroids, which costs the same."""
    mean_pooled = (states * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)
    max_pooled = states.masked_fill(~mask[..., None], -torch.inf).amax(dim=1)
    pooled = mean_pooled + max_pooled
    return (1 - F.cosine_similarity(pooled, torch.ones_like(pooled))).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    train_parser = commands.add_parser("train", help="time one training epoch")
    train_parser.add_argument("corpus", type=Path, help="a corpus in Clotho's layout")
    train_parser.add_argument("--hidden-size", type=int, required=True)
    train_parser.add_argument("--batch-size", type=int, required=True)
    train_parser.add_argument("--precision", choices=("auto", "float32"), required=True)
    train_parser.add_argument("--teacher-forcing", type=float, required=True)
    caption_parser = commands.add_parser("caption", help="time the captioning of audio files")
    caption_parser.add_argument("paths", type=Path, nargs="+")
    args = parser.parse_args()
    if args.command == "train":
        seconds = measure_training(
            args.corpus, args.hidden_size, args.batch_size, args.precision, args.teacher_forcing
        )
        print(json.dumps(seconds))
    else:
        print(json.dumps(measure_captioning(args.paths)))


if __name__ == "__main__":
    main()
