"""Visits the states of a long computation backwards, holding only a few of them."""

from collections.abc import Callable, Iterator
from math import comb


def backwards[State](
    advance: Callable[[int, State], State], first: State, steps: int, slots: int
) -> Iterator[tuple[int, State]]:
    """The pairs (n, state n) from n = steps − 1 down to 0, for state n + 1 = advance(n, state n).

    At most `slots` states are held beside the first. This is Griewank's binomial checkpointing:
    no step is taken more than r times, for the least r with comb(slots + r, r) ≥ steps.
    """
    held = [(0, first)]
    for wanted in range(steps - 1, -1, -1):
        n, state = held[-1]
        while n < wanted:
            spare = slots + 1 - len(held)
            stop = n + _stride(wanted + 1 - n, spare) if spare else wanted
            for step in range(n, stop):
                state = advance(step, state)
            n = stop
            if n < wanted:
                held.append((n, state))
        if held[-1][0] == wanted:
            held.pop()
        yield wanted, state


def _stride(steps: int, slots: int) -> int:
    """How far to go before holding a state, so that one slot fewer can reverse the rest."""
    repeats = 1
    while comb(slots + repeats, repeats) < steps:
        repeats += 1
    return max(1, steps - comb(slots - 1 + repeats, repeats))
