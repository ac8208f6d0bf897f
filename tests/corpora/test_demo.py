"""The synthetic demo corpus."""

import hashlib

import soundfile

from espnet_plugins.corpora.demo import DEMO_CORPUS_VERSION, write_demo_corpus
from espnet_plugins.corpora.splits import SPLITS


def test_write_demo_corpus_matches_the_output_of_its_version(tmp_path):
    """Stage 1 regenerates the corpus only when its version changes, so the output must not drift.

    The expected values were computed with release 59ce86a.
    """
    corpus = tmp_path / "demo"
    write_demo_corpus(corpus, dict.fromkeys(SPLITS, 4))
    tables = b"".join(path.read_bytes() for path in sorted(corpus.glob("*.csv")))
    # An energy instead of a hash, because the last bit of a sine can differ between platforms.
    energy = sum((soundfile.read(path)[0] ** 2).sum() for path in corpus.glob("*/*.wav"))
    assert DEMO_CORPUS_VERSION == 1
    assert hashlib.sha256(tables).hexdigest()[:16] == "4aa4a508a362d33f"
    assert abs(energy - 26486.175) < 0.01
