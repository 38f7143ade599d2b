"""The linear regression of a plant's output on past outputs and inputs."""

from streamfit.base.features import Features
from streamfit.base.regressor import Regressor
from streamfit.identification.lag_regression import LagRegression
from streamfit.identification.linear import LinearModel
from streamfit.identification.structure import PerInput


class ARX(LagRegression, LinearModel):
    """A linear model of a plant, learned online from spiky signals: A(q) y = B(q) u + c.

    It predicts `y[k]` from `y[k-1..k-na]`, `u[k-nk..k-nk-nb+1]` and a constant. A rejected or
    missing output is replaced among the lags by its prediction. With several outputs, each depends
    on the past of all. Sensor noise biases A: use `OE` or `ARMAX` then.

    Parameters
    ----------
    na
        The number of output lags.
    nb
        The number of lags of each input: an integer, or a sequence or dict with one for each.
    nk
        The delay from input to output in samples, given like `nb`.
    model
        By default, one robust least-squares fit of all samples since the plant last changed. Or a
        regressor: `RobustRLS()` to follow fast drift or the operating point, `NMCARegressor()` if
        the input is noisy too, or `LTSLasso()` to select lags. Only its options are used.

    Examples
    --------
    >>> import streamfit
    >>> from streamfit import streams
    >>> data = streams.Spikes(streams.ARXPlant(noise=0.01), rate=0.05).arrays()
    >>> plant = streamfit.ARX(2, 2)
    >>> plant.learn_many(data.u, data.y)
    >>> plant.A.round(2).tolist(), plant.B.round(2).tolist()
    ([1.0, -1.5, 0.7], [0.0, 1.0, 0.5])
    >>> plant.is_stable, round(plant.gain, 1)
    (True, 7.5)
    >>> plant.simulate([0, 1, 1, 1], y_start=[0, 0]).round(1).tolist()
    [0.0, 0.0, 1.0, 3.0]

    """

    def __init__(
        self, na: int = 2, nb: PerInput = 2, nk: PerInput = 1, model: Regressor | None = None
    ) -> None:
        self.na = na
        self.nb = nb
        self.nk = nk
        self.model = model
        self.reset()

    def _get_initial_features(self) -> Features:
        if getattr(self.model, "n_basis", None) is not None:
            raise ValueError("ARX is linear: use NARX for a model with n_basis")
        return super()._get_initial_features()
