"""The PTB tokenizer, METEOR and SPICE, against published scores and the original tools."""

import csv
import gc
import os
import signal
import subprocess
import sys
import time
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer
from support.paths import load_json
from support.synthetic_scores import score_captions, write_caption_tables

from espnet_plugins.errors import CfsrError
from espnet_plugins.losses.base import TrainingCorpus
from espnet_plugins.losses.self_critical import CaptionReward
from espnet_plugins.metrics.java.corenlp import get_corenlp_jars
from espnet_plugins.metrics.java.jvm import JavaSession, has_java, start_java
from espnet_plugins.metrics.java.ptb import tokenize_with_ptb
from espnet_plugins.metrics.registry import BLEU_METRICS, DEFAULT_METRICS
from espnet_plugins.metrics.spice import Spice
from espnet_plugins.scoring.score_files import load_scores
from espnet_plugins.scoring.tokenization import tokenize_captions
from espnet_plugins.tables.captions import read_captions, read_predictions

pytestmark = pytest.mark.skipif(not has_java(), reason="Java is not installed")
needs_spice = pytest.mark.skipif(Spice().obstacle() is not None, reason="SPICE is not installed")

METRICS_WITHOUT_SPICE = [name for name in DEFAULT_METRICS if name not in ("spice", "spider")]
# CoNeTTE preprocessed the punctuation in this clip's references differently. With the official
# references, SPICE's own main program gives 0.125, as we do.
KNOWN_MISMATCHES = ["Radio Garble.wav"]

REFERENCES = {
    "perfect": ["A dog barks loudly.", "Rain falls on a roof."],
    "synonyms": ["An automobile passes a large number of people in the U.S."],
    "punctuation": ['It\'s a high-pitched (very loud) "whistle", 3.5 times; naïve café...'],
    "empty": ["Birds are singing."],
    "last": ["Someone is walking on gravel.", "Footsteps crunch."],
}
PREDICTIONS = {
    "perfect": "a dog barks loudly",
    "synonyms": "A car is passing many people in the United States",
    "punctuation": "it is a high pitched whistle & a café's 雨 sound!",
    "empty": "",
    "last": "a person walks on the gravel",
}
EDGE_CASES = {  # clip name: (reference, prediction)
    "exact": ("rain falls", "rain falls"),
    "punctuated": ("a dog barks", "A dog barks."),
    "empty": ("rain falls", ""),
    "no reference tokens": ("...", "雨 |||"),
    "30 repeats": ("a dog barks and barks", "a dog barks" + " and barks" * 30),
    "20000 repeats": ("a dog barks and barks", "a dog barks" + " and barks" * 20_000),
}


class PublishedRun(NamedTuple):
    references: dict
    predictions: dict
    clip_scores: dict  # by clip name, then by metric
    corpus_scores: dict


@pytest.fixture(scope="module", autouse=True)
def shared_cache(tmp_path_factory):
    """Use a temporary cache for this module, but the installed CoreNLP jars."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CFSR_CORENLP", str(get_corenlp_jars()[0].parent))
        patch.setenv("CFSR_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def conette(real_data):
    """CoNeTTE's published predictions and scores on Clotho's evaluation split."""
    with (real_data / "conette/per_clip_scores.csv").open(encoding="utf-8") as file:
        clip_scores = {row["file_name"]: row for row in csv.DictReader(file)}
    return PublishedRun(
        read_captions(real_data / "clotho_v2/clotho_captions_evaluation.csv"),
        read_predictions(real_data / "conette/predictions.csv"),
        clip_scores,
        load_json(real_data / "conette/scores.json"),
    )


@pytest.fixture(scope="module")
def default_scores(tmp_path_factory):
    """The default metrics of `PREDICTIONS`, under a Turkish locale and without CoreNLP."""
    directory = tmp_path_factory.mktemp("default_scores")
    turkish_locale = "-Duser.language=tr -Duser.country=TR -Dfile.encoding=ISO-8859-9"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAVA_TOOL_OPTIONS", turkish_locale)
        patch.setenv("CFSR_CORENLP", str(directory))
        score_captions(directory, REFERENCES, PREDICTIONS, metrics=None)
    return load_scores(directory)


@pytest.fixture(scope="module")
def edge_case_scores(tmp_path_factory):
    """All nine metrics of `EDGE_CASES`, with an unwritable cache and conflicting JVM options."""
    directory = tmp_path_factory.mktemp("edge_cases")
    (directory / "not_a_directory").touch()
    references = {name: [reference] for name, (reference, _) in EDGE_CASES.items()}
    predictions = {name: prediction for name, (_, prediction) in EDGE_CASES.items()}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CFSR_CACHE", str(directory / "not_a_directory"))
        patch.setenv("JAVA_TOOL_OPTIONS", "-XX:+UseG1GC -Xlog:gc*:stdout")
        patch.setenv("_JAVA_OPTIONS", "-Xmx64m")
        patch.setenv("JDK_JAVA_OPTIONS", "-verbose:class")
        score_captions(directory, references, predictions, DEFAULT_METRICS)
    return load_scores(directory)


def get_scores_of_clip(scores, clip_name):
    """Return each metric's score for one clip."""
    index = scores.clip_names.index(clip_name)
    return {metric: values[index] for metric, values in scores.get_clip_scores().items()}


