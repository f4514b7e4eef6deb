"""Formulas in problem files are mathematics, and nothing else."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feinv
from feinv.cli import formulas
from feinv.cli.formulas import Formula


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-x^2 + 2^-1", -8.5),
        ("2^3^2 / k", 256),
        ("where(1 < x <= 3 and k > 1, cos(pi), log(-1))", -1),
        ("(x > 1) - (x > 5) + max(x, 4)", 5),
        ("9^9^9^9", np.inf),
    ],
)
def test_values(text, value):
    assert Formula("f", text, ["x"], {"k": 2.0})({"x": np.array([3.0])}) == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("open('notes')", "no function 'open'"),
        ("x.real", "not mathematics"),
        ("(lambda: 1)()", "not mathematics"),
        ("[x for x in (1, 2)]", "not mathematics"),
        ("'a' * 3", "not mathematics"),
        ("exp(x, x)", "takes 1 argument"),
        ("exp(x=1)", "not mathematics"),
        ("epx(x)", "Did you mean 'exp'"),
        ("2 y", "cannot read"),
        ("y", "no name 'y'"),
        ("(" * 400 + "x" + ")" * 400, "cannot read"),
        ("-" * 900 + "x", "cannot read"),
        ("1+" * 600 + "1", "1000 characters"),
    ],
)
def test_the_rest_is_refused(text, message):
    with pytest.raises(feinv.FeinvError, match=f"^prior.std: .*{message}"):
        Formula("prior.std", text, ["x"])


@given(st.lists(st.sampled_from([*"x2.+-*/^()[],< ", "exp", "min", "1e3"]), max_size=8))
def test_any_text_is_a_number_or_a_refusal(parts):
    try:
        formula = Formula("f", "".join(parts), ["x"])
    except feinv.FeinvError:
        return
    assert np.asarray(formula({"x": 0.5})).dtype == float


def test_kernels_in_the_plane():
    kernel = formulas.kernel("k", "t[1] * r", (2, 2), {})
    assert kernel(np.array([[3.0], [4.0]]), np.zeros((2, 1))) == 20
