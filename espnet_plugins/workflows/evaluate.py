"""`cfsr evaluate`: caption, score and report on a corpus split with any model."""

import os
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

from espnet_plugins.audio.feature_files import is_array_file
from espnet_plugins.audio.source import AudioSource
from espnet_plugins.corpora.identity import AudioIdentity, match_audio
from espnet_plugins.corpora.layout import ListedClip
from espnet_plugins.corpora.loading import CorpusSplit
from espnet_plugins.corpora.splits import SPLITS, TRAIN
from espnet_plugins.corpora.validation import (
    get_audio_identity,
    hash_audio_file,
    inspect_clips,
)
from espnet_plugins.errors import CfsrError, format_list
from espnet_plugins.inference.audio2text import Audio2Text
from espnet_plugins.inference.clips import Excerpt
from espnet_plugins.inference.loading.training_audio import TrainingAudio, collect_training_audio
from espnet_plugins.pipeline.experiments.model_metadata import describe_trained_model
from espnet_plugins.report.html.experiment import ReportClip, ReportContent, write_report
from espnet_plugins.report.html.writer import validate_page_path
from espnet_plugins.report.provenance import (
    PROVENANCE_FILE,
    Provenance,
    read_provenance,
    write_provenance,
)
from espnet_plugins.scoring.score_files import (
    PREDICTIONS_FILE,
    export_scores,
    validate_output_directory,
)
from espnet_plugins.scoring.scorer import compute_scores, require_metrics
from espnet_plugins.scoring.scores import Scores
from espnet_plugins.tables.captions import write_captions, write_predictions
from espnet_plugins.utils.filesystem import remove_path
from espnet_plugins.utils.progress import track_progress

