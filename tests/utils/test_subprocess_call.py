"""Calls of a function in a child process."""

import os

import pytest

from espnet_plugins.errors import CfsrError
from espnet_plugins.utils.filesystem import read_json
from espnet_plugins.utils.subprocess_call import call_in_subprocess


def test_call_in_subprocess_returns_result_of_another_process():
    assert call_in_subprocess(os.getpid) != os.getpid()


def test_call_in_subprocess_with_failing_function_raises_its_error(tmp_path):
    (tmp_path / "a.json").write_text("{")
    with pytest.raises(CfsrError, match=r"a\.json: not valid JSON"):
        call_in_subprocess(read_json, tmp_path / "a.json")


def test_call_in_subprocess_with_crashing_child_raises():
    with pytest.raises(CfsrError, match="exited with code 7"):
        call_in_subprocess(os._exit, 7)
