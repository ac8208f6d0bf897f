"""This package's components in ESPnet's ASR task."""

import pytest
import torch
from espnet2.tasks.asr import ASRTask
from support.stubs import are_weights_equal

from espnet_plugins import CfsrError, register
from espnet_plugins.asr_integration.train import train_asr
from espnet_plugins.models.efficientat import Tagger
from espnet_plugins.text.tokenizer import build_word_token_list

CNN10_OPTIONS = "--encoder cnn10 --encoder_conf channels=[4,8] --decoder_conf hidden_size=16"
ESPNET_OPTIONS = (
    "--encoder transformer --encoder_conf output_size=24 --encoder_conf num_blocks=1 "
    "--decoder transformer --decoder_conf num_blocks=1"
)
CENTROID_SIZE = 512


def build_asr_model(options, model="proxy_asr", frontend="log_mel --frontend_conf fs=32k"):
    register()
    command_line = f"--frontend {frontend} --model {model} {options} --model_conf ctc_weight=0.0"
    args = ASRTask.get_parser().parse_args(command_line.split())
    args.token_list = build_word_token_list(["a b c"])
    torch.manual_seed(0)
    return ASRTask.build_model(args)


def compute_encoder_gradient(model, **extra_inputs):
    """Return the flattened gradient of the encoder's parameters on a fixed batch."""
    torch.manual_seed(1)
    speech = torch.randn(2, 9000)
    speech_lengths = torch.tensor([9000, 7000])
    text = torch.tensor([[2, 3, 4], [4, 2, -1]])
    text_lengths = torch.tensor([3, 2])
    loss, _, _ = model(speech, speech_lengths, text, text_lengths, **extra_inputs)
    gradients = torch.autograd.grad(loss, list(model.encoder.parameters()))
    return torch.cat([gradient.flatten() for gradient in gradients])


@pytest.mark.parametrize(
    "options",
    [
        f"{CNN10_OPTIONS} --decoder attention_gru",
        f"{CNN10_OPTIONS} --decoder cached_transformer",
        ESPNET_OPTIONS,
    ],
)
def test_proxy_asr_gradient_depends_on_centroids(options):
    model = build_asr_model(options)
    centroids, other_centroids = torch.randn(2, 2, CENTROID_SIZE)
    gradient = compute_encoder_gradient(model, centroid=centroids)
    assert torch.allclose(compute_encoder_gradient(model, centroid=centroids), gradient)
    other_gradient = compute_encoder_gradient(model, centroid=other_centroids)
    assert not torch.allclose(other_gradient, gradient, atol=1e-4)
    with pytest.raises(CfsrError, match="no centroids"):
        compute_encoder_gradient(model)


def test_proxy_asr_with_zero_weight_matches_espnet_model():
    espnet_model = build_asr_model(
        f"{ESPNET_OPTIONS} --model_conf length_normalized_loss=true", model="espnet"
    )
    proxy_model = build_asr_model(f"{ESPNET_OPTIONS} --model_conf proxy_weight=0")
    expected = compute_encoder_gradient(espnet_model)
    assert torch.equal(compute_encoder_gradient(proxy_model), expected)


def overwrite_parameters(network):
    """Give all parameters values that no initializer produces."""
    for parameter in network.parameters():
        parameter.data.uniform_(2, 3)
    return network


@pytest.fixture(params=["efficientat", "pretrained"])
def frozen_frontend(request, tmp_path, monkeypatch):
    """Save stub weights of a frozen frontend. Return its `--frontend` options and its network."""
    if request.param == "efficientat":
        network = overwrite_parameters(Tagger("mn04"))
        torch.save(network.state_dict(), tmp_path / "mn04.pt")
        monkeypatch.setenv("MN04_WEIGHTS", str(tmp_path / "mn04.pt"))
        return "efficientat", network

    from transformers import ASTConfig, ASTFeatureExtractor, ASTModel

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    network = overwrite_parameters(ASTModel(ASTConfig(num_hidden_layers=1, **sizes)))
    network.save_pretrained(tmp_path)
    ASTFeatureExtractor().save_pretrained(tmp_path)
    return f"pretrained --frontend_conf model={tmp_path}", network


def test_init_option_with_frozen_frontend_keeps_pretrained_weights(frozen_frontend):
    frontend_options, pretrained_network = frozen_frontend
    options = "--encoder projection --decoder attention_gru --init xavier_uniform"
    model = build_asr_model(options, frontend=frontend_options)
    network = getattr(model.frontend, "tagger", None) or model.frontend.network
    assert are_weights_equal(network.state_dict(), pretrained_network.state_dict())
    assert not model.decoder.output_layer.bias.any()  # `init` did apply to the other modules
    assert compute_encoder_gradient(model, centroid=torch.randn(2, CENTROID_SIZE)).any()


@pytest.fixture
def asr_task_calls(monkeypatch):
    """Replace `ASRTask.main` with a stub, and return the list of its calls."""
    calls = []
    monkeypatch.setattr(ASRTask, "main", calls.append)
    register()
    return calls


def train_with_pretrained_encoder(weights_name, frontend_options):
    encoder = "efficientat" if weights_name == "mn04" else "cnn10"
    options = f"--encoder {encoder} --encoder_conf pretrained={weights_name} --normalize none"
    train_asr(f"{options} --frontend {frontend_options}".split())


@pytest.mark.parametrize(
    ("weights_name", "frontend_options"),
    [
        ("pann", "log_mel --frontend_conf fs=32k"),
        ("atcnn", "log_mel --frontend_conf preset=atcnn --frontend_conf fs=44100"),
        ("mn04", "efficientat_mel --frontend_conf fs=32k"),
    ],
)
def test_train_asr_with_pretraining_features_starts(asr_task_calls, weights_name, frontend_options):
    train_with_pretrained_encoder(weights_name, frontend_options)
    assert len(asr_task_calls) == 1


@pytest.mark.parametrize(
    ("weights_name", "frontend_options", "message"),
    [
        ("atcnn", "log_mel --frontend_conf preset=atcnn --frontend_conf fs=16k", "--fs 44100"),
        ("atcnn", "log_mel --frontend_conf fs=44100", "with preset atcnn"),
        ("mn04", "default", "`frontend: efficientat_mel`, and asr.sh's --fs 32000"),
        ("pann", "log_mel --normalize global_mvn", "--feats_normalize none"),
    ],
)
def test_train_asr_with_other_features_raises(
    asr_task_calls, weights_name, frontend_options, message
):
    with pytest.raises(CfsrError, match=message):
        train_with_pretrained_encoder(weights_name, frontend_options)
    assert not asr_task_calls
