"""JSON files."""

import os

from espnet_plugins.utils.filesystem import read_json, write_json


def test_write_json_round_trips_path_that_is_not_utf8(tmp_path):
    value = {"path": os.fsdecode(b"caf\xe9/") + "雨.wav"}
    write_json(tmp_path / "clips.json", value)
    assert read_json(tmp_path / "clips.json") == value
    assert "雨" in (tmp_path / "clips.json").read_text(encoding="utf-8")
