"""A training step under `use_static_shapes` reads no value and equals the step that skips padding.

tests/models and tests/losses compare the latter with the plain equations.
"""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.paths import REPOSITORY_ROOT
from support.training_steps import (
    MAX_TOKEN_COUNT,
    SYSTEM_NAMES,
    build_captioner,
    build_inputs,
    build_system_config,
)

from espnet_plugins.config.loading import read_config
from espnet_plugins.models.captioner import Captioner
from espnet_plugins.models.decoders.gru import AttentionGruDecoder
from espnet_plugins.models.registry import strip_pretrained_weights
from espnet_plugins.nn.compilation import FusedFunction
from espnet_plugins.nn.static_shapes import use_static_shapes
from espnet_plugins.training.batch_shapes import pad_to_shape, select_batch_shape
from espnet_plugins.training.config import parse_captioner_settings
from espnet_plugins.training.samplers import PairSampler

CONFIG_DIRECTORY = REPOSITORY_ROOT / "egs2/clotho_cfsr/conf"
PAPER_CONFIGS = [
    f"paper/{path.stem}"
    for path in sorted(CONFIG_DIRECTORY.glob("paper/*.yaml"))
    if path.stem != "proxy"
]


def run_step(model, inputs):
    torch.manual_seed(1)
    loss, stats, weight = model(**inputs, training_progress=torch.tensor(1.0))
    loss.backward()
    gradients = {name: parameter.grad for name, parameter in model.named_parameters()}
    return {"stats": stats, "weight": weight, "gradients": gradients, "state": model.state_dict()}


@pytest.mark.parametrize("is_frozen", [False, True], ids=["training norms", "frozen norms"])
@pytest.mark.parametrize("system", SYSTEM_NAMES)
def test_static_step_equals_dynamic_step(system, is_frozen):
    config = build_system_config(system)
    config["model_conf"] = config.get("model_conf", {}) | {"final_teacher_forcing": 0.5}
    dynamic_model = build_captioner(config)
    for module in dynamic_model.modules():
        if is_frozen and isinstance(module, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d):
            module.eval()
    static_model = copy.deepcopy(dynamic_model)
    # The match loss samples from a matrix of all captions, so a padding caption changes its draws.
    last_count = 6 if "losses" in config else 0
    inputs = build_inputs(0, token_counts=((5, 3), (7, last_count), (1, 2), (4, 4)))
    expected = run_step(dynamic_model, inputs)

    shape = select_batch_shape(inputs, MAX_TOKEN_COUNT, concatenates_clips=True)
    assert shape.frame_count > inputs["feats"].size(1)
    with use_static_shapes(shape.max_total_frames):
        actual = run_step(static_model, pad_to_shape(inputs, shape))
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-3)


def test_static_match_loss_ignores_padding_captions():
    """With two clips that have one caption each, the negatives are determined."""
    config = build_system_config("cnn10_transformer") | {"model_conf": {"final_teacher_forcing": 1}}
    model = build_captioner(config)
    inputs = build_inputs(0, frame_counts=(20, 30), token_counts=((5, 0), (3, 0)))
    expected = model(**inputs)[1]
    with use_static_shapes(50):
        torch.testing.assert_close(model(**inputs)[1], expected)


@pytest.mark.parametrize("config_name", [*PAPER_CONFIGS, "efficientat", "tuned"])
def test_shipped_system_steps_on_meta_tensors(config_name):
    """A meta tensor has no values, so any read or value-dependent shape raises."""
    config = read_config(CONFIG_DIRECTORY / f"{config_name}.yaml")
    config.pop("proxy_config", None)
    config["model_conf"] |= {"proxy_weight": 0.5}
    settings = parse_captioner_settings(config | {"precision": "float32"})
    settings = replace(settings, encoder=strip_pretrained_weights(settings.encoder))
    model = Captioner(settings, input_size=64, vocab_size=30, centroid_size=6).to("meta")
    inputs = build_inputs(0, token_counts=((2,), (1,), (2,), (1,)))
    inputs |= {"feats": torch.zeros(4, 64, 64), "training_progress": torch.tensor(0.5)}
    inputs = {name: tensor.to("meta") for name, tensor in inputs.items()}
    assert model.list_dynamic_components() == []

    with use_static_shapes(128):
        model(**inputs)[0].backward()
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    assert all(parameter.grad is not None for parameter in trainable)
    with pytest.raises(RuntimeError, match=r"(?i)meta|data-independent"):
        model(**inputs)


@pytest.mark.parametrize(
    ("frames_per_second", "batch_size", "concatenates_clips"),
    [(100, 32, True), (50, 32, True), (44100 / 512, 64, True), (100, 16, True), (3.125, 32, False)],
)
def test_epoch_of_clotho_lengths_has_at_most_eight_shapes(
    frames_per_second, batch_size, concatenates_clips
):
    """Clotho's 3,839 training clips last 15 to 30 s, and their captions have 8 to 20 words."""
    generator = np.random.default_rng(0)
    seconds = generator.uniform(15, 30, 3839)
    frame_counts = {str(index): int(s * frames_per_second) + 1 for index, s in enumerate(seconds)}
    shapes = set()
    for batch in PairSampler(dict.fromkeys(frame_counts, 5), 1, batch_size).generate(0):
        lengths = torch.tensor([frame_counts[clip_id] for clip_id, _ in batch])
        inputs = {
            "feats": torch.empty(len(batch), int(lengths.max()), 0),
            "feats_lengths": lengths,
            "captions": torch.empty(len(batch), 1, int(generator.integers(12, 21))),
        }
        shape = select_batch_shape(inputs, 20, concatenates_clips)
        assert shape.frame_count >= lengths.max() and shape.max_total_frames >= lengths.sum()
        shapes.add(shape)
    assert len(shapes) <= 8


def test_subclass_of_static_component_is_dynamic():
    class CustomDecoder(AttentionGruDecoder):
        pass

    model = build_captioner(build_system_config("cnn10_gru"))
    model.decoder = CustomDecoder(30, 8)
    assert model.list_dynamic_components() == ["CustomDecoder"]


@pytest.mark.slow
def test_compiled_cnn10_equals_eager_cnn10_and_compiles_once_per_layer(monkeypatch, caplog):
    """The C++ backend substitutes for Triton."""
    config = build_system_config("cnn10_gru")
    eager_model = build_captioner(config)
    compiled_model = copy.deepcopy(eager_model)
    torch.compiler.reset()
    for max_total_frames, stance in ((128, "default"), (256, "fail_on_recompile")):
        with use_static_shapes(max_total_frames):
            expected = run_step(eager_model, build_inputs(0))
            with monkeypatch.context() as patch, torch.compiler.set_stance(stance):
                patch.setattr(FusedFunction, "__call__", FusedFunction.call_compiled)
                actual = run_step(compiled_model, build_inputs(0))
        torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-3)
    assert "torch.compile failed" not in caplog.text
