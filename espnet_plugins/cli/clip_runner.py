"""The base class of commands that compute a result for each clip, and continue after errors."""

import signal
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import ClassVar

from espnet_plugins.cli.output import Output, reject_input_paths
from espnet_plugins.errors import CfsrError, format_list
from espnet_plugins.inference.caption_inputs import CaptionInputs, NamedClip, collect_inputs
from espnet_plugins.tables.row_writers import Rows
from espnet_plugins.utils.progress import ProgressSafeWriter, create_progress_bar

_MAX_LISTED_PATHS = 20
_KALDI_INPUT_NAMES = ("wav.scp", "segments", "text")
_SIGNAL_EXIT_CODE_OFFSET = 128


@dataclass(kw_only=True)
class ClipRunner[Result](ABC):
    """One run of a command, which writes results to `output` and problems to stderr.

    Attributes:
        progress_label: The label of the progress bar.
        output: The format and the destination of the results.
        track: The number of the audio track of every clip, or `None` for each file's default.
        reserved_paths: The command's files besides its clips, which `output` must not replace.
        errors: The messages of the inputs that `run` could not process.
        notes: The other messages that `run` has printed.
    """

    progress_label: ClassVar[str]
    output: Output = field(default_factory=Output)
    track: int | None = None
    reserved_paths: Sequence[Path] = ()
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def run(self, paths: Sequence[Path]) -> None:
        """Process the clips of `paths`. An invalid input is reported and added to `errors`.

        Raises:
            CfsrError: If `output` cannot hold the results of all clips, or would replace an input.
        """
        inputs = self._collect_inputs(paths)
        output_paths = self.output.assign_paths([name for name, _ in inputs.clips])
        if self.output.path:
            reject_input_paths(
                set(filter(None, output_paths)), self._list_input_files(paths, inputs.clips)
            )
        for error in inputs.errors:
            self._report_error(error)
        if inputs.skipped_paths:
            self._report_note(_format_skipped_paths(inputs.skipped_paths))
        with _exit_on_termination():
            results = self._generate_valid_results(inputs.clips)
            if self.output.is_table:
                self._write_table(results)
            else:
                self._write_files(results, dict(zip(inputs.clips, output_paths, strict=True)))

    def _collect_inputs(self, paths: Sequence[Path]) -> CaptionInputs:
        """Return the named clips of `paths`."""
        return collect_inputs(paths, track=self.track)

    @abstractmethod
    def _compute_results(self, clips: Sequence[NamedClip]) -> Iterable[Result | CfsrError]:
        """Return the result or the error of each clip, lazily and in order."""

    @abstractmethod
    def _get_columns(self) -> list[str]:
        """Return the header of the table."""

    @abstractmethod
    def _generate_rows(self, name: str, result: Result) -> Rows:
        """Yield the table's rows for one clip."""

    @abstractmethod
    def _format_file(self, named_clip: NamedClip, result: Result) -> str:
        """Return the content of a clip's own file, for a format that is not a table."""

    def _list_input_files(self, paths: Sequence[Path], clips: Sequence[NamedClip]) -> list[Path]:
        """Return every file that the command may read, or may write besides `output`."""
        kaldi_paths = [path / name for path in paths for name in _KALDI_INPUT_NAMES]
        return [*self.reserved_paths, *kaldi_paths, *(clip.path for _, clip in clips)]

    def _generate_valid_results(
        self, clips: Sequence[NamedClip]
    ) -> Iterator[tuple[NamedClip, Result]]:
        """Return each clip that has a result with that result, and report the others' errors."""
        # Not in the generator, so that an error of the model precedes any output.
        results = self._compute_results(clips)

        def generate() -> Iterator[tuple[NamedClip, Result]]:
            with create_progress_bar(self.progress_label, len(clips), "clip") as progress_bar:
                for named_clip, result in zip(clips, results, strict=True):
                    progress_bar.update()
                    if isinstance(result, CfsrError):
                        self._report_error(str(result))
                    else:
                        yield named_clip, result

        return generate()

    def _write_table(self, results: Iterator[tuple[NamedClip, Result]]) -> None:
        """Write the rows of all clips. If no clip has a result, an output file is not written."""
        if self.output.path:
            first_results = list(islice(results, 1))
            if not first_results:
                return
            results = chain(first_results, results)
        rows = (row for (name, _), result in results for row in self._generate_rows(name, result))
        self.output.write_table(self._get_columns(), rows)

    def _write_files(
        self, results: Iterable[tuple[NamedClip, Result]], paths: dict[NamedClip, Path | None]
    ) -> None:
        """Write each clip's file as its result arrives, and report any that cannot be written."""
        for named_clip, result in results:
            try:
                self.output.write_text(paths[named_clip], self._format_file(named_clip, result))
            except BrokenPipeError:
                raise
            except (CfsrError, OSError) as error:
                self._report_error(str(error))

    def _report_error(self, message: str) -> None:
        """Record an error and print it to stderr."""
        self.errors.append(message)
        self._print_message(f"error: {message}")

    def _report_note(self, message: str) -> None:
        """Record a note and print it to stderr."""
        self.notes.append(message)
        self._print_message(message)

    def _print_message(self, message: str) -> None:
        """Print a message about the run to stderr."""
        ProgressSafeWriter(sys.stderr).write(f"cfsr: {message}\n")


@contextmanager
def _exit_on_termination() -> Iterator[None]:
    """Raise `SystemExit` on SIGTERM and SIGHUP within the block, so that the output is closed."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    signal_numbers = [
        number
        for number in signal.Signals
        if is_main_thread
        and number.name in ("SIGTERM", "SIGHUP")
        and signal.getsignal(number) == signal.SIG_DFL  # `nohup` ignores SIGHUP.
    ]
    for number in signal_numbers:
        signal.signal(number, lambda received, _: sys.exit(_SIGNAL_EXIT_CODE_OFFSET + received))
    try:
        yield
    finally:
        for number in signal_numbers:
            signal.signal(number, signal.SIG_DFL)


def _format_skipped_paths(paths: list[str]) -> str:
    """Return a message that counts the skipped `paths` and lists the first few."""
    lines = paths[:_MAX_LISTED_PATHS]
    if len(paths) > _MAX_LISTED_PATHS:
        lines.append(f"and {len(paths) - _MAX_LISTED_PATHS} more")
    return format_list(f"skipped {len(paths)} path(s) with nothing to process", lines)
