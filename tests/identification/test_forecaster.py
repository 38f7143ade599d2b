import math

import pytest
from river import evaluate, metrics

from streamfit import ARX, RobustRLS
from streamfit.identification.forecaster import Forecaster
from tests.scenarios.plants import (
    simulate_arx,
)


def test_forecaster_predicts_and_runs_in_river_evaluate():
    u, y = simulate_arx(400, noise=0.001)
    xs, forecaster = [{"heat": value} for value in u], ARX(2, 2).as_forecaster()
    for k in range(397):
        forecaster.learn_one(y[k], xs[k])
    assert forecaster.forecast(3, xs[397:]) == pytest.approx(y[397:], abs=0.02)
    series = [(None, 5 + math.sin(k / 50)) for k in range(400)]
    score = evaluate.evaluate(series, ARX(2, 0).as_forecaster(), metrics.MAE(), horizon=3)
    assert max(score.get()) < 0.05
    assert forecaster.clone().model.n_seen == 0


@pytest.mark.parametrize("model", [RobustRLS(), ARX, None])
def test_object_that_is_not_a_plant_model_raises(model):
    with pytest.raises(TypeError, match="model must be a plant model"):
        Forecaster(model)


def test_unit_test_params_build_a_forecaster_of_arx():
    (options,) = Forecaster._unit_test_params()
    assert type(Forecaster(**options).model) is ARX
