"""Random numbers that depend on what they are for, not on the rank that draws them."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Self

import numpy as np
from mpi4py import MPI
from scipy.special import ndtri

from feinv.core import checks


def scramble(keys: np.ndarray) -> np.ndarray:
    """The SplitMix64 hash of each unsigned 64-bit key."""
    bits = keys + np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(multiplier)
    bits ^= bits >> np.uint64(31)
    return bits


@dataclass(frozen=True)
class Random:
    """An endless table of random numbers, with a row for each key and a column for each draw."""

    name: str

    @classmethod
    def seeded(cls, comm: MPI.Intracomm, seed: int | None) -> Self:
        """The table of a user's seed; a fresh one, the same on all ranks, for None."""
        if seed is None:
            seed = secrets.randbits(64)
        return cls(str(comm.bcast(checks.whole_number("seed", seed, least=0))))

    def child(self, purpose: str | int) -> Self:
        """An independent table."""
        return type(self)(f"{self.name}/{purpose}")

    def uniform(self, keys: np.ndarray, draws: Sequence[int]) -> np.ndarray:
        """Numbers in (0, 1), a row for each key."""
        start = int.from_bytes(blake2b(self.name.encode(), digest_size=8).digest())
        columns = scramble(np.array(draws, dtype=np.uint64) + np.uint64(start))
        bits = scramble(keys[:, None] ^ columns)
        return ((bits >> np.uint64(12)).view(np.int64) + 0.5) * 2.0**-52

    def normal(self, keys: np.ndarray, draws: Sequence[int]) -> np.ndarray:
        return ndtri(self.uniform(keys, draws))
