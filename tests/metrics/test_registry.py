"""Parsing of `--metrics`."""

import pytest

from espnet_plugins.errors import CfsrError
from espnet_plugins.metrics.registry import parse_metrics


def test_parse_metrics_expands_groups_and_sorts_without_duplicates():
    expected = ["bleu_1", "bleu_2", "bleu_3", "bleu_4", "cider_d"]
    assert parse_metrics("CIDEr-D, bleu,bleu_1") == expected


@pytest.mark.parametrize("text", ["blue", ""])
def test_parse_metrics_raises_on_unknown_name_or_empty_list(text):
    with pytest.raises(CfsrError, match="choose from"):
        parse_metrics(text)
