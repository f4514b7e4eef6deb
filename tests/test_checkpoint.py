"""Checkpoints, from an algorithm's side."""

import signal

import numpy as np
import pytest
from mpi4py import MPI
from support import WORLD, square

import feinv
from feinv.core.checkpoint import Keeper, Rows

pytestmark = pytest.mark.ranks(2)


def sensors(comm=WORLD, cells=4, data=(1, 2), noise=0.1, std=1, mean=0, place=0.3):
    V = square(cells, comm=comm)
    forward = feinv.PointValues(V, [[place, 0.2], [0.7, 0.6]])
    return feinv.Problem(forward, data, noise, feinv.WhiteField(V, std, mean))


def keeper(checkpoint, problem, alpha=0.5):
    return Keeper(checkpoint, problem, problem.forward.domain.zeros(), alpha=alpha)


def test_state_comes_back_on_another_number_of_ranks(shared_tmp):
    problem = sensors()
    space = problem.forward.domain
    first = keeper(shared_tmp / "state", problem)
    assert first.restore(x=space) is None
    first.save({"x": Rows(space, space.coordinates), "step": np.int64(7), "trace": np.arange(3.0)})

    alone = sensors(MPI.COMM_SELF)
    state = keeper(shared_tmp / "state", alone).restore(x=alone.forward.domain)
    np.testing.assert_allclose(state["x"], alone.forward.domain.coordinates, atol=1e-15)
    assert (state["step"], state["trace"].tolist()) == (7, [0, 1, 2])
    assert keeper(feinv.Checkpoint(shared_tmp / "state", resume=False), problem).restore() is None


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"cells": 5}, "mesh"),
        ({"data": (1, 2.001)}, "data"),
        ({"noise": 0.11}, "noise"),
        ({"std": 2}, "prior covariance"),
        ({"mean": 1}, "prior mean"),
        ({"place": 0.31}, "forward model"),
        ({}, "alpha"),
    ],
)
def test_another_problem_is_refused(shared_tmp, change, cause):
    keeper(shared_tmp / "state", sensors()).save({"step": 1})
    with pytest.raises(feinv.FeinvError, match=f"another problem.*{cause}"):
        keeper(shared_tmp / "state", sensors(**change), alpha=0.5 if change else 0.6)


def test_it_is_written_when_due_or_when_one_rank_is_signalled(shared_tmp):
    problem, path = sensors(), shared_tmp / "state"
    rare = keeper(feinv.Checkpoint(path, every=1e6), problem)
    rare.offer(lambda: {"step": 1})
    assert keeper(path, problem).restore() is None
    if WORLD.rank == WORLD.size - 1:
        signal.raise_signal(signal.SIGUSR1)
    rare.offer(lambda: {"step": 2})
    rare.offer(lambda: {"step": 3})
    assert keeper(path, problem).restore() == {"step": 2}
    keeper(feinv.Checkpoint(path, every=0), problem).offer(lambda: {"step": 4})
    assert keeper(path, problem).restore() == {"step": 4}


def test_a_damaged_file_and_an_unwritable_folder_are_refused(shared_tmp):
    problem, path = sensors(), shared_tmp / "state"
    keeper(path, problem).save({"step": 1})
    if WORLD.rank == 0:
        path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(feinv.FeinvError, match="damaged"):
        keeper(path, problem)
    with pytest.raises(feinv.FeinvError, match="Cannot write to the folder"):
        keeper(path / "inside-a-file", problem)