def find_mismatched_clips(directory, published_run, metric, tolerance):
    """Return the clips whose score in per_clip_scores.csv differs from the published one."""
    with (directory / "per_clip_scores.csv").open(encoding="utf-8") as file:
        scores = {row["file_name"]: float(row[metric]) for row in csv.DictReader(file)}
    return [
        name
        for name, score in scores.items()
        if abs(score - float(published_run.clip_scores[name][metric])) > tolerance
    ]


def test_meteor_reward_matches_the_scorer_with_one_jvm_that_ends_with_it(default_scores):
    names = ["synonyms", "last"]
    texts = [*PREDICTIONS.values(), *chain(*REFERENCES.values())]
    tokenized = dict(zip(texts, tokenize_captions(texts, use_ptb=True), strict=True))
    references = {name: [tokenized[text] for text in clip] for name, clip in REFERENCES.items()}
    predictions = [tokenized[PREDICTIONS[name]] for name in names]
    reward = CaptionReward("meteor")
    # Each token id stands for a complete prediction.
    reward.set_corpus(
        TrainingCorpus(references, lambda ids: predictions[ids[0]], lambda _: False, 1)
    )
    earlier_processes = set(psutil.Process().children())
    for index, name in enumerate(names):
        expected = get_scores_of_clip(default_scores, name)["meteor"]
        assert reward.compute_rewards([name], [[[index]]]).item() == pytest.approx(expected)
    (process,) = set(psutil.Process().children()) - earlier_processes
    del reward
    gc.collect()
    assert not process.is_running()


def test_java_session_that_ends_early_raises_with_the_log():
    with pytest.raises(CfsrError, match=r"(?s)Tool ended early.*missing\.jar"):
        JavaSession("Tool", ["-jar", "missing.jar"]).exchange_line("request")


def tokenize_with_pycocoevalcap(captions_by_clip):
    return PTBTokenizer().tokenize(
        {name: [{"caption": text} for text in texts] for name, texts in captions_by_clip.items()}
    )


@pytest.mark.parametrize(
    "metrics",
    [[*BLEU_METRICS, "rouge_l", "cider_d"], pytest.param(["meteor"], marks=pytest.mark.slow)],
    ids=["python_metrics", "meteor"],
)
def test_metrics_on_full_split_match_published_scores(tmp_path, conette, metrics):
    corpus_scores = score_captions(tmp_path, conette.references, conette.predictions, metrics)
    expected = {metric: conette.corpus_scores[metric] for metric in metrics}
    assert corpus_scores == pytest.approx(expected, abs=1e-4)
    for metric in corpus_scores:
        assert set(find_mismatched_clips(tmp_path, conette, metric, 1e-3)) <= set(KNOWN_MISMATCHES)


@needs_spice
def test_spice_on_a_sample_matches_published_scores_with_cold_and_warm_cache(tmp_path, conette):
    names = [name for name in conette.references if name not in KNOWN_MISMATCHES][:24]
    references = {name: conette.references[name] for name in names}
    predictions = {name: conette.predictions[name] for name in names}
    for cache_state in ("cold", "warm"):
        scores = score_captions(tmp_path, references, predictions, ["cider_d", "spice", "spider"])
        assert find_mismatched_clips(tmp_path, conette, "spice", 1e-6) == [], cache_state
        assert scores["spider"] == pytest.approx((scores["cider_d"] + scores["spice"]) / 2)


