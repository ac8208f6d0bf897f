"""The example in the docstring of `Metric`."""

import doctest

from espnet_plugins.metrics import metric


def test_metric_docstring_example_gives_its_documented_output():
    results = doctest.testmod(metric)
    assert results.attempted > 0
    assert results.failed == 0
