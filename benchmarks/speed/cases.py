"""The benchmark cases. CFSR and its baseline get the same work, precision and threads."""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median

from benchmarks.speed.datasets import (
    MAX_CAPTION_WORDS,
    create_if_missing,
    write_clotho_like_corpus,
    write_large_vocabulary_corpus,
    write_scoring_tables,
)
from benchmarks.speed.runner import REPOSITORY_ROOT, CommandRunner
from benchmarks.speed.timing import Measurements
from espnet_plugins.metrics.java.corenlp import get_corenlp_jars
from espnet_plugins.metrics.java.jvm import get_coco_file
from espnet_plugins.utils.filesystem import read_json, remove_path

_CAPTIONING_CLIP_COUNT = 32
_RERANKING_CLIP_COUNT = 128
_SCORING_CLIP_COUNT = 200
_ROUND_COUNT = 2
_METRICS_WITHOUT_SPICE = "bleu,meteor,rouge_l,cider_d"
_LOG_TIMESTAMP_LENGTH = len("2020-01-01 00:00:00,000")


@dataclass(frozen=True)
class ResultRow:
    """The time that CFSR takes for some work, and the baseline's time if there is one."""

    description: str
    seconds: float
    baseline_seconds: float | None = None
    note: str = ""


class BenchmarkCases:
    """Each method `measure_<case>` runs one case and yields its result rows.

    Args:
        data_directory: The real test data.
        work_directory: Where the corpora and the recipe copy are kept between runs.
        peer_java_directory: The `bin` directory of the Java that pycocoevalcap uses.
    """

    def __init__(
        self, data_directory: Path, work_directory: Path, peer_java_directory: Path | None
    ) -> None:
        self.data_directory = data_directory
        self.work_directory = work_directory
        self.peer_java_directory = peer_java_directory
        self.runner = CommandRunner.create(work_directory / "recipe")

    def measure_cnn10(self) -> Iterator[ResultRow]:
        """Time one training epoch of the full-size CNN10 against plain PyTorch."""
        corpus = self._create_small_corpus()
        config = self.runner.read_recipe_config("paper/atcnn_gru")
        config |= {"encoder_conf": {}, "max_epoch": 1}
        seconds = _read_epoch_seconds(self.runner.train_captioner("cnn10", corpus, config))
        baseline_seconds = self.runner.run_worker(
            *("baselines", "train", corpus, "--hidden-size", 512, "--batch-size", 32),
            *("--precision", "float32", "--teacher-forcing", 0.85),
        )
        yield ResultRow("CNN10 and GRU, an epoch of 20 pairs", seconds, baseline_seconds)

    def measure_decoder(self) -> Iterator[ResultRow]:
        """Time one training epoch on precomputed features, then MBR reranking with that model."""
        corpus = self._create_keyword_corpus()
        config = self.runner.read_recipe_config("tuned")
        config["max_epoch"] = 1
        experiment_directory = self.runner.train_captioner("decoder", corpus, config)
        baseline_seconds = self.runner.run_worker(
            *("baselines", "train", corpus, "--precision", "auto", "--teacher-forcing", 1),
            *("--hidden-size", config["decoder_conf"]["hidden_size"]),
            *("--batch-size", config["batch_size"]),
        )
        yield ResultRow(
            "GRU on frozen features, an epoch of 19,195 pairs",
            _read_epoch_seconds(experiment_directory),
            baseline_seconds,
        )

        paths = sorted(corpus.glob("validation/*"))[:_RERANKING_CLIP_COUNT]
        (timings,) = _measure_interleaved(
            partial(self.runner.run_worker, "captioning_worker", experiment_directory, "{}", *paths)
        )
        yield ResultRow(f"MBR reranking, {len(paths)} clips", timings["search"])

    def measure_captioning(self) -> Iterator[ResultRow]:
        """Time captioning against stock ESPnet, and the `cfsr caption` command on one clip."""
        model = self._train_transformer()
        paths = sorted(self.data_directory.glob("clotho_mini/*/*"))[:_CAPTIONING_CLIP_COUNT]
        search_options = json.dumps({"min_length": MAX_CAPTION_WORDS})
        timings, baseline = _measure_interleaved(
            partial(self.runner.run_worker, "captioning_worker", model, search_options, *paths),
            partial(self.runner.run_worker, "baselines", "caption", *paths),
        )
        yield ResultRow(f"Captioning {len(paths)} files", timings["total"], baseline["total"])
        yield ResultRow("Beam search only", timings["search"], baseline["search"])

        def measure_python(*arguments: object) -> float:
            return median(self.runner.run_python(*arguments).seconds for _ in range(3))

        command = ("-m", "espnet_plugins", "caption")
        yield ResultRow(
            "`cfsr caption`, one clip, including start-up",
            measure_python(*command, model, paths[0]),
            note=f"Importing torch takes {measure_python('-c', 'import torch'):.2f} s",
        )
        yield ResultRow("`cfsr caption base`, one clip", measure_python(*command, "base", paths[0]))

    def measure_scoring(self) -> Iterator[ResultRow]:
        """Time `cfsr score` against pycocoevalcap, both with empty caches."""
        directory = self.work_directory / "scoring"
        remove_path(directory)
        references_path, predictions_path = write_scoring_tables(
            self.data_directory, directory, _SCORING_CLIP_COUNT
        )
        # pycocoevalcap runs from a copy, because it keeps CoreNLP and its cache in its package.
        shutil.copytree(get_coco_file("spice").parent, directory / "pycocoevalcap")
        for jar_path in get_corenlp_jars():
            (directory / "pycocoevalcap/spice/lib" / jar_path.name).symlink_to(jar_path)
        baseline_scores_path = directory / "baseline_scores.json"

        for metrics, baseline_metrics, metric_names in (
            ("bleu,rouge_l,cider_d", "fast", "BLEU, ROUGE-L and CIDEr-D"),
            ("all", "all", "all nine metrics"),
        ):
            result = self.runner.run_cfsr(
                *("score", "--references", references_path, "--predictions", predictions_path),
                *("--metrics", metrics, "--json"),
                CFSR_CACHE=directory / "cache",
                CFSR_CORENLP=get_corenlp_jars()[0].parent,
            )
            baseline = self.runner.run_python(
                *("-m", "benchmarks.speed.coco_worker", references_path, predictions_path),
                *(baseline_metrics, baseline_scores_path),
                PYTHONPATH=f"{directory}{os.pathsep}{REPOSITORY_ROOT}",
                PATH=f"{self.peer_java_directory}{os.pathsep}{os.environ['PATH']}",
            )
            scores = json.loads(result.stdout)
            max_difference = max(
                abs(scores[name] - expected)
                for name, expected in read_json(baseline_scores_path).items()
            )
            yield ResultRow(
                f"Scoring {_SCORING_CLIP_COUNT} new clips, {metric_names}",
                result.seconds,
                baseline.seconds,
                note=f"Scores differ by {max_difference:.0e}",
            )

    def measure_repeat(self) -> Iterator[ResultRow]:
        """Time a repeated `run.sh` command, for which every artifact is up to date."""
        arguments = (
            *("--corpus", self._create_small_corpus(), "--tag", "repeat"),
            *("--config", "conf/demo.yaml", "--proxy_config", "conf/proxy_demo.yaml"),
            *("--train_args", "--max_epoch 1", "--metrics", "bleu,cider_d"),
        )
        self.runner.run_recipe(*arguments)
        yield ResultRow(
            "`run.sh`, up to date, 12 clips", self.runner.run_recipe(*arguments).seconds
        )

    def measure_recipe(self) -> Iterator[ResultRow]:
        """Time all ten stages on a corpus of Clotho's size, starting with empty caches."""
        write_corpus = partial(write_clotho_like_corpus, self.data_directory)
        corpus = create_if_missing(self.work_directory / "clotho_like", write_corpus)
        recipe_directory = self.runner.recipe_directory
        for name in ("data", "dump", "exp", "cache"):
            remove_path(recipe_directory / name)
        run_recipe = partial(
            self.runner.run_recipe,
            *("--corpus", corpus, "--config", "conf/efficientat.yaml", "--tag", "all"),
            CFSR_CACHE=recipe_directory / "cache",
            CFSR_CORENLP=get_corenlp_jars()[0].parent,
        )

        result = run_recipe("--metrics", _METRICS_WITHOUT_SPICE)
        stage_seconds = _read_stage_seconds(recipe_directory / "exp/all")
        stage_times = ", ".join(f"{seconds:.0f}" for seconds in stage_seconds)
        yield ResultRow(
            "`conf/efficientat.yaml`, 5,929 clips, without SPICE",
            result.seconds,
            note=f"Stages 1 to 10: {stage_times} s. Peak: {result.peak_mb / 1024:.2f} GiB",
        )

        result = run_recipe("--metrics", _METRICS_WITHOUT_SPICE)
        yield ResultRow("The same command, up to date", result.seconds)

        result = run_recipe(
            "--stage", 9, "--stop_stage", 9, "--test_sets", "evaluation", "--metrics", "spice"
        )
        yield ResultRow(
            "SPICE on the evaluation split",
            result.seconds,
            note=f"Peak: {result.peak_mb / 1024:.2f} GiB",
        )

    def _train_transformer(self) -> Path:
        """Train the full-size CNN10 and Transformer for one step. Return the experiment."""
        config = self.runner.read_recipe_config("paper/atcnn_gru") | {
            "encoder_conf": {},
            "decoder": "cached_transformer",
            "max_epoch": 1,
            "num_iters_per_epoch": 1,
        }
        corpus = self.work_directory / "large_vocabulary"
        create_if_missing(corpus, write_large_vocabulary_corpus)
        return self.runner.train_captioner("transformer", corpus, config)

    def _create_small_corpus(self) -> Path:
        write_corpus = partial(write_clotho_like_corpus, self.data_directory, max_clips_per_split=4)
        return create_if_missing(self.work_directory / "four_clips", write_corpus)

    def _create_keyword_corpus(self) -> Path:
        corpus = self.work_directory / "keywords"
        if not corpus.exists():
            clotho_directory = self.data_directory / "clotho_v2"
            self.runner.run_python(
                "-m", "benchmarks.quality.keyword_corpus", clotho_directory, corpus
            )
        return corpus


