"""Seeded random corpora in every layout, with duplicates, segments and shared videos."""

import json
import random
import string
from collections import defaultdict
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pytest
import soundfile
import yaml
from support.corpora import prepare_splits, write_rows

from espnet_plugins.corpora.layouts import LAYOUTS
from espnet_plugins.corpora.loading import read_corpus
from espnet_plugins.corpora.splits import SPLITS

RECORDING_COUNT = 12
SAMPLE_RATE_HZ = 8000


class RandomClip(NamedTuple):
    """A clip whose caption identifies its recording, which is the independent ground truth."""

    file_name: str
    caption: str
    start: float
    end: float


def generate_clips(directory, rng, has_segments):
    """Write each recording as one to three files: copies, or different excerpts of one video.

    If `has_segments` is true, each file is listed as two random segments.
    """
    directory.mkdir(parents=True)
    clips = []
    for recording in range(RECORDING_COUNT):
        is_video = rng.random() < 0.5
        video_id = None
        for index in range(rng.randint(1, 3)):
            if not (is_video and video_id):
                video_id = "".join(rng.choices(string.ascii_letters + string.digits, k=11))
            seed = [recording, index if is_video else 0]
            samples = np.random.default_rng(seed).integers(-9999, 9999, 800, np.int16)
            file_name = f"{video_id}_{10 * index}.wav"
            soundfile.write(directory / file_name, samples, SAMPLE_RATE_HZ)
            spans = list(combinations([step / 100 for step in range(11)], 2))
            for span in rng.sample(spans, 2) if has_segments else [(0, 0.1)]:
                clips.append(RandomClip(file_name, f"Recording {recording}", *span))
    rng.shuffle(clips)
    return clips


def write_clotho(directory, clips):
    rows = [["file_name", "caption_1", "start", "end"], *clips]
    write_rows(directory / "clotho_captions_development.csv", rows)
    (directory / "audio").rename(directory / "development")


def write_sheet(directory, clips):
    write_rows(directory / "log.csv", [["file", "caption", "start", "end"], *clips])


def write_kaldi(directory, clips):
    tables = {
        "wav.scp": {f"{clip.file_name} audio/{clip.file_name}" for clip in clips},
        "text": [f"u{index} {clip.caption}" for index, clip in enumerate(clips)],
        "segments": [
            f"u{index} {clip.file_name} {clip.start} {clip.end}" for index, clip in enumerate(clips)
        ],
    }
    for name, lines in tables.items():
        (directory / name).write_text("\n".join(lines))


def write_audiocaps(directory, clips):
    rows = [[clip.file_name[:11], clip.file_name[12:-4], clip.caption] for clip in clips]
    write_rows(directory / "train.csv", [["youtube_id", "start_time", "caption"], *rows])


def write_wavcaps(directory, clips):
    records = [{"id": clip.file_name, "caption": clip.caption} for clip in clips]
    (directory / "json_files/Source").mkdir(parents=True)
    (directory / "json_files/Source/x_final.json").write_text(json.dumps({"data": records}))


def write_coco(directory, clips):
    content = {
        "images": [{"id": index, "file_name": clip.file_name} for index, clip in enumerate(clips)],
        "annotations": [
            {"image_id": index, "caption": clip.caption} for index, clip in enumerate(clips)
        ],
    }
    (directory / "captions.json").write_text(json.dumps(content))


def write_lhotse(directory, clips):
    cuts = []
    for index, clip in enumerate(clips):
        duration = round(clip.end - clip.start, 2)
        source = {"type": "file", "channels": [0], "source": f"audio/{clip.file_name}"}
        supervision = {"id": f"s{index}", "recording_id": clip.file_name, "text": clip.caption}
        cuts.append(
            {
                "id": f"c{index}",
                "type": "MonoCut",
                "start": clip.start,
                "duration": duration,
                "channel": 0,
                "supervisions": [supervision | {"start": 0, "duration": duration}],
                "recording": {"id": clip.file_name, "sources": [source], "duration": 0.1},
            }
        )
    (directory / "cuts.jsonl").write_text("\n".join(map(json.dumps, cuts)))


def write_macs(directory, clips):
    files = [
        {"filename": clip.file_name, "annotations": [{"sentence": clip.caption}]} for clip in clips
    ]
    (directory / "MACS.yaml").write_text(yaml.safe_dump({"files": files}))


def write_raven(directory, clips):
    rows_by_recording = defaultdict(list)
    for index, clip in enumerate(clips):
        rows_by_recording[clip.file_name[:-4]].append([index, clip.start, clip.end, clip.caption])
    header = ["Selection", "Begin Time (s)", "End Time (s)", "Annotation"]
    for name, rows in rows_by_recording.items():
        write_rows(directory / f"audio/{name}.Table.1.selections.txt", [header, *rows], "\t")


def write_audacity(directory, clips):
    for clip in clips:
        with (directory / "audio" / clip.file_name).with_suffix(".txt").open("a") as file:
            file.write(f"{clip.start:.6f}\t{clip.end:.6f}\t{clip.caption}\n")


# Each layout's writer, and whether the layout can list segments.
CORPUS_WRITERS = {
    "clotho": (write_clotho, True),
    "sheet": (write_sheet, True),
    "kaldi": (write_kaldi, True),
    "audiocaps": (write_audiocaps, False),
    "wavcaps": (write_wavcaps, False),
    "coco": (write_coco, False),
    "lhotse": (write_lhotse, True),
    "macs": (write_macs, False),
    "raven": (write_raven, True),
    "audacity": (write_audacity, True),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("layout", LAYOUTS.builtin_classes)
def test_recipe_splits_share_no_recording(layout, seed, tmp_path):
    write_corpus, has_segments = CORPUS_WRITERS[layout]
    clips = generate_clips(tmp_path / "audio", random.Random(f"{layout} {seed}"), has_segments)
    write_corpus(tmp_path, clips)
    assert type(read_corpus(tmp_path).layout) is LAYOUTS.resolve_class(layout)

    splits = prepare_splits(tmp_path)
    assert sum(len(splits[split].clips) for split in SPLITS) == len(clips)
    recordings = [{clip.references[0] for clip in splits[split].clips} for split in SPLITS]
    assert sum(map(len, recordings)) == RECORDING_COUNT