@pytest.mark.slow
@needs_spice
def test_all_default_metrics_match_published_scores(tmp_path, conette):
    scores = score_captions(tmp_path, conette.references, conette.predictions, DEFAULT_METRICS)
    assert scores == pytest.approx(conette.corpus_scores, abs=5e-4)
    assert find_mismatched_clips(tmp_path, conette, "spice", 1e-6) == KNOWN_MISMATCHES


def test_tokenize_with_ptb_matches_pycocoevalcap():
    texts = [*(text for clip in REFERENCES.values() for text in clip), *PREDICTIONS.values()]
    assert tokenize_with_ptb(texts) == tokenize_with_pycocoevalcap({"all": texts})["all"]


def test_meteor_under_decimal_comma_locale_matches_pycocoevalcap(default_scores):
    predictions = {name: [text] for name, text in PREDICTIONS.items()}
    expected_corpus_score, expected_clip_scores = Meteor().compute_score(
        tokenize_with_pycocoevalcap(REFERENCES), tokenize_with_pycocoevalcap(predictions)
    )
    result = default_scores.results["meteor"]
    assert result.corpus == pytest.approx(expected_corpus_score)
    assert result.per_clip == pytest.approx(expected_clip_scores)


def test_line_breaks_and_separators_do_not_affect_other_clips(default_scores, tmp_path):
    text = "a\ndog\r\n||| barks\u2028at\x0bhttp://x.org/a|||b\x85then\x0c|||"
    score_captions(tmp_path, REFERENCES, PREDICTIONS | {"perfect": text}, ["meteor", "bleu_1"])
    original_scores = default_scores.get_clip_scores()
    for metric, scores in load_scores(tmp_path).get_clip_scores().items():
        assert 0 < scores[0] < original_scores[metric][0]
        assert scores[1:] == original_scores[metric][1:]


def test_missing_corenlp_skips_default_spice_and_rejects_requested_spider(
    default_scores, tmp_path, monkeypatch
):
    assert default_scores.metrics == METRICS_WITHOUT_SPICE
    monkeypatch.setenv("CFSR_CORENLP", str(tmp_path))
    with pytest.raises(CfsrError, match="cfsr install-spice"):
        score_captions(tmp_path, REFERENCES, PREDICTIONS, ["spider"])


@needs_spice
@pytest.mark.slow
def test_edge_cases_score_one_if_equal_and_near_zero_if_empty_or_repetitive(edge_case_scores):
    for clip_name in ("exact", "punctuated"):
        scores = get_scores_of_clip(edge_case_scores, clip_name)
        assert [scores["rouge_l"], scores["meteor"], scores["spice"]] == [1, 1, 1], clip_name
    for clip_name in ("empty", "no reference tokens"):
        assert get_scores_of_clip(edge_case_scores, clip_name)["spice"] == 0, clip_name
    for repeat_count in (30, 20_000):
        scores = get_scores_of_clip(edge_case_scores, f"{repeat_count} repeats")
        assert max(scores.values()) < 12 / repeat_count
        assert scores["spice"] == 0
    assert edge_case_scores.get_notes() == [
        "2 prediction(s) are repetitive or exceed the caption length limit"
    ]


def test_start_java_failure_includes_java_error_output():
    with (
        start_java("The tool", ["NoSuchClass"], "") as wait_for_output,
        pytest.raises(CfsrError, match=r"(?s)The tool failed.*NoSuchClass"),
    ):
        wait_for_output()


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_java_process_exits_when_scorer_is_killed(tmp_path, signal_number):
    # This stub outlasts the test unless the scorer's exit terminates it.
    stub_java = tmp_path / "java"
    stub_java.write_text('#!/bin/sh\n[ "$1" = -version ] || exec sleep 600\n')
    stub_java.chmod(0o755)
    references_path, predictions_path = write_caption_tables(tmp_path, REFERENCES, PREDICTIONS)
    command = [Path(sys.executable).with_name("cfsr"), "score", "--metrics", "bleu"]
    scorer = psutil.Popen(
        [*command, "--references", references_path, "--predictions", predictions_path],
        env=os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"},
        stderr=subprocess.DEVNULL,
        # If pytest is a background job, it ignores SIGINT and its children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while len(children := scorer.children(recursive=True)) < 2:  # the watchdog and the stub
        assert scorer.poll() is None
        time.sleep(0.02)
    scorer.send_signal(signal_number)
    scorer.wait()
    _, remaining_children = psutil.wait_procs(children, timeout=10)
    assert [child for child in remaining_children if child.status() != psutil.STATUS_ZOMBIE] == []
