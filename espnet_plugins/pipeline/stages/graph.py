"""The ten stages of a run, each connected to the stages whose artifacts it reads."""

from espnet_plugins.pipeline.context import RunContext
from espnet_plugins.pipeline.stages.base import Stage
from espnet_plugins.pipeline.stages.build_tokens import TokenStage
from espnet_plugins.pipeline.stages.decode import DecodeStage
from espnet_plugins.pipeline.stages.export import ExportStage
from espnet_plugins.pipeline.stages.extract_features import FeatureStage
from espnet_plugins.pipeline.stages.prepare_data import DataStage
from espnet_plugins.pipeline.stages.score import ScoreStage
from espnet_plugins.pipeline.stages.train_captioner import CaptionerStage
from espnet_plugins.pipeline.stages.train_proxy import (
    CentroidStage,
    ProxySpaceStage,
    WordVectorStage,
)


class StageGraph:
    """All stages for one `context`, whether or not the run executes them."""

    def __init__(self, context: RunContext) -> None:
        self.features = FeatureStage(context)
        self.data = DataStage(context, self.features)
        self.tokens = TokenStage(context)
        self.proxy = ProxySpaceStage(context)
        self.word_vectors = WordVectorStage(context, self.proxy)
        self.centroids = CentroidStage(context, self.proxy)
        self.captioner = CaptionerStage(
            context, self.features, self.tokens, self.proxy, self.centroids
        )
        self.decode = DecodeStage(context, self.features, self.captioner)
        self.score = ScoreStage(context, self.decode)
        self.export = ExportStage(context, self.proxy, self.centroids, self.decode, self.score)

    def select_stages(self, numbers: range) -> list[Stage]:
        """Return the stages whose number is in `numbers`, in order."""
        stages = (
            self.data,
            self.features,
            self.tokens,
            self.word_vectors,
            self.proxy,
            self.centroids,
            self.captioner,
            self.decode,
            self.score,
            self.export,
        )
        return [stage for stage in stages if stage.number in numbers]
