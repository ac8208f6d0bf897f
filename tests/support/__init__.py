"""Stand-ins, and a recipe small enough to run in seconds."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
import yaml
from torch import nn

from espnet_plugins.cli.main import main
from espnet_plugins.corpora.demo import write_demo_corpus
from espnet_plugins.inference.search.vocabulary import Vocabulary
from espnet_plugins.models.registry import DECODERS
from espnet_plugins.tables.captions import read_captions, write_captions
from espnet_plugins.workflows.init_recipe import copy_recipe

CHECKOUT = Path(__file__).parents[2]
TINY = {
    "frontend_conf": {"preset": "atcnn", "n_mels": 16},
    "encoder_conf": {"channels": [4, 4, 8]},
    "decoder_conf": {"hidden_size": 16, "dropout_rate": 0.1},
    "specaug": "clip_specaug",
    "precision": "float32",
    "batch_size": 15,
    "captions_per_clip": 5,
    "valid_batch_size": 2,
    "max_epoch": 3,
    "optim_conf": {"lr": 0.02},
    "scheduler": "warmup_exponential",
    "scheduler_conf": {"final_lr": 0.01},
}
TINY_PROXY = {
    "word_embedding": "random",
    "caption_encoder_conf": {"hidden_size": 8, "output_size": 12, "dropout_rate": 0.1},
    "batch_size": 4,
    "max_epoch": 2,
}
# `grounded_gru` needs tags among its frames; tests/inference/test_built_in.py has it.
PLAIN_DECODERS = [name for name in DECODERS.names if name != "grounded_gru"]
TINY_CLIPS = {"development": 9, "validation": 5, "evaluation": 4}


@dataclass
class Recipe:
    """A copy of the recipe with a tiny corpus and tiny default configs."""

    folder: Path

    @classmethod
    def create(cls, folder):
        copy_recipe(folder)
        recipe = cls(folder)
        write_demo_corpus(recipe.corpus, TINY_CLIPS)
        (folder / "conf/default.yaml").write_text(yaml.safe_dump(TINY))
        (folder / "conf/proxy.yaml").write_text(yaml.safe_dump(TINY_PROXY))
        return recipe

    @property
    def corpus(self):
        return self.folder / "tiny"

    @property
    def exp(self):
        return self.folder / "exp/tiny"

    def arguments(self, *options):
        corpus = [] if "--corpus" in options else ["--corpus", "tiny"]
        return ["run", *corpus, "--metrics", "bleu,cider_d", *map(str, options)]

    def status(self, *options):
        with contextlib.chdir(self.folder):
            return main(self.arguments(*options))

    def run(self, *options):
        assert self.status(*options) == 0

    def copy(self, folder):
        shutil.copytree(self.folder, folder, symlinks=True)
        return Recipe(folder)

    def configure(self, name="default", **changes):
        path = self.folder / f"conf/{name}.yaml"
        path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | changes, sort_keys=False))

    def table(self, split):
        return self.corpus / f"clotho_captions_{split}.csv"

    def edit_captions(self, split, edit):
        captions = read_captions(self.table(split))
        edit(captions)
        write_captions(self.table(split), captions)

    def weights(self, tag="tiny", name="latest.pth"):
        return torch.load(self.folder / "exp" / tag / name, map_location="cpu")


def same_weights(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


def load_json(path):
    return json.loads(path.read_text())


def shell(command, cwd, check=True, **variables):
    env = os.environ | {key: str(value) for key, value in variables.items()}
    done = subprocess.run(
        ["bash", "-euc", command], cwd=cwd, env=env, capture_output=True, text=True
    )
    assert not check or done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done


class PublishedCnn10(nn.Module):
    """The CNN10 written plainly, under the names of either published checkpoint."""

    def __init__(self, layout):
        super().__init__()
        self.stack, features = [], []
        for block, (inputs, width) in enumerate([(1, 64), (64, 128), (128, 256), (256, 512)], 1):
            convs = [nn.Conv2d(n, width, 3, padding=1, bias=False) for n in (inputs, width)]
            norms = [_used_norm(width) for _ in convs]
            layers = nn.Sequential(convs[0], norms[0], nn.ReLU(), convs[1], norms[1], nn.ReLU())
            self.stack.append(layers)
            features += [layers, nn.Identity(), nn.Identity()]
            if layout == "pann":
                names = ("conv1", "conv2", "bn1", "bn2")
                named = nn.ModuleDict(zip(names, convs + norms, strict=True))
                self.add_module(f"conv_block{block}", named)
        self.first = [_used_norm(64)]
        if layout == "pann":
            self.bn0 = self.first[0]
            for name in ("fc1", "fc_audioset", "spectrogram_extractor", "logmel_extractor"):
                self.add_module(name, nn.Linear(2, 2))
        else:
            self.init_bn, self.features = self.first[0], nn.Sequential(*features)
            self.embedding = nn.Linear(2, 2)

    def forward(self, clip):
        image = self.first[0](clip.T[None, :, :, None]).permute(0, 3, 2, 1)
        for layers in self.stack:
            image = F.avg_pool2d(layers(image), 2)
        return image[0].mean(2).T


def _used_norm(size):
    norm = nn.BatchNorm2d(size)
    for tensor in (norm.weight.data, norm.running_var):
        tensor.uniform_(0.5, 1.5)
    for tensor in (norm.bias.data, norm.running_mean):
        tensor.normal_(0, 0.1)
    return norm


def write_stand_in_weights(layout, path):
    torch.manual_seed(0)
    model = PublishedCnn10(layout).eval()
    checkpoint = model.state_dict()
    if layout == "pann":
        sampler = {"indexes_per_class": [np.arange(5)], "queue": [np.int64(3)], "pointers": [0]}
        checkpoint = {"iteration": 9, "model": checkpoint, "sampler": sampler}
    torch.save(checkpoint, path, _use_new_zipfile_serialization=False)
    # The published files predate NumPy 2, whose pickles name another module.
    path.write_bytes(path.read_bytes().replace(b"cnumpy._core.", b"cnumpy.core."))
    return model


def write_tiny_bert(folder):
    from transformers import BertConfig, BertModel, BertTokenizer

    letters = list("abcdefghijklmnopqrstuvwxyz")
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{c}" for c in letters)]
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    BertModel(BertConfig(vocab_size=len(tokens), num_hidden_layers=1, **sizes)).save_pretrained(
        folder
    )
    BertTokenizer(vocab={token: n for n, token in enumerate(tokens)}).save_pretrained(folder)
    return folder


def follow(page, folder, **variables):
    text = (CHECKOUT / "docs" / page).read_text()
    script = [
        code if language == "sh" else f"python - <<'PYTHON'\n{code}PYTHON\n"
        for language, code in re.findall(r"^```(sh|python)\n(.*?)^```", text, re.M | re.S)
    ]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return shell("".join(script), folder, PATH=path, **variables)


def vocabulary(tokens, longest, token_type="word", open_endings=()):
    return Vocabulary(
        token_list=tuple(tokens),
        token_type=token_type,
        longest_caption=longest,
        open_endings=open_endings,
    )


def write_tiny_ast(folder, seed=0):
    from transformers import ASTConfig, ASTFeatureExtractor, ASTForAudioClassification

    torch.manual_seed(seed)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = ASTConfig(num_hidden_layers=0, max_length=106, **sizes)
    ASTForAudioClassification(config).save_pretrained(folder)
    ASTFeatureExtractor(max_length=106).save_pretrained(folder)
    return folder
