"""Group the chunks of a recording into scenes by their AudioSet tags, before they are captioned.

A steady scene then gets one caption from its mean tags, which also saves most of the searches. An
event over a continuous background is captioned from the tags that it adds.
"""

from collections.abc import Iterable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from espnet_plugins.inference.feature_stream import ClipEnd, FeatureChunk

# The minimum cosine between the tags of a chunk and the mean tags of the scene that it joins.
_MIN_COSINE = 0.85
_MIN_CONTINUATION_COSINE = 0.5  # if the spectrum does not change either
# An event's own tags are the excess of its probabilities over this multiple of the background's.
_BACKGROUND_SUBTRACTION_FACTOR = 2
_MIN_EVENT_PROBABILITY = 0.1
# Other tags are capped and not zeroed, since a fine-tuned model recognizes clips by weak tags too.
_MAX_BACKGROUND_PROBABILITY = 0.01


def merge_steady_scenes(
    stream: Iterable[FeatureChunk | ClipEnd],
) -> Iterator[FeatureChunk | ClipEnd]:
    """Yield `stream`, whose features are (1, 527) tags, with one chunk for each scene."""
    scene: FeatureChunk | None = None
    background: Tensor | None = None  # the tags of the last finished scene that was not an event
    for item in stream:
        if scene and isinstance(item, FeatureChunk):
            _subtract_background(item, background if scene.is_event else scene.features)
            if _is_same_scene(scene, item):
                _extend_scene(scene, item)
                continue
        if scene:
            if not scene.is_event:
                # A background that resumes after an event keeps its tags, and so its caption.
                scene.resumes_background = _are_similar(background, scene.features, _MIN_COSINE)
                if not scene.resumes_background:
                    background = scene.features
                scene.features = background
            yield scene
        if isinstance(item, FeatureChunk):
            scene = item
            scene.is_continuation = False  # the tags show a change that the spectrum does not
        else:
            scene = None
            background = None
            yield item


def _subtract_background(chunk: FeatureChunk, background: Tensor | None) -> None:
    """Suppress the `background` tags of an event, or unmark it if it has no tags of its own."""
    if not chunk.is_event or chunk.features is None or background is None:
        return
    own_tags = chunk.features - _BACKGROUND_SUBTRACTION_FACTOR * background
    if own_tags.max() < _MIN_EVENT_PROBABILITY:
        chunk.is_event = False
        chunk.is_continuation = True
    else:
        chunk.features = own_tags.maximum(chunk.features.clamp(max=_MAX_BACKGROUND_PROBABILITY))


def _is_same_scene(scene: FeatureChunk, chunk: FeatureChunk) -> bool:
    """Return whether `chunk` has the sounds of the `scene` that precedes it."""
    if chunk.is_event and not scene.is_event:
        return False
    is_continuation = chunk.is_continuation and not scene.is_event
    min_cosine = _MIN_CONTINUATION_COSINE if is_continuation else _MIN_COSINE
    return _are_similar(scene.features, chunk.features, min_cosine)


def _are_similar(first: Tensor | None, second: Tensor | None, min_cosine: float) -> bool:
    """Return whether two rows of tags have at least `min_cosine`. Silence, None, has no match."""
    if first is None or second is None:
        return False
    return float(F.cosine_similarity(first, second)) >= min_cosine


def _extend_scene(scene: FeatureChunk, chunk: FeatureChunk) -> None:
    """Add `chunk` to `scene`, whose features become their mean, weighted by duration."""
    assert scene.features is not None and chunk.features is not None
    weight = (chunk.end - chunk.start) / (chunk.end - scene.start)
    scene.features = torch.lerp(scene.features, chunk.features, weight)
    scene.end = chunk.end
    scene.level_dbfs = max(scene.level_dbfs, chunk.level_dbfs)
    # A loud start of a clip, which had no background to compare with, may be part of that.
    scene.is_event = scene.is_event and chunk.is_event
    scene.windows += chunk.windows
