"""Parsing of `--train_args`."""

import pytest

from espnet_plugins.config.merge import ConfPolicy, merge_configs
from espnet_plugins.config.overrides import parse_overrides
from espnet_plugins.config.schema import CaptionerSettings
from espnet_plugins.errors import CfsrError
from espnet_plugins.training.config import parse_captioner_settings


def test_parse_overrides_accepts_espnet_syntax():
    overrides = parse_overrides(
        CaptionerSettings,
        "--best_model_criterion valid,loss,min --early_stopping_criterion valid loss min "
        "--keep_nbest_models 2 3 --specaug none --optim_conf lr=1e-5 --optim_conf '{eps: 0.1}' "
        "--shuffle_centroids true --max_epoch=7",
    )
    base = {"specaug": "clip_specaug", "specaug_conf": {"probability": 1}}
    config = merge_configs(base, overrides, on_component_change=ConfPolicy.DROP_IF_DISABLED)
    settings = parse_captioner_settings(config)
    assert settings.best_model_criterion == (("valid", "loss", "min"),)
    assert settings.early_stopping_criterion == ("valid", "loss", "min")
    assert settings.keep_nbest_models == (2, 3)
    assert settings.specaug is None
    assert settings.optim.conf == {"lr": 1e-5, "eps": 0.1}
    assert settings.shuffle_centroids is True
    assert settings.max_epoch == 7


def test_parse_overrides_extends_a_repeated_list_option():
    overrides = parse_overrides(CaptionerSettings, "--freeze_param a b --freeze_param c")
    assert overrides == {"freeze_param": ["a", "b", "c"]}


@pytest.mark.parametrize(
    ("train_args", "message"),
    [
        ("--max_epochs=3", "unsupported setting 'max_epochs'; did you mean 'max_epoch'"),
        ("-max_epoch 3", "unrecognized argument '-max_epoch'; write --max_epoch"),
        ("--max_epoch", "expected one argument"),
        ("--max_epoch 'three", "No closing quotation"),
    ],
)
def test_parse_overrides_raises_on_invalid_syntax(train_args, message):
    with pytest.raises(CfsrError, match=f"--train_args: .*{message}"):
        parse_overrides(CaptionerSettings, train_args)
