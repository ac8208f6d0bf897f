"""Stage 10: write the packed model and the HTML report."""

from dataclasses import replace
from pathlib import Path

import torch

from espnet_plugins.corpora.data_directory import PreparedClip
from espnet_plugins.corpora.splits import TEST
from espnet_plugins.inference.loading.archive import PACKED_MODEL_FILE, pack_model
from espnet_plugins.pipeline.artifacts import names
from espnet_plugins.pipeline.artifacts.artifact import Artifact
from espnet_plugins.pipeline.context import RunContext
from espnet_plugins.pipeline.experiments.provenance import build_provenance, build_run_model_card
from espnet_plugins.pipeline.proxy_artifacts import RETRIEVAL_FILE
from espnet_plugins.pipeline.stages.base import Stage
from espnet_plugins.pipeline.stages.decode import DecodeStage
from espnet_plugins.pipeline.stages.score import ScoreStage
from espnet_plugins.pipeline.stages.train_proxy import CentroidStage, ProxySpaceStage
from espnet_plugins.report.html.experiment import ProxyPlot, ReportClip, ReportContent, write_report
from espnet_plugins.report.html.writer import PAGE_VERSION
from espnet_plugins.report.media.previews import list_preview_files
from espnet_plugins.scoring.score_files import SCORE_FILES
from espnet_plugins.training.trainer import HISTORY_FILE
from espnet_plugins.utils.filesystem import read_json
from espnet_plugins.utils.hashing import hash_file, hash_json

REPORT_FILE = "report.html"
_MAX_PLOTTED_CLIPS = 40


class ExportStage(Stage):
    """Writes `model.zip` and `report.html` for this run's search settings."""

    number = 10
    title = "packed model and report"

    def __init__(
        self,
        context: RunContext,
        proxy: ProxySpaceStage,
        centroids: CentroidStage,
        decode: DecodeStage,
        score: ScoreStage,
    ) -> None:
        super().__init__(context)
        self._proxy = proxy
        self._centroids = centroids
        self._decode = decode
        self._score = score

    def run(self) -> None:
        # Create both first, so that missing scores are reported before model.zip is replaced.
        for artifact in [self._create_model_artifact(), self._create_report_artifact()]:
            artifact.build_if_stale()

    def _create_model_artifact(self) -> Artifact:
        return Artifact(
            stage=self.number,
            name=names.PACKED_MODEL,
            directory=self.context.experiment_directory,
            dependencies=self._decode.model_dependencies,
            build=self._write_packed_model,
        )

    def _create_report_artifact(self) -> Artifact:
        options = self.context.options
        score_hashes = []
        for split in options.test_sets:
            scores = self._score.create_artifact(split)
            scores.require_up_to_date()
            score_hashes += [hash_file(scores.directory / name) for name in SCORE_FILES]
        return Artifact(
            stage=self.number,
            name=names.REPORT,
            directory=self.context.experiment_directory,
            dependencies={
                **self._decode.model_dependencies,
                "scores": hash_json(score_hashes),
                "audio": self.context.corpus.get_audio_key(TEST),
                "page": [PAGE_VERSION, options.single_file_report],
            },
            build=self._write_report,
        )

    def _write_packed_model(self) -> list[Path]:
        path = self.context.experiment_directory / PACKED_MODEL_FILE
        model = self._decode.load_trained_model()
        pack_model(replace(model, card=build_run_model_card(self.context)), path)
        return [path]

    def _write_report(self) -> list[Path]:
        context = self.context
        directory = context.experiment_directory
        provenance = build_provenance(context, TEST)
        content = ReportContent(
            title=directory.name,
            notes=provenance.notes,
            metadata=provenance.metadata,
            chosen_epochs=provenance.chosen_epochs,
            decode_directories={
                split: self._decode.get_directory(split) for split in context.options.test_sets
            },
            clips=[self._create_report_clip(clip) for clip in context.corpus.clips[TEST]],
            history=read_json(directory / HISTORY_FILE),
            proxy=self._create_proxy_plot() if context.uses_proxy_space else None,
        )
        write_report(directory / REPORT_FILE, content, context.options.single_file_report)
        return [directory / REPORT_FILE, *list_preview_files(directory / "report_assets")]

    def _create_report_clip(self, clip: PreparedClip) -> ReportClip:
        has_audio = self.context.settings.frontend is not None
        return ReportClip(
            clip.name,
            clip.references,
            audio_path=Path(clip.path) if has_audio else None,
            features_path=None if has_audio else Path(clip.path),
            span=clip.span,
        )

    def _create_proxy_plot(self) -> ProxyPlot:
        """Embed the captions of a fixed, pseudo-random sample of evaluation clips."""
        centroids = self._centroids.artifact
        centroids.require_up_to_date()
        all_clips = self.context.corpus.clips[TEST]
        clips = sorted(all_clips, key=lambda clip: hash_json(clip.id))[:_MAX_PLOTTED_CLIPS]
        model = self._proxy.artifacts.load_trained_model()
        embeddings = model.embed_clips([clip.captions for clip in clips])
        return ProxyPlot(
            embeddings=torch.cat(embeddings).numpy(),
            clip_names=[clip.name for clip in clips for _ in clip.references],
            captions=[caption for clip in clips for caption in clip.references],
            retrieval=read_json(centroids.directory / RETRIEVAL_FILE)[TEST],
            total_clip_count=len(all_clips),
        )
