"""The errors that feinv raises."""

from typing import Any


class FeinvError(Exception):
    """Base of every error that feinv raises. It is raised on all ranks alike."""


class InputError(FeinvError, ValueError):
    """An argument or a file is not what the call needs."""


class ConvergenceError(FeinvError, RuntimeError):
    """A solver stopped short. `best` is its best result so far, where it has one."""

    def __init__(self, message: str, best: Any = None) -> None:
        super().__init__(message)
        self.best = best
