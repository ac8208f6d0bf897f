"""Build the keyword corpus: Clotho's captions, with keyword embeddings in place of audio.

The keywords are those in Clotho's metadata. Scores on this corpus are not audio captioning scores.
"""

import argparse
import shutil
from pathlib import Path

import torch
import torch.nn.functional as F

from espnet_plugins.audio.feature_files import write_array
from espnet_plugins.builtin_training.corpus.labeled_clips import read_keywords
from espnet_plugins.corpora.layouts.clotho import get_captions_path
from espnet_plugins.corpora.splits import SPLITS
from espnet_plugins.nn.huggingface.text_encoder import TextEncoder
from espnet_plugins.utils.filesystem import atomic_path

_EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_MAX_KEYWORDS_PER_CLIP = 20


def read_keyword_lists(metadata_path: Path) -> dict[str, list[str]]:
    """Read the lower-case keywords of each file in one of Clotho's metadata tables."""
    return {
        name: keywords.lower().replace("-", " ").split(";")[:_MAX_KEYWORDS_PER_CLIP]
        for name, keywords in read_keywords(metadata_path).items()
    }


def write_keyword_corpus(clotho_directory: Path, output_directory: Path) -> None:
    """Write each clip as (keywords, embedding size) precomputed features, in Clotho's layout."""
    keywords_by_split = {
        split: read_keyword_lists(clotho_directory / f"clotho_metadata_{split}.csv")
        for split in SPLITS
    }
    unique_keywords: set[str] = set()
    for keywords_by_name in keywords_by_split.values():
        unique_keywords.update(*keywords_by_name.values())
    vocabulary = sorted(unique_keywords)
    keyword_indices = {keyword: index for index, keyword in enumerate(vocabulary)}
    with torch.no_grad():
        encoder = TextEncoder(_EMBEDDING_MODEL).eval()
        embeddings = F.normalize(encoder(vocabulary, "Keywords"), dim=1).numpy()

    with atomic_path(output_directory) as temporary_path:
        for split, keywords_by_name in keywords_by_split.items():
            for name, keywords in keywords_by_name.items():
                features = embeddings[[keyword_indices[keyword] for keyword in keywords]]
                write_array(temporary_path / split / f"{name}.npy", features)
            shutil.copyfile(
                get_captions_path(clotho_directory, split), get_captions_path(temporary_path, split)
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "clotho", type=Path, help="a directory with Clotho v2.1's caption and metadata CSV files"
    )
    parser.add_argument("output", type=Path, help="the directory to create")
    args = parser.parse_args()
    if args.output.exists():
        parser.error(f"{args.output} already exists; pass a new directory")
    write_keyword_corpus(args.clotho, args.output)


if __name__ == "__main__":
    main()
