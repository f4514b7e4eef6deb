"""The cost Φ + R as a function of the prior's parameters θ, and its convex models."""

import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from feinv.core.errors import ConvergenceError, InputError
from feinv.core.layout import Block
from feinv.core.model import Parametrisation
from feinv.core.operator import Map, Operator
from feinv.core.parallel import anywhere, largest, total
from feinv.core.terms import Limits, Norms
from feinv.inference.likelihood import ConvexLikelihood, GaussianLikelihood, Likelihood
from feinv.inference.minimise.curvature import Curvature
from feinv.inference.minimise.hessian import Hessian, Quadratic, hessian_for
from feinv.inference.minimise.model import Model, Piece


@dataclass
class Point:
    """θ, with what the forward model gives there; `slope` is P θ, for the prior's precision P."""

    theta: Block
    prediction: Block
    jacobian: Operator
    slope: Block
    misfit: float
    cost: float


class Objective:
    """Φ(F(x)) + R(θ), for x = centre + T θ within `bounds`. All methods are collective.

    Attributes
    ----------
    box
        The limits on θ: the prior's, and the bounds if T is the identity.
    limits
        The bounds on T θ, where they are not in the box.
    """

    def __init__(self, forward: Map, fit: Likelihood, form: Parametrisation, bounds: Limits):
        self.forward, self.fit, self.form, self.bounds = forward, fit, form, bounds
        self.space = form.space
        self.prior = Quadratic(form.space, form.gaussian)
        self._operators = [Curvature(p.operator, True, None) for p in form.penalties]
        self._synthesis = form.synthesis and Curvature(form.synthesis, True, self.prior.covariance)
        self._hessians: dict[Map, Hessian] = {}
        self.weight = next((p.weight for p in form.penalties), None)
        self.radius: float | None = None
        self.box, self.limits = self._constraints(1.0)

    def varied(
        self,
        *,
        forward: Map | None = None,
        weight: float | None = None,
        radius: float | None = None,
    ) -> Self:
        """A copy with another model, `weight` for penalties that state none, or a scaled box."""
        other = copy.copy(self)
        other.forward, other.weight = forward or self.forward, weight or self.weight
        if radius is not None:
            if self.form.radii is None:
                other.bounds = Limits(radius * self.bounds.lower, radius * self.bounds.upper)
            other.radius = (self.radius or 1.0) * radius
            other.box, other.limits = other._constraints(other.radius)
        return other

    @property
    def norms(self) -> list[Norms]:
        return [
            replace(p.norms, weights=(p.weight or self.weight or 1.0) * p.norms.weights)
            for p in self.form.penalties
        ]

    @property
    def is_linear(self) -> bool:
        return isinstance(self.forward, Operator)

    def at(self, theta: Block, slope: Block | None = None) -> Point:
        prediction, jacobian = self.forward.linearise(self.form.unknown(theta))
        if anywhere(self.space.comm, ~np.isfinite(prediction)):
            raise ConvergenceError("The forward model gave NaN or infinite values.")
        if self.form.synthesis:
            jacobian = jacobian.after(self.form.synthesis)
        slope = self.prior.apply(theta) if slope is None else slope
        with np.errstate(over="ignore"):
            misfit = float(self.fit.costs(prediction)[0])
        cost = misfit + self.space.dots(slope, theta)[0] / 2 + self.penalty(theta)
        return Point(theta, prediction, jacobian, slope, misfit, float(cost))

    def penalty(self, theta: Block) -> float:
        pairs = zip(self.norms, self._operators, strict=True)
        return total(self.space.comm, sum((n.costs(B.apply(theta))[0] for n, B in pairs), 0.0))

    def gradient(self, point: Point) -> Block:
        """Of the smooth part: the prior's quadratic, and Φ if the noise is Gaussian."""
        if isinstance(self.fit, ConvexLikelihood):
            return point.slope
        return point.slope + point.jacobian.apply_transpose(self.fit.gradient(point.prediction))

    def is_feasible(self, point: Point) -> bool:
        if self.limits is None or self._synthesis is None:
            return bool(np.isfinite(point.cost))
        z, comm = self._synthesis.apply(point.theta), self.space.comm
        excess = largest(comm, np.abs(z - self.limits.clip(z)))
        return bool(np.isfinite(point.cost)) and excess <= 1e-9 * largest(comm, np.abs(z))

    def model(self, point: Point) -> Model:
        """The cost with the forward model linearised. The piece of `limits` comes last."""
        hessian, theta = self._hessian(point), point.theta
        terms: list[tuple[Norms | Limits, Curvature]]
        terms = list(zip(self.norms, self._operators, strict=True))
        if self.limits and self._synthesis:
            terms.append((self.limits, self._synthesis))
        pieces = [Piece(term, operator, operator.apply(theta)) for term, operator in terms]
        smooth = self.space.dots(point.slope, theta)[0] / 2
        if isinstance(self.fit, ConvexLikelihood):
            pieces.insert(len(self.norms), Piece(self.fit.term, hessian.jacobian, point.prediction))
        else:
            smooth += point.misfit
        return Model(smooth, self.gradient(point), hessian, self.box.less(theta), tuple(pieces))

    def _hessian(self, point: Point) -> Hessian:
        if self.forward in self._hessians:
            return self._hessians[self.forward]
        noise = self.fit.noise if isinstance(self.fit, GaussianLikelihood) else None
        others = self._operators + ([self._synthesis] if self.limits and self._synthesis else [])
        hessian = hessian_for(self.prior, point.jacobian, noise, others, is_linear=self.is_linear)
        if self.is_linear:
            self._hessians[self.forward] = hessian
        return hessian

    def _constraints(self, radius: float) -> tuple[Limits, Limits | None]:
        form, comm = self.form, self.space.comm
        radii = np.where(
            self.prior.pinned, 0, np.inf if form.radii is None else radius * form.radii
        )
        bounds = self.bounds.less(form.centre)
        if form.synthesis:
            return Limits(-radii, radii), bounds if anywhere(comm, bounds.is_finite) else None
        rounding = 1e-12 * largest(comm, np.abs(form.centre))
        if anywhere(comm, (bounds.lower > radii + rounding) | (bounds.upper < -radii - rounding)):
            raise InputError(
                "The bounds exclude a value that the prior fixes, such as its mean on a Dirichlet "
                "boundary. Widen them there, or change the prior."
            )
        return Limits(*np.clip([bounds.lower, bounds.upper], -radii, radii)), None
