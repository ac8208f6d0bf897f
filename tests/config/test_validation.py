"""Validation and serialization of settings, including the arguments of components."""

import re

import pytest

from espnet_plugins.config.registry import resolve_arguments
from espnet_plugins.config.schema import SettingScope
from espnet_plugins.config.serialization import get_training_settings, to_dict
from espnet_plugins.errors import CfsrError
from espnet_plugins.training.config import parse_captioner_settings, parse_proxy_settings
from espnet_plugins.training.tasks.captioning import CaptioningTask


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"max_epochs": 3}, "unsupported setting 'max_epochs'; did you mean 'max_epoch'?"),
        ({"max_epoch": 0}, "max_epoch must be an integer >= 1, got 0 (int)"),
        ({"max_epoch": True}, "max_epoch must be an integer >= 1, got True (bool)"),
        ({"patience": "never"}, "patience must be an integer >= 0 or null, got 'never' (str)"),
        ({"grad_clip": float("inf")}, "grad_clip must be a number > 0, got inf"),
        ({"keep_nbest_models": 0}, "keep_nbest_models must be a list, each item an integer >= 1"),
        ({"token_type": "char"}, "token_type must be one of"),
        ({"precision": "half"}, "precision must be one of"),
        ({"inference_model": "valid.acc.best.pth"}, "inference_model must be one of"),
        ({"best_model_criterion": "cider_d"}, "best_model_criterion must be a list"),
        ({"best_model_criterion": [["valid", "wer", "min"]]}, "one of these statistics"),
        ({"model_conf": 3}, "model_conf must be a mapping, got 3 (int)"),
        ({"model_conf": {"lsm": 0.1}}, "model_conf: unknown or unsupported setting 'lsm'"),
        ({"encoder": "cnn11"}, "encoder must be one of cnn10, conformer"),
        ({"encoder": None}, "encoder must be a string, got null"),
        ({"encoder": "no_such.Encoder"}, "encoder: cannot import no_such.Encoder"),
        ({"encoder_conf": {"chanels": [4]}}, "argument 'chanels'; expected one of channels"),
        ({"encoder_conf": {"input_size": 4}}, "encoder_conf: unknown argument 'input_size'"),
        ({"decoder_conf": 3}, "decoder_conf must be a mapping, got 3 (int)"),
        ({"decoder_conf": {"dropout_rate": -0.1}}, "must be a number >= 0 and < 1, got -0.1"),
        ({"frontend": "pretrained", "frontend_conf": {"pool": 0}}, "frontend_conf: pool must be"),
        ({"specaug_conf": {"p": 1}}, "specaug_conf has no effect because specaug is null"),
        ({"specaug": "clip_specaug", "specaug_conf": {"p": 1}}, "expected one of probability"),
        (
            {"specaug": "clip_specaug", "specaug_conf": {"probability": "often"}},
            "probability must be a number >= 0 and <= 1, got 'often'",
        ),
        ({"optim_conf": {"rate": 1}}, "optim_conf: unknown argument 'rate'; expected one of lr"),
        ({"scheduler": "steep"}, "scheduler must be one of"),
        ({"scheduler": None, "scheduler_conf": {"final_lr": 1}}, "scheduler_conf has no effect"),
        (
            {"scheduler": "warmup_exponential", "scheduler_conf": {"warmup_steps": 9}},
            "scheduler_conf: unknown argument 'warmup_steps'",
        ),
        ({"search_conf": {"beam_size": 0}}, "search_conf: beam_size must be an integer >= 1"),
        (
            {"search_conf": {"min_length": 5, "max_length": 3}},
            "search_conf: min_length must be <= max_length (3), got 5",
        ),
        ({"search_conf": {"scorers": {"lm": {}}}}, "scorers must be one of repeat_penalty"),
        ({"losses": {"x": {"class": "torch.nn.ReLU"}}}, "is not a subclass of CaptionLoss"),
        ({"losses": {"my.Loss": {}}}, "losses: label 'my.Loss' must be an identifier"),
        ({"losses": {"match": {"weight": -1}}}, "losses: match.weight must be a number >= 0"),
    ],
)
def test_parse_captioner_settings_raises_on_invalid_config(config, message):
    with pytest.raises(CfsrError, match=re.escape(message)):
        parse_captioner_settings(config)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"caption_encoder_conf": {"hidden": 3}}, "'hidden'; expected one of hidden_size"),
        ({"model_conf": {"offset": 3}}, "model_conf: unknown or unsupported setting 'offset'"),
        ({"captions_per_clip": 1}, "captions_per_clip must be an integer >= 2, got 1"),
        ({"word_embedding": None}, "requires a word_embedding"),
    ],
)
def test_parse_proxy_settings_raises_on_invalid_config(config, message):
    with pytest.raises(CfsrError, match=re.escape(message)):
        parse_proxy_settings(config)


