"""Fine-tune `base` on five corrections for each of four sounds; measure learning and forgetting.

Run it in a recipe directory. The corrections come from ESC-50's first fold, and the test clips from
its second.
"""

import argparse
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.quality.esc10 import read_class_patterns
from benchmarks.quality.esc50 import (
    Esc50Clip,
    count_named_classes,
    format_mean,
    format_proportion,
    list_fold_clips,
)
from espnet_plugins.inference.audio2text import Audio2Text
from espnet_plugins.pipeline.runner import run_recipe
from espnet_plugins.tables.captions import write_captions

_CORRECTIONS_PER_SOUND = 5
# `base` misses these sounds, for which AudioSet has no class.
_CORRECTION_BY_LABEL = {
    "can_opening": "someone cracks open a can of soda",
    "drinking_sipping": "a person sips and swallows a drink",
    "mouse_click": "a computer mouse is clicked",
    "washing_machine": "a washing machine tumbles the laundry",
}


def write_corrections(clips: Sequence[Esc50Clip], corpus: Path) -> None:
    """Write a corpus of the first clips of each corrected sound."""
    corpus.mkdir(parents=True, exist_ok=True)
    captions = {}
    for label, caption in _CORRECTION_BY_LABEL.items():
        for clip in [clip for clip in clips if clip.label == label][:_CORRECTIONS_PER_SOUND]:
            shutil.copyfile(clip.path, corpus / clip.path.name)
            captions[clip.path.name] = [caption]
    write_captions(corpus / "captions.csv", captions)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory with esc50/")
    args = parser.parse_args()
    esc50 = args.data / "esc50"
    corpus = Path("corrections")
    write_corrections(list_fold_clips(esc50, 1), corpus)
    options = {"corpus": str(corpus), "init_model": "base", "tag": "corrections"}
    print(run_recipe({**options, "metrics": ("cider_d", "rouge_l")}))

    clips = list_fold_clips(esc50, 2)
    models = [Audio2Text.from_pretrained(name) for name in ("base", "exp/corrections")]
    features = [models[0].extract_features(clip.path) for clip in clips]
    before, after = (
        [nbest[0].caption for nbest in model.caption_features(features)] for model in models
    )
    corrections = np.array([_CORRECTION_BY_LABEL.get(clip.label, "") for clip in clips])
    is_corrected = corrections != ""
    print("new wording", format_proportion((np.array(after) == corrections)[is_corrected]))
    patterns = read_class_patterns(esc50)
    named_before, _ = count_named_classes(patterns, clips, before)
    named_after, _ = count_named_classes(patterns, clips, after)
    print("corrected classes named before", format_proportion(named_before[is_corrected]))
    print("other classes named before", format_proportion(named_before[~is_corrected]))
    print("other classes named after", format_proportion(named_after[~is_corrected]))
    print("change", format_mean((named_after.astype(int) - named_before)[~is_corrected]))


if __name__ == "__main__":
    main()
