"""The custom backward passes of the recurrent networks, compared with autograd on plain loops."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pack_sequence, unpack_sequence

from espnet_plugins.audio.feature_files import write_array
from espnet_plugins.models.decoders.gated_lstm import GatedLstmDecoder
from espnet_plugins.models.decoders.gru import AttentionGruDecoder
from espnet_plugins.nn.padding import pad_batch
from espnet_plugins.proxy.caption_encoders import LstmCaptionEncoder

VOCAB_SIZE = 11
FRAME_SIZE = 6
MAX_TOKENS = 8


def select_input_token(decoder, hidden, token):
    """Return `token` or, if it is None, the decoder's prediction from `hidden`."""
    return decoder.output_layer(hidden).argmax() if token is None else token


def generate_reference_gru_states(decoder, frames, tokens):
    hidden = torch.zeros(decoder.cell.hidden_size, dtype=torch.double)
    for token in tokens:
        embedding = decoder.embedding(select_input_token(decoder, hidden, token))
        weights = decoder.energy((decoder.key(frames) + decoder.query(hidden)).tanh()).softmax(0)
        context = weights[:, 0] @ frames
        hidden = decoder.cell(torch.cat([embedding * decoder.embedding_scale, context]), hidden)
        yield hidden


def generate_reference_lstm_states(decoder, frames, tokens):
    hidden, cell = decoder.first_state(frames.mean(0)).chunk(2)
    for token in tokens:
        embedding = decoder.embedding(select_input_token(decoder, hidden, token))
        weights = decoder.energy((decoder.key(frames) + decoder.query(hidden)).relu()).softmax(0)
        gated_context = decoder.gate(hidden).sigmoid() * (weights[:, 0] @ frames)
        hidden, cell = decoder.cell(embedding + gated_context, (hidden, cell))
        yield hidden


def assert_values_and_gradients_close(actual, expected, inputs):
    torch.testing.assert_close(actual, expected)
    grad_outputs = torch.randn_like(expected)
    actual_gradients = torch.autograd.grad(actual, inputs, grad_outputs)
    expected_gradients = torch.autograd.grad(expected, inputs, grad_outputs)
    torch.testing.assert_close(actual_gradients, expected_gradients)


@pytest.mark.parametrize("teacher_forcing", [1.0, 0.5])
@pytest.mark.parametrize("token_counts", [[3, 7, 1], [2, 5, 5, 1, 7, 4]])
@pytest.mark.parametrize(
    ("build_decoder", "generate_reference_states"),
    [
        (AttentionGruDecoder, generate_reference_gru_states),
        (partial(AttentionGruDecoder, tied=True), generate_reference_gru_states),
        (GatedLstmDecoder, generate_reference_lstm_states),
    ],
)
def test_compute_hidden_states_with_ragged_batch_matches_reference_gradients(
    build_decoder, generate_reference_states, token_counts, teacher_forcing
):
    torch.manual_seed(0)
    decoder = build_decoder(VOCAB_SIZE, FRAME_SIZE, hidden_size=8).double().eval()
    clips = [
        torch.randn(frame_count, FRAME_SIZE, dtype=torch.double, requires_grad=True)
        for frame_count in (4, 1, 6)
    ]
    tokens = torch.randint(VOCAB_SIZE, (len(token_counts), MAX_TOKENS))
    torch.manual_seed(1)
    padded_states = decoder.compute_hidden_states(
        *pad_batch(clips), tokens, teacher_forcing, torch.tensor(token_counts)
    )

    torch.manual_seed(1)  # reproduces the decoder's scheduled sampling decisions
    is_teacher_forced = [True, *(torch.rand(MAX_TOKENS - 1) < teacher_forcing).tolist()]
    captions_per_clip = len(token_counts) // len(clips)
    actual = []
    expected = []
    for caption_index, token_count in enumerate(token_counts):
        input_tokens = [
            tokens[caption_index, step] if is_teacher_forced[step] else None
            for step in range(token_count)
        ]
        frames = clips[caption_index // captions_per_clip]
        expected.extend(generate_reference_states(decoder, frames, input_tokens))
        actual.append(padded_states[caption_index, :token_count])
    parameters = [
        parameter for name, parameter in decoder.named_parameters() if "output_layer" not in name
    ]
    assert_values_and_gradients_close(torch.cat(actual), torch.stack(expected), clips + parameters)


@pytest.mark.parametrize("decoder_class", [AttentionGruDecoder, GatedLstmDecoder])
def test_advance_from_empty_state_matches_compute_hidden_states(decoder_class):
    torch.manual_seed(0)
    decoder = decoder_class(VOCAB_SIZE, FRAME_SIZE, hidden_size=8).double().eval()
    encoded = torch.randn(2, 4, FRAME_SIZE).double().requires_grad_()
    tokens = torch.randint(VOCAB_SIZE, (6, 5))
    memory = decoder.remember(encoded, torch.ones(2, 4).bool())
    actual, _ = decoder.advance(tokens, (), memory)
    expected = decoder.compute_hidden_states(encoded, torch.tensor([4, 4]), tokens)
    inputs = [encoded, decoder.key.weight, decoder.energy.weight]
    assert_values_and_gradients_close(actual, expected, inputs)


@pytest.mark.parametrize("is_training", [True, False])
@pytest.mark.parametrize("captions", [["a b a c", "c", "b b", "c a b"], ["a", "b"]])
def test_lstm_caption_encoder_in_either_mode_matches_torch_lstm(tmp_path, captions, is_training):
    words = ["a", "b", "c"]
    vectors = np.random.default_rng(0).normal(size=(len(words), 5)).astype(np.float32)
    (tmp_path / "words.txt").write_text("\n".join(words))
    write_array(tmp_path / "vectors.npy", vectors)
    encoder = LstmCaptionEncoder(tmp_path, [], hidden_size=7, output_size=4, precision="float32")
    encoder.train(is_training)

    word_ids = [[words.index(word) for word in caption.split()] for caption in captions]
    inputs = pack_sequence([encoder.vectors[ids] for ids in word_ids], enforce_sorted=False)
    packed_states, _ = encoder.lstm(inputs)
    outputs = [encoder.linear(states) for states in unpack_sequence(packed_states)]
    expected = torch.stack([output.mean(0) + output.amax(0) for output in outputs])
    assert_values_and_gradients_close(encoder(captions), expected, list(encoder.parameters()))


def test_tied_decoder_moved_to_another_device_stays_tied():
    decoder = AttentionGruDecoder(9, 4, 8, tied=True).to("meta")
    assert decoder.output_layer.weight is decoder.embedding.weight
