"""The library's log, and progress of long work."""

import logging
import sys
import time
from typing import Self

import lazy_loader
from mpi4py import MPI

tqdm = lazy_loader.load("tqdm")  # most work is too short to show its progress

_FIRST_BAR_SECONDS = 1.0
_LOG_LINE_SECONDS = 5.0


class _StandardError(logging.Handler):
    """Prints records, unless the program has set up logging itself."""

    def emit(self, record: logging.LogRecord) -> None:
        if not logging.getLogger().handlers:
            tqdm.tqdm.write(f"feinv: {record.getMessage()}", file=sys.stderr)


log = logging.getLogger("feinv")
log.addHandler(_StandardError())
log.addFilter(lambda _: MPI.COMM_WORLD.rank == 0)
log.setLevel(log.level or logging.INFO)


class Progress:
    """A bar on a terminal, and a log line every few seconds elsewhere. Short work is silent."""

    def __init__(self, label: str, total: int | None = None) -> None:
        self._label, self._total, self._done = label, total, 0
        self._last_line = time.monotonic()
        self._bar = None
        if sys.stderr.isatty() and MPI.COMM_WORLD.rank == 0 and log.isEnabledFor(logging.INFO):
            self._bar = tqdm.tqdm(desc=label, total=total, delay=_FIRST_BAR_SECONDS, leave=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, steps: int = 1, note: str = "") -> None:
        self._done += steps
        if self._bar is not None:
            self._bar.set_postfix_str(note, refresh=False)
            self._bar.update(steps)
        elif time.monotonic() - self._last_line >= _LOG_LINE_SECONDS:
            self._last_line = time.monotonic()
            of_total = f" of {self._total}" if self._total else ""
            log.info("%s: %d%s%s", self._label, self._done, of_total, note and f", {note}")
