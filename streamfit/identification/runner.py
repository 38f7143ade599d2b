"""The interface through which a plant model reads and runs its fit.

All signals are matrices with a column for each, in the order of the state.
"""

import abc

from streamfit.base.conversion import Array
from streamfit.identification.terms import Specification, Term


class Runner(abc.ABC):
    """A view of one state, which it never changes."""

    specification: Specification

    @abc.abstractmethod
    def is_trained(self) -> bool: ...

    @abc.abstractmethod
    def get_weights(self, output: int) -> dict[Term, float]:
        """Return each term's coefficient, with the intercept under `()`."""

    @abc.abstractmethod
    def get_scale(self, output: int) -> float: ...

    @abc.abstractmethod
    def get_output_ranges(self) -> Array:
        """Return the lower and the upper end of each output's observed range."""

    @abc.abstractmethod
    def get_last_samples(self) -> tuple[Array, Array]:
        """Return the newest inputs and the newest cleaned outputs, as vectors."""

    @abc.abstractmethod
    def simulate(self, inputs: Array, start: Array, is_steady: bool) -> Array:
        """Return a free run that begins with `start`, which is the steady state if `is_steady`."""

    @abc.abstractmethod
    def forecast(self, inputs: Array) -> Array:
        """Return the outputs that continue the stream for these inputs."""

    @abc.abstractmethod
    def compute_forecast_sd(self, inputs: Array) -> Array:
        """Return the standard deviation of each error of `forecast`."""

    @abc.abstractmethod
    def predict_record(self, inputs: Array, outputs: Array, horizon: int) -> tuple[Array, Array]:
        """Return the predictions of a record from one step and from `horizon` steps before.

        A prediction that depends on samples before the record is NaN.
        """

    def compute_covariance(self, output: int) -> Array | None:
        """Return the covariance of the weights in the order of `list_terms`, if it is known."""
        return None

    def find_problem(self) -> str | None:
        """Return the reason why the data do not determine the fit, if one is known."""
        return None

    def is_dense_input(self, index: int) -> bool:
        """Return whether an input is known to vary without ever being 0."""
        return False

    def list_constant_inputs(self) -> list[int]:
        return []
