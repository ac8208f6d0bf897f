"""The stored format of origin.json."""

from support.paths import load_json

from espnet_plugins.audio.source import AudioSource
from espnet_plugins.report.provenance import Provenance, read_provenance, write_provenance


def test_provenance_round_trips_under_its_stored_keys(tmp_path):
    audio_path = tmp_path / "a.wav"
    audio_sources = {"a": AudioSource(audio_path, (1.0, 2.5))}
    provenance = Provenance({"Seed": "3"}, [2, 4], audio_sources, ["a note"])
    assert load_json(write_provenance(tmp_path, provenance)) == {
        "facts": {"Seed": "3"},
        "chosen_epochs": [2, 4],
        "sounds": {"a": {"path": str(audio_path), "span": [1.0, 2.5]}},
        "notes": ["a note"],
    }
    assert read_provenance(tmp_path) == provenance
