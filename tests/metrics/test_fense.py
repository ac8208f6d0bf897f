"""FENSE and its components, with tiny random BERTs in place of the two pretrained models."""

import csv
import hashlib
import shutil
import threading
from collections.abc import Callable
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from support.stubs import write_tiny_bert
from support.synthetic_scores import (
    generate_predictions,
    generate_references,
    score_captions,
    write_caption_tables,
)
from transformers import AutoModel, AutoTokenizer

from espnet_plugins.errors import CfsrError
from espnet_plugins.metrics import fer, fluency_detector, sbert_sim
from espnet_plugins.metrics.metric import Captions
from espnet_plugins.nn.huggingface import sentence_encoder
from espnet_plugins.scoring.metric_set import MetricSet
from espnet_plugins.scoring.score_files import load_scores
from espnet_plugins.scoring.scorer import compute_scores, has_complete_scores, score_and_save
from espnet_plugins.scoring.scores import MetricResult

REFERENCES = generate_references(8)
PREDICTIONS = generate_predictions(REFERENCES, seed=1)


class StubDetector(NamedTuple):
    path: Path
    predict_probability: Callable[[str], float]  # an independent implementation


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch, tmp_path):
    """Hide Java, and use an empty cache."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CFSR_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def bert_directory(tmp_path_factory):
    return str(write_tiny_bert(tmp_path_factory.mktemp("bert")))


@pytest.fixture(scope="module")
def shared_detector(bert_directory, tmp_path_factory):
    """A checkpoint in the published format that flags half of `PREDICTIONS`."""
    torch.manual_seed(1)
    encoder = AutoModel.from_pretrained(bert_directory).eval()
    head = torch.nn.Linear(16, 6)
    for weight in encoder.parameters():  # must differ from the weights in `bert_directory`
        weight.data.normal_(0, 0.5)
    tokenizer = AutoTokenizer.from_pretrained(bert_directory)

    @torch.no_grad()
    def compute_logit(caption):
        inputs = tokenizer(
            caption, truncation=True, padding="max_length", max_length=64, return_tensors="pt"
        )
        return head(encoder(**inputs).last_hidden_state[0, 0])[5]

    median_logit = torch.stack(list(map(compute_logit, PREDICTIONS.values()))).quantile(0.5)
    head.bias.data[5] += torch.tensor(0.9).logit() - median_logit
    weights = torch.nn.ModuleDict({"encoder": encoder, "clf": head}).state_dict()
    weights["encoder.embeddings.position_ids"] = torch.arange(512)[None]
    path = tmp_path_factory.mktemp("detector") / "detector.ckpt"
    torch.save({"model_type": bert_directory, "num_classes": 6, "state_dict": weights}, path)
    return StubDetector(path, lambda caption: compute_logit(caption).sigmoid().item())


@pytest.fixture
def detector(shared_detector, tmp_path, monkeypatch):
    """A writable copy of `shared_detector`, selected through the environment variable."""
    path = shutil.copyfile(shared_detector.path, tmp_path / "detector.ckpt")
    monkeypatch.setenv(fer.DETECTOR_VARIABLE, str(path))
    return shared_detector._replace(path=path)


@pytest.fixture
def server_url(tmp_path):
    """The URL of a local HTTP server for the files in `tmp_path`."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_fluency_penalty_reproduces_published_conette_scores(real_data, monkeypatch):
    with (real_data / "conette/fense_parts.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    published = {column: [float(row[column]) for row in rows] for column in list(rows[0])[1:]}
    monkeypatch.setenv(fer.DETECTOR_VARIABLE, __file__)
    monkeypatch.setattr(
        fluency_detector, "predict_error_probabilities", lambda *_: published["error_prob"]
    )
    metrics = MetricSet(["dcase"]).metrics
    empty_texts = [""] * len(rows)
    captions = Captions(empty_texts, [], empty_texts, [], [False] * len(rows))
    error_flags = metrics["fer"].statistics(captions)
    assert error_flags == published["fer"]
    for name, expected_score in {"fense": 0.517250, "spider_fl": 0.308666}.items():
        metric = metrics[name]
        clip_scores = metric.statistics(captions, published[metric.parts[0]], error_flags)
        assert clip_scores == pytest.approx(published[name])
        result = MetricResult.from_statistics(metric, clip_scores, {})
        assert result.corpus == pytest.approx(expected_score, abs=5e-7)


def test_sbert_sim_embeds_each_sentence_once_and_caches_references(
    bert_directory, tmp_path, monkeypatch
):
    embedded_batches = []
    embed_sentences = sentence_encoder.embed_sentences

    def record_and_embed(model_name, sentences):
        embedded_batches.append(sentences)
        return embed_sentences(model_name, sentences)

    monkeypatch.setattr(sentence_encoder, "embed_sentences", record_and_embed)
    references = {"a": ["rain", "wind"], "b": ["Rain.", "a dog"], "c": ["a dog"]}

    def compute_similarities(*texts):
        predictions = dict(zip(references, texts, strict=True))
        tables = write_caption_tables(tmp_path, references, predictions)
        scores = compute_scores(*tables, ["sbert_sim"], sentence_model=bert_directory)
        return scores.get_clip_scores()["sbert_sim"]

    cold_cache_scores = compute_similarities("bell", "bell", "a dog")
    assert compute_similarities("car", "", "a dog")[1:] == [0, pytest.approx(1)]
    next(tmp_path.rglob("sentences_*.npy")).write_bytes(b"corrupt")
    assert compute_similarities("bell", "bell", "a dog") == cold_cache_scores
    all_sentences = ["a dog", "bell", "rain", "wind"]
    assert embedded_batches == [all_sentences, ["car"], all_sentences]


def test_predict_error_probabilities_matches_reference_implementation(detector):
    captions = ["It's RAIN!", "a dog " * 50, "", "its rain"]
    normalized_captions = ["its rain", "a dog " * 50, "", "its rain"]
    expected = list(map(detector.predict_probability, normalized_captions))
    probabilities = fluency_detector.predict_error_probabilities(detector.path, captions)
    assert probabilities == pytest.approx(expected, abs=1e-5)


def test_fense_with_another_sentence_model_is_reported_as_sbert_sim_fl(
    bert_directory, detector, tmp_path
):
    predictions = PREDICTIONS | {"clip 0.wav": "a dog" + " and a dog" * 40}
    tables = write_caption_tables(tmp_path, REFERENCES, predictions)
    score_and_save(*tables, ["sbert_sim", "fer", "fense"], sentence_model=bert_directory)
    scores = load_scores(tmp_path)
    assert scores.metrics == ["sbert_sim", "fer", "sbert_sim_fl"]
    assert not any("FENSE" in result.label for result in scores.results.values())
    assert sum("not comparable with published" in note for note in scores.get_notes()) == 2
    assert has_complete_scores(*tables, ["fense"], sentence_model=bert_directory)

    similarities, error_flags, penalized_scores = scores.get_clip_scores().values()
    assert (similarities[0], error_flags[0]) == (0, 1)  # the degenerate prediction
    other_texts = list(predictions.values())[1:]
    assert error_flags[1:] == [detector.predict_probability(text) > 0.9 for text in other_texts]
    assert set(error_flags[1:]) == {0, 1}
    expected = [
        similarity * (1 - 0.9 * has_error)
        for similarity, has_error in zip(similarities, error_flags, strict=True)
    ]
    assert penalized_scores == pytest.approx(expected)


def test_fense_with_default_sentence_model_is_not_comparable_with_another(
    bert_directory, detector, tmp_path, monkeypatch
):
    default_model = shutil.copytree(bert_directory, tmp_path / "default_model")
    model = AutoModel.from_pretrained(default_model)
    model.embeddings.word_embeddings.weight.data *= 2
    model.save_pretrained(default_model)
    monkeypatch.setattr(sbert_sim, "FENSE_MODEL", str(default_model))
    tables = write_caption_tables(tmp_path, REFERENCES, PREDICTIONS)
    score_and_save(*tables, ["sbert_sim", "fer"], sentence_model=bert_directory)
    other_scores = load_scores(tmp_path)
    assert not has_complete_scores(*tables, ["sbert_sim"])

    # A local model is identified by its hash, whereas FENSE's is identified by its name.
    monkeypatch.setattr(sbert_sim, "get_sentence_model_identity", str)
    scores = compute_scores(*tables, ["sbert_sim", "fer", "fense"])
    assert scores.results["fense"].label == "FENSE"
    assert scores.find_mismatch(other_scores, ["fer"]) is None
    mismatch = scores.find_mismatch(other_scores, scores.metrics)
    assert "for sbert_sim with different models" in mismatch


def test_metric_set_raises_on_unused_sentence_model(bert_directory):
    assert "sbert_sim" in MetricSet(None, bert_directory).requested_names
    with pytest.raises(CfsrError, match=r"--sentence-model .* has no effect"):
        MetricSet(["bleu"], bert_directory)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda data: data["state_dict"].pop("clf.bias"), "clf.bias is missing"),
        (lambda data: data["state_dict"].update(extra=torch.ones(1)), "extra is unexpected"),
        (lambda data: data.update(num_classes=5), "not an error detector"),
        (lambda data: data.update(code=print), "not a weights-only checkpoint"),
    ],
)
def test_detector_raises_on_invalid_checkpoint(detector, tmp_path, corrupt, message):
    checkpoint = torch.load(detector.path)
    corrupt(checkpoint)
    torch.save(checkpoint, detector.path)
    with pytest.raises(CfsrError, match=f"(?s)detector.ckpt: .*{message}"):
        score_captions(tmp_path, REFERENCES, PREDICTIONS, ["fer"])


def test_detector_download_verifies_checksum(
    bert_directory, detector, tmp_path, monkeypatch, server_url
):
    monkeypatch.delenv(fer.DETECTOR_VARIABLE)
    monkeypatch.setattr(fer, "_DETECTOR_ENCODER", bert_directory)
    monkeypatch.setattr(fer, "_DETECTOR_URL", f"{server_url}/detector.ckpt")
    with pytest.raises(CfsrError, match=f"checksum is not.*{fer.DETECTOR_VARIABLE}"):
        score_captions(tmp_path, REFERENCES, PREDICTIONS, ["fer"])
    sha256 = hashlib.sha256(detector.path.read_bytes()).hexdigest()
    monkeypatch.setattr(fer, "_DETECTOR_SHA256", sha256)
    assert score_captions(tmp_path, REFERENCES, PREDICTIONS, ["fer"]) == {"fer": 0.5}
    assert not any("detector" in note for note in load_scores(tmp_path).get_notes())
