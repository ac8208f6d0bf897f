"""The child process of the kill tests: a recipe run that fails at a chosen file operation."""

import json
import os
import re
import resource
import signal
import sys
from pathlib import Path

import torch

from support.recipe import Recipe

_MODIFYING_EVENTS = ("os.rename", "os.remove", "os.symlink", "subprocess.Popen")
_STAGE_LOG_PATTERN = re.compile(r"log/stage(\d+)\.log|tiny/train\.log")
_FULL_DISK_FILE_SIZE_BYTES = 64


def run_with_fault(recipe_directory, event_index, fault):
    """Run the recipe, inject `fault` at the file operation `event_index`, and exit.

    With `event_index=None`, write each operation's stage and name to `events.json`.
    """
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores SIGINT
    events = []
    stage = 0
    original_save = torch.save
    sys.stderr = (recipe_directory / "stderr.txt").open("w", buffering=1)
    events_file = (recipe_directory / "events.json").open("w")

    def record_event(name):
        """Return whether the fault is due at this event."""
        events.append((stage, name))
        return len(events) - 1 == event_index

    def inject_fault():
        if fault == "full disk":
            pipe = os.open(recipe_directory / "errors", os.O_WRONLY)
            sys.stderr = os.fdopen(pipe, "w", buffering=1)
            resource.setrlimit(resource.RLIMIT_FSIZE, (_FULL_DISK_FILE_SIZE_BYTES,) * 2)
        else:
            os.kill(os.getpid(), signal.SIGKILL if fault == "kill" else signal.SIGINT)

    def handle_audit_event(event, arguments):
        nonlocal stage
        is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if not (is_write or event in _MODIFYING_EVENTS):
            return
        path = str(arguments[0])
        if match := _STAGE_LOG_PATTERN.search(path):
            stage = int(match[1] or 7)
        elif stage and not path.endswith(".pyc") and record_event(Path(path).name):
            inject_fault()

    def save_with_truncation(value, target):
        is_due = record_event(f"saving {Path(str(target)).name}")
        if is_due and fault == "full disk":
            inject_fault()
        original_save(value, target)
        if is_due:
            os.truncate(target, Path(target).stat().st_size // 2)
            inject_fault()

    torch.save = save_with_truncation
    sys.addaudithook(handle_audit_event)
    exit_code = Recipe(recipe_directory).get_exit_code()
    if event_index is None:
        json.dump(events, events_file)
        events_file.flush()
    os._exit(exit_code)
