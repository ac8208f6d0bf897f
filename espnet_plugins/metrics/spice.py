"""SPICE (Anderson et al., 2016): the original jar, called through SpiceDriver.java."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from espnet_plugins.errors import CfsrError
from espnet_plugins.metrics.java.corenlp import find_corenlp_error, get_corenlp_jars
from espnet_plugins.metrics.java.jvm import (
    JAVA_INSTALL_COMMAND,
    MIN_JDK_VERSION,
    get_coco_file,
    has_jdk,
    start_java,
)
from espnet_plugins.metrics.metric import Captions, Metric
from espnet_plugins.metrics.reference_cache import get_reference_cache_path
from espnet_plugins.utils.filesystem import read_json, write_text

_DRIVER_PATH = Path(__file__).parent / "java" / "SpiceDriver.java"
_MAX_CACHED_CAPTIONS = 50_000
_JAVA_OPTIONS = (
    "-Xms800m",  # avoids several full garbage collections while the models load
    "-XX:MaxRAMPercentage=60",  # only very long captions make the heap grow this far
    "-XX:+ExitOnOutOfMemoryError",  # CoreNLP would fall back to a flat tree, and a wrong score
)


class Spice(Metric):
    """The F1 score between the scene graph tuples of a prediction and of its references."""

    label = "SPICE"
    is_english_only = True

    def obstacle(self) -> str | None:
        """Report a missing JDK or missing CoreNLP jars."""
        if not has_jdk():
            return (
                f"needs JDK {MIN_JDK_VERSION}+: run {JAVA_INSTALL_COMMAND}, "
                "then `cfsr install-spice`"
            )
        return find_corenlp_error()

    @contextmanager
    def start(self, captions: Captions) -> Iterator[Callable[[], list[float]]]:
        """Start the driver, and yield a function that waits for each clip's score."""
        # Parsing takes cubic time in a caption's length, and a set of tuples ignores repetition.
        predictions = captions.blank_degenerate(captions.predictions)
        clips = [
            [prediction, *references]
            for prediction, references in zip(predictions, captions.references, strict=True)
        ]
        corpus_references = self.training_references or captions.references
        cache_path = get_reference_cache_path(corpus_references, "spice_tuples.json")
        cached_tuples = {}
        with suppress(OSError, CfsrError):  # a missing or corrupt cache is rebuilt
            cached_tuples = read_json(cache_path)
        # The manifest of SPICE's jar adds its other dependencies to the class path.
        jars = [get_coco_file("spice/spice-1.0.jar"), *get_corenlp_jars()]
        arguments = [*_JAVA_OPTIONS, "-cp", os.pathsep.join(map(str, jars)), str(_DRIVER_PATH)]
        request = json.dumps({"clips": clips, "tuples": cached_tuples})
        with start_java("SPICE", arguments, request) as wait_for_output:

            def wait_for_scores() -> list[float]:
                response = json.loads(wait_for_output())
                # Predictions are cached too, because different runs generate many equal captions.
                if len(cached_tuples) < min(len(response["tuples"]), _MAX_CACHED_CAPTIONS):
                    with suppress(OSError):
                        write_text(cache_path, json.dumps(response["tuples"]))
                return response["scores"]

            yield wait_for_scores