def test_every_espnet_option_is_either_forwarded_to_the_trainer_or_rejected():
    """An option that is accepted but not forwarded would silently have no effect."""
    espnet_options = vars(CaptioningTask.get_parser().parse_args([]))
    settings = parse_captioner_settings({"grad_clip": 0.25, "accum_grad": 3, "num_workers": 2})
    supported_values = to_dict(settings)
    trainer_arguments = vars(CaptioningTask.build_arguments(settings))
    unsupported_options = espnet_options.keys() - supported_values.keys()
    assert {"resume", "use_amp", "batch_type"} <= unsupported_options
    for option in unsupported_options:
        with pytest.raises(CfsrError, match=f"unknown or unsupported setting '{option}'"):
            parse_captioner_settings({option: 1})
    for option in espnet_options.keys() & supported_values.keys():
        assert trainer_arguments[option] == supported_values[option], option


def test_equivalent_spellings_of_a_value_give_the_same_settings():
    first = {"max_epoch": 2, "grad_clip": 0.5, "freeze_param": ["encoder"], "model_conf": {}}
    second = {"max_epoch": "2", "grad_clip": "5e-1", "freeze_param": "encoder", "model_conf": None}
    assert parse_captioner_settings(first) == parse_captioner_settings(second)


@pytest.mark.parametrize(
    ("config", "scope"),
    [
        ({"seed": 7}, SettingScope.WEIGHTS),
        ({"valid_search_conf": {"beam_size": 7}}, SettingScope.WEIGHTS),
        ({"search_conf": {"beam_size": 7}}, SettingScope.DECODING),
        ({"num_workers": 7}, SettingScope.RUNTIME),
    ],
)
def test_changed_setting_appears_in_its_own_scope_only(config, scope):
    default = parse_captioner_settings({})
    changed = parse_captioner_settings(config)
    changed_scopes = [
        candidate
        for candidate in SettingScope
        if to_dict(changed, [candidate]) != to_dict(default, [candidate])
    ]
    assert changed_scopes == [scope]
    is_same_experiment = get_training_settings(changed) == get_training_settings(default)
    assert is_same_experiment == (scope is not SettingScope.WEIGHTS)


def build_layer(input_size, width: int, rate: float = 0.5, shape=(1, 2), activation=abs):
    """A factory with an injected, a required and several optional parameters."""


def test_resolve_arguments_adds_the_defaults_that_json_can_represent():
    conf = {"width": 4, "rate": "5e-4"}
    arguments = resolve_arguments(build_layer, conf, ["input_size"], is_builtin=False)
    assert arguments == {"width": 4, "rate": 0.0005, "shape": [1, 2]}


def test_resolve_arguments_enforces_annotations_of_builtin_classes_only():
    conf = {"width": "auto"}
    assert resolve_arguments(build_layer, conf, ["input_size"], is_builtin=False)["width"] == "auto"
    with pytest.raises(CfsrError, match="width must be an integer, got 'auto'"):
        resolve_arguments(build_layer, conf, ["input_size"], is_builtin=True)


def test_resolve_arguments_raises_on_missing_argument():
    with pytest.raises(CfsrError, match="required argument 'width' is missing"):
        resolve_arguments(build_layer, {}, ["input_size"], is_builtin=False)
