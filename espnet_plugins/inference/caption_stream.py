"""Caption a stream of feature chunks, and assemble one result for each clip."""

from collections.abc import Iterable, Iterator
from itertools import groupby, tee
from operator import attrgetter

from espnet_plugins.errors import CfsrError
from espnet_plugins.inference.feature_stream import ClipEnd, FeatureChunk
from espnet_plugins.inference.generation import CaptionGenerator
from espnet_plugins.inference.results import CaptionResult, ScoredCaption
from espnet_plugins.inference.segment_merging import SILENT_CAPTION, CaptionedChunk, SegmentMerger
from espnet_plugins.models.tag_captioner.windows import TaggedWindow


def caption_stream(
    stream: Iterable[FeatureChunk | ClipEnd],
    generator: CaptionGenerator,
    merger: SegmentMerger,
    min_segment_seconds: float,
) -> Iterator[CaptionResult | CfsrError]:
    """Yield the result or the error of each clip in `stream`."""
    # The search reads ahead in its own copy of the stream, so a batch can span several clips.
    items, lookahead_items = tee(stream)
    chunk_captions = _caption_chunks(lookahead_items, generator)
    clip_captions: list[ScoredCaption] = []
    background_captions: list[ScoredCaption] = []
    chunks: list[CaptionedChunk] = []
    tags: list[TaggedWindow] = []
    for item in items:
        if isinstance(item, FeatureChunk):
            if _needs_search(item):
                captions = next(chunk_captions)
            else:
                captions = [SILENT_CAPTION] if item.is_silent else background_captions
            if not item.is_event:
                background_captions = captions
            tags += item.windows
            if item.is_whole_clip:
                clip_captions = captions
            else:
                chunks.append(_attach_caption(item, captions[0]))
            continue
        if item.error:
            yield item.error
        elif chunks:
            segments = merger.merge_chunks(chunks, min_segment_seconds)
            yield CaptionResult(merger.summarize_chunks(chunks), segments, tags)
        else:
            yield CaptionResult(clip_captions, [], tags)
        chunks = []
        tags = []


def _caption_chunks(
    stream: Iterable[FeatureChunk | ClipEnd], generator: CaptionGenerator
) -> Iterator[list[ScoredCaption]]:
    """Yield the captions of each chunk in `stream` that needs a search."""
    chunks = (item for item in stream if isinstance(item, FeatureChunk) and _needs_search(item))
    for is_whole_clip, group in groupby(chunks, attrgetter("is_whole_clip")):
        features = (chunk.pop_features() for chunk in group)
        yield from generator.generate_captions(features, are_chunks=not is_whole_clip)


def _needs_search(chunk: FeatureChunk) -> bool:
    """Return whether `chunk` is neither silence nor a background that already has a caption."""
    return not (chunk.is_silent or chunk.resumes_background)


def _attach_caption(chunk: FeatureChunk, best: ScoredCaption) -> CaptionedChunk:
    """Return the times and the level of `chunk` with its `best` caption."""
    return CaptionedChunk(
        start=chunk.start,
        end=chunk.end,
        caption=best.caption,
        confidence=best.confidence,
        level_dbfs=chunk.level_dbfs,
        is_continuation=chunk.is_continuation,
    )
