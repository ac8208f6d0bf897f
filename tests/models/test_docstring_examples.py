"""Tests that the examples in the docstrings of the extension points work."""

import doctest
import importlib
import sys

import numpy as np
import pytest
import torch
from support.stubs import build_vocabulary

from espnet_plugins.config.schema import SearchOptions
from espnet_plugins.inference.search.beam_search import CaptionSearch
from espnet_plugins.losses.base import CaptionLoss
from espnet_plugins.models.captioner import Captioner
from espnet_plugins.models.decoder import CaptionDecoder
from espnet_plugins.models.frontends.extractor import FeatureExtractor
from espnet_plugins.models.frontends.frozen import FrozenFrontend
from espnet_plugins.nn.padding import pad_batch
from espnet_plugins.text.tokenizer import build_word_token_list
from espnet_plugins.training.config import parse_captioner_settings

TOKENS = build_word_token_list(["a b c d e"])


@pytest.fixture
def import_example(tmp_path, monkeypatch):
    """Return a function that imports the example of a base class as a module."""
    monkeypatch.syspath_prepend(tmp_path)
    module_names = []

    def import_module(base_class, module_name):
        examples = doctest.DocTestParser().get_examples(base_class.__doc__)
        source = "".join(example.source for example in examples)
        header = f"from {base_class.__module__} import *\n"
        (tmp_path / f"{module_name}.py").write_text(header + source)
        importlib.invalidate_caches()
        module_names.append(module_name)
        return importlib.import_module(module_name)

    yield import_module
    for module_name in module_names:
        del sys.modules[module_name]


def test_decoder_and_loss_examples_train_and_search(import_example):
    import_example(CaptionDecoder, "my_decoder")
    import_example(CaptionLoss, "my_loss")
    config = {
        "encoder": "projection",
        "encoder_conf": {"output_size": 8},
        "decoder": "my_decoder.MeanContextDecoder",
        "decoder_conf": {"hidden_size": 8},
        "losses": {"logit_penalty": {"class": "my_loss.LogitPenalty", "weight": 0.01}},
        "model_conf": {"proxy_weight": 0},
        "precision": "float32",
    }
    model = Captioner(parse_captioner_settings(config), 5, len(TOKENS))
    features = pad_batch([torch.randn(3, 5), torch.randn(6, 5)])
    captions = torch.randint(2, len(TOKENS) - 1, (2, 2, 4))

    loss, stats, _ = model(*features, captions, torch.full((2, 2), 4), training_progress=1.0)
    loss.backward()

    expected_loss = stats["loss_ce"] + 0.01 * stats["loss_logit_penalty"]
    assert loss.item() == pytest.approx(expected_loss.item())
    assert all(parameter.grad.any() for parameter in model.decoder.parameters())

    search = CaptionSearch(model.eval().decoder, build_vocabulary(TOKENS, 4), SearchOptions())
    encoded, lengths = search.encode(model.encoder, *features)
    (first_results,) = search(encoded[:1, :3], lengths[:1])
    assert search(encoded, lengths)[0][0].caption == first_results[0].caption


def test_frontend_example_is_rebuilt_without_its_checkpoint(import_example, tmp_path):
    frontend_class = import_example(FrozenFrontend, "my_frontend").LearnedFilterbank
    conf = {"checkpoint": tmp_path / "filterbank.pt"}
    torch.save(frontend_class().conv.state_dict(), conf["checkpoint"])
    frontend = frontend_class(**conf)
    identity = frontend_class.get_identity(conf)
    torch.save(frontend_class().conv.state_dict(), conf["checkpoint"])
    assert frontend_class.get_identity(conf) != identity

    conf["checkpoint"].unlink()
    rebuilt_frontend = frontend_class(**frontend.get_self_contained_conf())
    rebuilt_frontend.load_state_dict(frontend.state_dict())

    waveforms = [np.random.default_rng(0).normal(0, 0.1, 1600).astype(np.float32)]
    (features,) = FeatureExtractor(rebuilt_frontend).extract_batch(waveforms)
    assert features.shape == (10, frontend.output_size())
    assert torch.equal(features, FeatureExtractor(frontend).extract_batch(waveforms)[0])
