"""`AudioTagger` and `cfsr tag`, with a stub tagger that identifies tones."""

import csv
import io
import tracemalloc

import numpy as np
import pytest
import soundfile
import torch
from support.tone_model import BELL_HZ, BIRD_HZ, MOTOR_HZ, SAMPLE_RATE_HZ, synthesize_tones

from espnet_plugins import AudioTagger, CfsrError, write_labels
from espnet_plugins.cli.main import main
from espnet_plugins.inference.tagging.events import find_events
from espnet_plugins.inference.tagging.frames import tag_frames
from espnet_plugins.models.frontends.extractor import FeatureExtractor
from espnet_plugins.models.frontends.tagger import WindowEncoding
from espnet_plugins.models.tag_captioner.frontend import AudioSetTagFrontend
from espnet_plugins.models.tag_captioner.windows import TaggedWindow
from espnet_plugins.tables.captions import open_caption_table
from espnet_plugins.text.audioset_classes import load_audioset_classes

LABELS = [audioset_class.label for audioset_class in load_audioset_classes()]
TAG_BY_FREQUENCY = {MOTOR_HZ: ("Engine", 0.5), BELL_HZ: ("Bell", 0.75), BIRD_HZ: ("Bird", 0.25)}
EVENTS = [(0, 8, "Engine"), (3, 5, "Bell"), (10, 12.25, "Bird")]


def build_probabilities(probability_by_label):
    probabilities = np.zeros(len(LABELS), np.float32)
    for label, probability in probability_by_label.items():
        probabilities[LABELS.index(label)] = probability
    return probabilities


class ToneBackend(torch.nn.Linear):
    """Gives a tone's tag to a window that contains that tone anywhere."""

    fs = SAMPLE_RATE_HZ

    def __init__(self, *args, **kwargs):
        super().__init__(1, 1)

    def split_windows(self, waveform):
        return waveform.split(10 * self.fs)

    def encode_windows(self, windows):
        return list(map(self._encode_window, windows))

    def _encode_window(self, window):
        amplitudes = np.abs(np.fft.rfft(window.numpy())) / len(window)
        tags = [
            tag
            for frequency_hz, tag in TAG_BY_FREQUENCY.items()
            if amplitudes[round(frequency_hz * len(window) / self.fs)] > 0.005
        ]
        return WindowEncoding(None, torch.from_numpy(build_probabilities(dict(tags))))


@pytest.fixture(autouse=True)
def tone_backend(monkeypatch):
    monkeypatch.setattr("espnet_plugins.models.tag_captioner.frontend.CedFrontend", ToneBackend)


@pytest.fixture
def recording_path(tmp_path):
    """The recording that `EVENTS` describes."""
    waveform = synthesize_tones((8, MOTOR_HZ), (2, 0), (2.25, BIRD_HZ))
    waveform += synthesize_tones((3, 0), (2, BELL_HZ), (7.25, 0))
    soundfile.write(tmp_path / "day.wav", waveform, SAMPLE_RATE_HZ)
    return tmp_path / "day.wav"


def run_tag(capsys, *arguments, expected_exit_code=0):
    assert main(["tag", *map(str, arguments)]) == expected_exit_code
    return list(csv.reader(io.StringIO(capsys.readouterr().out)))


def find_frame_events(*frame_tags):
    frames = [
        TaggedWindow(index, index + 1, build_probabilities(tags), 0)
        for index, tags in enumerate(frame_tags)
    ]
    return [event[:3] for event in find_events(frames, min_probability=0.2)]


def test_detect_events_finds_overlapping_sounds_to_the_second(recording_path):
    events = AudioTagger().detect_events(recording_path)
    assert [event[:3] for event in events] == EVENTS
    assert [event.probability for event in events] == pytest.approx([0.5, 0.75, 0.25])
    assert AudioTagger(top=1).detect_events([recording_path]) == [events[1:2]]
    assert AudioTagger(min_probability=0.4).detect_events(recording_path) == events[:2]


def test_detect_tags_of_long_recording_keeps_brief_sound():
    waveform = synthesize_tones((40, MOTOR_HZ), (2, BELL_HZ), (20, MOTOR_HZ))
    tags = AudioTagger(min_probability=0.1).detect_tags(waveform, SAMPLE_RATE_HZ)
    assert tags == [("Bell", 0.75), ("Engine", 0.5)]


