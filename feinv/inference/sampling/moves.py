"""Proposals that are defined on function space, so that a finer mesh does not slow them.

All turn the pair of a point and a fresh velocity about the centre of a reference Gaussian, which
leaves that Gaussian as it is. One turn is pCN (Cotter, Roberts, Stuart and White, 2013). Several,
with kicks by the gradient between, are Hamiltonian Monte Carlo on a Hilbert space (Beskos, Pinski,
Sanz-Serna and Stuart, 2011).
"""

import numpy as np

from feinv.core.layout import Block
from feinv.core.terms import Limits
from feinv.inference.sampling.reference import Reference
from feinv.inference.sampling.target import Point, Target

_MOST_BOUNCES = 2000
_DIVERGED = 1000.0
"""A path whose energy has grown by this much is given up."""


def propose(
    target: Target, reference: Reference, start: Point, velocity: Block, angle: float, kicks: int
) -> tuple[Point, float]:
    """The end of so many kicked turns, or of one plain turn, and the chance of accepting it."""
    point, kinetic, before = start, 0.0, reference.potential(start)
    force = _force(reference, point) if kicks else None
    for _ in range(max(kicks, 1)):
        if force:
            velocity, kinetic = _kick(reference, force, velocity, kinetic, angle / 2)
        if (turned := _turn(reference, target.limits, point.z, velocity, angle)) is None:
            return start, 0.0
        point, velocity = target.at(turned[0], gradient=bool(kicks)), turned[1]
        if np.isinf(point.misfit):
            return start, 0.0
        if force:
            force = _force(reference, point)
            velocity, kinetic = _kick(reference, force, velocity, kinetic, angle / 2)
        growth = reference.potential(point) - before + kinetic
        if not growth < _DIVERGED:
            return start, 0.0
    return point, float(np.exp(-max(growth, 0)))


def _force(reference: Reference, point: Point) -> tuple[Block, Block]:
    gradient = reference.gradient(point)
    return gradient, reference.covariance(gradient)


def _kick(
    reference: Reference, force: tuple[Block, Block], velocity: Block, kinetic: float, time: float
) -> tuple[Block, float]:
    """The kinetic energy is infinite on function space, but its changes are not."""
    gradient, direction = force
    gain = time * reference.space.dots(gradient, time / 2 * direction - velocity)[0]
    return velocity - time * direction, kinetic + gain


def _turn(
    reference: Reference, limits: Limits | None, z: Block, velocity: Block, angle: float
) -> tuple[Block, Block] | None:
    """Rotate, bouncing off the bounds (Pakman and Paninski, 2014). None if that takes too long."""
    space, centre = reference.space, reference.centre
    offset, walls = z - centre, limits and limits.less(centre)
    for _ in range(_MOST_BOUNCES):
        hit, row = np.inf, -1
        if walls:
            hits = np.minimum(
                _fall(offset, velocity, walls.lower), _fall(-offset, -velocity, -walls.upper)
            )
            mine = (hits.min(), space.owned.start + hits.argmin()) if hits.size else (hit, row)
            hit, row = min(space.comm.allgather((float(mine[0]), int(mine[1]))))
        cos, sin = np.cos(min(hit, angle)), np.sin(min(hit, angle))
        offset, velocity = cos * offset + sin * velocity, cos * velocity - sin * offset
        if hit >= angle:
            return limits.clip(centre + offset) if limits else centre + offset, velocity
        normal = 1.0 * (space.indices == row)[:, None]
        direction = reference.covariance(normal)
        speed, variance = space.pair(normal, np.hstack([velocity, direction]))[0]
        velocity, angle = velocity - 2 * speed / variance * direction, angle - hit
    return None


def _fall(offset: Block, velocity: Block, floor: Block) -> Block:
    """The first angle t at which offset cos t + velocity sin t falls through the floor."""
    reach = np.hypot(offset, velocity)
    hits, near = np.full_like(reach, np.inf), reach > np.abs(floor)
    hits[near] = np.arctan2(velocity[near], offset[near]) + np.arccos(floor[near] / reach[near])
    return np.maximum(hits, 0)
