"""Merging of chunks into scenes and timed segments, and the caption of a long recording."""

from itertools import accumulate, chain, pairwise
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.stubs import build_vocabulary

from espnet_plugins.inference.caption_stream import caption_stream
from espnet_plugins.inference.feature_stream import ClipEnd, FeatureChunk
from espnet_plugins.inference.results import ScoredCaption
from espnet_plugins.inference.scene_merging import merge_steady_scenes
from espnet_plugins.inference.segment_merging import CaptionedChunk, SegmentMerger

WORDS = ["a", "the", "is", "on", *(f"word{index}" for index in range(50)), "rain", "falls"]
MERGER = SegmentMerger(build_vocabulary(["<blank>", "<unk>", *WORDS, "<sos/eos>"], 9))


def build_chunks(*rows):
    """Return consecutive chunks from rows of (seconds, caption, level_dbfs)."""
    times = pairwise(accumulate((seconds for seconds, _, _ in rows), initial=0))
    return [
        CaptionedChunk(start, end, caption, level_dbfs=level_dbfs)
        for (start, end), (_, caption, level_dbfs) in zip(times, rows, strict=True)
    ]


def test_merge_chunks_joins_only_adjacent_similar_captions():
    captions = ["the rain falls", "rain falls", "rain falls", "a dog barks", "silence"]
    chunks = build_chunks(*((1, caption, -20) for caption in [*captions, "a dog barks"]))
    expected = [(0, 3, "rain falls"), (3, 4, "a dog barks"), (4, 5, "silence")]
    assert MERGER.merge_chunks(chunks, 1) == [*expected, (5, 6, "a dog barks")]


def test_merge_chunks_joins_continuation_with_any_caption():
    first, second = build_chunks((10, "rain falls", -20), (6, "food fries", -20))
    chunks = [first, second._replace(is_continuation=True)]
    assert MERGER.merge_chunks(chunks, 1) == [(0, 16, "rain falls")]


def test_merge_chunks_lengthens_short_event_and_drops_short_silence():
    chunks = build_chunks(
        (5, "silence", -200),
        (0.25, "a knock", -10),
        (4.75, "silence", -200),
        (3, "a dog barks", -10),
        (0.5, "silence", -200),
        (2.5, "a dog barks", -10),
    )
    expected = [(0, 5, "silence"), (5, 6, "a knock"), (6, 10, "silence"), (10, 16, "a dog barks")]
    assert MERGER.merge_chunks(chunks, 1) == expected


@given(
    rows=st.lists(
        st.tuples(
            st.integers(1, 100).map(lambda frame_count: frame_count / 10),
            st.sampled_from(["silence", "rain falls", "a dog barks"]),
            st.integers(-60, 0),
        ),
        min_size=1,
    ),
    min_seconds=st.sampled_from([0, 1, 2.5, 30]),
)
def test_merge_chunks_covers_recording_with_long_enough_segments(rows, min_seconds):
    chunks = build_chunks(*rows)
    segments = MERGER.merge_chunks(chunks, min_seconds)
    assert (segments[0].start, segments[-1].end) == (0, pytest.approx(chunks[-1].end))
    assert all(first.end == second.start for first, second in pairwise(segments))
    if len(segments) > 1:
        assert min(end - start for start, end, _ in segments) > min_seconds - 1e-6
    has_sound = any(chunk.caption != "silence" for chunk in chunks)
    assert any(segment.caption != "silence" for segment in segments) == has_sound


def test_summarize_chunks_lists_salient_sounds_once_in_time_order():
    chunks = build_chunks(
        (600, "fans hum", -60),
        (2, "cats meow", -45),
        (600, "fans hum", -60),
        (3, "dogs bark", -10),
        (2, "bells ring", -5),
        (4, "dogs bark", -10),
    )
    captions = MERGER.summarize_chunks(chunks)
    assert captions[0].caption == "cats meow; dogs bark; bells ring"
    assert captions == sorted(captions, key=lambda scored: -scored.score)


def test_summarize_chunks_keeps_longest_and_four_loudest_sounds():
    events = [(2, f"event{index}", -10 + index) for index in range(6)]
    (summary, *_) = MERGER.summarize_chunks(build_chunks((100, "rain falls", -20), *events))
    assert summary.caption == "rain falls; event2; event3; event4; event5"


def test_merge_steady_scenes_averages_similar_tags_within_each_clip():
    def build_chunk(start, end, tags):
        return FeatureChunk(start, end, torch.tensor([tags]), is_whole_clip=False)

    rain = build_chunk(0, 9, [0.6, 0.0])
    lighter_rain = build_chunk(9, 12, [0.2, 0.0])
    dog = build_chunk(12, 15, [0.2, 0.8])
    dog_in_next_clip = build_chunk(0, 3, [0.2, 0.8])
    stream = [rain, lighter_rain, dog, ClipEnd(), dog_in_next_clip, ClipEnd()]
    items = list(merge_steady_scenes(stream))
    assert [getattr(item, "end", None) for item in items] == [12, 15, None, 3, None]
    torch.testing.assert_close(items[0].features, torch.tensor([[0.5, 0.0]]))


def test_merge_steady_scenes_suppresses_background_of_event_and_resumes_it():
    rows = [
        (False, [0.6, 0.0]),
        (True, [0.6, 0.05]),  # a gust, with no tag of its own
        (True, [0.6, 0.2]),
        (False, [0.5, 0.0]),
    ]
    chunks = [
        FeatureChunk(index, index + 1, torch.tensor([tags]), is_whole_clip=False, is_event=is_event)
        for index, (is_event, tags) in enumerate(rows)
    ]
    before, event, after, _ = merge_steady_scenes([*chunks, ClipEnd()])
    assert (before.end, event.end, after.end) == (2, 3, 4)
    torch.testing.assert_close(event.features, torch.tensor([[0.01, 0.2 - 2 * 0.025]]))
    assert torch.equal(after.features, before.features)


def test_summarize_chunks_keeps_event_whose_caption_repeats_background():
    chunks = build_chunks((50, "rain falls", -30), (4, "rain falls and dogs bark", -20))
    assert MERGER.summarize_chunks(chunks)[0].caption == "rain falls; rain falls and dogs bark"


def test_caption_stream_searches_resumed_background_once_per_clip():
    searched_classes = []

    def generate_captions(features, are_chunks):
        for tags in features:
            searched_classes.append(int(tags.argmax()))
            yield [ScoredCaption(f"word{searched_classes[-1]}", 0.0)]

    def build_clip(class_indices):
        for start, class_index in enumerate(class_indices):
            tags = torch.eye(3)[class_index, None]
            yield FeatureChunk(start, start + 1, tags, False, is_event=class_index == 2)
        yield ClipEnd()

    clips = [[0, 2, 0, 1, 2, 1], [1, 2, 1]]
    scenes = merge_steady_scenes(chain.from_iterable(map(build_clip, clips)))
    generator = SimpleNamespace(generate_captions=generate_captions)
    results = caption_stream(scenes, generator, MERGER, min_segment_seconds=1)
    captions = [[segment.caption for segment in result.segments] for result in results]
    assert captions == [[f"word{index}" for index in clip] for clip in clips]
    assert searched_classes == [0, 2, 1, 2, 1, 2]
