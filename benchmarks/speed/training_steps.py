"""Training steps of CFSR and of plain PyTorch, on synthetic batches with Clotho's lengths."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from espnet2.train.distributed_utils import DistributedOption
from espnet2.train.reporter import Reporter
from espnet2.train.trainer import Trainer
from torch import Tensor, nn

from benchmarks.speed.baselines import BaselineCnn10, BaselineGru, BaselineProjection
from espnet_plugins.config.schema import Precision
from espnet_plugins.models.captioner import Captioner
from espnet_plugins.nn.padding import make_length_mask, pad_batch
from espnet_plugins.nn.precision import disable_tf32, uses_bfloat16
from espnet_plugins.training.async_loop import train_epoch_asynchronously
from espnet_plugins.training.config import parse_captioner_settings
from espnet_plugins.training.tasks.captioning import CaptioningTask, CaptioningTrainer

type Inputs = dict[str, Any]

_HIDDEN_SIZE = 512
_VOCABULARY_SIZE = 4400
_MIN_CAPTION_TOKENS = 8
_MAX_CAPTION_TOKENS = 20
_MEAN_EXTRA_TOKENS = 3.8  # gives Clotho's mean of about 11.3 words
_TEACHER_FORCING = 0.85
_GRAD_CLIP = 0.5


@dataclass(frozen=True)
class System:
    """An encoder and a decoder, by their registry names, and the features that they train on."""

    encoder: str
    decoder: str
    feature_size: int
    max_frames: int


SYSTEMS = {
    "cnn10_gru": System("cnn10", "attention_gru", 64, 3000),
    "frozen_gru": System("projection", "attention_gru", 384, 94),
    "cnn10_transformer": System("cnn10", "cached_transformer", 64, 3000),
    "frozen_lstm": System("projection", "gated_lstm", 384, 94),
}


def generate_batches(system: System, batch_count: int, batch_size: int) -> list[Inputs]:
    """Return batches as `collate_clips` does, with clips of half to all of `max_frames`."""
    torch.manual_seed(0)
    batches = []
    for _ in range(batch_count):
        frame_counts = torch.randint(system.max_frames // 2, system.max_frames + 1, (batch_size,))
        features, lengths = pad_batch([torch.randn(n, system.feature_size) for n in frame_counts])
        extra_tokens = torch.empty(batch_size, 1).exponential_(1 / _MEAN_EXTRA_TOKENS).long()
        token_counts = (_MIN_CAPTION_TOKENS + extra_tokens).clamp(max=_MAX_CAPTION_TOKENS)
        caption_shape = (batch_size, 1, int(token_counts.max()))
        inputs = {
            "feats": features,
            "feats_lengths": lengths,
            "captions": torch.randint(2, _VOCABULARY_SIZE - 1, caption_shape),
            "captions_lengths": token_counts,
            "centroid": torch.randn(batch_size, _HIDDEN_SIZE),
        }
        batches.append(inputs)
    return batches


def build_cfsr_epoch(
    system: System, batches: Sequence[Inputs], device: torch.device, precision: Precision
) -> Callable[[], object]:
    """Return a function that trains on `batches` with the loop that stage 7 uses on `device`."""
    settings = parse_captioner_settings(
        {
            "frontend": None,
            "encoder": system.encoder,
            "decoder": system.decoder,
            "precision": precision,
            "grad_clip": _GRAD_CLIP,
            "model_conf": {"final_teacher_forcing": _TEACHER_FORCING},
        }
    )
    arguments = CaptioningTask.build_arguments(
        settings, ngpu=int(device.type == "cuda"), longest_caption=_MAX_CAPTION_TOKENS
    )
    options = CaptioningTrainer.build_options(arguments)
    model = Captioner(settings, system.feature_size, _VOCABULARY_SIZE, _HIDDEN_SIZE).to(device)
    optimizers = CaptioningTask.build_optimizers(arguments, model)
    step = CaptioningTrainer.build_step(model, options)

    def train_epoch() -> None:
        cudnn_flags = torch.backends.cudnn.flags(enabled=True, deterministic=True)
        with cudnn_flags, disable_tf32(), Reporter().observe("train", 1) as reporter:
            keywords: dict[str, Any] = {
                "model": model,
                "iterator": [([], inputs | {"training_progress": 1.0}) for inputs in batches],
                "optimizers": optimizers,
                "schedulers": [None],
                "scaler": None,
                "reporter": reporter,
                "summary_writer": None,
                "options": options,
                "distributed_option": DistributedOption(),
            }
            if step is None:
                Trainer.train_one_epoch(**keywords)
            else:
                train_epoch_asynchronously(step, **keywords)

    return train_epoch


class BaselineLstm(BaselineGru):
    """The gated LSTM decoder, with torch's cell."""

    def __init__(self, vocab_size: int, hidden_size: int) -> None:
        super().__init__(vocab_size, hidden_size)
        del self.cell
        self.lstm = nn.LSTMCell(hidden_size, hidden_size)
        self.gate = nn.Linear(hidden_size, hidden_size)
        self.initial_state = nn.Linear(hidden_size, 2 * hidden_size)

    def forward(
        self, encoded: Tensor, frame_mask: Tensor, tokens: Tensor, teacher_forcing: float
    ) -> Tensor:
        """See `BaselineGru.forward`."""
        keys = self.key(encoded)
        mean = (encoded * frame_mask[..., None]).sum(1) / frame_mask.sum(1, keepdim=True)
        hidden, cell = self.initial_state(mean).chunk(2, 1)
        states = []
        for step, embedding in enumerate(self.embedding(tokens).unbind(1)):
            if step > 0 and torch.rand(()) >= teacher_forcing:
                embedding = self.embedding(self.output_layer(hidden.detach()).argmax(dim=1))
            energies = self.energy((keys + self.query(hidden)[:, None]).relu()).mT
            weights = energies.masked_fill(~frame_mask[:, None], -torch.inf).softmax(dim=2)
            context = self.gate(hidden).sigmoid() * (weights @ encoded)[:, 0]
            hidden, cell = self.lstm(embedding + context, (hidden, cell))
            states.append(hidden)
        return F.dropout(torch.stack(states, dim=1), 0.25)


