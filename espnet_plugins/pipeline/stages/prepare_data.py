"""Stage 1: download and validate the corpus and the encoder's weights."""

import logging
from pathlib import Path

from espnet_plugins.corpora.demo import DEMO_CORPUS_VERSION, write_demo_corpus
from espnet_plugins.models.registry import ENCODERS
from espnet_plugins.pipeline.artifacts import names
from espnet_plugins.pipeline.artifacts.artifact import Artifact
from espnet_plugins.pipeline.context import RunContext
from espnet_plugins.pipeline.options import DEMO_CORPUS_NAME
from espnet_plugins.pipeline.stages.base import Stage
from espnet_plugins.pipeline.stages.extract_features import FeatureStage

logger = logging.getLogger(__name__)


class DataStage(Stage):
    """Downloads or synthesizes the corpus, and writes its Kaldi-style data directories."""

    number = 1
    title = "data"

    def __init__(self, context: RunContext, features: FeatureStage) -> None:
        super().__init__(context)
        self._features = features

    def run(self) -> None:
        context = self.context
        # The weights come first, so that an error in them does not wait for the corpus download.
        if context.encoder_weights is not None:
            context.encoder_weights.download_if_missing()
            self.validate_encoder_weights()
        for resource in context.corpus.resources:
            resource.download_if_missing()
        if DEMO_CORPUS_NAME in context.options.corpora:
            _create_demo_artifact(context.corpus.demo_directory).build_if_stale()
        context.corpus.data_artifact.build_if_stale()
        if context.config.proxy is not None and not context.uses_proxy_space:
            logger.warning(
                "The captioner will train without the proxy constraint, as the baseline does, "
                "since %s",
                context.baseline_reason,
            )

    def validate_encoder_weights(self) -> None:
        """Load the pretrained weights into an encoder, and raise `CfsrError` if they differ."""
        if (frontend := self._features.frontend) is not None:
            encoder_config = self.context.encoder_config
            ENCODERS.build_component(encoder_config, input_size=frontend.output_size())


def _create_demo_artifact(corpus_directory: Path) -> Artifact:
    def write_corpus() -> list[Path]:
        write_demo_corpus(corpus_directory)
        return [path for path in corpus_directory.rglob("*") if path.is_file()]

    return Artifact(
        stage=DataStage.number,
        name=names.DEMO_CORPUS,
        directory=corpus_directory.parent,
        dependencies={"version": DEMO_CORPUS_VERSION},
        build=write_corpus,
    )
