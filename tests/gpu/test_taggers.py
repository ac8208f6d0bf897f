"""The taggers' padded batches on CUDA, against single windows on the CPU."""

import numpy as np
import pytest
import torch

from espnet_plugins.models.frontends.ced import CedFrontend
from espnet_plugins.models.frontends.efficientat import EfficientAtFrontend
from espnet_plugins.models.frontends.extractor import FeatureExtractor
from espnet_plugins.models.tag_captioner.frontend import AudioSetTagFrontend

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("frontend_class", [CedFrontend, EfficientAtFrontend, AudioSetTagFrontend])
def test_extract_batch_on_cuda_matches_cpu(frontend_class, real_data, monkeypatch):
    monkeypatch.setenv("MN04_WEIGHTS", str(real_data / "efficientat/mn04_as_mAP_432.pt"))
    frontend = frontend_class()
    rng = np.random.default_rng(0)
    waveforms = [
        rng.normal(0, 0.1, round(seconds * frontend.fs)).astype(np.float32)
        for seconds in (0.01, 4, 9, 27)
    ]
    expected = FeatureExtractor(frontend).extract_batch(waveforms)
    actual = FeatureExtractor(frontend, "cuda").extract_batch(waveforms)
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-3)
