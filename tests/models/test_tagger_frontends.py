"""Tests of what the taggers share: batches of a few shapes, and the pooling of windows."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from support.batches import run_single_clip

from espnet_plugins.models.frontends import tagger
from espnet_plugins.models.frontends.ced import CedFrontend
from espnet_plugins.models.frontends.efficientat import EfficientAtFrontend
from espnet_plugins.models.tag_captioner.windows import TaggedWindow, pool_windows


@pytest.fixture(params=[CedFrontend, EfficientAtFrontend])
def frontend(request, real_data, monkeypatch):
    monkeypatch.setenv("MN04_WEIGHTS", str(real_data / "efficientat/mn04_as_mAP_432.pt"))
    return request.param(output="tags")


def test_encode_windows_in_batches_matches_single_windows(frontend, monkeypatch):
    monkeypatch.setattr(tagger, "_BATCH_WINDOWS", 2)
    torch.manual_seed(0)
    lengths = (1, frontend.length_step_samples + 1, 20_001, frontend.length_step_samples)
    windows = [torch.randn(length) / 10 for length in lengths]
    windows[2][:9000] = 0  # reaches the floor of CED's dynamic range
    expected = frontend.encode_windows(windows)
    actual = frontend.encode_windows(windows, in_batches=True)
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-3)


def test_encode_windows_off_cpu_uses_few_shapes_and_reads_no_value(frontend, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *args, **kwargs: nullcontext())  # not for "meta"
    frontend.to("meta")  # A meta tensor raises if its value is read.
    shapes = set()
    first_layer = next(frontend.tagger.children())
    first_layer.register_forward_pre_hook(
        lambda _, inputs: shapes.add(getattr(inputs[0], "feature_map", inputs[0]).shape)
    )
    lengths = np.linspace(1, 10 * frontend.fs, 20).astype(int)
    frontend.encode_windows([torch.empty(length, device="meta") for length in lengths])
    assert len(shapes) == 2


def test_efficientat_frontend_folds_batch_norm_only_when_weights_are_loaded(monkeypatch):
    source, frontend = (EfficientAtFrontend(pretrained=False) for _ in range(2))
    frontend.load_state_dict(source.state_dict())
    monkeypatch.setattr("espnet_plugins.models.efficientat.fold_batch_norm", None)
    clip = torch.randn(8000)
    assert torch.equal(run_single_clip(frontend, clip), run_single_clip(source, clip))


def test_pool_windows_keeps_brief_event_and_discounts_quiet_windows():
    levels_and_tags = [
        (-6, [0.8, 0, 0, 0]),
        (-15, [0.1, 0.6, 0, 0]),
        (-30, [0, 0, 0.5, 0]),
        (-60, [0, 0, 0, 0.9]),
    ]
    windows = [TaggedWindow(0, 10, np.array(tags), level) for level, tags in levels_and_tags]
    np.testing.assert_allclose(pool_windows(windows), [0.8, 0.6, 0.25, 0], rtol=1e-6)
