"""SBERT-sim with a real sentence model, against sentence-transformers."""

import pytest
from support.synthetic_scores import write_caption_tables

from espnet_plugins.downloads.huggingface import resolve_sentence_model_directory
from espnet_plugins.errors import CfsrError
from espnet_plugins.metrics.metric import Captions
from espnet_plugins.metrics.sbert_sim import SbertSim
from espnet_plugins.scoring.scorer import compute_scores
from espnet_plugins.scoring.tokenization import tokenize_captions
from espnet_plugins.tables.captions import read_captions, read_predictions

MODEL_NAME = "all-MiniLM-L6-v2"
CLIP_COUNT = 16


def test_sbert_sim_matches_sentence_transformers(real_data, tmp_path, monkeypatch):
    try:
        model_directory = resolve_sentence_model_directory(f"sentence-transformers/{MODEL_NAME}")
    except CfsrError:
        pytest.skip(f"{MODEL_NAME} is not cached and could not be downloaded")
    from sentence_transformers import SentenceTransformer

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CFSR_CACHE", str(tmp_path / "cache"))
    all_references = read_captions(real_data / "clotho_v2/clotho_captions_evaluation.csv")
    all_predictions = read_predictions(real_data / "conette/predictions.csv")
    predictions = dict(list(all_predictions.items())[:CLIP_COUNT])
    references = {name: all_references[name] for name in predictions}
    model = SentenceTransformer(str(model_directory), device="cpu")
    expected = []
    for name, prediction in predictions.items():
        embeddings = model.encode(tokenize_captions([prediction, *references[name]], use_ptb=False))
        expected.append(model.similarity(embeddings[:1], embeddings[1:]).mean().item())

    tables = write_caption_tables(tmp_path, references, predictions)
    for cache_state in ("cold", "warm"):
        scores = compute_scores(*tables, ["sbert_sim"], sentence_model=MODEL_NAME)
        similarities = scores.get_clip_scores()["sbert_sim"]
        assert similarities == pytest.approx(expected, abs=1e-5), cache_state
    assert scores.results["sbert_sim"].label == f"SBERT-sim ({MODEL_NAME})"

    # As a reward, it gives the same scores and writes no cache file.
    monkeypatch.setenv("CFSR_CACHE", str(tmp_path / "reward_cache"))
    reward = SbertSim()
    reward.sentence_model = str(model_directory)
    reward.training_references = [
        tokenize_captions(clip, use_ptb=False) for clip in references.values()
    ]
    texts = tokenize_captions(list(predictions.values())[:2], use_ptb=False)
    clips = reward.training_references[:2]
    similarities = reward.statistics(Captions(texts, clips, texts, clips, [False, False]))
    assert similarities == pytest.approx(expected[:2], abs=1e-5)
    assert not (tmp_path / "reward_cache").exists()
