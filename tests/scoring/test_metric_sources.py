"""Saved results of a custom metric whose code changes."""

import sys

import pytest
from support.synthetic_scores import generate_predictions, generate_references, write_caption_tables

from espnet_plugins.scoring.score_files import export_scores, load_scores
from espnet_plugins.scoring.scorer import compute_scores

METRIC = "edited_metric.Constant"
SOURCES = {
    "edited_helper": "def get_value():\n    return 1\n",
    "edited_metric": """
from edited_helper import get_value
from espnet_plugins.metrics.metric import Metric

class Constant(Metric):
    def statistics(self, captions):
        return [get_value() + 1] * len(captions.predictions)
""",
}


@pytest.mark.parametrize("edited_module", [None, *SOURCES])
def test_saved_custom_result_is_kept_only_if_code_is_unchanged(
    edited_module, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", "")  # no Java
    monkeypatch.syspath_prepend(tmp_path)
    for name, source in SOURCES.items():
        (tmp_path / f"{name}.py").write_text(source)
        monkeypatch.delitem(sys.modules, name, raising=False)
    references = generate_references(4)
    paths = write_caption_tables(tmp_path, references, generate_predictions(references, seed=1))
    output_directory = tmp_path / "output"
    export_scores(compute_scores(*paths, [METRIC]), paths[1], output_directory)

    if edited_module:
        (tmp_path / f"{edited_module}.py").write_text(SOURCES[edited_module].replace("1", "20"))
    export_scores(compute_scores(*paths, ["rouge_l"]), paths[1], output_directory)
    is_kept = METRIC in load_scores(output_directory).results
    assert is_kept == (edited_module is None)
