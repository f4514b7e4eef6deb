"""Sorting and searching across ranks, and that no rank holds a whole field."""

import contextlib
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mpi4py import MPI
from support import DG0, WORLD, cube, interval, square

import feinv
from feinv.core.kernels import matrix
from feinv.core.kernels.sites import Points
from feinv.core.kernels.tree import Tree
from feinv.core.layout import Layout
from feinv.core.neighbours import nearest
from feinv.core.random import Random
from feinv.core.routes import sorted_places
from feinv.fem.unknown import interpolation
from feinv.inference.colouring import Colouring

pytestmark = pytest.mark.ranks(3)
seeds = st.integers(0, 2**32)


def uneven(random, count):
    """A layout in which some ranks may have no rows."""
    cuts = [0, *np.sort(random.integers(count + 1, size=WORLD.size - 1)), count]
    return Layout(WORLD, int(np.diff(cuts)[WORLD.rank]))


@given(seeds, st.integers(0, 3000), st.integers(1, 1000))
def test_rows_are_sorted_across_ranks_and_come_back(seed, count, distinct):
    random = np.random.default_rng(seed)
    keys, ties = random.integers(distinct, size=count), random.random(count)
    rows, layout, other = random.random((count, 2, 3)), uneven(random, count), uneven(random, count)
    places = sorted_places(WORLD, keys[layout.owned], ties[layout.owned])
    ordered = other.put(rows[layout.owned], places)
    assert np.array_equal(ordered, rows[np.lexsort([ties, keys])][other.owned])
    assert np.array_equal(other.take(ordered, places), rows[layout.owned])


@given(seeds, st.integers(1, 3), st.integers(10, 600), st.booleans())
def test_the_nearest_points_are_found_on_any_rank(seed, dimension, count, in_order):
    random = np.random.default_rng(seed)
    points = random.random((count, dimension)) ** 3
    points = points[np.argsort(points[:, 0])] if in_order else points
    layout = uneven(random, count)
    distances = np.linalg.norm(points[layout.owned, None] - points, axis=2)
    assert np.array_equal(nearest(layout, points[layout.owned], 7), distances.argsort()[:, :7])


@given(seeds, st.integers(1, 3), st.integers(1, 500), st.integers(0, 5))
def test_a_tree_holds_each_site_once_whatever_the_ranks(seed, dimension, count, depth):
    random, depth = np.random.default_rng(seed), min(depth, count.bit_length() - 1)
    points, keys = random.integers(6, size=(count, dimension)) / 7, random.permutation(count)
    here, alone = (
        Tree(Points(layout, points[layout.owned], keys[layout.owned]), depth)
        for layout in (uneven(random, count), Layout(MPI.COMM_SELF, count))
    )
    assert np.array_equal(here.own.members, alone.own.members[here.shares.owned])
    assert sorted(alone.own.site_numbers[alone.own.is_real, 0]) == list(range(count))
    low, high = here.boxes[-1].mT[:, :, None]
    members = points[alone.own.site_numbers[:, :, 0]]
    assert ((low <= members) & (members <= high)).all()


@pytest.mark.parametrize(("make", "cells"), [(square, 20), (cube, 4), (interval, 200)])
def test_close_nodes_have_other_colours_whatever_the_ranks(make, cells):
    def coloured(comm):
        space = feinv.L2(make(cells, DG0, comm=comm))
        parts = space.coordinates, *Colouring(space, space.coordinates).draw(Random("colours"))
        return [space.gather(part)[np.argsort(space.gather(space.keys))] for part in parts]

    points, colours, is_absent = coloured(WORLD)
    assert all(map(np.array_equal, (colours, is_absent), coloured(MPI.COMM_SELF)[1:]))
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    i, j = np.nonzero(distances < np.sort(distances)[:, 48:49] - 1e-5)
    assert np.array_equal(colours[i] == colours[j], i == j)
    assert not is_absent[i, colours[j]].any()
    assert is_absent.sum(axis=1).min() >= 128 - 49


@contextlib.contextmanager
def nothing_whole(*spaces):
    """Fail if any function of feinv ends with an array as long as a field, or a mesh.

    A basis's `store` may have room for as many columns. `compact` uses a mask of that length
    only when the rank's own list is longer.
    """
    sizes, found, home = set(), set(), str(Path(feinv.__file__).parent)
    for V in spaces:
        sizes.add(V.dofmap.index_map.size_global)
        sizes.add(V.mesh.topology.index_map(V.mesh.topology.dim).size_global)

    def watch(code, _, result):
        if not code.co_filename.startswith(home) or code.co_name == "compact":
            return monitoring.DISABLE
        for name, value in [("result", result), *sys._getframe(1).f_locals.items()]:
            shape = value.shape if isinstance(value, np.ndarray) else ()
            if not sizes.isdisjoint(shape[:1] if name == "store" else shape):
                found.add(f"{code.co_qualname}: {name} {shape}")

    monitoring, tool = sys.monitoring, 3
    monitoring.use_tool_id(tool, "whole fields")
    monitoring.register_callback(tool, monitoring.events.PY_RETURN, watch)
    monitoring.set_events(tool, monitoring.events.PY_RETURN)
    try:
        yield
    finally:
        monitoring.set_events(tool, 0)
        monitoring.free_tool_id(tool)
    assert bool(found) == (WORLD.size == 1), found  # on one rank the watch must find them


def test_no_rank_holds_a_whole_field_of_a_kernel(monkeypatch):
    monkeypatch.setitem(matrix._SMALL, 1, 0)
    V = interval(1508)
    with nothing_whole(V):
        K = feinv.Volterra(V, lambda t, s: np.exp(s - t))
        prior = feinv.KernelField(V, lambda t, s: np.exp(-((t - s) ** 2) / 0.1))
        post = feinv.posterior(feinv.Problem(K, K(1.0), feinv.WhiteField(V, 0.01), prior))
        post.std()
        post.sample(2, seed=1)


def test_no_rank_holds_a_whole_field_from_a_model_to_its_files(shared_tmp):
    V, other = square(24), square(70)
    sensors = feinv.PointValues(V, np.random.default_rng(0).random((9, 2)))
    with nothing_whole(V, other):
        space = feinv.L2(other)
        interpolation(feinv.L2(V), space)
        Colouring(space, space.coordinates).draw(Random("colours"))
        problem = feinv.Problem(sensors, sensors(0.3), 0.1, feinv.EllipticField(V, 1.0, 3.0))
        for _ in "written", "resumed":
            best = feinv.map_estimate(problem, bounds=(0, 0.2), checkpoint=shared_tmp / "state")
        draws = feinv.mcmc(problem, 20, method="pcn", warmup=0, chains=2, seed=1)
        feinv.save(shared_tmp, best=best.value, mean=draws.mean)
        feinv.load(shared_tmp)
