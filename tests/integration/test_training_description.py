"""Reports name every loss, and the search behind the validation curve."""

import pytest
from support.experiments import extract_fixture, run_cfsr
from support.synthetic_reports import read_page_text

ALL_LOSSES = "cross-entropy, weight 1; proxy constraint, weight 0.5; encoder constraint, weight 1"


@pytest.fixture(autouse=True)
def no_charts(monkeypatch):
    """Skip the slow drawing of the curves."""
    monkeypatch.setattr("espnet_plugins.report.media.learning_curves.Chart.svg", "")


@pytest.mark.slow
def test_report_with_encoder_constraint_and_two_searches_names_them(recipe):
    recipe.update_config(max_epoch=1, model_conf={"encoder_proxy_ratio": 2})
    recipe.update_config(valid_search_conf={"beam_size": 1}, search_conf={"beam_size": 2})
    recipe.update_config("proxy", max_epoch=1)
    recipe.run()
    page_text = read_page_text(recipe.experiment_directory / "report.html")
    assert f"<dd>{ALL_LOSSES}</dd>" in page_text
    assert "<dd>proxy constraint, weight 0.5</dd>" not in page_text
    curves_section = page_text.partition("<h2>Learning curves</h2>")[2].partition("<figure>")[0]
    assert "(beam_size 1)" in curves_section and "(beam_size 2)" in curves_section


def test_compare_with_released_experiments_names_every_loss(tmp_path, capsys):
    directory = extract_fixture("format2", tmp_path)
    config_path = directory / "exp/gru/config.yaml"
    config_text = config_path.read_text()
    config_path.write_text(config_text.replace("proxy_ratio: 0.0", "proxy_ratio: 2.0"))
    groups = ["--group", "a", "exp/frozen", "--group", "b", "exp/gru", "--group", "c", "exp/phases"]
    options = ["--resamples", 100, "--metrics", "cider_d", "--html", "page.html"]
    assert run_cfsr(directory, "compare", *groups, *options) == 0
    table_text = capsys.readouterr().out
    assert "Losses of a: cross-entropy, weight 1." in table_text
    assert f"Losses of b: {ALL_LOSSES}." in table_text
    assert "overconfidence (custom_loss." in table_text
    page_text = read_page_text(directory / "page.html")
    assert f"<dd>{ALL_LOSSES}</dd>" in page_text
    assert "<dt>Validation search</dt>" in page_text


def test_table1_names_the_losses_of_each_row(tmp_path, capsys):
    expdir = extract_fixture("format2", tmp_path) / "exp"
    (expdir / "frozen").rename(expdir / "table1_tiny_pann_gru_baseline_seed1")
    (expdir / "gru").rename(expdir / "table1_tiny_pann_gru_cfsr_seed1")
    assert run_cfsr(tmp_path, "table1", "exp", "--corpora", "tiny", "--metrics", "cider_d") == 0
    text = capsys.readouterr().out
    assert "Losses of tiny, PANN + GRU, baseline: cross-entropy, weight 1." in text
    assert "PANN + GRU, CFSR: cross-entropy, weight 1; proxy constraint, weight 0.5." in text
