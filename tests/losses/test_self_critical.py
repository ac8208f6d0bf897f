"""Tests of self-critical sequence training, against REINFORCE written as loops."""

import itertools
from collections import Counter
from statistics import fmean

import pytest
import torch
from pycocoevalcap.cider.cider import Cider
from support.stubs import GENERIC_DECODERS, build_vocabulary

from espnet_plugins import CfsrError
from espnet_plugins.losses.self_critical import CaptionReward
from espnet_plugins.metrics.metric import Metric
from espnet_plugins.models.captioner import Captioner
from espnet_plugins.nn.padding import pad_batch
from espnet_plugins.text.tokenizer import Tokenizer, build_word_token_list
from espnet_plugins.training.config import get_phase_settings, parse_captioner_settings
from espnet_plugins.training.tasks.captioning import build_training_corpus

REFERENCES = {
    "dog": ["a dog barks in the rain", "a dog barks and a man talks"],
    "rain": ["rain falls in the street", "the rain falls and falls"],
    "man": ["a man talks in the street", "a man is talking"],
}
TOKENS = build_word_token_list(itertools.chain(*REFERENCES.values()))
END_ID = len(TOKENS) - 1
MAX_LENGTH = 7
VOCABULARY = build_vocabulary(TOKENS, MAX_LENGTH, open_endings=("a", "the", "in", "and", "man is"))
CORPUS = build_training_corpus(REFERENCES, VOCABULARY)
TOKENIZER = Tokenizer(TOKENS)
CLIP_IDS = ["rain", "dog"]
TEMPERATURE = 0.8
MIN_P = 0.1


class WordCountError(Metric):
    higher_is_better = False

    def statistics(self, captions):
        return [len(prediction.split()) / 4 for prediction in captions.predictions]


def build_captioner(decoder="attention_gru", **arguments):
    torch.manual_seed(0)
    scst = {"samples": 6, "temperature": TEMPERATURE, "min_p": MIN_P} | arguments
    settings = parse_captioner_settings(
        {
            "encoder": "projection",
            "encoder_conf": {"output_size": 8, "dropout_rate": 0},
            "decoder": decoder,
            "decoder_conf": {"hidden_size": 8} if decoder in GENERIC_DECODERS else {},
            "model_conf": {"final_teacher_forcing": 1},
            "precision": "float32",
            "losses": {"scst": scst},
        }
    )
    model = Captioner(settings, input_size=5, vocab_size=len(TOKENS), centroid_size=3)
    model.loss_scst.set_training_corpus(CORPUS)
    with torch.no_grad():
        # Captions are short, and the most frequent words are near the limit of `MIN_P`.
        model.decoder.output_layer.weight.mul_(0.5)
        model.decoder.output_layer.bias.zero_()
        model.decoder.output_layer.bias[2:5] = -0.85
        model.decoder.output_layer.bias[END_ID] = 1
    return model


def run_captioner(model, clips):
    """Run a training step, and return its statistics and the `Batch` that the loss received."""
    batches = []
    tokens, token_counts = pad_batch([torch.tensor([2, 3]) for _ in clips])
    inputs = (*pad_batch(clips), tokens[:, None], token_counts[:, None], torch.randn(len(clips), 3))
    with model.loss_scst.register_forward_pre_hook(lambda _, args: batches.append(args[0])):
        _, stats, _ = model(*inputs, utt_id=CLIP_IDS[: len(clips)])
    return stats, batches[0]


def compute_policy(model, clip, prefix):
    """Return the probability of each token that can follow `prefix`, for one clip by itself."""
    encoded, lengths, _ = model.encoder(*pad_batch([clip]))
    logits, _ = model.decoder(encoded, lengths, *pad_batch([torch.tensor([END_ID, *prefix])]))
    weights = dict(list(enumerate((logits[0, -1] / TEMPERATURE).exp()))[2:])  # no blank or unknown
    limit = MIN_P * max(weights.values())
    weights = {token: weight for token, weight in weights.items() if weight >= limit}
    total = sum(weights.values())
    return {token: weight / total for token, weight in weights.items()}


def compute_rewards(clip_id, captions, metric_name="cider_d"):
    reward = CaptionReward(metric_name)
    reward.set_corpus(CORPUS)
    return reward.compute_rewards([clip_id], [list(map(TOKENIZER, captions))])[0].tolist()


def compute_coco_cider(clip_id, caption):
    """Score `caption` with pycocoevalcap, whose IDF then comes from all training clips."""
    predictions = {key: [caption] for key in REFERENCES}
    return Cider().compute_score(REFERENCES, predictions)[1][list(REFERENCES).index(clip_id)]


@pytest.mark.parametrize("decoder", GENERIC_DECODERS)
def test_scst_gradient_equals_reinforce_as_loops(decoder):
    model = build_captioner(decoder)
    clips = [torch.randn(3, 5), torch.randn(6, 5)]
    _, batch = run_captioner(model, clips)
    parameters = [*model.encoder.parameters(), *model.decoder.parameters()]
    torch.manual_seed(1)
    loss = model.loss_scst(batch)
    gradients = torch.autograd.grad(loss, parameters)
    assert all(module.training for module in model.modules())

    model.eval()
    torch.manual_seed(1)
    samples = model.loss_scst.sample_captions(batch)[0].unflatten(0, (2, 6)).tolist()
    terms = []
    all_rewards = []
    for clip_id, clip, rows in zip(CLIP_IDS, clips, samples, strict=True):
        actions = [row[: row.index(END_ID) + 1] if END_ID in row else row for row in rows]
        texts = [VOCABULARY.decode(ids[:-1]) if ids[-1] == END_ID else "" for ids in actions]
        rewards = compute_rewards(clip_id, texts)
        all_rewards += rewards
        for index, tokens in enumerate(actions):
            baseline = fmean(rewards[:index] + rewards[index + 1 :])
            log_probability = 0
            for step, token in enumerate(tokens):
                log_probability += compute_policy(model, clip, tokens[:step])[token].log()
            terms.append(-(rewards[index] - baseline) * log_probability)
    expected_gradients = torch.autograd.grad(sum(terms) / len(terms), parameters)

    assert len(set(all_rewards)) > 2
    assert loss.item() == pytest.approx(-fmean(all_rewards))
    assert gradients[0].abs().max() > 1e-3
    torch.testing.assert_close(gradients, expected_gradients, atol=1e-5, rtol=1e-4)


