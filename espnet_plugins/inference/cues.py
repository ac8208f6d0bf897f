"""Build subtitle cues from a clip's timed captions and tags: a short one where each sound starts.

It needs neither the audio nor torch, so it also works on stored results.
"""

import textwrap
import unicodedata
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from espnet_plugins.inference.results import SILENCE, Segment
from espnet_plugins.inference.tag_onsets import BACKGROUND_SECONDS, find_onset_phrases
from espnet_plugins.models.tag_captioner.windows import TaggedWindow
from espnet_plugins.tables.formats.subtitles import Cue

_MAX_LINE_COUNT = 2
_MAX_LINE_COLUMNS = 42
_MAX_CHARACTERS_PER_SECOND = 17
_MIN_CUE_SECONDS = 1.5
_MAX_CUE_SECONDS = 5.0
_ARTICLES = ("a", "an", "the")
_BRACKET_COUNT = 2
_ELLIPSIS = "\u2026"
_TIME_DECIMALS = 3


class _Onset(NamedTuple):
    """The descriptions of the sounds that start in a time range, most important first."""

    start: float
    end: float
    phrases: Sequence[str]


def build_cues(segments: Sequence[Segment], windows: Sequence[TaggedWindow]) -> list[Cue]:
    """Return cues that do not overlap, in time order.

    A segment with a confidence was captioned by `base` from its tags, so its cues name those tags.
    Any other segment's cue is its caption, which has the vocabulary of the user's model.

    Args:
        segments: The timed captions of one clip, which cover it.
        windows: The clip's tags, which are empty for a model that has none.
    """
    if not segments:
        return []
    tagged_onsets = []
    captioned_segments = []
    window_phrases = deque(zip(windows, find_onset_phrases(windows), strict=True))
    for segment in segments:
        uses_tags = bool(windows) and segment.confidence is not None
        if not uses_tags and segment.caption != SILENCE:
            captioned_segments.append(segment)
        while window_phrases and _get_midpoint(window_phrases[0][0]) < segment.end:
            window, phrases = window_phrases.popleft()
            if uses_tags and phrases:
                tagged_onsets.append(_Onset(window.start, window.end, phrases))
    onsets = sorted([*tagged_onsets, *_find_caption_onsets(captioned_segments)])
    return list(_schedule_cues(onsets, segments[-1].end))


def _get_midpoint(window: TaggedWindow) -> float:
    """Return the time in seconds halfway through `window`."""
    return (window.start + window.end) / 2


def _find_caption_onsets(segments: Sequence[Segment]) -> Iterator[_Onset]:
    """Yield each segment, unless its caption has filled most of the time just before it."""
    recent_segments: deque[Segment] = deque()
    for segment in segments:
        history_start = max(0.0, segment.start - BACKGROUND_SECONDS)
        while recent_segments and recent_segments[0].end <= history_start:
            recent_segments.popleft()
        heard_seconds = sum(
            recent.end - max(recent.start, history_start)
            for recent in recent_segments
            if recent.caption == segment.caption
        )
        if heard_seconds <= (segment.start - history_start) / 2 and segment.caption.strip():
            yield _Onset(segment.start, segment.end, [_remove_article(segment.caption)])
        recent_segments.append(segment)


def _remove_article(caption: str) -> str:
    """Return `caption` without a leading English article."""
    first_word, *other_words = caption.split()
    return " ".join(other_words) if other_words and first_word in _ARTICLES else caption


def _schedule_cues(onsets: Sequence[_Onset], clip_seconds: float) -> Iterator[Cue]:
    """Yield a cue for each onset, shown for long enough to read, within the clip's duration."""
    previous_end = 0.0
    for index, onset in enumerate(onsets):
        start = max(previous_end, min(onset.start, clip_seconds - _MIN_CUE_SECONDS))
        if start >= onset.end:  # Earlier cues fill the sound's time.
            continue
        next_start = onsets[index + 1].start if index + 1 < len(onsets) else clip_seconds
        available_seconds = min(max(next_start - start, _MIN_CUE_SECONDS), _MAX_CUE_SECONDS)
        text = _format_text(onset.phrases, int(available_seconds * _MAX_CHARACTERS_PER_SECOND))
        reading_seconds = len(text) / _MAX_CHARACTERS_PER_SECOND
        seconds = max(_MIN_CUE_SECONDS, reading_seconds, min(onset.end - start, available_seconds))
        previous_end = round(min(start + seconds, clip_seconds), _TIME_DECIMALS)
        yield Cue(round(start, _TIME_DECIMALS), previous_end, text)


def _format_text(phrases: Sequence[str], max_characters: int) -> str:
    """Return two bracketed phrases if they fit, or else the first, shortened if necessary."""
    text = "\n".join(f"[{phrase}]" for phrase in phrases[:_MAX_LINE_COUNT])
    if len(phrases) > 1 and len(text) <= max_characters:
        return text
    phrase = " ".join(phrases[0].split())
    is_wide = any(unicodedata.east_asian_width(character) in "WF" for character in phrase)
    max_line_length = _MAX_LINE_COLUMNS // (2 if is_wide else 1) - _BRACKET_COUNT
    (phrase,) = _wrap_text(phrase, max_characters - _BRACKET_COUNT, max_line_count=1)
    return "[" + "\n".join(_wrap_text(phrase, max_line_length, _MAX_LINE_COUNT)) + "]"


def _wrap_text(text: str, max_line_length: int, max_line_count: int) -> list[str]:
    """Break `text` into lines, and replace what does not fit with an ellipsis."""
    lines = textwrap.wrap(text, max_line_length)
    if len(lines) > max_line_count:
        last_line = textwrap.wrap(lines[max_line_count - 1], max_line_length - len(_ELLIPSIS))[0]
        lines[max_line_count - 1 :] = [last_line + _ELLIPSIS]
    return lines
