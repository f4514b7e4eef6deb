"""Keeps the state of a long computation on disk, so that a killed job can go on."""

import os
import signal
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from feinv.core import checks, storage
from feinv.core.archive import Archive, KeyOrder, archive
from feinv.core.errors import InputError
from feinv.core.gaussian import GaussianMeasure
from feinv.core.layout import Block
from feinv.core.parallel import anywhere, together, total
from feinv.core.progress import log
from feinv.core.random import Random
from feinv.core.space import Space

_VERSION = 1
_SAME = 1e-6
"""Numbers that agree this closely differ only by rounding and the number of ranks."""

_asked: list[bool] = []
"""Not empty after a SIGUSR1. The handler does no more, since ranks get it at different times."""


@dataclass(frozen=True)
class Checkpoint:
    """Where and how often `map_estimate` or `mcmc` keeps its state; pass it as ``checkpoint=``.

    The state is also written at the first iteration that ends after a SIGUSR1. If the file is
    there at the start, the computation goes on from it, on any number of ranks. The file of
    another problem is refused.

    Parameters
    ----------
    path
        The file.
    every
        Seconds between writes; 0 writes at every iteration.
    resume
        If false, start afresh and replace the file.
    """

    path: str | os.PathLike
    every: float = 60.0
    resume: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike):
            raise InputError(f"checkpoint must be a path or a Checkpoint; got {self.path!r}.")
        checks.non_negative("every", self.every)
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGUSR1, lambda *_: _asked.append(True))


@dataclass(frozen=True)
class Rows:
    """A block of `space`, as part of a state or of a fingerprint."""

    space: Space
    block: Block


type State = Mapping[str, Any]
"""`Rows`, and whatever is the same on all ranks: arrays, numbers, text and lists of these."""


class Keeper:
    """An algorithm's side of a `Checkpoint`. With None for it, nothing is done. Collective.

    Parameters
    ----------
    problem, start
        The problem, and a point at which its forward model can be linearised.
    **settings
        Whatever else determines the result: text, numbers, arrays or `Rows`. Non-Gaussian priors
        and noise are told apart only by type, so pass a number that depends on them.
    """

    def __init__(self, checkpoint: Any, problem: Any, start: Block, **settings: Any) -> None:
        self._is_on = checkpoint is not None
        self._values: dict[str, Any] | None = None
        if not self._is_on:
            return
        checkpoint = checkpoint if isinstance(checkpoint, Checkpoint) else Checkpoint(checkpoint)
        self._path, self._every = Path(checkpoint.path), checkpoint.every
        self._comm = problem.forward.domain.comm
        parts = _parts(problem, start) | settings
        self._fingerprint = {name: _digest(part) for name, part in parts.items()}
        self._arrays: dict[str, np.ndarray] = {}
        is_there = False
        with together(self._comm, f"Opening the checkpoint {self._path}"):
            if self._comm.rank == 0:
                storage.require_writable(self._path.parent)
                if self._path.is_dir():
                    raise InputError(f"The checkpoint must be a file; {self._path} is a folder.")
                is_there = self._path.exists()
        if anywhere(self._comm, checkpoint.resume and is_there):
            self._open()
        self._written = time.monotonic()

    def restore(self, **spaces: Space) -> dict[str, Any] | None:
        """The stored state, or None. Name the space of each `Rows`; it comes back as a block."""
        if self._values is None:
            return None
        refusal = f"The checkpoint {self._path} is of a problem on another mesh."
        state = dict(self._values)
        for name, space in spaces.items():
            keys, rows = (self._arrays[f"{kind}.{name}"] for kind in ("keys", "rows"))
            state[name] = KeyOrder(space).restore(keys, rows, refusal)
        return state

    def offer(self, state: Callable[[], State]) -> None:
        """Call once an iteration: it saves `state()` if that is due."""
        if self._is_on:
            is_due = time.monotonic() - self._written >= self._every
            if anywhere(self._comm, is_due or _asked):
                self.save(state())

    def save(self, state: State) -> None:
        if not self._is_on:
            return
        values, funnel = {}, storage.Funnel(self._comm)
        arrays: dict[str, Any] = {}
        for name, part in state.items():
            if isinstance(part, Rows):
                order = KeyOrder(part.space)
                arrays[f"keys.{name}"] = funnel.add(order.keys)
                arrays[f"rows.{name}"] = funnel.add(order.sort(part.block))
            elif isinstance(part, np.ndarray):
                arrays[f"array.{name}"] = part
            else:
                values[name] = part.item() if isinstance(part, np.generic) else part
        header = {"fingerprint": self._fingerprint, "values": values}
        files = {self._path: archive("checkpoint", _VERSION, header, arrays)}
        funnel.write(
            f"Writing the checkpoint {self._path}", lambda: storage.write_atomically(files)
        )
        if _asked:
            _asked.clear()
            log.info("wrote the checkpoint %s on SIGUSR1", self._path)
        self._written = time.monotonic()

    def _open(self) -> None:
        with Archive(self._comm, self._path, "checkpoint", _VERSION) as file:
            stored = file.header["fingerprint"]
            for name in self._fingerprint | stored:
                if anywhere(self._comm, not _agree(stored.get(name), self._fingerprint.get(name))):
                    raise InputError(
                        f"The checkpoint {self._path} is of another problem: it differs in its "
                        f"{name}. Restore that, or delete the checkpoint to start afresh."
                    )
            values = self._values = file.header["values"]
            for name in file.names:
                if name.startswith("array."):
                    values[name.removeprefix("array.")] = file.whole(name)
                elif name != "header":
                    self._arrays[name] = file.share(name)
        log.info("resuming from %s", self._path)


def _parts(problem: Any, start: Block) -> dict[str, Any]:
    """What the problem does to fixed random vectors, since its functions cannot be compared."""
    domain, codomain = problem.forward.domain, problem.forward.codomain
    parts: dict[str, Any] = {
        "mesh": str(total(domain.comm, domain.keys.sum())),
        "data": Rows(codomain, problem.data),
    }
    for name, part in ("noise", problem.noise), ("prior", problem.prior):
        parts[name] = type(part).__name__
        if isinstance(part, GaussianMeasure):
            parts[f"{name} mean"] = Rows(part.space, part.centre)
            parts[f"{name} covariance"] = Rows(part.space, part.covariance(_probe(part.space, 1)))
    value, derivative = problem.forward.linearise(start)
    images = np.hstack([value, derivative.apply(_probe(domain, 1))])
    return parts | {"forward model": Rows(codomain, images)}


def _probe(space: Space, columns: int) -> Block:
    return Random(f"fingerprint {columns}").normal(space.keys, range(columns))


def _digest(part: Any) -> Any:
    """Text, or rows of numbers whose largest sets the scale for comparing that row."""
    if isinstance(part, Rows):
        block = np.hstack([np.nan_to_num(part.block, posinf=0, neginf=0), np.isinf(part.block)])
        return part.space.pair(block, _probe(part.space, 4)).tolist()
    if isinstance(part, float | np.floating | np.ndarray):
        return np.reshape(part, (-1, 1)).astype(float).tolist()
    return str(part)


def _agree(a: Any, b: Any) -> bool:
    if not (isinstance(a, list) and isinstance(b, list)) or np.shape(a) != np.shape(b) or not a:
        return a == b
    scale = np.abs(np.nan_to_num(a, posinf=0, neginf=0)).max(axis=1, keepdims=True)
    return bool(np.isclose(a, b, rtol=0, atol=_SAME * scale, equal_nan=True).all())
