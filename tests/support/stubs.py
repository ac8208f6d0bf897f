"""Small substitutes for pretrained models, and reference implementations."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from espnet_plugins.inference.search.vocabulary import Vocabulary
from espnet_plugins.models.registry import DECODERS

# `grounded_gru` requires AudioSet tags as input; tests/inference/test_builtin.py covers it.
GENERIC_DECODERS = [name for name in DECODERS.builtin_classes if name != "grounded_gru"]
_CNN10_CHANNELS = [(1, 64), (64, 128), (128, 256), (256, 512)]
_TINY_TRANSFORMER_SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}


def are_weights_equal(first, second):
    return first.keys() == second.keys() and all(
        torch.equal(first[key], second[key]) for key in first
    )


def build_vocabulary(tokens, max_length, token_type="word", open_endings=()):
    return Vocabulary(
        token_list=tuple(tokens),
        token_type=token_type,
        longest_caption=max_length,
        open_endings=open_endings,
    )


class ReferenceCnn10(nn.Module):
    """A direct CNN10 with the state-dict keys of the `pann` or `atcnn` checkpoint."""

    def __init__(self, layout):
        super().__init__()
        # Plain lists keep these references out of the state dict.
        self.blocks = []
        atcnn_layers = []
        for block_number, (in_channels, out_channels) in enumerate(_CNN10_CHANNELS, 1):
            convs = [
                nn.Conv2d(channels, out_channels, 3, padding=1, bias=False)
                for channels in (in_channels, out_channels)
            ]
            norms = [_build_random_batch_norm(out_channels) for _ in convs]
            block = nn.Sequential(convs[0], norms[0], nn.ReLU(), convs[1], norms[1], nn.ReLU())
            self.blocks.append(block)
            atcnn_layers += [block, nn.Identity(), nn.Identity()]
            if layout == "pann":
                layers = zip(("conv1", "conv2", "bn1", "bn2"), convs + norms, strict=True)
                self.add_module(f"conv_block{block_number}", nn.ModuleDict(layers))
        self.input_norms = [_build_random_batch_norm(64)]
        if layout == "pann":
            self.bn0 = self.input_norms[0]
            for name in ("fc1", "fc_audioset", "spectrogram_extractor", "logmel_extractor"):
                self.add_module(name, nn.Linear(2, 2))
        else:
            self.init_bn = self.input_norms[0]
            self.features = nn.Sequential(*atcnn_layers)
            self.embedding = nn.Linear(2, 2)

    def forward(self, features):
        """Map one clip's `features` (frames, 64) to (frames // 16, 512)."""
        image = self.input_norms[0](features.T[None, :, :, None]).permute(0, 3, 2, 1)
        for block in self.blocks:
            image = F.avg_pool2d(block(image), 2)
        return image[0].mean(2).T


def _build_random_batch_norm(channel_count):
    norm = nn.BatchNorm2d(channel_count)
    for tensor in (norm.weight.data, norm.running_var):
        tensor.uniform_(0.5, 1.5)
    for tensor in (norm.bias.data, norm.running_mean):
        tensor.normal_(0, 0.1)
    return norm


def write_stub_cnn10_weights(layout, path):
    """Save random weights in the published checkpoint's format, and return their model."""
    torch.manual_seed(0)
    model = ReferenceCnn10(layout).eval()
    checkpoint = model.state_dict()
    if layout == "pann":
        sampler = {"indexes_per_class": [np.arange(5)], "queue": [np.int64(3)], "pointers": [0]}
        checkpoint = {"iteration": 9, "model": checkpoint, "sampler": sampler}
    torch.save(checkpoint, path, _use_new_zipfile_serialization=False)
    # The published files predate NumPy 2, whose pickles name another module.
    path.write_bytes(path.read_bytes().replace(b"cnumpy._core.", b"cnumpy.core."))
    return model


def write_tiny_bert(directory):
    """Save a random one-layer BERT whose tokens are letters."""
    from transformers import BertConfig, BertModel, BertTokenizer

    letters = list("abcdefghijklmnopqrstuvwxyz")
    suffixes = [f"##{letter}" for letter in letters]
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *suffixes]
    torch.manual_seed(0)
    config = BertConfig(vocab_size=len(tokens), num_hidden_layers=1, **_TINY_TRANSFORMER_SIZES)
    BertModel(config).save_pretrained(directory)
    token_ids = {token: index for index, token in enumerate(tokens)}
    BertTokenizer(vocab=token_ids).save_pretrained(directory)
    return directory


def write_tiny_ast(directory, seed=0):
    """Save a random Audio Spectrogram Transformer with no encoder layers."""
    from transformers import ASTConfig, ASTFeatureExtractor, ASTForAudioClassification

    torch.manual_seed(seed)
    config = ASTConfig(num_hidden_layers=0, max_length=106, **_TINY_TRANSFORMER_SIZES)
    ASTForAudioClassification(config).save_pretrained(directory)
    ASTFeatureExtractor(max_length=106).save_pretrained(directory)
    return directory
