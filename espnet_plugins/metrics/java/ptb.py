"""The Penn Treebank (PTB) tokenizer, with pycocoevalcap's jar and options."""

from collections.abc import Sequence
from pathlib import Path

from pycocoevalcap.tokenizer.ptbtokenizer import PUNCTUATIONS, STANFORD_CORENLP_3_4_1_JAR

from espnet_plugins.metrics.java.jvm import (
    FAST_STARTUP_OPTION,
    get_coco_file,
    join_lines,
    split_output_lines,
    start_java,
)

_TOOL_NAME = "The PTB tokenizer"
_PUNCTUATION_TOKENS = frozenset([*PUNCTUATIONS, *"¿¡„"])  # pycocoevalcap lists only English ones


def tokenize_with_ptb(captions: Sequence[str]) -> list[str]:
    """Return each caption as lowercase, space-separated tokens without punctuation.

    Raises:
        CfsrError: If the Java process fails.
    """
    jar_path = get_coco_file(f"tokenizer/{STANFORD_CORENLP_3_4_1_JAR}")
    arguments: list[str | Path] = [FAST_STARTUP_OPTION, "-cp", jar_path]
    arguments += ["edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]
    # `splitlines` removes every character that the tokenizer treats as a line break.
    input_text = join_lines([" ".join(caption.splitlines()) for caption in captions])
    with start_java(_TOOL_NAME, arguments, input_text) as wait_for_output:
        lines = split_output_lines(_TOOL_NAME, wait_for_output(), len(captions))
    return [
        " ".join(token for token in line.rstrip().split(" ") if token not in _PUNCTUATION_TOKENS)
        for line in lines
    ]
