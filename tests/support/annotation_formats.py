"""Writers of other tools' annotation formats, for audio files in `directory / "audio"`.

A clip is a tuple of a file name, a caption, a start and an end.
"""

import gzip
import json
from collections import defaultdict

import yaml

RAVEN_HEADER = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)"


def write_json_lines(path, entries):
    content = "".join(f"{json.dumps(entry)}\n" for entry in entries).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def build_recording(source, **fields):
    sources = [{"type": "file", "channels": [0], "source": source}]
    return {"id": f"recording {source}", "sources": sources, "sampling_rate": 8000} | fields


def build_supervision(supervision_id, recording_id, start, duration, **fields):
    times = {"start": start, "duration": duration}
    return {"id": supervision_id, "recording_id": recording_id, "channel": 0} | times | fields


def build_cut(cut_id, recording, start, duration, supervisions):
    times = {"start": start, "duration": duration}
    parts = {"recording": recording, "supervisions": supervisions}
    return {"id": cut_id, "channel": 0, "type": "MonoCut"} | times | parts


def write_coco(directory, clips):
    images = [{"id": index, "file_name": name} for index, (name, *_) in enumerate(clips)]
    annotations = [
        {"id": 0, "image_id": index, "caption": caption}
        for index, (_, caption, *_) in enumerate(clips)
    ]
    document = {"images": images[::-1], "annotations": annotations}
    (directory / "captions.json").write_text(json.dumps(document))


def write_lhotse(directory, clips):
    cuts = []
    for index, (name, caption, start, end) in enumerate(clips):
        recording = build_recording(f"audio/{name}")
        supervision = build_supervision(f"s{index}", recording["id"], 0, end - start, text=caption)
        cuts.append(build_cut(f"c{index}", recording, start, end - start, [supervision]))
    write_json_lines(directory / "manifests/cuts.jsonl.gz", cuts)


def write_macs(directory, clips):
    files = [
        {"filename": name, "annotations": [{"annotator_id": 7, "sentence": caption, "tags": []}]}
        for name, caption, *_ in clips
    ]
    (directory / "MACS.yaml").write_text(yaml.safe_dump({"files": files}))


def write_raven(directory, clips):
    lines = [f"{RAVEN_HEADER}\tBegin File\tFile Offset (s)\tAnnotation"]
    for index, (name, caption, start, end) in enumerate(clips):
        for view in ("Waveform 1", "Spectrogram 1"):
            cells = [index + 1, view, 1, index + start, index + end, name, start, caption]
            lines.append("\t".join(map(str, cells)))
    (directory / "site.Table.1.selections.txt").write_text("\n".join(lines))


def write_audacity(directory, clips):
    texts = defaultdict(str)
    for name, caption, start, end in clips:
        texts[name] += f"{start:f}\t{end:f}\t{caption}\n\\\t100.000000\t900.000000\n"
    (directory / "labels").mkdir()
    for name, text in texts.items():
        (directory / "labels" / name).with_suffix(".txt").write_text(text)


# Each layout's writer, and whether the layout can list segments.
FORMAT_WRITERS = {
    "coco": (write_coco, False),
    "lhotse": (write_lhotse, True),
    "macs": (write_macs, False),
    "raven": (write_raven, True),
    "audacity": (write_audacity, True),
}