class BaselineTransformer(nn.Module):
    """Torch's Transformer decoder. It has no cache, so each sampled step decodes its prefix."""

    def __init__(self, vocab_size: int, hidden_size: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, hidden_size)
        self.positions = nn.Parameter(torch.randn(_MAX_CAPTION_TOKENS + 1, hidden_size))
        layer = nn.TransformerDecoderLayer(hidden_size, 4, 2048, 0.5, batch_first=True)
        self.layers = nn.TransformerDecoder(layer, 2)
        self.output_layer = nn.Linear(hidden_size, vocab_size)

    def forward(
        self, encoded: Tensor, frame_mask: Tensor, tokens: Tensor, teacher_forcing: float
    ) -> Tensor:
        """See `BaselineGru.forward`."""

        def decode(prefix: Tensor) -> Tensor:
            length = prefix.size(1)
            causal_mask = nn.Transformer.generate_square_subsequent_mask(length, prefix.device)
            inputs = F.dropout(self.embedding(prefix) + self.positions[:length], 0.5)
            return self.layers(
                inputs,
                encoded,
                causal_mask,
                memory_key_padding_mask=~frame_mask,
                tgt_is_causal=True,
            )

        tokens = tokens.clone()
        for step in range(1, tokens.size(1)):
            if torch.rand(()) >= teacher_forcing:
                logits = self.output_layer(decode(tokens[:, :step].clone())[:, -1])
                tokens[:, step] = logits.argmax(dim=1)
        return decode(tokens)


_BASELINE_DECODERS: dict[str, Any] = {
    "attention_gru": BaselineGru,
    "gated_lstm": BaselineLstm,
    "cached_transformer": BaselineTransformer,
}


def build_baseline_epoch(
    system: System, batches: Sequence[Inputs], device: torch.device, precision: Precision
) -> Callable[[], object]:
    """Return a function that trains plain PyTorch modules on `batches`, in channels-last format."""
    encoder: nn.Module = BaselineProjection(system.feature_size, _HIDDEN_SIZE)
    if system.encoder == "cnn10":
        encoder = BaselineCnn10().to(memory_format=torch.channels_last)
    decoder = _BASELINE_DECODERS[system.decoder](_VOCABULARY_SIZE, _HIDDEN_SIZE)
    parameters = list(nn.ModuleList([encoder, decoder]).to(device).parameters())
    optimizer = torch.optim.Adam(parameters, fused=True)

    def compute_loss(inputs: Inputs) -> Tensor:
        captions = inputs["captions"][:, 0]
        token_mask = make_length_mask(inputs["captions_lengths"][:, 0] + 1, captions.size(1) + 1)
        with torch.autocast(device.type, torch.bfloat16, uses_bfloat16(precision, device)):
            encoded, lengths = encoder(inputs["feats"], inputs["feats_lengths"])
            frame_mask = make_length_mask(lengths, encoded.size(1))
            hidden = decoder(encoded, frame_mask, F.pad(captions, (1, 0)), _TEACHER_FORCING)
            logits = decoder.output_layer(hidden[token_mask])
        targets = F.pad(captions, (0, 1))[token_mask]
        loss = F.cross_entropy(logits.float(), targets, label_smoothing=0.1)
        hidden = hidden.float()
        mean = (hidden * token_mask[..., None]).sum(1) / token_mask.sum(1, keepdim=True)
        pooled = mean + hidden.masked_fill(~token_mask[..., None], -torch.inf).amax(1)
        return loss + 0.5 * (1 - F.cosine_similarity(pooled, inputs["centroid"])).mean()

    def train_epoch() -> None:
        with disable_tf32():
            for inputs in batches:
                inputs = {key: value.to(device, non_blocking=True) for key, value in inputs.items()}
                compute_loss(inputs).backward()
                nn.utils.clip_grad_norm_(parameters, _GRAD_CLIP)
                optimizer.step()
                optimizer.zero_grad()

    return train_epoch