_REFERENCES_FILE = "references.csv"
_CAPTIONS_FILE = "captions.csv"
_METADATA_LABELS = {"Corpus", "Model", "Command"}  # in every origin.json that this command writes


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """The equivalent of stages 8 to 10, outside a recipe directory.

    Attributes:
        model_name: The model as named on the command line, or the members of an ensemble.
        corpus_path: The corpus that `split` was read from.
        split: The clips to caption.
        is_split_requested: Whether the user named `split`. The model's training clips are scored
            only if the user named the training split.
        skip_unreadable: Whether to skip the clips that cannot be captioned, instead of raising.
        metrics: The metrics to compute, or None for the default ones.
        sentence_model: The model of `sbert_sim`, or None for the default one.
        output_directory: Where to save the captions and scores, if anywhere.
        report_path: Where to write the HTML report, if anywhere.
        single_file: Whether the report embeds its audio and images.
        command: The command line, for provenance.
    """

    model_name: str
    corpus_path: Path
    split: CorpusSplit
    is_split_requested: bool
    skip_unreadable: bool
    metrics: Sequence[str] | None
    sentence_model: str | None
    output_directory: Path | None
    report_path: Path | None
    single_file: bool
    command: str

    def validate(self) -> None:
        """Raise `CfsrError` if a metric is unavailable or an output would replace other files."""
        require_metrics(self.metrics, self.sentence_model)
        if self.output_directory:
            validate_output_directory(self.output_directory)
            self._require_no_other_results(self.output_directory)
        if self.report_path:
            validate_page_path(self.report_path)

    def run(self, audio2text: Audio2Text) -> tuple[Scores, list[str]]:
        """Caption the split with `audio2text` and write the requested outputs.

        After a failure or an interruption, the finished captions are kept in a new directory.

        Returns:
            The scores, and the notes on the model's training audio to show with them.

        Raises:
            CfsrError: If the model was trained on every clip, or some clips cannot be captioned.
        """
        clips, notes = self._select_clips(collect_training_audio(audio2text.trained_model))
        captions: dict[str, str] = {}
        with self._keep_captions_on_failure(clips, captions) as work_directory:
            self._caption_clips(audio2text, clips, captions)
            captioned_clips = [clip for clip in clips if clip.name in captions]
            _write_tables(work_directory, clips, captions)
            scores = compute_scores(
                work_directory / _REFERENCES_FILE,
                work_directory / _CAPTIONS_FILE,
                self.metrics,
                skipped_count=len(self.split.skipped_names) + len(clips) - len(captions),
                split=self.split.name if self.split.name in SPLITS else None,
                sentence_model=self.sentence_model,
            )
            scores_directory = self.output_directory or work_directory / "scored"
            provenance = self._build_provenance(audio2text, captioned_clips, notes)
            export_scores(scores, work_directory / _CAPTIONS_FILE, scores_directory)
            write_provenance(scores_directory, provenance)
            if self.report_path:
                content = self._build_report_content(scores_directory, captioned_clips, provenance)
                write_report(self.report_path, content, self.single_file)
        return scores, notes

    @property
    def _corpus_name(self) -> str:
        return _escape_invalid_bytes(self.corpus_path.resolve().name)

    def _require_no_other_results(self, directory: Path) -> None:
        """Raise `CfsrError` for a user's origin.json, or for another model's predictions."""
        metadata: Mapping[str, str] = {}
        with suppress(CfsrError):
            metadata = read_provenance(directory).metadata
        provenance_path = directory / PROVENANCE_FILE
        if (
            provenance_path.exists(follow_symlinks=False)
            and not metadata.keys() >= _METADATA_LABELS
        ):
            raise CfsrError(
                f"{provenance_path}: was not written by `cfsr evaluate` and will not be "
                "overwritten; move it, or pass another --output"
            )
        predictions_path = directory / PREDICTIONS_FILE
        is_same_model = metadata.get("Model") == _escape_invalid_bytes(self.model_name)
        if predictions_path.exists(follow_symlinks=False) and not is_same_model:
            raise CfsrError(
                f"{predictions_path}: is not an evaluation of {self.model_name} and will not be "
                "overwritten; pass another --output"
            )

    def _select_clips(self, training_audio: TrainingAudio) -> tuple[list[ListedClip], list[str]]:
        """Return the clips to score, and the notes on those that the model was trained on."""
        clips = self.split.clips
        known_clips = training_audio.all_clips
        notes = []
        if not training_audio.is_complete:
            extent = "partly unknown" if known_clips else "unknown"
            notes.append(
                f"The model's training audio is {extent}, so clips that it was trained on may be "
                "scored."
            )
        matches = match_audio(_identify_clips(clips), known_clips) if known_clips else {}
        if not matches:
            return clips, notes
        description = f"{len(matches):,} of {len(clips):,} clips"
        if self.is_split_requested and self.split.name == TRAIN:
            return clips, [f"{description} are in the model's training audio.", *notes]
        if len(matches) == len(clips):
            raise CfsrError(
                f"{self.corpus_path}: {self.model_name} was trained on all {len(clips):,} clips; "
                f"pass another corpus, or --split {TRAIN} to score training clips"
            )
        unseen_clips = [clip for index, clip in enumerate(clips) if index not in matches]
        return unseen_clips, [f"{description} are excluded: the model was trained on them.", *notes]

    @contextmanager
    def _keep_captions_on_failure(
        self, clips: Sequence[ListedClip], captions: Mapping[str, str]
    ) -> Iterator[Path]:
        """Yield a temporary directory, which is kept with `captions` if the block raises."""
        directory = Path(mkdtemp(prefix="cfsr_evaluate_"))
        try:
            yield directory
        except BaseException:
            if captions:
                _write_tables(directory, clips, captions)
                options = ["--references", str(directory / _REFERENCES_FILE)]
                options += ["--predictions", str(directory / _CAPTIONS_FILE)]
                print(
                    f"cfsr: {len(captions):,} caption(s) have been kept. To score them, run: "
                    f"cfsr score {shlex.join(options)}",
                    file=sys.stderr,
                )
            else:
                remove_path(directory)
            raise
        remove_path(directory)

    def _caption_clips(
        self, audio2text: Audio2Text, clips: Sequence[ListedClip], captions: dict[str, str]
    ) -> None:
        """Add each clip's caption to `captions`, which keeps them if this method raises."""
        errors = []
        results = audio2text.listen(Excerpt(Path(str(clip.path)), clip.span) for clip in clips)
        for clip, result in zip(track_progress(clips, "Captioning"), results, strict=True):
            if isinstance(result, CfsrError):
                errors.append(str(result))
            else:
                captions[clip.name] = result.captions[0].caption
        if errors and not (self.skip_unreadable and captions):
            heading = f"{self.corpus_path}: {len(errors)} clip(s) cannot be used"
            hints = ["pass --skip_missing to exclude them"] if captions else []
            raise CfsrError(format_list(heading, errors + hints))
        if errors:
            print(format_list("cfsr: skipping unreadable clips", errors), file=sys.stderr)

    def _build_provenance(
        self, audio2text: Audio2Text, clips: Sequence[ListedClip], notes: Sequence[str]
    ) -> Provenance:
        metadata = {
            "Corpus": f"{self._corpus_name}: {len(clips):,} clips ({self.split.name})",
            "Model": _escape_invalid_bytes(self.model_name),
            **describe_trained_model(audio2text.trained_model),
            "Command": _escape_invalid_bytes(self.command),
        }
        audio_sources = {
            clip.name: AudioSource(clip.path, clip.span)
            for clip in clips
            if clip.path and not is_array_file(clip.path) and _is_valid_utf8(clip.path)
        }
        return Provenance(metadata=metadata, audio_sources=audio_sources, notes=notes)

    def _build_report_content(
        self, scores_directory: Path, clips: Sequence[ListedClip], provenance: Provenance
    ) -> ReportContent:
        report_clips = []
        for clip in clips:
            if not is_array_file(clip.audio_source.path):
                report_clip = ReportClip(clip.name, clip.captions, clip.path, span=clip.span)
            else:
                report_clip = ReportClip(clip.name, clip.captions, None, features_path=clip.path)
            report_clips.append(report_clip)
        return ReportContent(
            title=f"{provenance.metadata['Model']} on {self._corpus_name}",
            notes=provenance.notes,
            decode_directories={self.split.name: scores_directory},
            clips=report_clips,
            split=self.split.name,
            metadata=provenance.metadata,
        )


