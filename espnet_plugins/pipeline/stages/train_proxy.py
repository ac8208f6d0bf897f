"""Stages 4 to 6: the word vectors, proxy-space training and the centroids."""

from functools import cached_property

from espnet_plugins.corpora.data_directory import build_utterance_ids
from espnet_plugins.corpora.splits import TEST, TRAIN, VALID
from espnet_plugins.pipeline.artifacts.artifact import Artifact
from espnet_plugins.pipeline.context import RunContext
from espnet_plugins.pipeline.proxy_artifacts import ProxyArtifacts
from espnet_plugins.pipeline.stages.base import Stage


class _ProxyStage(Stage):
    """A stage that a baseline run skips."""

    def get_skip_reason(self) -> str | None:
        return self.context.baseline_reason


class ProxySpaceStage(_ProxyStage):
    """Trains the proxy space in `exp/proxy_<key>`, which experiments share."""

    number = 5
    title = "proxy space"

    def run(self) -> None:
        self.artifacts.proxy_space.build_if_stale()

    @cached_property
    def artifacts(self) -> ProxyArtifacts:
        """The artifacts of stages 4 to 6. Defined only if `context.uses_proxy_space`."""
        context = self.context
        assert context.config.proxy is not None
        return ProxyArtifacts(
            settings=context.config.proxy,
            training_captions=context.corpus.get_captions(TRAIN),
            validation_captions=context.corpus.get_captions(VALID),
            dump_directory=context.options.dumpdir,
            output_directory=context.options.expdir,
            is_shared=True,
            gpu_count=context.gpu_count,
        )


class WordVectorStage(_ProxyStage):
    """Writes `dump/word_vectors_<key>`, the input embeddings of the caption encoder."""

    number = 4
    title = "word embeddings"

    def __init__(self, context: RunContext, proxy: ProxySpaceStage) -> None:
        super().__init__(context)
        self._proxy = proxy

    def run(self) -> None:
        self._proxy.artifacts.word_vectors.build_if_stale()


class CentroidStage(_ProxyStage):
    """Writes each training clip's centroid, and the retrieval scores on the held-out splits."""

    number = 6
    title = "centroids"

    def __init__(self, context: RunContext, proxy: ProxySpaceStage) -> None:
        super().__init__(context)
        self._proxy = proxy

    def run(self) -> None:
        self.artifact.build_if_stale()

    @cached_property
    def artifact(self) -> Artifact:
        """The centroids and the retrieval scores."""
        corpus = self.context.corpus
        captions_by_clip = corpus.get_captions(TRAIN)
        utt2clip = {
            utterance_id: clip_id
            for clip_id, captions in captions_by_clip.items()
            for utterance_id in build_utterance_ids(clip_id, captions)
        }
        held_out_sets = {split: corpus.get_captions(split) for split in (VALID, TEST)}
        return self._proxy.artifacts.create_centroid_artifact(
            captions_by_clip, utt2clip, held_out_sets
        )
