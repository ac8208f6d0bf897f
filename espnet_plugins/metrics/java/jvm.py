"""Detect Java, and run Java tools as subprocesses."""

import io
import os
import re
import shutil
import subprocess
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryFile
from typing import cast

from espnet_plugins.errors import CfsrError, format_list
from espnet_plugins.utils.subprocesses import spawn_supervised

MIN_JDK_VERSION = 25
JAVA_INSTALL_COMMAND = f"`conda install -c conda-forge openjdk={MIN_JDK_VERSION}`"
# Disables the optimizing JIT compiler, which costs more than it saves in a short job.
FAST_STARTUP_OPTION = "-XX:TieredStopAtLevel=1"
_JAVA_OPTIONS = (
    # The tools encode, lowercase and format text with the default locale.
    "-Duser.language=en",
    "-Duser.country=US",
    "-Dfile.encoding=UTF-8",
    "-Dstdout.encoding=UTF-8",
    "-XX:+UseSerialGC",  # uses the least memory, and no background threads
    "-XX:-UsePerfData",  # a killed JVM would leave its hsperfdata file behind
    "-XX:+DisplayVMOutputToStderr",
)
# Options in these variables can conflict with those above, or write log lines to stdout.
_IGNORED_VARIABLES = ("JAVA_TOOL_OPTIONS", "_JAVA_OPTIONS", "JDK_JAVA_OPTIONS")
_MAX_ERROR_LINES = 8
_MAX_ERROR_LINE_CHARACTERS = 300

type OutputWaiter = Callable[[], str]


def get_coco_file(relative_path: str) -> Path:
    """Return the path of a jar or data file inside the pycocoevalcap package."""
    return Path(str(files("pycocoevalcap") / relative_path))


def has_java() -> bool:
    """Return whether `java` runs. On macOS it can be on the PATH as a stub that only fails."""
    return _query_java("-version") is not None


def has_jdk() -> bool:
    """Return whether `java File.java` can compile source code for `MIN_JDK_VERSION`."""
    modules = _query_java("--list-modules") or ""
    match = re.search(r"^jdk\.compiler@(\d+)", modules, re.MULTILINE)
    return match is not None and int(match[1]) >= MIN_JDK_VERSION


def start_java(
    tool_name: str, arguments: Sequence[str | Path], input_text: str
) -> AbstractContextManager[OutputWaiter]:
    """Start `java` with `arguments` and a fixed locale. See `start_tool`."""
    command = ["java", *_JAVA_OPTIONS, *arguments]
    return start_tool(tool_name, command, input_text, _build_java_environment())


class JavaSession:
    """A JVM that answers each input line with one line. It ends when this object is collected.

    Args:
        tool_name: The name to use in error messages.
        arguments: The arguments of `java`.
    """

    def __init__(self, tool_name: str, arguments: Sequence[str | Path]) -> None:
        self._tool_name = tool_name
        resources = ExitStack()
        weakref.finalize(self, resources.close)
        self._stderr = resources.enter_context(TemporaryFile())  # noqa: SIM115
        process = resources.enter_context(
            spawn_supervised(
                ["java", *_JAVA_OPTIONS, *arguments],
                bufsize=0,  # closing a buffered pipe to a JVM that has ended would raise
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._stderr,
                env=_build_java_environment(),
            )
        )
        assert process.stdin is not None
        self._stdin = process.stdin
        self._stdout = io.BufferedReader(cast(io.RawIOBase, process.stdout))

    def exchange_line(self, line: str) -> str:
        """Send `line`, and return the response with its newline.

        Raises:
            CfsrError: If the JVM has ended.
        """
        with suppress(BrokenPipeError):
            self._stdin.write(f"{line}\n".encode())
        if response := self._stdout.readline():
            return response.decode(errors="replace")
        self._stderr.seek(0)
        log = self._stderr.read().decode(errors="replace")
        raise CfsrError(format_list(f"{self._tool_name} ended early", _select_error_lines(log)))


@contextmanager
def start_tool(
    tool_name: str,
    command: Sequence[str | Path],
    input_text: str = "",
    environment: Mapping[str, str] | None = None,
) -> Iterator[OutputWaiter]:
    """Start a subprocess, which is terminated when the block exits or this process dies.

    Args:
        tool_name: The name to use in error messages.
        command: The executable and its arguments.
        input_text: The contents of its standard input.
        environment: Its environment variables. By default it inherits them.

    Yields:
        A function that waits for the subprocess and returns its standard output. That function
        raises `CfsrError` if the exit code is not 0.
    """
    # Unlike pipes, anonymous files need no reader thread. A kill leaves nothing on disk.
    with TemporaryFile() as stdin, TemporaryFile() as stdout, TemporaryFile() as stderr:
        stdin.write(input_text.encode())
        stdin.seek(0)
        with spawn_supervised(
            command, stdin=stdin, stdout=stdout, stderr=stderr, env=environment
        ) as process:

            def wait_for_output() -> str:
                exit_code = process.wait()
                stdout.seek(0)
                stderr.seek(0)
                if exit_code:
                    log = (stdout.read() + stderr.read()).decode(errors="replace")
                    heading = f"{tool_name} failed with exit code {exit_code}"
                    raise CfsrError(format_list(heading, _select_error_lines(log)))
                return stdout.read().decode(errors="replace")

            yield wait_for_output


def join_lines(lines: Sequence[str]) -> str:
    """Join `lines`, ending each with a newline."""
    return "".join(f"{line}\n" for line in lines)


def split_output_lines(tool_name: str, output: str, expected_count: int) -> list[str]:
    """Split the output of a tool that prints one line per input line.

    Raises:
        CfsrError: If the line count differs, which would assign scores to the wrong clips.
    """
    lines = output.split("\n")[:-1]
    if len(lines) != expected_count:
        raise CfsrError(
            f"{tool_name} returned {len(lines)} output lines for {expected_count} input lines"
        )
    return lines


def _select_error_lines(log: str) -> list[str]:
    """Return the last lines of `log`, truncated, without blank lines and Java stack frames."""
    lines = [line for line in log.splitlines() if line.strip() and "\tat " not in line]
    return [line[:_MAX_ERROR_LINE_CHARACTERS] for line in lines[-_MAX_ERROR_LINES:]]


def _build_java_environment() -> dict[str, str]:
    """Return the current environment without the variables that add JVM options."""
    return {name: value for name, value in os.environ.items() if name not in _IGNORED_VARIABLES}


def _query_java(option: str) -> str | None:
    """Return the standard output of `java <option>`, or None if Java is missing or fails."""
    executable = shutil.which("java")
    return None if executable is None else _run_java_query(executable, option)


@cache
def _run_java_query(executable: str, option: str) -> str | None:
    """Run the query once per executable, because each start of a JVM is slow."""
    result = subprocess.run(
        [executable, option], capture_output=True, env=_build_java_environment(), check=False
    )
    return None if result.returncode else result.stdout.decode(errors="replace")