def test_sample_captions_follows_the_policy():
    model = build_captioner(samples=1000)
    clip = torch.randn(3, 5)
    _, batch = run_captioner(model.eval(), [clip])
    tokens, _ = model.loss_scst.sample_captions(batch)
    counts = Counter(tokens[:, 0].tolist())
    expected = {token: value.item() for token, value in compute_policy(model, clip, []).items()}
    assert 2 < len(expected) < END_ID - 1
    frequencies = {token: count / 1000 for token, count in counts.items()}
    assert frequencies == pytest.approx(expected, abs=0.04)
    assert tokens.size(1) <= MAX_LENGTH + 1


def test_scst_adds_to_the_regularizer_in_training_and_is_absent_in_validation():
    model = build_captioner(weight=3)
    clips = [torch.randn(3, 5), torch.randn(6, 5)]
    stats, _ = run_captioner(model, clips)
    expected = stats["loss_ce"] + 0.5 * stats["loss_proxy"] + 3 * stats["loss_scst"]
    assert stats["loss_scst"] < 0
    assert stats["loss"].item() == pytest.approx(expected.item())
    assert "loss_scst" not in run_captioner(model.eval(), clips)[0]


def test_scst_disables_cuda_graphs():
    assert build_captioner().list_dynamic_components() == ["SelfCriticalLoss"]


def test_cider_reward_equals_pycocoevalcap_with_the_idf_of_all_training_clips():
    captions = ["a dog barks", "a man talks and a dog barks", "rain falls", "a dog barks"]
    expected = [compute_coco_cider("dog", caption) for caption in captions]
    assert min(expected) > 0
    assert compute_rewards("dog", captions) == pytest.approx(expected)


@pytest.mark.parametrize(
    "caption",
    [
        "a dog barks and a",
        "a dog barks in the",
        "a dog barks and a man is",
        "a dog barks dog",
        "a man talks and is talking",
        "a a dog barks",
        "a dog barks in the rain in the street",
    ],
)
def test_reward_of_a_fragment_or_a_repeat_is_zero(caption):
    assert compute_coco_cider("dog", caption) > 0.5
    assert compute_rewards("dog", [caption]) == [0]


def test_reward_allows_a_repeat_only_as_often_as_in_a_reference():
    twice, three_times = compute_rewards(
        "rain", ["rain falls and falls", "falls rain falls in falls"]
    )
    assert twice == pytest.approx(compute_coco_cider("rain", "rain falls and falls"))
    assert three_times == 0


def test_reward_of_a_custom_error_rate_is_inverted_and_lowest_for_a_fragment():
    captions = ["rain", "a dog barks in the rain", "a dog barks in the"]
    assert compute_rewards("dog", captions, f"{__name__}.WordCountError") == [0.75, -0.5, -0.5]


@pytest.mark.parametrize("metric_name", ["bleu_4", "rouge_l"])
def test_reward_of_a_reference_is_one(metric_name):
    exact, other = compute_rewards("dog", [REFERENCES["dog"][0], "rain falls"], metric_name)
    assert exact == pytest.approx(1)
    assert other < 0.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"reward": "cidre"}, "losses: scst: unknown metric 'cidre'"),
        ({"reward": "bleu"}, "reward must be one metric"),
        ({"reward": "vocab"}, "reward must be one metric"),
        ({"samples": 1}, "samples must be an integer >= 2"),
        (
            {"decoder": "espnet2.asr.decoder.transformer_decoder.TransformerDecoder"},
            "scst requires a CaptionDecoder",
        ),
    ],
)
def test_scst_with_invalid_argument_raises(arguments, message):
    with pytest.raises(CfsrError, match=message):
        build_captioner(**arguments)


def test_cider_reward_on_one_training_clip_raises():
    corpus = build_training_corpus({"dog": REFERENCES["dog"]}, VOCABULARY)
    with pytest.raises(CfsrError, match="at least 2 clips"):
        CaptionReward("cider_d").set_corpus(corpus)


def test_phase_replaces_the_losses_of_the_main_training():
    phases = {"likelihood": {"losses": {}}, "rouge": {"losses": {"scst": {"reward": "rouge_l"}}}}
    settings = parse_captioner_settings({"losses": {"scst": {}}, "phases": phases})
    assert get_phase_settings(settings, "likelihood").losses == {}
    assert (
        get_phase_settings(settings, "rouge").losses["scst"].component.conf["reward"] == "rouge_l"
    )
    assert settings.losses["scst"].component.conf["reward"] == "cider_d"


def test_validation_criterion_on_the_reward_raises():
    config = {"losses": {"scst": {}}, "best_model_criterion": [["valid", "loss_scst", "min"]]}
    with pytest.raises(CfsrError, match="best_model_criterion must name"):
        parse_captioner_settings(config)
