"""Jobs on one index in separate processes: kills, a full disk, concurrency and start-up."""

import io
import multiprocessing
import os
import random
import resource
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, redirect_stderr, redirect_stdout
from itertools import count
from pathlib import Path

import pytest
import torch
from support.archives import write_archive
from support.tiny_model import build_tiny_model
from support.tone_model import ToneCaptioner

from espnet_plugins import Audio2Text, search_index
from espnet_plugins.cli.main import main
from espnet_plugins.inference.loading.archive import pack_model

COMMAND = ("caption", "model", "audio", "--index", "index.db")
JOB_TIMEOUT_SECONDS = 600

# A forked child needs no time for imports, and uses no thread of its parent.
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture
def stub_model(tmp_path, monkeypatch, on_cpu):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("espnet_plugins.index.moment_store._MIN_BLOCK_MOMENT_COUNT", 20)
    model = ToneCaptioner()
    monkeypatch.setattr(Audio2Text, "from_pretrained", lambda *args, **kwargs: model)
    return model


def write_clips(indices):
    write_archive(Path("audio"), [f"{n % 7}/{n % 3}/{n}.wav" for n in indices], indices[0])


def run_job(*arguments):
    """Run `cfsr` in this process, and return its table."""
    with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()):
        assert main(arguments) == 0
    return stdout.getvalue()


def start_job(arguments, prepare=lambda: None):
    """Call `prepare` and then run `cfsr`, both in a child process."""

    def run_child():
        torch.set_num_threads(1)
        prepare()
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            os._exit(main(arguments))

    process = multiprocessing.get_context("fork").Process(target=run_child, daemon=True)
    process.start()
    return process


def wait_for_exit(process):
    process.join(JOB_TIMEOUT_SECONDS)
    return process.exitcode


def schedule_kill(statement_index):
    """Send SIGKILL to this process at an SQL statement, with uncommitted pages in the file."""
    connect = sqlite3.connect
    indices = count()

    def kill_if_due(statement):
        if next(indices) == statement_index:
            os.kill(os.getpid(), signal.SIGKILL)

    def connect_with_trace(*args, **kwargs):
        connection = connect(*args, **kwargs)
        connection.execute("PRAGMA cache_size = 1")
        connection.set_trace_callback(kill_if_due)
        return connection

    sqlite3.connect = connect_with_trace


def assert_complete(model, expected_table):
    """Check that the index is intact, has each result, and gives `expected_table`."""
    model.input_durations.clear()
    assert run_job(*COMMAND) == expected_table
    assert not model.input_durations
    clip_count = expected_table.count("\n") - 1
    assert len(search_index("index.db", "motor bell bird", 2 * clip_count).hits) == clip_count
    with closing(sqlite3.connect("index.db")) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.mark.parametrize(
    ("clip_count", "kill_count"), [(30, 5), pytest.param(2000, 24, marks=pytest.mark.slow)]
)
def test_job_killed_at_random_points_ends_with_undisturbed_table(
    stub_model, clip_count, kill_count
):
    write_clips(range(clip_count))
    expected_table = run_job("caption", "model", "audio")
    command = (*COMMAND, "--output", "table.csv")
    rng = random.Random(0)
    for kill_index in range(kill_count):
        # The limit grows from the creation of the schema to the captioning of the last clips.
        max_index = int(20 * (0.6 * clip_count) ** (kill_index / (kill_count - 1)) ** 0.3)
        statement_index = rng.randrange(max_index // 2, max_index)
        process = start_job(command, lambda index=statement_index: schedule_kill(index))
        if wait_for_exit(process) == 0:
            break
        assert process.exitcode == -signal.SIGKILL
        assert not Path("table.csv").exists()
    assert kill_index >= kill_count // 2
    stub_model.input_durations.clear()
    run_job(*command)
    assert len(stub_model.input_durations) < clip_count
    assert Path("table.csv").read_text() == expected_table
    assert_complete(stub_model, expected_table)

    write_clips(range(clip_count, clip_count + 10))
    assert run_job(*COMMAND).count("\n") == 1 + clip_count + 10
    assert len(stub_model.input_durations) == 10


@pytest.mark.parametrize("limit_bytes", [1000, 72_000])
def test_job_after_failed_write_resumes(stub_model, limit_bytes):
    write_clips(range(30))

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit_bytes, limit_bytes))

    assert wait_for_exit(start_job(COMMAND, limit_file_size)) == 1
    expected_table = run_job("caption", "model", "audio")
    assert run_job(*COMMAND) == expected_table
    assert_complete(stub_model, expected_table)


@pytest.mark.parametrize("clip_count", [12, pytest.param(300, marks=pytest.mark.slow)])
def test_concurrent_jobs_on_new_index_lose_nothing(stub_model, clip_count):
    write_clips(range(clip_count))
    expected_table = run_job("caption", "model", "audio")
    commands = [(*COMMAND, "--output", f"{n}.csv") for n in range(2)]
    commands.append(("caption", "model", "audio/1", "--index", "index.db", "--segments"))
    processes = [start_job(command) for command in commands]
    assert [wait_for_exit(process) for process in processes] == [0, 0, 0]
    assert Path("0.csv").read_text() == Path("1.csv").read_text() == expected_table
    assert_complete(stub_model, expected_table)


def test_unchanged_rerun_and_search_import_neither_torch_nor_scipy(tmp_path):
    write_archive(tmp_path / "audio", ["a.wav"])
    pack_model(build_tiny_model(), tmp_path / "model.zip")
    index = str(tmp_path / "index.db")
    command = ["caption", str(tmp_path / "model.zip"), str(tmp_path / "audio"), "--index", index]
    expected_table = run_job(*command)
    code = (
        f"import sys; from espnet_plugins.cli.main import main; main({command}); "
        f"main(['search', {index!r}, 'a dog']); "
        "sys.exit(sorted({'torch', 'scipy', 'espnet2'} & set(sys.modules)) or 0)"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith(f"{expected_table}file_name,start,end,score")
    assert "\na.wav,0.0,0.1," in result.stdout
