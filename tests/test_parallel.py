"""Failures end all ranks, options reach PETSc, and nothing piles up."""

import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from petsc4py import PETSc
from support import P1, P2, WORLD, cube, launch, nodal, square

import feinv
from feinv.core import cholesky, multigrid, solver
from feinv.core.random import Random

START = """
import feinv
from support import *
V = interval(8)
"""


@pytest.fixture
def options():
    """Sets PETSc options for one test."""
    database = PETSc.Options()
    yield database
    for key in database.getAll():
        if key.startswith("feinv_"):
            del database[key]


def solve(V):
    points = np.random.default_rng(0).random((20, V.mesh.geometry.dim))
    forward = feinv.PointValues(V, points) @ feinv.Heat(V, 0.01)
    return feinv.posterior(
        feinv.Problem(forward, points[:, 0], 0.1, feinv.EllipticField(V, 0.1, 2))
    )


def run(script, *arguments, ranks=2, **environment):
    return launch(
        ranks,
        "-c",
        START + script,
        *arguments,
        cwd=Path(__file__).parent,
        timeout=100,
        **environment,
    )


def test_an_error_on_one_rank_ends_all_with_its_message():
    result = run("if WORLD.rank == 1: open('missing.csv')\nfeinv.Heat(V, 0.1)")
    assert result.returncode == 1
    assert "missing.csv" in result.stderr


def test_options_on_the_command_line_reach_petsc():
    result = run(
        "feinv.Heat(V, 0.1)(1.0)", "-feinv_heat_pc_type", "none", "-feinv_heat_ksp_max_it", "2"
    )
    assert result.returncode == 1
    assert "heat solve has not converged after 2 iterations" in result.stderr


@pytest.mark.ranks(2)
@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("feinv_heat_ksp_rtoll", "1e-3", "rtoll.*misspelt"),
        ("feinv_haet_ksp_rtol", "1e-3", "Did you mean 'heat'"),
        ("feinv_posterior_ksp_type", "gc", "gc"),
    ],
)
def test_a_misspelt_option_is_refused(options, key, value, cause):
    options[key] = value
    with pytest.raises(feinv.FeinvError, match=cause):
        solve(square(4))


@pytest.mark.ranks(2)
def test_petscs_direct_solver_agrees(options):
    expected = nodal(solve(square(8)).mean)[1]
    options["feinv_heat_ksp_type"] = options["feinv_prior_ksp_type"] = "preonly"
    assert nodal(solve(square(8)).mean)[1] == pytest.approx(expected, abs=1e-8)


def without_a_factor(monkeypatch, kind):
    """Leaves this solver as the cheapest."""
    monkeypatch.setattr(cholesky, "MOST_ENTRIES", 0)
    monkeypatch.setattr(solver, "_MULTIGRID_COST", 1000 if kind == "PolynomialSolver" else 0)
    if kind == "PetscSolver":
        monkeypatch.setattr(solver, "coarsening", lambda _: [])


@pytest.mark.ranks(3)
@pytest.mark.parametrize("element", [P1, P2])
def test_multigrid_meets_each_tolerance_on_a_graded_mesh_with_a_jump(monkeypatch, element):
    V = square(48 // element[1], element)
    V.mesh.geometry.x[:] **= 1.5
    field = feinv.EllipticField(V, lambda x: 1 + 99 * (x[0] > 0.5), 1, boundary="dirichlet")
    matrix, space = field._pencil.stiffness, field.space
    monkeypatch.setattr(cholesky, "MOST_ENTRIES", 5000)
    monkeypatch.setattr(solver, "_MULTIGRID_COST", 0)
    monkeypatch.setattr(multigrid, "_COARSEST", 100)
    chosen = solver.solver_for(matrix, "prior")
    assert isinstance(chosen, solver.MultigridSolver)
    x = Random("x").normal(space.keys, range(3))
    b = matrix.apply(x)
    for tolerance in 1e-2, 1e-6, 1e-10:
        error = chosen.run(partial(chosen.invert, tolerance=tolerance), b) - x
        assert (space.dots(matrix.apply(error), error) < tolerance**2 * space.dots(b, x)).all()


@pytest.mark.ranks(3)
@pytest.mark.parametrize("kind", ["PolynomialSolver", "MultigridSolver", "PetscSolver"])
def test_where_no_factor_fits_the_answers_stay(monkeypatch, kind):
    direct = solve(cube(4))
    mean, std = nodal(direct.mean)[1], nodal(direct.std())[1]
    without_a_factor(monkeypatch, kind)
    assert type(solver.solver_for(direct.space.mass, "mass")).__name__ == kind
    post = solve(cube(4))
    assert nodal(post.mean)[1] == pytest.approx(mean, abs=1e-7)
    if kind == "PetscSolver":  # its draws, one by one, would take long and show nothing new
        return
    error = nodal(post.std_error())[1]
    assert (np.abs(nodal(post.std())[1] - std) < 4 * error + 1e-3 * std).all()
    assert (error <= 0.021 * std).all()


@pytest.mark.ranks(2)
def test_arrays_that_differ_between_ranks_are_refused():
    sensors = feinv.PointValues(square(2), [(0.5, 0.5)])
    if WORLD.size == 1:
        assert feinv.Problem(sensors, [WORLD.rank], 0.1).data.size == 1
        return
    with pytest.raises(feinv.FeinvError, match="data differs between ranks"):
        feinv.Problem(sensors, [WORLD.rank], 0.1)


def test_memory_stays_flat_over_200_problems():
    result = run(
        """
import resource
from test_parallel import solve
peaks = []
for cycle in range(200):
    solve(interval(2000)).std()
    peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
assert peaks[-1] - peaks[30] < 10, peaks[::10]
"""
    )
    assert result.returncode == 0, result.stderr


def test_a_killed_compile_and_two_jobs_on_one_cache_do_no_harm(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    command = [sys.executable, "-c", START + "feinv.Heat(V, 0.1)"]
    with subprocess.Popen(command, cwd=Path(__file__).parent) as job:
        while not list(tmp_path.rglob("*.c")) and job.poll() is None:
            time.sleep(0.01)
        job.kill()
    assert list(tmp_path.rglob("*.c")) and not list(tmp_path.rglob("*.cached"))
    jobs = [subprocess.Popen(command, cwd=Path(__file__).parent) for _ in range(2)]
    assert [job.wait() for job in jobs] == [0, 0]
