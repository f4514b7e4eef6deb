import numpy as np
import pytest
import ufl
from scipy.special import expit
from support import interval, nodal

import feinv

pytestmark = pytest.mark.ranks(3)


@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (np.exp, np.exp),
        (ufl.exp, np.exp),
        (expit, lambda x: expit(x) * expit(-x)),
        (lambda x: np.abs(x) ** 3, lambda x: 3 * x * np.abs(x)),
        (lambda x: np.maximum(x, 0.1), lambda x: 1.0 * (x > 0.1)),
    ],
)
def test_users_write_no_derivative(f, slope):
    model = feinv.Pointwise(interval(8, ends=(-2, 2)), f)
    _, derivative = model.linearise(model.domain.read(lambda x: x[0], "x"))
    x, values = nodal(derivative(1.0))
    assert values == pytest.approx(slope(x[:, 0]), abs=1e-9)


def test_composition_follows_the_chain_rule():
    V = interval(10)
    model = (
        feinv.PointValues(V, [0.2, 0.9]) @ feinv.Pointwise(V, np.exp) @ feinv.Pointwise(V, np.sin)
    )
    x = np.array([0.2, 0.9])
    assert model(lambda x: x[0]) == pytest.approx(np.exp(np.sin(x)))
    _, derivative = model.linearise(model.domain.read(lambda x: x[0], "x"))
    assert derivative(1.0) == pytest.approx(np.exp(np.sin(x)) * np.cos(x))


def test_a_value_that_is_not_finite_is_an_error_on_every_rank():
    with pytest.raises(feinv.FeinvError, match="is nan"):
        feinv.Pointwise(interval(9), np.log)(lambda x: 0.95 - x[0])