def _measure_interleaved(*workers: Callable[[], Measurements]) -> list[Measurements]:
    """Return each worker's minimum times over several rounds.

    The workers alternate, because the speed of a shared machine drifts from minute to minute.
    """
    rounds = [[worker() for worker in workers] for _ in range(_ROUND_COUNT)]
    return [
        {key: min(run[key] for run in worker_runs) for key in worker_runs[0]}
        for worker_runs in zip(*rounds, strict=True)
    ]


def _read_epoch_seconds(experiment_directory: Path) -> float:
    """Read the training time of a one-epoch experiment, including data loading."""
    (epoch,) = read_json(experiment_directory / "history.json")
    return epoch["train_time"]


def _read_stage_seconds(experiment_directory: Path) -> list[float]:
    """Compute the duration of each stage from the first timestamp of each stage's log."""
    boundaries = []
    for stage in range(1, 11):
        log_path = experiment_directory / ("train.log" if stage == 7 else f"log/stage{stage}.log")
        timestamp = log_path.read_text()[:_LOG_TIMESTAMP_LENGTH]
        boundaries.append(datetime.fromisoformat(timestamp).timestamp())
    boundaries.append((experiment_directory / "report.html").stat().st_mtime)
    return [end - start for start, end in pairwise(boundaries)]
