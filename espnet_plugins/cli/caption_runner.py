"""Caption the inputs of `cfsr caption`, and format each result as rows or as subtitles."""

import time
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from espnet_plugins.audio.spooling import SpooledPath
from espnet_plugins.cli.clip_runner import ClipRunner
from espnet_plugins.errors import CfsrError
from espnet_plugins.inference.caption_inputs import CaptionInputs, NamedClip, collect_inputs
from espnet_plugins.inference.results import CaptionResult, ScoredCaption, Segment
from espnet_plugins.tables.captions import PREDICTION_COLUMNS
from espnet_plugins.tables.formats.subtitles import SUBTITLE_FORMATTERS
from espnet_plugins.tables.row_writers import Rows

if TYPE_CHECKING:
    from espnet_plugins.index.job import IndexJob
    from espnet_plugins.inference.audio2text import Audio2Text

# A job without an index mentions the option if it reaches either value.
_LONG_JOB_CLIP_COUNT = 100
_LONG_JOB_SECONDS = 60
_SCORE_DECIMALS = 4
_CONFIDENCE_DECIMALS = 3


@dataclass(kw_only=True)
class CaptionRunner(ClipRunner[CaptionResult]):
    """One run of `cfsr caption`. A subclass provides the results.

    Attributes:
        with_segments: Whether to compute timed segments, which subtitles require.
        nbest: The maximum number of ranked captions for each clip, or `None` for the best only.
        with_confidence: Whether to add the column `confidence`.
        keeps_results: Whether to fill `results`, which `write_page` requires.
        results: The clips that `run` has captioned.
    """

    progress_label = "Captioning"
    with_segments: bool = False
    nbest: int | None = None
    with_confidence: bool = False
    keeps_results: bool = False
    results: list[tuple[NamedClip, CaptionResult]] = field(default_factory=list)

    def write_page(self, path: Path, metadata: Mapping[str, str], single_file: bool) -> None:
        """Write an HTML page with `metadata`, and a player and the captions of each clip."""
        # Deferred, since the report package is slow to import and only --html needs it.
        from espnet_plugins.report.html.recordings import Recording, write_recordings_page

        recordings = []
        for (name, clip), result in self.results:
            captions = result.captions[: self.nbest or 1]
            segments = result.segments if self.with_segments else []
            recordings.append(
                Recording(name, clip.path, captions, segments, clip.span, clip.track, result.tags)
            )
        notes = [*(f"Not captioned: {error}" for error in self.errors), *self.notes]
        write_recordings_page(path, recordings, metadata, notes, single_file)

    @abstractmethod
    def _caption_clips(self, clips: Sequence[NamedClip]) -> Iterable[CaptionResult | CfsrError]:
        """Return the result or the error of each clip, lazily and in order."""

    def _compute_results(self, clips: Sequence[NamedClip]) -> Iterable[CaptionResult | CfsrError]:
        return self._record_results(clips, self._caption_clips(clips))

    def _record_results(
        self, clips: Sequence[NamedClip], results: Iterable[CaptionResult | CfsrError]
    ) -> Iterator[CaptionResult | CfsrError]:
        """Yield `results`, keep them if requested, and finally report those of long clips."""
        long_clip_count = 0
        for named_clip, result in zip(clips, results, strict=True):
            if not isinstance(result, CfsrError):
                long_clip_count += bool(result.segments) and not self.with_segments
                if self.keeps_results:
                    self.results.append((named_clip, result))
            yield result
        if long_clip_count:
            self._report_note(
                f"{long_clip_count} recording(s) are too long for one sentence, "
                "so each has a list of its most salient sounds; "
                "pass --segments for timed captions"
            )

    def _format_file(self, named_clip: NamedClip, result: CaptionResult) -> str:
        # Deferred, since a table does not need it.
        from espnet_plugins.inference.cues import build_cues

        return SUBTITLE_FORMATTERS[self.output.format](build_cues(result.segments, result.tags))

    def _get_columns(self) -> list[str]:
        name_column, caption_column = PREDICTION_COLUMNS
        time_columns = ["start", "end"] if self.with_segments else []
        rank_columns = ["rank", "score"] if self.nbest else []
        confidence_columns = ["confidence"] if self.with_confidence else []
        return [name_column, *time_columns, caption_column, *rank_columns, *confidence_columns]

    def _generate_rows(self, name: str, result: CaptionResult) -> Rows:
        if self.with_segments:
            for segment in result.segments:
                yield [name, *segment, *self._get_confidence_cells(segment)]
        elif self.nbest:
            for rank, scored in enumerate(result.captions[: self.nbest], 1):
                score = round(scored.score, _SCORE_DECIMALS)
                yield [name, scored.caption, rank, score, *self._get_confidence_cells(scored)]
        else:
            best = result.captions[0]
            yield [name, best.caption, *self._get_confidence_cells(best)]

    def _get_confidence_cells(self, result: ScoredCaption | Segment) -> list[float | None]:
        """Return the cell of the column `confidence`, or no cell if that column is off."""
        if not self.with_confidence:
            return []
        confidence = result.confidence
        return [None if confidence is None else round(confidence, _CONFIDENCE_DECIMALS)]


@dataclass(kw_only=True)
class ModelCaptionRunner(CaptionRunner):
    """A run without an index, in which the model `audio2text` captions every clip."""

    audio2text: "Audio2Text"

    def _collect_inputs(self, paths: Sequence[Path]) -> CaptionInputs:
        return collect_inputs(paths, self.audio2text.accepts_audio, self.track)

    def _caption_clips(self, clips: Sequence[NamedClip]) -> Iterable[CaptionResult | CfsrError]:
        results = self.audio2text.listen([clip for _, clip in clips], segments=self.with_segments)
        return self._suggest_index(results, len(clips))

    def _suggest_index[T](self, results: Iterable[T], clip_count: int) -> Iterator[T]:
        """Yield `results`, and mention `--index` once, as soon as the job is known to be long."""
        deadline = time.monotonic() + _LONG_JOB_SECONDS
        iterator = iter(results)
        for _ in range(clip_count):
            if clip_count >= _LONG_JOB_CLIP_COUNT or time.monotonic() >= deadline:
                self._print_message(
                    "this is a long job; with --index FILE it resumes after an interruption, "
                    "and a later run captions only new or changed files"
                )
                break
            yield next(iterator)
        yield from iterator


@dataclass(kw_only=True)
class IndexCaptionRunner(CaptionRunner):
    """A run with `--index`, whose `job` captions only the clips that are not in the index."""

    job: "IndexJob"

    def _collect_inputs(self, paths: Sequence[Path]) -> CaptionInputs:
        return self.job.collect_inputs(paths, self.track)

    def _caption_clips(self, clips: Sequence[NamedClip]) -> Iterable[CaptionResult | CfsrError]:
        for name, clip in clips:
            if isinstance(clip.path, SpooledPath):
                self._print_message(f"{name}: a pipe has no location, so a search omits it")
        return self.job.compute_results()

    def run(self, paths: Sequence[Path]) -> None:
        """Run the job as `ClipRunner.run` does, and then report what has changed in the index."""
        super().run(paths)
        self._print_message(
            f"index: {self.job.captioned_count} clip(s) captioned, {self.job.reused_count} reused, "
            f"{len(self.job.removed_names)} deleted or moved"
        )
