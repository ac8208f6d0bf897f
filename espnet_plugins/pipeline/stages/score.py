"""Stage 9: score the predictions."""

from pathlib import Path
from typing import Any

from espnet_plugins.corpora.data_directory import REFERENCES_FILE
from espnet_plugins.pipeline.artifacts import names
from espnet_plugins.pipeline.artifacts.artifact import Artifact
from espnet_plugins.pipeline.context import RunContext
from espnet_plugins.pipeline.experiments.provenance import build_provenance
from espnet_plugins.pipeline.stages.base import Stage
from espnet_plugins.pipeline.stages.decode import DecodeStage
from espnet_plugins.report.provenance import write_provenance
from espnet_plugins.scoring.score_files import PREDICTIONS_FILE
from espnet_plugins.scoring.scorer import has_complete_scores, score_and_save
from espnet_plugins.tables.captions import write_captions
from espnet_plugins.utils.hashing import hash_file, hash_json


class ScoreStage(Stage):
    """Writes the references, the scores and `origin.json` beside each split's predictions."""

    number = 9
    title = "scoring"

    def __init__(self, context: RunContext, decode: DecodeStage) -> None:
        super().__init__(context)
        self._decode = decode

    def run(self) -> None:
        for split in self.context.options.test_sets:
            self.create_artifact(split).build_if_stale()

    def create_artifact(self, split: str) -> Artifact:
        """Return the scores of `split`.

        The metrics are not a dependency: scores of further metrics are added to the saved ones.

        Raises:
            CfsrError: Unless the predictions are up to date.
        """
        self._decode.create_artifact(split).require_up_to_date()
        context = self.context
        directory = self._decode.get_directory(split)
        references_path = directory / REFERENCES_FILE
        predictions_path = directory / PREDICTIONS_FILE
        clips = context.corpus.clips[split]
        # Use the clips in memory, since another run may have rewritten the data directory.
        references = {clip.name: clip.references for clip in clips}
        scorer_options: dict[str, Any] = {
            "metrics": context.options.metrics,
            "skipped_count": context.corpus.count_skipped_clips(split),
            "sentence_model": context.options.sentence_model,
        }

        def has_scores() -> bool:
            return has_complete_scores(references_path, predictions_path, **scorer_options)

        def write_scores() -> list[Path]:
            write_captions(references_path, references)
            write_provenance(directory, build_provenance(context, split))
            if not has_scores():
                score_and_save(references_path, predictions_path, split=split, **scorer_options)
            return [references_path]

        return Artifact(
            stage=self.number,
            name=names.SCORES,
            directory=directory,
            dependencies={
                "predictions": hash_file(predictions_path),
                "references": hash_json(references),
                "audio files": hash_json([clip.path for clip in clips]),  # origin.json lists them
            },
            build=write_scores,
            validate=has_scores,
        )
