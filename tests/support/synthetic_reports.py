"""Synthetic experiments and audio for the HTML pages, with markup in every user-supplied text."""

import html
import json
import re
from dataclasses import replace

import numpy as np
import pytest
import soundfile

from espnet_plugins.audio.source import AudioSource
from espnet_plugins.index.hits import SearchHit
from espnet_plugins.models.tag_captioner.windows import TaggedWindow
from espnet_plugins.report.html.experiment import ProxyPlot, ReportClip, ReportContent
from espnet_plugins.report.provenance import Provenance, write_provenance
from espnet_plugins.text.audioset_classes import Tag, load_audioset_classes
from support.synthetic_scores import generate_predictions, generate_references, score_captions

MARKUP = "</script><!--<img id=injected src=x> &amp; \"'{{ 7 * 7 }} $\\x$ 雨"
_SEARCHABLE_REFERENCES = {
    MARKUP: [MARKUP, "a dog barks"],
    "siren.wav": ["A police siren wails."],
    "ice.wav": ["Ice cracks in a glass."],
    "Morning_HeavyRain2.wav": ["Birds sing in the drizzle."],
    "wake.wav": ["An alarm clock rings.", "Café noise"],
    "fire.wav": ["A clock ticks under an alarm", "clock", "外面在下大雪"],
}
REFERENCES = _SEARCHABLE_REFERENCES | generate_references(54)
TONE_SECONDS = 3
_METADATA = {"Corpus": MARKUP, "Seed": "3", "Command": "./run.sh --seed 3"}
_SAMPLE_RATE_HZ = 8000


def build_predictions(seed):
    """Return predictions for `REFERENCES`. With seed 1, one of them is `MARKUP`."""
    return generate_predictions(REFERENCES, seed) | {MARKUP: MARKUP if seed == 1 else "wind"}


def build_history(seed):
    """Return a training log of three epochs."""
    return [
        {
            "epoch": epoch,
            "train_loss_ce": 5 / epoch + seed,
            "train_loss_proxy": 1 / epoch,
            f"train_loss_{MARKUP}": 2 / epoch,
            "valid_cider_d": 0.123456 * epoch,
        }
        for epoch in (1, 2, 3)
    ]


def write_tone(path, seconds=TONE_SECONDS):
    """Write a sine wave, and return `path`."""
    sample_indices = np.arange(int(_SAMPLE_RATE_HZ * seconds))
    soundfile.write(path, np.sin(sample_indices * 0.3) / 2, _SAMPLE_RATE_HZ)
    return path


def write_experiment(directory, seed, audio_path, has_history=False):
    """Write an experiment that is scored without Java, and return the content of its report.

    Every clip uses `audio_path`. `has_history` adds learning curves, which are slow to draw.
    """
    decode_directory = directory / "decode_evaluation"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", "")
        score_captions(decode_directory, REFERENCES, build_predictions(seed), metrics=None)
    history = []
    if has_history:
        history = build_history(seed)
        (directory / "history.json").write_text(json.dumps(history))
    audio_sources = dict.fromkeys(REFERENCES, AudioSource(audio_path))
    write_provenance(decode_directory, Provenance(_METADATA, [2], audio_sources, [MARKUP]))
    return ReportContent(
        title=MARKUP,
        notes=[MARKUP],
        decode_directories={"evaluation": decode_directory},
        clips=[ReportClip(name, captions, audio_path) for name, captions in REFERENCES.items()],
        history=history,
        metadata=_METADATA,
        chosen_epochs=[2],
    )


def build_hit(audio_path, **changes):
    """Return a good hit for the first second of `audio_path`, with `changes` to its fields."""
    hit = SearchHit(
        file_name="tone.wav",
        start=0.0,
        end=1.0,
        score=0.87,
        caption="a dog is barking",
        confidence=0.75,
        tags=(Tag("Bark", 0.9), Tag("Rain", 0.4)),
        path=audio_path,
        track=None,
        is_good_match=True,
    )
    return replace(hit, **changes)


def build_tagged_window(start, end, probability_by_label):
    """Return a window in which only the given AudioSet classes have a probability."""
    probabilities = [probability_by_label.get(item.label, 0) for item in load_audioset_classes()]
    return TaggedWindow(start, end, np.array(probabilities), peak_dbfs=-6)


def build_overlapping_proxy_plot():
    """Return 200 captions of 40 clips, with only eight distinct embeddings."""
    clip_names = [name for name in list(REFERENCES)[:40] for _ in range(5)]
    embeddings = np.eye(8)[np.random.default_rng(0).integers(8, size=200)]
    captions = [MARKUP, *(f"caption {index}" for index in range(1, 200))]
    return ProxyPlot(embeddings, clip_names, captions, {"r_at_1": 0.25, "r_at_10": 1.0})


def read_page_text(page_path):
    """Return a page's HTML with character references decoded."""
    return html.unescape(page_path.read_text(encoding="utf-8"))


def read_page_clips(page_path):
    """Return the clip rows in a page's JSON data."""
    text = page_path.read_text(encoding="utf-8")
    return json.loads(re.search(r'<script id="data"[^>]*>(.*?)</script>', text)[1])["clips"]
