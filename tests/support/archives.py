"""Archives of tiny files, and indexes with chosen results, for tests of `espnet_plugins.index`."""

import numpy as np
import soundfile

from espnet_plugins import update_index
from espnet_plugins.inference.results import CaptionResult, ScoredCaption, Segment
from espnet_plugins.models.tag_captioner.windows import TaggedWindow
from espnet_plugins.text.audioset_classes import load_audioset_classes
from support.tone_model import CAPTION_BY_FREQUENCY, SAMPLE_RATE_HZ, ToneCaptioner, synthesize_tones

WINDOW_SECONDS = 10
DOG_TAGS = {"Dog": 0.8, "Bark": 0.6, "Bow-wow": 0.6, "Animal": 0.8, "Domestic animals, pets": 0.7}
RAIN_TAGS = {"Rain": 0.7, "Rain on surface": 0.6, "Raindrop": 0.3, "Water": 0.2}
ENGINE_TAGS = {"Engine": 0.7, "Idling": 0.5, "Vehicle": 0.7}

_ABSENT_PROBABILITY = 1e-4
_CLIP_SECONDS = 0.1


def write_clip(path, seed):
    """Write a tone whose bytes depend on `seed`, and return `ToneCaptioner`'s caption of it."""
    frequency_hz, caption = list(CAPTION_BY_FREQUENCY.items())[seed % len(CAPTION_BY_FREQUENCY)]
    waveform = synthesize_tones((_CLIP_SECONDS, frequency_hz))
    waveform += np.random.default_rng(seed).normal(0, 0.01, len(waveform))
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:  # libsndfile cannot open every file name.
        soundfile.write(file, waveform, SAMPLE_RATE_HZ, format="WAV")
    return caption


def write_archive(directory, names, first_seed=0):
    """Write a distinct clip for each of `names`, and return their captions by name."""
    return {name: write_clip(directory / name, seed) for seed, name in enumerate(names, first_seed)}


def build_result(caption, *window_tags):
    """Return a result with a window for each dict of tags, and a segment if there are several."""
    labels = [audioset_class.label for audioset_class in load_audioset_classes()]
    windows = []
    for index, tags in enumerate(window_tags):
        assert set(tags) <= set(labels)
        row = np.array([tags.get(label, _ABSENT_PROBABILITY) for label in labels], np.float32)
        windows.append(TaggedWindow(index * WINDOW_SECONDS, (index + 1) * WINDOW_SECONDS, row, -6))
    segments = [Segment(0, windows[-1].end, caption, 0.5)] if len(windows) > 1 else []
    return CaptionResult([ScoredCaption(caption, -1.0, 0.5)], segments, windows)


def write_index(directory, result_by_name):
    """Write `directory/audio` and an index of it with the given results, and return its path."""
    write_archive(directory / "audio", result_by_name)
    model = ToneCaptioner()
    model.listen = lambda clips, segments: (result_by_name[clip.path.name] for clip in clips)
    update_index(directory / "index.db", directory / "audio", model)
    return directory / "index.db"
