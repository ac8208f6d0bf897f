"""Merging and comparison of config dictionaries."""

from copy import deepcopy

import pytest

from espnet_plugins.config.merge import ConfPolicy, find_differences, merge_configs

BASE = {"seed": 1, "decoder": "gru", "decoder_conf": {"size": 8, "dropout": 0.1}}


@pytest.mark.parametrize(
    ("policy", "expected_if_same", "expected_if_changed", "expected_if_disabled"),
    [
        (ConfPolicy.KEEP, True, True, True),
        (ConfPolicy.DROP_IF_DISABLED, True, True, False),
        (ConfPolicy.DROP_IF_CHANGED, True, False, False),
        (ConfPolicy.REPLACE, True, False, False),
    ],
)
def test_merge_configs_keeps_the_base_conf_according_to_the_policy(
    policy, expected_if_same, expected_if_changed, expected_if_disabled
):
    def is_conf_kept(decoder):
        merged = merge_configs(BASE, {"decoder": decoder}, on_component_change=policy)
        assert merged["decoder"] == decoder
        return merged.get("decoder_conf") == BASE["decoder_conf"]

    assert is_conf_kept("gru") == expected_if_same
    assert is_conf_kept("lstm") == expected_if_changed
    assert is_conf_kept(None) == expected_if_disabled


@pytest.mark.parametrize("policy", ConfPolicy)
def test_merge_configs_merges_nested_mappings_unless_the_policy_is_replace(policy):
    base = deepcopy(BASE)
    merged = merge_configs(base, {"decoder_conf": {"size": 16}}, on_component_change=policy)
    expected_conf = {"size": 16} if policy is ConfPolicy.REPLACE else {"size": 16, "dropout": 0.1}
    assert merged == BASE | {"decoder_conf": expected_conf}
    assert base == BASE


def test_merge_configs_keeps_the_conf_if_the_base_does_not_name_the_component():
    base = {"decoder_conf": {"size": 8}}
    overrides = {"decoder": "lstm"}
    merged = merge_configs(base, overrides, on_component_change=ConfPolicy.DROP_IF_CHANGED)
    assert merged == base | overrides


def test_merge_configs_applies_the_policy_to_top_level_keys_only():
    base = {"phase": {"optim": "adam", "optim_conf": {"lr": 1}, "criteria": [1, 2]}}
    overrides = {"phase": {"optim": "sgd", "criteria": [3]}}
    merged = merge_configs(base, overrides, on_component_change=ConfPolicy.DROP_IF_CHANGED)
    assert merged == {"phase": {"optim": "sgd", "optim_conf": {"lr": 1}, "criteria": [3]}}


def test_find_differences_yields_dotted_keys_and_marks_missing_entries():
    changed = {"decoder": "gru", "decoder_conf": {"size": 16, "dropout": 0.1}, "lm": None}
    assert list(find_differences(BASE, changed)) == [
        ("decoder_conf.size", 8, 16),
        ("lm", ..., None),
        ("seed", 1, ...),
    ]
