"""Tag the inputs of `cfsr tag`, and format each result as rows or as a label table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from espnet_plugins.cli.clip_runner import ClipRunner
from espnet_plugins.errors import CfsrError
from espnet_plugins.inference.caption_inputs import NamedClip
from espnet_plugins.inference.tagging.audio_tagger import AudioTagger
from espnet_plugins.inference.tagging.events import SoundEvent
from espnet_plugins.tables.formats.label_tables import LABEL_FORMATTERS
from espnet_plugins.tables.row_writers import Rows
from espnet_plugins.text.audioset_classes import Tag

_PROBABILITY_DECIMALS = 4

type _Detections = Sequence[Tag | SoundEvent]


@dataclass(kw_only=True)
class TagRunner(ClipRunner[_Detections]):
    """One run of `cfsr tag`.

    Attributes:
        tagger: The model and its options.
        with_segments: Whether to detect timed events, which label tables require.
    """

    progress_label = "Tagging"
    tagger: AudioTagger
    with_segments: bool = False

    def _compute_results(self, clips: Sequence[NamedClip]) -> Iterable[_Detections | CfsrError]:
        stream = self.tagger.stream_events if self.with_segments else self.tagger.stream_tags
        return stream([clip for _, clip in clips])

    def _get_columns(self) -> list[str]:
        return ["file_name", *(SoundEvent._fields if self.with_segments else Tag._fields)]

    def _generate_rows(self, name: str, result: _Detections) -> Rows:
        for detection in result:
            yield [name, *detection[:-1], round(detection.probability, _PROBABILITY_DECIMALS)]

    def _format_file(self, named_clip: NamedClip, result: _Detections) -> str:
        # An editor opens the whole file, so times must be relative to it, not to the span.
        span = named_clip.clip.span
        offset_seconds = span[0] if span else 0
        return LABEL_FORMATTERS[self.output.format](
            event._replace(start=offset_seconds + event.start, end=offset_seconds + event.end)
            for event in result
            if isinstance(event, SoundEvent)
        )
