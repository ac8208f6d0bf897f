"""Measure the variance of the gradient across the captions of one clip, at a run's best epoch.

Runs whose names differ only in `_seed<N>` form a group, and each group is compared with the first.
Run this in the recipe directory, because an experiment's config contains relative paths.
"""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev

import torch

from benchmarks.quality.run_groups import group_by_settings
from espnet_plugins.nn.state_dicts import load_weights, read_checkpoint
from espnet_plugins.scoring.significance import compute_p_value
from espnet_plugins.text.tokenizer import Tokenizer
from espnet_plugins.training.dataset import ClipDataset
from espnet_plugins.training.tasks.captioning import CaptioningTask, collate_clips
from espnet_plugins.utils.yaml import read_yaml


def measure_gradient_variance(experiment_directory: Path, clip_count: int) -> dict[str, float]:
    """Measure the gradients of the run's training loss, without dropout, on evenly spaced clips.

    Returns:
        The mean within-clip variance, and that variance as a percentage of the mean squared norm of
        the gradient. For five orthogonal gradients, the percentage is 80.
    """
    config = read_yaml(experiment_directory / "config.yaml") | {"precision": "float32"}
    model = CaptioningTask.build_model(argparse.Namespace(**config))
    checkpoint_path = experiment_directory / config["inference_model"]
    load_weights(model.eval(), read_checkpoint(checkpoint_path), checkpoint_path)
    # The constraint's projection is excluded, because a baseline does not have one.
    parameters = [*model.encoder.parameters(), *model.decoder.parameters()]
    dataset = ClipDataset(config["train_data_path_and_name_and_type"])
    tokenizer = Tokenizer(config["token_list"], config["bpemodel"])

    def compute_gradient(clip_id: str, caption_index: int) -> torch.Tensor:
        _, batch = collate_clips(tokenizer, False, [dataset[clip_id, (caption_index,)]])
        loss, _, _ = model(**batch)
        return torch.cat([gradient.flatten() for gradient in torch.autograd.grad(loss, parameters)])

    caption_counts = list(dataset.count_captions().items())
    stride = max(1, len(caption_counts) // clip_count)
    variances = []
    squared_norms = []
    for clip_id, caption_count in caption_counts[::stride][:clip_count]:
        gradients = torch.stack(
            [compute_gradient(clip_id, index) for index in range(caption_count)]
        )
        deviations = gradients - gradients.mean(dim=0)
        variances.append(deviations.square().sum().item() / caption_count)
        squared_norms.append(gradients.square().sum().item() / caption_count)
    return {
        "variance": fmean(variances),
        "% of the squared norm": 100 * sum(variances) / sum(squared_norms),
    }


def format_comparison(values: Sequence[float], baseline_values: Sequence[float]) -> str:
    """Format the mean of `values` and, for several runs, their deviation and the p-value."""
    text = f"{fmean(values):.2f}"
    if len(values) > 1:
        text += f" ± {stdev(values):.2f}"
    p_value = compute_p_value(values, baseline_values)
    return text if p_value is None else f"{text} (p = {p_value:.2g})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiments", type=Path, nargs="+", help="experiment directories")
    parser.add_argument("--clips", type=int, default=64, help="the number of training clips")
    args = parser.parse_args()
    groups: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for name, directories in group_by_settings(args.experiments).items():
        for directory in directories:
            for statistic, value in measure_gradient_variance(directory, args.clips).items():
                groups[name][statistic].append(value)
    baseline = next(iter(groups.values()))
    for name, group in groups.items():
        for statistic, values in group.items():
            print(f"{name}, {statistic}: {format_comparison(values, baseline[statistic])}")


if __name__ == "__main__":
    main()
