"""Score predictions with pycocoevalcap, whose SPICE requires Java 8 to 14, and write JSON."""

import argparse
from pathlib import Path
from typing import Any

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.spice.spice import Spice
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from espnet_plugins.tables.captions import read_captions, read_predictions
from espnet_plugins.utils.filesystem import write_json


def compute_coco_scores(
    references_path: Path, predictions_path: Path, include_java_metrics: bool
) -> dict[str, float]:
    """Return BLEU, ROUGE-L and CIDEr-D, and optionally METEOR and SPICE, by CFSR's metric names."""
    captions = read_captions(references_path)
    predictions = read_predictions(predictions_path)
    tokenizer = PTBTokenizer()
    references = tokenizer.tokenize(
        {name: [{"caption": text} for text in texts] for name, texts in captions.items()}
    )
    candidates = tokenizer.tokenize({name: [{"caption": predictions[name]}] for name in captions})

    bleu_scores, _ = Bleu().compute_score(references, candidates, verbose=0)
    scores = {f"bleu_{order}": score for order, score in enumerate(bleu_scores, start=1)}
    scorer_classes: dict[str, Any] = {"rouge_l": Rouge, "cider_d": Cider}
    if include_java_metrics:
        scorer_classes |= {"meteor": Meteor, "spice": Spice}
    for name, scorer_class in scorer_classes.items():
        scores[name], _ = scorer_class().compute_score(references, candidates)
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("references", type=Path)
    parser.add_argument("predictions", type=Path)
    parser.add_argument("metrics", choices=("all", "fast"), help="fast omits METEOR and SPICE")
    parser.add_argument("output", type=Path, help="the JSON file to write")
    args = parser.parse_args()
    scores = compute_coco_scores(args.references, args.predictions, args.metrics == "all")
    write_json(args.output, scores)


if __name__ == "__main__":
    main()
