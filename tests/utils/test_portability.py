"""The behavior on Windows and macOS, with fakes of the system calls that differ from Linux."""

import ast
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

import espnet_plugins
from espnet_plugins.audio.backends import libsndfile
from espnet_plugins.downloads import http
from espnet_plugins.metrics.java.jvm import start_tool
from espnet_plugins.utils import process_watchdog, subprocesses

POSIX_MODULES = {"fcntl", "grp", "posix", "pty", "pwd", "resource", "syslog", "termios", "tty"}
POSIX_NAMES = {
    *("fork", "killpg", "setsid", "getuid", "geteuid", "getpgid", "uname", "nice", "statvfs"),
    *("sysconf", "sched_getaffinity", "mkfifo", "pread", "SIGKILL", "SIGHUP", "SIGPIPE", "SIGALRM"),
    *("pass_fds", "process_group", "preexec_fn", "start_new_session", "symlink_to"),
}
EXPECTED_POSIX_FILES = {
    # Not used on Windows.
    "utils/subprocesses.py",
    "utils/process_watchdog.py",
    # Used only by the recipe.
    "corpora/data_directory.py",
    "nn/devices.py",
    "training/checkpoints.py",
}


def uses_posix_interface(node):
    match node:
        case ast.Import(names=aliases):
            return any(alias.name in POSIX_MODULES for alias in aliases)
        case ast.ImportFrom(module=module, names=aliases):
            return module in POSIX_MODULES or any(alias.name in POSIX_NAMES for alias in aliases)
        case ast.Attribute(attr=name) | ast.keyword(arg=name):
            return name in POSIX_NAMES
    return False


def test_package_uses_posix_interfaces_only_in_expected_files():
    root = Path(espnet_plugins.__file__).parent
    posix_files = {
        path.relative_to(root).as_posix()
        for path in root.rglob("*.py")
        if any(word in path.read_text() for word in POSIX_MODULES | POSIX_NAMES)
        and any(map(uses_posix_interface, ast.walk(ast.parse(path.read_bytes()))))
    }
    assert posix_files <= EXPECTED_POSIX_FILES


def test_download_file_succeeds_if_held_lock_cannot_be_deleted(tmp_path, monkeypatch):
    unlink = Path.unlink

    def unlink_unless_lock(path, missing_ok=False):
        if path.suffix == ".lock":
            raise PermissionError(13, "The file is being used by another process")
        unlink(path, missing_ok)

    monkeypatch.setattr(Path, "unlink", unlink_unless_lock)
    monkeypatch.setattr(http, "_download_with_retries", lambda _, path, __: path.write_text("data"))
    http.download_file("unused", None, tmp_path / "weights.pt")
    assert (tmp_path / "weights.pt").read_text() == "data"


@pytest.fixture
def windows_commands(monkeypatch):
    """Fake Windows in `subprocesses`, and return the list of the commands that it starts."""
    commands = []

    def start_process(command, **options):
        assert not options.keys() & POSIX_NAMES
        commands.append(command)
        return subprocess.Popen(command, **options)

    def run_taskkill(command, **options):
        commands.append(command)
        os.kill(int(command[-1]), signal.SIGKILL)

    fake_subprocess = SimpleNamespace(Popen=start_process, run=run_taskkill)
    monkeypatch.setattr(subprocesses, "subprocess", fake_subprocess)
    fake_sys = SimpleNamespace(platform="win32", executable=sys.executable)
    monkeypatch.setattr(subprocesses, "sys", fake_sys)
    return commands


def test_start_tool_on_windows_resolves_program_and_returns_output(windows_commands):
    with start_tool("cat", ["cat"], "café\n") as wait_for_output:
        assert wait_for_output() == "café\n"
    ((program,),) = windows_commands
    assert Path(program).is_absolute()  # Windows does not find `mvn.cmd` by the name `mvn`.


def test_spawn_supervised_on_windows_terminates_process_tree(windows_commands):
    with subprocesses.spawn_supervised(["sleep", "20"]) as process:
        pass
    assert windows_commands[-1] == ["taskkill", "/F", "/T", "/PID", str(process.pid)]
    assert process.returncode == -signal.SIGKILL


def test_watchdog_on_macos_tolerates_group_of_zombies(monkeypatch):
    def raise_permission_error(*args):
        raise PermissionError(1, "Operation not permitted")

    fake_os = SimpleNamespace(killpg=raise_permission_error)
    monkeypatch.setattr(process_watchdog, "os", fake_os)
    monkeypatch.setattr(process_watchdog, "_terminate_on_pipe_close", lambda *args: None)
    monkeypatch.setattr(sys, "argv", ["watchdog", "0", "sh", "-c", "exit 3"])
    assert process_watchdog.main() == 3


def test_libsndfile_on_windows_receives_path_as_text(tmp_path, monkeypatch):
    # soundfile opens a `bytes` path in the ANSI code page, and a `str` path as UTF-16.
    path = tmp_path / "café.htk"
    soundfile.write(path, np.zeros(800), 8000)
    received_paths = []

    def open_file(file_path):
        received_paths.append(file_path)
        return soundfile.SoundFile(file_path)

    monkeypatch.setattr(libsndfile, "_SequentialSoundFile", open_file)
    monkeypatch.setattr(libsndfile, "sys", SimpleNamespace(platform="win32"), raising=False)
    assert libsndfile.is_readable_by_libsndfile(path)
    assert received_paths == [str(path)]
