"""Self-critical training through the recipe: from `--init_model`, and as a phase."""

from support.paths import load_json

from espnet_plugins.pipeline.artifacts import names
from espnet_plugins.pipeline.artifacts.manifest import read_manifest

REWARD_SOURCE = """
from espnet_plugins.metrics.metric import Metric


class Constant(Metric):
    def statistics(self, captions):
        return [-1.0] * len(captions.predictions)
"""


def test_scst_config_trains_an_init_model_with_the_regularizer(recipe_copy):
    recipe_copy.run(
        *("--config", "conf/scst.yaml", "--init_model", "exp/tiny", "--tag", "scst"),
        *("--proxy_config", "conf/proxy.yaml", "--train_args", "--max_epoch 1"),
        *("--stop_stage", 7),
    )
    (epoch,) = load_json(recipe_copy.directory / "exp/scst/history.json")
    assert epoch["train_loss_scst"] < 0 < epoch["train_loss_proxy"]
    assert "valid_loss_scst" not in epoch


def test_scst_phase_uses_a_custom_reward_and_records_its_code(recipe, monkeypatch):
    monkeypatch.syspath_prepend(recipe.directory)
    (recipe.directory / "lab_reward.py").write_text(REWARD_SOURCE)
    phase = {"losses": {"scst": {"reward": "lab_reward.Constant"}}}
    recipe.update_config(phases={"scst": phase}, model_conf={"proxy_weight": 0}, max_epoch=1)
    recipe.run("--stop_stage", 7)
    directory = recipe.experiment_directory
    assert load_json(directory / "phase_scst/history.json")[0]["train_loss_scst"] > 0
    assert "train_loss_scst" not in load_json(directory / "history.json")[0]
    dependencies = read_manifest(directory, names.CAPTIONER).stored_dependencies
    assert list(dependencies["code"]) == ["lab_reward.Constant"]
