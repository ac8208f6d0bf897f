"""Settings that can only be validated against a model: `init_param` and `batch_size`."""

import pytest
import torch
from support.recipe import TINY_CONFIG

from espnet_plugins.errors import CfsrError
from espnet_plugins.models.captioner import Captioner
from espnet_plugins.training import memory_estimate
from espnet_plugins.training.config import parse_captioner_settings
from espnet_plugins.training.initialization import validate_parameter_options

VOCAB_SIZE = 20
CENTROID_SIZE = 8


@pytest.mark.parametrize(
    ("entry_suffix", "message"),
    [
        (":encodr:encoder", "encodr matches no key"),
        (":::decodr", "decodr matches no key"),
        (":encoder:decoder", "does not match the model"),
        (":encoder:encoder:encoder", "leaves no weight to load"),
        (":::", "leaves no weight to load"),
        (":::constraint,", "leaves no weight to load"),
    ],
)
def test_init_param_that_would_load_nothing_is_rejected(entry_suffix, message, tmp_path):
    checkpoint_path = tmp_path / "latest.pth"
    init_param = f"{checkpoint_path}{entry_suffix}"
    settings = parse_captioner_settings(TINY_CONFIG | {"init_param": init_param})
    model = Captioner(settings, 16, VOCAB_SIZE, CENTROID_SIZE)
    torch.save(model.state_dict(), checkpoint_path)
    with pytest.raises(CfsrError, match=message):
        validate_parameter_options(model, settings)


def test_batch_size_that_exceeds_memory_is_rejected(monkeypatch):
    monkeypatch.setattr(memory_estimate, "get_memory_bytes", lambda device: 16e9)
    settings = parse_captioner_settings({"precision": "float32", "max_epoch": 2})
    input_size = 64

    def require_memory(clip_lengths):
        frame_counts = {str(index): length for index, length in enumerate(clip_lengths)}
        caption_counts = dict.fromkeys(frame_counts, 1)
        model = Captioner(settings, input_size, VOCAB_SIZE, CENTROID_SIZE)
        memory_estimate.require_memory(
            model, settings, input_size, frame_counts, caption_counts, torch.device("cpu"), 1
        )

    require_memory([60_000] + [500] * 99)
    with pytest.raises(CfsrError, match=r"needs about [23]\d\d GB.*batch_size to [12] or less"):
        require_memory([60_000] * 64)
