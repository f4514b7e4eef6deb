"""Markov chain Monte Carlo that does not slow as the mesh is refined."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

import numpy as np
from mpi4py import MPI

from feinv.core import checks
from feinv.core.checkpoint import Checkpoint, Keeper, Rows
from feinv.core.errors import InputError
from feinv.core.layout import Block, Layout
from feinv.core.parallel import lasting, together, total
from feinv.core.progress import Progress
from feinv.core.random import Random
from feinv.core.routes import sorted_places
from feinv.core.space import Space
from feinv.inference.alpha import choose_alpha
from feinv.inference.problem import Problem
from feinv.inference.sampling.chain import ACCEPTANCE, BATCHES, Chain, Plan
from feinv.inference.sampling.chains import Chains, summarise
from feinv.inference.sampling.recorder import Recorder
from feinv.inference.sampling.reference import Reference
from feinv.inference.sampling.target import Target


def mcmc(
    problem: Problem | Callable[[MPI.Intracomm], Any],
    draws: int,
    method: str = "hmc",
    *,
    chains: int = 4,
    warmup: int | None = None,
    bounds: Any = None,
    alpha: float | str | None = None,
    quantities: Mapping[str, Any] | None = None,
    keep: int = 4,
    start: Any = None,
    seed: int | None = None,
    checkpoint: Any = None,
) -> Chains:
    """Sample the posterior, keeping running moments and chosen quantities. Collective.

    Parameters
    ----------
    problem
        With a Gaussian or series prior, and any noise. Or a function that builds the problem on
        the communicator it is given: the ranks then split into groups, which run chains side by
        side. It may return a pair of the problem and its `quantities`.
    draws, chains, warmup
        Each chain adapts for `warmup` iterations, by default draws/2 but at least 200, and then
        makes so many draws.
    method
        ``"hmc"``: Hamiltonian Monte Carlo about the Laplace approximation, which uses gradients.
        ``"laplace"``: pCN about that approximation. ``"pcn"``: pCN about the prior.
    bounds
        (lower, upper) as in `map_estimate`; they truncate a Gaussian prior.
    alpha
        As in `posterior`.
    quantities
        What to trace, by name: models that give numbers, or functions of the unknown.
    keep
        The whole draws to keep of each chain.
    start
        A value of the unknown at which all chains begin. By default they are scattered about the
        MAP, or for ``"pcn"`` drawn from the prior.
    seed
        Gives the same chains, up to rounding, on any number of ranks, split or not.
    checkpoint
        A path or a `Checkpoint`. Split chains have a file each, with the suffix ``.0``, ``.1``, ...
    """
    draws = checks.whole_number("draws", draws, least=BATCHES)
    warmup = max(draws // 2, 200) if warmup is None else checks.whole_number("warmup", warmup, 0)
    keep = min(checks.whole_number("keep", keep, least=0), draws)
    plan = Plan(checks.one_of("method", method, ACCEPTANCE), warmup, draws, keep)
    chains = checks.whole_number("chains", chains)
    settings = plan, bounds, alpha, start

    if isinstance(problem, Problem):
        world = problem.forward.domain.comm
        sampler = _Sampler(problem, quantities, *settings)
        done = sampler.run(range(chains), Random.seeded(world, seed), seed, checkpoint)
    elif callable(problem):
        world, groups = MPI.COMM_WORLD, min(MPI.COMM_WORLD.size, chains)
        group, random = world.rank * groups // world.size, Random.seeded(world, seed)
        split: Any = world.Split(group)
        comm = lasting(split)
        split.free()
        with together(world, "Sampling"):  # the body communicates within its group alone
            built, quantities = _built(problem, comm, quantities)
            sampler = _Sampler(built, quantities, *settings)
            done = {}
            for index in range(group, chains, groups):
                done |= sampler.run([index], random, seed, _numbered(checkpoint, index))
    else:
        raise InputError(f"mcmc needs a Problem; got a {type(problem).__name__}.")

    space = sampler.target.domain
    fields, rows, steps, evaluations = _collect(world, space, done, sampler.target.evaluations)
    traces = sampler.recorder.named(rows[:, :, 1:])
    return summarise(space, plan, fields, traces, rows[:, :, 0], steps, evaluations)


class _Sampler:
    """Runs chains on the ranks of one problem."""

    def __init__(
        self, problem: Problem, quantities: Any, plan: Plan, bounds: Any, alpha: Any, start: Any
    ) -> None:
        self.target = target = Target(problem, bounds, choose_alpha(problem, alpha).alpha)
        self.recorder, self._plan = Recorder(target, quantities or {}), plan
        if start is not None and target.series:
            raise InputError("mcmc takes start only with a Gaussian prior.")
        self._start = None if start is None else target.space.read(start, "start")

    @cached_property
    def _beginning(self) -> tuple[Reference, Block]:
        """The first reference, and the point near which chains start."""
        target = self.target
        if self._plan.method == "pcn":
            return Reference.of_prior(target.prior), target.prior.centre
        mode = target.mode(None if self._start is None else target.space.write(self._start))
        return Reference.laplace(target, mode), mode

    def run(
        self, indices: Sequence[int], random: Random, seed: int | None, checkpoint: Any
    ) -> dict[int, Chain]:
        target, plan, prior = self.target, self._plan, self.target.prior
        keeper = self._keeper(checkpoint, chains=list(indices), seed=seed)
        spaces = {"z": target.space, "fields": target.domain}
        names = {f"{index}.{name}": space for index in indices for name, space in spaces.items()}
        if state := keeper.restore(duals=target.space, **names):
            random, duals, last = Random(state["random"]), state["duals"], indices[-1]
            shape = state[f"{last}.mean"], state[f"{last}.shape"]
            primals = prior.covariance(duals) if duals.shape[1] else duals
            reference = Reference(prior, duals, primals, *shape)
        else:
            reference = self._beginning[0]
        chains = {
            i: Chain(target, reference, plan, random.child(i), self.recorder) for i in indices
        }
        for index, chain in chains.items():
            if state:
                chain.resume({key.removeprefix(f"{index}."): part for key, part in state.items()})
            elif self._start is None:
                chain.start(self._beginning[1], spread=1 if plan.method == "pcn" else 2)
            else:
                chain.start(self._start, spread=0)

        def snapshot() -> dict[str, Any]:
            parts = {f"{i}.{k}": v for i, chain in chains.items() for k, v in chain.state().items()}
            duals = Rows(target.space, reference.duals)
            return parts | {"duals": duals, "random": random.name, "done": done}

        done, total = state["done"] if state else 0, plan.warmup + plan.draws
        with Progress("MCMC", total - done) as progress:
            while done < total:
                for chain in chains.values():
                    chain.advance(done)
                done += 1
                keeper.offer(snapshot)
                progress.advance(note="warming up" if done < plan.warmup else "")
        keeper.save(snapshot())
        return chains

    def _keeper(self, checkpoint: Any, **settings: Any) -> Keeper:
        target = self.target
        near = target.inside(target.prior.centre if self._start is None else self._start)
        if checkpoint is not None:
            settings |= asdict(self._plan) | {"alpha": target.alpha, "traces": self.recorder.shapes}
            settings["misfit"] = target.at(near, gradient=False).misfit
            if limits := target.limits:
                settings["bounds"] = Rows(target.space, np.hstack([limits.lower, limits.upper]))
        return Keeper(checkpoint, target.problem, near, **settings)


def _built(build: Callable[..., Any], comm: MPI.Intracomm, quantities: Any) -> tuple[Problem, Any]:
    result = build(comm)
    problem, own = result if isinstance(result, tuple) else (result, {})
    if not isinstance(problem, Problem) or problem.forward.domain.comm != comm:
        raise InputError("The function must return a Problem on the communicator that it is given.")
    return problem, {**own, **(quantities or {})}


def _numbered(checkpoint: Any, index: int) -> Checkpoint | None:
    if checkpoint is None:
        return None
    whole = checkpoint if isinstance(checkpoint, Checkpoint) else Checkpoint(checkpoint)
    return replace(whole, path=f"{os.fspath(whole.path)}.{index}")


def _collect(
    world: MPI.Intracomm, space: Space, chains: dict[int, Chain], evaluations: int
) -> tuple[Block, np.ndarray, np.ndarray, int]:
    """The fields, traces and steps of all groups' chains, and their evaluations, for each group."""
    mine = {i: (c.fields.shape[1], c.trace, c.angle) for i, c in chains.items()}
    mesh, is_first = total(space.comm, space.keys.sum()), space.comm.rank == 0
    groups = [g for g in world.allgather((mine, evaluations, mesh) if is_first else None) if g]
    if any(other != mesh for *_, other in groups):
        raise InputError("The function must build the same mesh on every communicator.")
    every = {index: part for parts, *_ in groups for index, part in parts.items()}
    widths, traces, steps = zip(*(every[index] for index in sorted(every)), strict=True)
    shares, places = Layout.even(world, space.size), sorted_places(space.comm, space.keys)
    fields = []
    for index, width in enumerate(widths):
        rows = chains[index].fields if index in chains else np.zeros((0, width))
        fields.append(shares.take(shares.put(rows, places[: len(rows)]), places))
    return np.hstack(fields), np.stack(traces), np.array(steps), sum(n for _, n, _ in groups)
