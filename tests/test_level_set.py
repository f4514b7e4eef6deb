import numpy as np
import pytest
from support import interval, nodal

import feinv


def widths(model, start):
    return [stage.width for stage in model.stages(model.domain.read(start, "start"))]


@pytest.mark.parametrize(
    ("step", "expected"), [("sine", [5, 3, 1, 1.5, 2]), ("logistic", 5 - 4 / (1 + np.exp([4, 0])))]
)
def test_values_between_and_on_the_thresholds(step, expected):
    V = interval(4, ends=(-2, 2))
    values, thresholds = ([5, 1, 2], [-1, 1]) if step == "sine" else ([5, 1], -1)
    model = feinv.LevelSet(V, values, thresholds, 0.25, step=step)
    assert nodal(model(lambda x: x[0]))[1][: len(expected)] == pytest.approx(expected)
    assert feinv.check_derivative(model, lambda x: x[0] / 2 - 0.1).order == pytest.approx(
        2, abs=0.2
    )


def test_continuation_starts_where_every_step_has_a_slope():
    V = interval(4)
    found = np.array([*widths(feinv.LevelSet(V, [0, 1, 2], [-1, 1], 0.1), lambda x: 6 * x[0]), 0.1])
    assert found[0] > 7
    assert found[1:] / found[:-1] == pytest.approx(0.65, abs=0.05)
    assert widths(feinv.LevelSet(V, [0, 1], 0, [3, 1, 0.5]), 0) == [3, 1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([0, 1], [0, 1], 0.1), "one threshold fewer"),
        (([0, 1, 2], [1, 0], 0.1), "must ascend"),
        (([0, 1], 0, 0), "must be positive"),
        (([0, 1], 0, [0.1, 1]), "falling list"),
    ],
)
def test_bad_input_is_refused(arguments, cause):
    with pytest.raises(feinv.InputError, match=cause):
        feinv.LevelSet(interval(2), *arguments)
