"""Random colours for the nodes, such that those close to each other differ."""

import numpy as np

from feinv.core.layout import Exchange, compact
from feinv.core.neighbours import nearest
from feinv.core.parallel import anywhere, largest, smallest
from feinv.core.random import Random
from feinv.core.space import Space

COLOURS = 128

_NEIGHBOURS = 48
"""So many of the nodes nearest to each one have other colours than its own."""

_MOST_PASSES = 100
"""Each pass leaves a fifth of the clashes or fewer."""


class Colouring:
    """Of more than `COLOURS` nodes, the same on any number of ranks. Collective."""

    def __init__(self, space: Space, coordinates: np.ndarray) -> None:
        comm, self._space = space.comm, space
        points = coordinates - [smallest(comm, x) for x in coordinates.T]
        # Rounded, since the last digits of a node's place depend on the cell that it is taken from.
        points = np.rint(points * (1e7 / np.e / largest(comm, points)))
        points += Random("ties").uniform(space.keys, range(points.shape[1]))
        near = nearest(space, points / 1e7, _NEIGHBOURS + 1)[:, 1:]
        numbers, places = compact(near.ravel(), space)
        self._exchange, self._near = Exchange(space, numbers), places.reshape(near.shape)

    def draw(self, random: Random) -> tuple[np.ndarray, np.ndarray]:
        """The colour of each owned node, and which colours neither it nor its neighbours have.

        All nodes that clash with a neighbour choose again at once, among the colours absent there.
        """
        space = self._space
        colours = (COLOURS * random.uniform(space.keys, [0])).astype(np.uint8)
        for attempt in range(1, _MOST_PASSES):
            around = self._exchange.fetch(colours)[self._near, 0]
            clashing = np.flatnonzero((around == colours).any(axis=1))
            if not anywhere(space.comm, len(clashing)):
                break
            free = _absent(around[clashing]).cumsum(axis=1, dtype=np.uint8)
            picks = random.uniform(space.keys[clashing], [attempt]) * free[:, -1:]
            colours[clashing, 0] = (free < picks).sum(axis=1)
        return colours[:, 0], _absent(np.hstack([colours, around]))


def _absent(colours: np.ndarray) -> np.ndarray:
    is_absent = np.ones((len(colours), COLOURS), dtype=bool)
    np.put_along_axis(is_absent, colours, False, axis=1)
    return is_absent