def test_tagger_of_constant_signal_reports_silence_and_no_event():
    clip = (np.full(SAMPLE_RATE_HZ * 4, 0.3), SAMPLE_RATE_HZ)
    assert AudioTagger().detect_tags(clip) == [("Silence", 1)]
    assert AudioTagger().detect_events(clip) == []


@pytest.mark.parametrize("options", [{"top": 0}, {"min_probability": 20}, {"model": "base"}])
def test_tagger_rejects_invalid_option(options):
    with pytest.raises(CfsrError, match=f"{next(iter(options))} must be"):
        AudioTagger(**options)


def test_find_events_continues_below_threshold_but_must_reach_it():
    frame_tags = ({"Owl": probability} for probability in (0.1, 0.3, 0.1, 0.3, 0.01, 0.1, 0.1))
    assert find_frame_events(*frame_tags) == [(0, 4, "Owl")]


def test_find_events_omits_acoustics_and_explained_categories():
    dog = {"Animal": 0.9, "Dog": 0.8, "Echo": 0.9}
    animal = {"Animal": 0.9}
    events = find_frame_events(dog, dog, animal, {}, dog, animal, animal)
    assert events == [(0, 2, "Dog"), (4, 7, "Animal"), (4, 5, "Dog")]


def test_tag_frames_memory_does_not_grow_with_duration(monkeypatch):
    extractor = FeatureExtractor(AudioSetTagFrontend())
    block = synthesize_tones((1, BELL_HZ)).astype(np.float32)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)  # It sets the batch size.

    def measure_peak_bytes(seconds):
        tracemalloc.start()
        blocks = (block.copy() for _ in range(seconds))
        events = find_events(tag_frames(extractor, blocks, -80), 0.2)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert [event[:3] for event in events] == [(0, seconds, "Bell")]
        return peak_bytes

    assert measure_peak_bytes(90) < 1.2 * measure_peak_bytes(35)


def test_tag_command_writes_tables_and_continues_after_unreadable_file(recording_path, capsys):
    paths = [recording_path.with_name("missing.wav"), recording_path]
    assert run_tag(capsys, *paths, "--top", 2, expected_exit_code=1) == [
        ["file_name", "label", "probability"],
        ["day.wav", "Bell", "0.75"],
        ["day.wav", "Engine", "0.5"],
    ]
    assert run_tag(capsys, *paths, "--top", 1, "--segments", expected_exit_code=1) == [
        ["file_name", "start", "end", "label", "probability"],
        ["day.wav", "3.0", "5.0", "Bell", "0.75"],
    ]


@pytest.mark.parametrize(
    ("label_format", "file_name"),
    [("audacity", "day.labels.txt"), ("raven", "day.Table.1.selections.txt")],
)
def test_tag_command_writes_label_table_that_corpus_reader_accepts(
    recording_path, capsys, label_format, file_name
):
    directory = recording_path.parent
    run_tag(capsys, directory, "--format", label_format, "--output", directory)
    rows = list(open_caption_table(directory / file_name).rows)
    assert {row["file_name"] for row in rows} == {"day"}
    assert [(float(row["start"]), float(row["end"]), row["caption"]) for row in rows] == EVENTS

    write_labels(directory / "api.txt", AudioTagger().detect_events(recording_path), label_format)
    assert (directory / "api.txt").read_text() == (directory / file_name).read_text()


def test_label_table_of_kaldi_segment_has_times_of_its_file(recording_path, capsys):
    directory = recording_path.parent
    (directory / "wav.scp").write_text(f"day {recording_path}\n")
    (directory / "segments").write_text("a day 9 12\n")
    assert run_tag(capsys, directory, "--format", "audacity") == [["10.000000\t12.000000\tBird"]]


def test_write_labels_replaces_delimiters_in_label(tmp_path):
    write_labels(tmp_path / "labels.txt", [(1, 2.5, "dog\tbarks\nloudly", 0.5)])
    assert (tmp_path / "labels.txt").read_text() == "1.000000\t2.500000\tdog barks loudly\n"
