"""Measure `cfsr search` on real recordings, beside a MiniLM search of the same captions."""

import argparse
import tempfile
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.quality.esc50 import FOLD_BY_SPLIT, format_mean, format_proportion
from benchmarks.quality.mixtures import SAMPLE_RATE_HZ
from benchmarks.quality.two_sounds import (
    BACKGROUND_QUERIES,
    EVENT_QUERIES,
    generate_recordings,
)
from espnet_plugins import search_index, update_index
from espnet_plugins.nn.huggingface.sentence_encoder import embed_sentences
from espnet_plugins.tables.captions import read_captions

_SENTENCE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_CUTOFFS = (1, 10)
# Sounds that none of the 14 classes of `two_sounds` is.
_ABSENT_QUERIES = (
    *("a violin", "a piano playing", "a lion roaring", "a horse neighing", "a choir singing"),
    *("an electric guitar", "a drum solo", "a duck quacking", "an owl hooting", "a crowd cheering"),
    *("a saxophone", "a machine gun", "a skateboard", "a sewing machine", "a whale", "a trumpet"),
    *("bagpipes", "a turkey gobbling", "a telephone dialing", "a harp"),
)

type Rankings = dict[str, dict[str, list[str]]]  # the first file names, by method and by query


def caption_directory(index_path: Path, directory: Path, model: str) -> dict[str, str]:
    """Update the index with `directory`, and return the captions by file name."""
    update = update_index(index_path, directory, model)
    if update.errors:
        raise SystemExit("\n".join(update.errors))
    return {clip.file_name: clip.captions[0].caption for clip in update.clips}


def rank_files(index_path: Path, captions: Mapping[str, str], queries: Sequence[str]) -> Rankings:
    """Return the first ten files for each query, from `search_index` and from MiniLM."""
    top = max(_CUTOFFS)
    # Equal captions tie, and file names contain the class, so ties are broken at random.
    names = np.random.default_rng(0).permutation(list(captions)).tolist()
    vectors = embed_sentences(_SENTENCE_MODEL, [*(captions[name] for name in names), *queries])
    cosines = vectors[len(names) :] @ vectors[: len(names)].T
    return {
        "cfsr search": {
            query: [hit.file_name for hit in search_index(index_path, query, top).hits]
            for query in queries
        },
        "MiniLM on captions": {
            query: [names[index] for index in np.argsort(-row, kind="stable")[:top]]
            for query, row in zip(queries, cosines, strict=True)
        },
    }


def print_reference_recall(audio_directory: Path, model: str, output_directory: Path) -> None:
    """Print how often a reference finds its clip. The intervals resample clips, not queries."""
    index_path = output_directory / f"{audio_directory.name}.db"
    captions = caption_directory(index_path, audio_directory, model)
    references = read_captions(audio_directory.with_suffix(".csv"))
    queries = list(dict.fromkeys(text for texts in references.values() for text in texts))
    print(f"{audio_directory.name}: {len(captions)} clips")
    for (method, ranking), cutoff in product(
        rank_files(index_path, captions, queries).items(), _CUTOFFS
    ):
        recalls = [
            np.mean([name in ranking[text][:cutoff] for text in texts])
            for name, texts in references.items()
        ]
        print(f"  {method}, in the first {cutoff}", format_mean(np.array(recalls)))


def print_mixture_recall(data: Path, fold: int, model: str, output_directory: Path) -> None:
    """Print how often "A and B" finds the mixtures of A and B, and which queries match well."""
    index_path = output_directory / f"two_sounds_{fold}.db"
    recordings = list(generate_recordings(data, fold))
    with tempfile.TemporaryDirectory() as directory:
        for recording in recordings:
            soundfile.write(Path(directory, recording.name), recording.mix(), SAMPLE_RATE_HZ)
        captions = caption_directory(index_path, Path(directory), model)
    query_by_label = EVENT_QUERIES | BACKGROUND_QUERIES
    query_by_name = {}
    incomplete_names = []  # of the mixtures whose caption omits a sound
    for name, clips in recordings:
        if len(clips) > 1:
            query_by_name[name] = " and ".join(query_by_label[clip.label] for clip in clips)
            if not all(clip.is_named_by(captions[name]) for clip in clips):
                incomplete_names.append(name)
    pair_queries = list(dict.fromkeys(query_by_name.values()))

    print(f"two sounds, fold {fold}: {len(query_by_name)} mixtures among {len(recordings)} clips")
    for method, ranking in rank_files(index_path, captions, pair_queries).items():
        is_first = [query_by_name.get(ranking[query][0]) == query for query in pair_queries]
        print(f"  {method}, first hit has both", format_proportion(np.array(is_first)))
        for subset, names in (("all", query_by_name), ("caption omits one", incomplete_names)):
            is_found = np.array([name in ranking[query_by_name[name]] for name in names])
            print(f"  {method}, in the first 10, {subset}", format_proportion(is_found))
    for kind, queries in (
        ("one present sound", list(query_by_label.values())),
        ("two present sounds", pair_queries),
        ("an absent sound", _ABSENT_QUERIES),
    ):
        has_match = np.array([search_index(index_path, text).has_good_match for text in queries])
        print(f"  a good match for {kind}", format_proportion(has_match))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory with real_clips/, esc10/ and esc50/")
    parser.add_argument("--model", default="base")
    parser.add_argument("--split", choices=FOLD_BY_SPLIT, default="validation")
    parser.add_argument("--output", type=Path, required=True, help="a directory for the indexes")
    args = parser.parse_args()
    for corpus in ("audiocaps", "clotho"):
        audio_directory = args.data / "real_clips" / f"{corpus}_{args.split}"
        print_reference_recall(audio_directory, args.model, args.output)
    print_mixture_recall(args.data, FOLD_BY_SPLIT[args.split], args.model, args.output)


if __name__ == "__main__":
    main()
