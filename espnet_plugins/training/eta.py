"""Estimation of the remaining training time."""

from time import monotonic

from humanfriendly import format_timespan

_FIRST_ESTIMATE_DELAY_SECONDS = 15
_ROUND_TO_MINUTES_FROM_SECONDS = 120


class EtaEstimator:
    """Extrapolates from the progress of this process, so it is also correct after a resume."""

    def __init__(self, max_epoch: int) -> None:
        self._max_epoch = max_epoch
        self._start_seconds: float | None = None
        self._start_epochs = 0.0
        self._has_reported = False

    def poll_first_estimate(self, completed_epochs: float) -> str | None:
        """Return the remaining time once, 15 seconds after the first call, and otherwise None.

        Call this before each step; the first call starts the clock. It provides an estimate before
        the end of the first epoch, which can take an hour.
        """
        if self._start_seconds is None:
            self._start_seconds = monotonic()
            self._start_epochs = completed_epochs
            return None
        if self._has_reported or monotonic() - self._start_seconds < _FIRST_ESTIMATE_DELAY_SECONDS:
            return None
        return self.format_remaining_time(completed_epochs)

    def format_remaining_time(self, completed_epochs: float) -> str:
        """Return the estimated time from `completed_epochs` to `max_epoch`, such as "5 minutes"."""
        elapsed_seconds = 0.0 if self._start_seconds is None else monotonic() - self._start_seconds
        seconds_per_epoch = elapsed_seconds / (completed_epochs - self._start_epochs)
        remaining_seconds = round(seconds_per_epoch * (self._max_epoch - completed_epochs))
        if remaining_seconds >= _ROUND_TO_MINUTES_FROM_SECONDS:
            remaining_seconds = round(remaining_seconds / 60) * 60
        self._has_reported = True
        return format_timespan(remaining_seconds)
