"""Tests of the losses of `Captioner` and `KeywordTagger` against their equations as loops."""

import pytest
import torch
import torch.nn.functional as F
from support.batches import pad_with_value, run_single_clip
from support.stubs import GENERIC_DECODERS

from espnet_plugins.models.captioner import Captioner
from espnet_plugins.models.keyword_tagger import KeywordTagger
from espnet_plugins.nn.padding import pad_batch
from espnet_plugins.training.config import parse_captioner_settings

VOCAB_SIZE = 8
END_ID = VOCAB_SIZE - 1
ESPNET_DECODER = "espnet2.asr.decoder.transformer_decoder.TransformerDecoder"
SMALL_CONFIG = {
    "encoder": "projection",
    "encoder_conf": {"output_size": 8, "dropout_rate": 0},
    "decoder_conf": {"hidden_size": 8, "dropout_rate": 0},
    "precision": "float32",
}
CROSS_ENTROPY_ONLY = {"proxy_weight": 0, "final_teacher_forcing": 1, "lsm_weight": 0}


def build_small_captioner(**overrides):
    config = SMALL_CONFIG | {"model_conf": CROSS_ENTROPY_ONLY} | overrides
    return Captioner(parse_captioner_settings(config), input_size=5, vocab_size=VOCAB_SIZE)


def build_batch(clips, captions):
    """Return the positional arguments of `Captioner.forward` for one caption per clip."""
    tokens, token_counts = pad_batch([torch.tensor(caption) for caption in captions])
    return *pad_with_value(clips), tokens[:, None], token_counts[:, None]


@pytest.mark.parametrize("decoder_name", [*GENERIC_DECODERS, ESPNET_DECODER])
def test_captioner_with_several_captions_per_clip_matches_equation_8(decoder_name):
    config = {
        "encoder": "projection",
        "decoder": decoder_name,
        "precision": "float32",
        "model_conf": {"final_teacher_forcing": 1},
    }
    model = Captioner(parse_captioner_settings(config), 5, VOCAB_SIZE, centroid_size=512).eval()
    clips = [torch.randn(3, 5), torch.randn(6, 5)]
    centroids = torch.randn(2, 512)
    captions = torch.randint(2, END_ID, (2, 3, 4))
    caption_lengths = torch.tensor([[4, 1, 2], [3, 2, 0]])

    loss, _, caption_count = model(*pad_batch(clips), captions, caption_lengths, centroids)

    hidden_states = []
    model.decoder.output_layer.register_forward_pre_hook(
        lambda _module, inputs: hidden_states.append(inputs[0][0])
    )
    token_losses = []
    proxy_losses = []
    for clip_index, caption_index in caption_lengths.nonzero():
        length = caption_lengths[clip_index, caption_index]
        tokens = captions[clip_index, caption_index, :length].tolist()
        encoded = run_single_clip(model.encoder, clips[clip_index])
        inputs = torch.tensor([END_ID, *tokens])
        logits, _ = model.decoder(*pad_batch([encoded]), *pad_batch([inputs]))
        for scores, target in zip(logits[0].log_softmax(-1), [*tokens, END_ID], strict=True):
            token_losses.append(-0.9 * scores[target] - 0.1 * scores.mean())
        pooled = hidden_states[-1].mean(0) + hidden_states[-1].amax(0)
        proxy_losses.append(1 - F.cosine_similarity(pooled, centroids[clip_index], dim=0))
    expected = torch.stack(token_losses).mean() + 0.5 * torch.stack(proxy_losses).mean()
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    assert caption_count.item() == 5