def _identify_clips(clips: Sequence[ListedClip]) -> list[AudioIdentity]:
    """Return each clip's identity. One that is unreadable or too long has only its file's hash."""
    metadata, _ = inspect_clips(clips, thread_count=os.cpu_count() or 1)
    identities = []
    for clip in clips:
        identity = get_audio_identity(clip, metadata)
        if identity.content is None:
            with suppress(OSError):
                file_hash = hash_audio_file(clip.audio_source.path)
                identity = AudioIdentity(None, file_hash=file_hash, span=clip.span)
        identities.append(identity)
    return identities


def _write_tables(
    directory: Path, clips: Sequence[ListedClip], captions: Mapping[str, str]
) -> None:
    """Write `captions`, and the references of the clips that have one."""
    references = {clip.name: clip.captions for clip in clips if clip.name in captions}
    write_captions(directory / _REFERENCES_FILE, references)
    write_predictions(directory / _CAPTIONS_FILE, captions)


def _is_valid_utf8(path: Path) -> bool:
    """Return whether origin.json can store `path`."""
    return _escape_invalid_bytes(str(path)) == str(path)


def _escape_invalid_bytes(text: str) -> str:
    """Return a path or an argument as valid Unicode, with `\\xNN` for bytes that are not UTF-8."""
    return os.fsencode(text).decode(errors="backslashreplace")
