"""The base class of ARX and NARX, which can nest a regressor."""

from collections.abc import Iterator
from typing import Any

from streamfit.base.features import Features
from streamfit.base.regressor import Regressor, check_nested_regressor
from streamfit.identification import nested, structure
from streamfit.identification.dynamic import DynamicModel
from streamfit.identification.kernels.simulation import get_simulator
from streamfit.identification.nested import NestedRunner
from streamfit.identification.runner import Runner
from streamfit.identification.signals import Signals
from streamfit.identification.structure import Polynomial
from streamfit.identification.terms import Specification
from streamfit.regression.rls import RobustRLS
from streamfit.validation import check_integer


class LagRegression(DynamicModel):
    """A regression on lags: by the prediction-error method, or by `model` if there is one."""

    na: int
    model: Regressor | None

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"na": 1, "nb": 1}

    def _get_polynomial(self) -> Polynomial:
        return Polynomial()

    def _get_initial_features(self) -> Features:
        check_nested_regressor(self.model)
        lag_count = check_integer("na", self.na, 0, structure.MAX_TERMS)
        lag_count += sum(structure.check_orders(self.nb, "nb", structure.MAX_TERMS))
        if not lag_count:
            raise ValueError("na and nb are both 0, which leaves nothing to predict from")
        self._get_polynomial().check_size(lag_count)
        return Features()

    def _specify_orders(self, signals: Signals) -> Specification:
        nb, nk = (self._get_input_orders(name, signals) for name in ("nb", "nk"))
        return Specification(signals, int(self.na), nb, nk, polynomial=self._get_polynomial())

    def _create_specified_state(self, specification: Specification) -> Any:
        if self.model is None:
            return super()._create_specified_state(specification)
        return nested.create_state(self.model, specification)

    @property
    def _runner(self) -> Runner:
        if self.model is None:
            return super()._runner
        return NestedRunner(self._state, self._specify_orders(self._signals), self.model)

    def _compile_runner(self) -> None:
        if self.model is None:
            super()._compile_runner()
        else:
            get_simulator(self._state)

    def _copy_learned_state(self, state: Any, signals: Signals) -> None:
        if self.model is None:
            super()._copy_learned_state(state, signals)
        else:
            state.copy_learned_state(state, self._state)

    def _get_named_weights(self, runner: Runner, output: int) -> tuple[dict[Any, float], float]:
        if isinstance(runner, NestedRunner):
            regressor = runner.copy_regressors()[output]
            return regressor.weights, regressor.intercept
        return super()._get_named_weights(runner, output)

    @property
    def regressor(self) -> Any:
        """A copy of the fitted `model`, or by default a `RobustRLS` that starts from `weights`."""
        if isinstance(runner := self._runner, NestedRunner):
            return self._label_by_output(runner.copy_regressors())
        return self._label_by_output(
            [
                RobustRLS(initial_weights=weights, initial_intercept=intercept)
                for weights, intercept in self._list_named_weights()
            ]
        )