@pytest.mark.parametrize("decoder_name", ["attention_gru", "cached_transformer"])
def test_captioner_with_match_loss_matches_equation(decoder_name):
    model = build_small_captioner(decoder=decoder_name, losses={"match": {}})
    repeated_clip = torch.randn(3, 5)
    clips = [repeated_clip, repeated_clip, torch.randn(6, 5)]
    captions = [[2, 3, 4], [2, 3, 4], [5]]
    negatives = [[5], [5], [2, 3, 4]]  # a repeated clip must not supply its own negative

    def compute_match_probability(clip, caption):
        encoded, lengths, _ = model.encoder(*pad_batch([clip]))
        inputs = torch.tensor([[END_ID, *caption]])
        final_state = model.decoder.compute_hidden_states(encoded, lengths, inputs)[0, -1]
        return model.loss_match.head(final_state).softmax(0)[1]

    log_likelihoods = []
    for clip, positive, negative in zip(clips, captions, negatives, strict=True):
        log_likelihoods.append(compute_match_probability(clip, positive).log())
        log_likelihoods.append((1 - compute_match_probability(clip, negative)).log())
    expected = -torch.stack(log_likelihoods).mean().item()

    for _ in range(5):  # the negatives are sampled
        loss, stats, _ = model(*build_batch(clips, captions), recordings=torch.tensor([0, 0, 2]))
        assert stats["loss_match"].item() == pytest.approx(expected, rel=1e-5)
        assert loss.item() == pytest.approx((stats["loss_ce"] + stats["loss_match"]).item())


def test_captioner_with_mixup_matches_equation_in_training_only(monkeypatch):
    monkeypatch.setattr("torch.distributions.Beta.sample", lambda _: torch.tensor(0.3))
    model = build_small_captioner(model_conf=CROSS_ENTROPY_ONLY | {"mixup_alpha": 0.4})
    decoder = model.decoder
    clips = [torch.randn(3, 5), torch.randn(6, 5)]
    captions = [[2, 3, 4], [5]]
    batch = build_batch(clips, captions)

    frames, _ = pad_batch([run_single_clip(model.encoder, clip) for clip in clips])
    input_tokens = torch.tensor([[END_ID, 2, 3, 4], [END_ID, 5, END_ID, END_ID]])
    embeddings = decoder.embedding.weight[input_tokens]
    token_losses = []
    for index, partner_index in [(0, 1), (1, 0)]:
        mixed_frames = 0.7 * frames[index] + 0.3 * frames[partner_index]
        mixed_embeddings = 0.7 * embeddings[index] + 0.3 * embeddings[partner_index]
        hidden = torch.zeros(8)
        for step, target in enumerate([*captions[index], END_ID]):
            energies = decoder.energy((decoder.key(mixed_frames) + decoder.query(hidden)).tanh())
            context = energies[:, 0].softmax(0) @ mixed_frames
            hidden = decoder.cell(torch.cat([mixed_embeddings[step], context]), hidden)
            token_losses.append(-decoder.output_layer(hidden).log_softmax(0)[target])
    expected = torch.stack(token_losses).mean().item()
    assert model(*batch)[0].item() == pytest.approx(expected, rel=1e-5)

    model_without_mixup = build_small_captioner()
    model_without_mixup.load_state_dict(model.state_dict())
    assert model.eval()(*batch)[0] == model_without_mixup(*batch)[0]


def test_keyword_tagger_in_padded_batch_matches_binary_cross_entropy():
    model = KeywordTagger(parse_captioner_settings(SMALL_CONFIG), 5, keyword_count=3).eval()
    clips = [torch.randn(3, 5), torch.randn(6, 5)]
    keywords = torch.tensor([[1.0, 0, 1], [0, 0, 1]])
    log_likelihoods = []
    for clip, targets in zip(clips, keywords, strict=True):
        frames = run_single_clip(model.encoder, clip)
        probabilities = model.classifier(frames.mean(0) + frames.amax(0)).sigmoid()
        for target, probability in zip(targets, probabilities, strict=True):
            log_likelihoods.append((probability if target else 1 - probability).log())

    loss, _, _ = model(*pad_with_value(clips), keywords)

    assert loss.item() == pytest.approx(-torch.stack(log_likelihoods).mean().item())
