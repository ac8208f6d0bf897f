"""A copy of the recipe that is small enough to run in seconds."""

import contextlib
import shutil
from dataclasses import dataclass
from pathlib import Path

import torch
import yaml

from espnet_plugins.cli.main import main
from espnet_plugins.corpora.demo import write_demo_corpus
from espnet_plugins.corpora.layouts.clotho import get_captions_path
from espnet_plugins.corpora.splits import SPLITS
from espnet_plugins.tables.captions import read_captions, write_captions
from espnet_plugins.workflows.init_recipe import copy_recipe

TINY_CONFIG = {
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
TINY_PROXY_CONFIG = {
    "word_embedding": "random",
    "caption_encoder_conf": {"hidden_size": 8, "output_size": 12, "dropout_rate": 0.1},
    "batch_size": 4,
    "max_epoch": 2,
}
TINY_CLIP_COUNTS = {"development": 9, "validation": 5, "evaluation": 4}


@dataclass
class Recipe:
    """A recipe directory with the corpus `tiny` and tiny default configs."""

    directory: Path

    @classmethod
    def create(cls, directory):
        copy_recipe(directory)
        recipe = cls(directory)
        write_demo_corpus(recipe.corpus_directory, TINY_CLIP_COUNTS)
        (directory / "conf/default.yaml").write_text(yaml.safe_dump(TINY_CONFIG))
        (directory / "conf/proxy.yaml").write_text(yaml.safe_dump(TINY_PROXY_CONFIG))
        return recipe

    @property
    def corpus_directory(self):
        return self.directory / "tiny"

    @property
    def experiment_directory(self):
        return self.directory / "exp/tiny"

    def build_arguments(self, *options):
        """Return the arguments of `cfsr run`, with the tiny corpus unless `options` names one."""
        corpus_options = [] if "--corpus" in options else ["--corpus", "tiny"]
        return ["run", *corpus_options, "--metrics", "bleu,cider_d", *map(str, options)]

    def get_exit_code(self, *options):
        """Run the recipe in this process and return its exit code."""
        with contextlib.chdir(self.directory):
            return main(self.build_arguments(*options))

    def run(self, *options):
        assert self.get_exit_code(*options) == 0

    def copy(self, directory):
        shutil.copytree(self.directory, directory, symlinks=True)
        return Recipe(directory)

    def update_config(self, name="default", **changes):
        """Replace top-level keys of `conf/<name>.yaml`."""
        path = self.directory / f"conf/{name}.yaml"
        config = yaml.safe_load(path.read_text()) | changes
        path.write_text(yaml.safe_dump(config, sort_keys=False))

    def get_table_path(self, split):
        return get_captions_path(self.corpus_directory, split)

    def edit_captions(self, split, edit):
        """Call `edit` on the split's captions by file name, and save them."""
        captions = read_captions(self.get_table_path(split))
        edit(captions)
        write_captions(self.get_table_path(split), captions)

    def load_weights(self, tag="tiny", name="latest.pth"):
        return torch.load(self.directory / "exp" / tag / name, map_location="cpu")


def write_overfitting_corpus(source_directory, output_directory, clip_count=4):
    """Write a corpus whose splits all hold the same clips, and return each clip's one caption."""
    all_captions = read_captions(get_captions_path(source_directory, "development"))
    rows = list(all_captions.items())[:clip_count]
    for split in SPLITS:
        first_captions = {name: captions[:1] for name, captions in rows}
        write_captions(get_captions_path(output_directory, split), first_captions)
        (output_directory / split).symlink_to(source_directory / "development")
    return {name: captions[0] for name, captions in rows}
