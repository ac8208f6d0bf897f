"""A stored AST has the names of `save_pretrained`, and the names of earlier releases still load."""

import zipfile
from dataclasses import replace

import pytest
import safetensors.torch
import torch
import transformers
from support.tiny_model import build_tiny_model

from espnet_plugins.config.registry import ComponentConfig
from espnet_plugins.inference.loading.archive import pack_model
from espnet_plugins.models.frontends.huggingface import PretrainedFrontend

# What release 0.2.0 stored with transformers 5.27, for each module of `save_pretrained`'s layer 0.
RELEASED_MODULE_NAMES = {
    "attention.attention.query": "attention.q_proj",
    "attention.attention.key": "attention.k_proj",
    "attention.attention.value": "attention.v_proj",
    "attention.output.dense": "attention.o_proj",
    "intermediate.dense": "mlp.fc1",
    "output.dense": "mlp.fc2",
    "layernorm_before": "layernorm_before",
    "layernorm_after": "layernorm_after",
}


@pytest.fixture(scope="module")
def ast_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ast")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.ASTConfig(num_hidden_layers=1, max_length=106, **sizes)
    transformers.ASTModel(config).save_pretrained(directory)
    transformers.ASTFeatureExtractor(max_length=106).save_pretrained(directory)
    return directory


def read_saved_weights(ast_directory):
    weights = safetensors.torch.load_file(ast_directory / "model.safetensors")
    return {f"network.{key}": tensor for key, tensor in weights.items()}


def rename_as_released(weights):
    renamed = dict(weights)
    for saved_name, released_name in RELEASED_MODULE_NAMES.items():
        for parameter in ("weight", "bias"):
            tensor = renamed.pop(f"network.encoder.layer.0.{saved_name}.{parameter}")
            renamed[f"network.layers.0.{released_name}.{parameter}"] = tensor
    return renamed


def build_model(frontend_conf, frontend_weights=None):
    model = build_tiny_model()
    config = replace(model.config, frontend=ComponentConfig("pretrained", frontend_conf))
    return replace(model, config=config, frontend_weights=frontend_weights)


def test_pack_model_with_ast_stores_names_of_save_pretrained(ast_directory, tmp_path):
    pack_model(build_model({"model": str(ast_directory)}), tmp_path / "model.zip")
    with zipfile.ZipFile(tmp_path / "model.zip") as archive:
        weights = safetensors.torch.load(archive.read("frontend.safetensors"))
    torch.testing.assert_close(weights, read_saved_weights(ast_directory))


@pytest.mark.parametrize("rename", [dict, rename_as_released])
def test_ast_frontend_with_either_names_loads_same_weights(ast_directory, rename):
    original = PretrainedFrontend(str(ast_directory))
    conf = original.get_self_contained_conf()
    weights = rename(read_saved_weights(ast_directory))
    packed = build_model(conf, weights).build_frontend()
    # ESPnet's ASR task loads a checkpoint directly.
    direct = torch.nn.ModuleDict({"frontend": PretrainedFrontend(**conf)})
    direct.load_state_dict({f"frontend.{key}": tensor for key, tensor in weights.items()})
    for frontend in (packed, direct["frontend"]):
        torch.testing.assert_close(frontend.network.state_dict(), original.network.state_dict())


def test_load_pretrained_keeps_logging_settings_of_transformers(ast_directory, capsys, request):
    logging = transformers.logging
    verbosity = logging.get_verbosity()
    request.addfinalizer(lambda: logging.set_verbosity(verbosity))
    logging.set_verbosity_info()
    logging.enable_progress_bar()
    PretrainedFrontend(str(ast_directory))
    assert logging.get_verbosity() == logging.INFO
    assert logging.is_progress_bar_enabled()
    assert capsys.readouterr().err == ""
