"""Linear models whose noise does not enter as it does in ARX."""

from collections.abc import Iterator
from typing import Any

from streamfit.identification.linear import LinearModel
from streamfit.identification.signals import Signals
from streamfit.identification.structure import PerInput, check_orders
from streamfit.identification.terms import Specification
from streamfit.validation import check_integer

# The cost of a sample grows with the square of the state, which holds the lags of these orders.
MAX_ORDER = 64


def _check_order(name: str, value: Any) -> int:
    return check_integer(name, value, 0, MAX_ORDER)


class _TransferFunctionModel(LinearModel):
    """A model with a denominator F for each input."""

    nf: PerInput

    def _specify_inputs(self, signals: Signals, nc: int, nd: int) -> Specification:
        check_orders(self.nf, "nf", MAX_ORDER)
        nb, nk, nf = (self._get_input_orders(name, signals) for name in ("nb", "nk", "nf"))
        # An input with no numerator has no response to filter.
        nf = tuple(order if count else 0 for order, count in zip(nf, nb, strict=True))
        return Specification(signals, 0, nb, nk, nc, nd, nf)


class OE(_TransferFunctionModel):
    """The output-error model y = (B / F) u + c + e, for a plant with sensor noise.

    It minimizes the error of a free run, so it is the model to simulate with. In closed loop with
    colored noise it is biased: use `BoxJenkins` there. F is always stable.

    Parameters
    ----------
    nb, nk
        As for `ARX`.
    nf
        The order of each input's denominator, given like `nb`.

    Examples
    --------
    >>> import numpy as np, streamfit
    >>> from scipy.signal import lfilter
    >>> u = np.repeat([0.0, 1.0], [100, 500])
    >>> y = lfilter([0, 0.04], [1, -0.98], u) + np.random.default_rng(0).normal(0, 0.02, 600)
    >>> y[::50] += 5
    >>> plant = streamfit.OE(1, 1)
    >>> plant.learn_many(u, y)
    >>> plant.F.round(3).tolist(), round(plant.gain, 1)
    ([1.0, -0.98], 2.0)

    """

    def __init__(self, nb: PerInput = 2, nf: PerInput = 2, nk: PerInput = 1) -> None:
        self.nb = nb
        self.nf = nf
        self.nk = nk
        self.reset()

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"nb": 1, "nf": 1}

    def _specify_orders(self, signals: Signals) -> Specification:
        return self._specify_inputs(signals, 0, 0)


class ARMAX(LinearModel):
    """The model A y = B u + C e + c, for disturbances that pass through the plant's dynamics.

    With `nc` equal to `na` it also covers sensor noise. C is always stable, and A need not be.

    Parameters
    ----------
    na, nb, nk
        As for `ARX`.
    nc
        The order of C.

    """

    def __init__(self, na: int = 2, nb: PerInput = 2, nc: int = 1, nk: PerInput = 1) -> None:
        self.na = na
        self.nb = nb
        self.nc = nc
        self.nk = nk
        self.reset()

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"na": 1, "nb": 1}

    def _specify_orders(self, signals: Signals) -> Specification:
        nb, nk = (self._get_input_orders(name, signals) for name in ("nb", "nk"))
        return Specification(
            signals, _check_order("na", self.na), nb, nk, _check_order("nc", self.nc)
        )


class BoxJenkins(_TransferFunctionModel):
    """The model y = (B / F) u + c + (C / D) e, whose noise has dynamics of its own.

    It is the general choice for colored noise and for closed-loop data. C and F are always stable.

    Parameters
    ----------
    nb, nf, nk
        As for `OE`.
    nc, nd
        The orders of C and D.

    """

    def __init__(
        self, nb: PerInput = 2, nc: int = 1, nd: int = 1, nf: PerInput = 2, nk: PerInput = 1
    ) -> None:
        self.nb = nb
        self.nc = nc
        self.nd = nd
        self.nf = nf
        self.nk = nk
        self.reset()

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"nb": 1, "nf": 1}

    def _specify_orders(self, signals: Signals) -> Specification:
        return self._specify_inputs(
            signals, _check_order("nc", self.nc), _check_order("nd", self.nd)
        )
