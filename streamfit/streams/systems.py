"""Dynamic systems, given as regressions on their lags. Both have zero initial conditions."""

from collections.abc import Sequence

import numpy as np
lazy from scipy.signal import lfilter

from streamfit.streams import processes
from streamfit.streams.arrays import Floats, StreamArrays
from streamfit.streams.base import Stream
from streamfit.validation import check_integer, check_real


class FIRChannel(Stream):
    """A signal through an echo path: a random impulse response that decays, of unit energy.

    The features are the delay line, newest first: `u[k]`, `u[k-1]` and so on. The arrays' `u`
    is the signal itself, and `weights` the impulse response.

    Parameters
    ----------
    n_samples
        Length of the stream.
    taps
        Length of the impulse response.
    noise
        Standard deviation of the noise on the output.
    correlation
        Correlation of successive inputs. 0 is white; speech is about 0.9.
    switch_every
        Draw a new impulse response after this many samples.
    seed
        Random seed.

    Examples
    --------
    >>> import numpy as np
    >>> from streamfit import streams
    >>> data = streams.FIRChannel(n_samples=100, taps=8).arrays()
    >>> np.allclose(np.convolve(data.u, data.weights[0])[:100], data.y_clean)
    True

    """

    def __init__(
        self,
        n_samples: int = 4000,
        taps: int = 16,
        *,
        noise: float = 0.01,
        correlation: float = 0.0,
        switch_every: int | None = None,
        seed: int = 0,
    ) -> None:
        self.taps = check_integer("taps", taps, minimum=1)
        super().__init__(n_samples, taps, seed)
        self.noise = check_real("noise", noise, minimum=0)
        self.correlation = check_real("correlation", correlation, minimum=-1, maximum=1)
        self.switch_every = (
            None if switch_every is None else check_integer("switch_every", switch_every, minimum=1)
        )

    def arrays(self) -> StreamArrays:
        rng = self._create_generator()
        white, noise = rng.normal(size=(2, self.n_samples))
        u = processes.apply_ar1_filter(white, self.correlation)
        regime, switches = processes.assign_regimes(self.n_samples, self.switch_every)
        decay = np.exp(-4 * np.arange(self.taps) / self.taps)
        responses = rng.normal(size=(len(switches) + 1, self.taps)) * decay
        weights = (responses / np.linalg.norm(responses, axis=1, keepdims=True))[regime]
        X = _build_lag_matrix(u, range(self.taps))
        y_clean = (X * weights).sum(axis=1)
        return StreamArrays(
            features=_create_lag_names("u", range(self.taps)),
            X=X,
            y=y_clean + self.noise * noise,
            X_clean=X.copy(),
            y_clean=y_clean,
            outlier=np.zeros(self.n_samples, dtype=bool),
            weights=weights,
            intercept=np.zeros(self.n_samples),
            u=u,
            switches=switches,
        )


class ARXPlant(Stream):
    """The plant `y[k] = a[0] y[k-1] + ... + b[0] u[k-nk] + ...`, driven by white noise.

    The features are the measured lags of `y`, then those of `u`. The arrays' `u` and `y` are
    the two measured signals.

    Parameters
    ----------
    n_samples
        Length of the stream.
    a
        Weights of the past outputs. The plant must be stable.
    b
        Weights of the past inputs.
    nk
        Delay from input to output, in samples.
    noise
        Standard deviation of the disturbance, which enters the plant and so its later outputs.
    input_noise
        Standard deviation of the error in measuring `u`.
    output_noise
        Standard deviation of the error in measuring `y`.
    change_at
        The sample at which the gain changes.
    gain_change
        The factor that multiplies `b` from `change_at` on.
    seed
        Random seed.

    Examples
    --------
    >>> from streamfit import streams
    >>> data = streams.ARXPlant(change_at=2000).arrays()
    >>> data.features
    ('y[k-1]', 'y[k-2]', 'u[k-1]', 'u[k-2]')
    >>> data.weights[[0, -1]].tolist()
    [[1.5, -0.7, 1.0, 0.5], [1.5, -0.7, 2.0, 1.0]]

    """

    def __init__(
        self,
        n_samples: int = 4000,
        *,
        a: Sequence[float] = (1.5, -0.7),
        b: Sequence[float] = (1.0, 0.5),
        nk: int = 1,
        noise: float = 0.1,
        input_noise: float = 0.0,
        output_noise: float = 0.0,
        change_at: int | None = None,
        gain_change: float = 2.0,
        seed: int = 0,
    ) -> None:
        self.a = _check_coefficients("a", a)
        self.b = _check_coefficients("b", b)
        if not self.b:
            raise ValueError("b must hold at least one weight")
        if (np.abs(np.roots([1.0, *np.negative(self.a)])) >= 1).any():
            raise ValueError(f"a={self.a} is unstable: a pole is not inside the unit circle")
        super().__init__(n_samples, len(self.a) + len(self.b), seed)
        self.nk = check_integer("nk", nk, minimum=0)
        self.noise = check_real("noise", noise, minimum=0)
        self.input_noise = check_real("input_noise", input_noise, minimum=0)
        self.output_noise = check_real("output_noise", output_noise, minimum=0)
        self.change_at = (
            None
            if change_at is None
            else check_integer("change_at", change_at, minimum=1, maximum=n_samples - 1)
        )
        self.gain_change = check_real("gain_change", gain_change)

    def arrays(self) -> StreamArrays:
        u, disturbance, u_error, y_error = self._create_generator().normal(size=(4, self.n_samples))
        na = len(self.a)
        y_lags, u_lags = range(1, na + 1), range(self.nk, self.nk + len(self.b))
        weights = np.tile(self.a + self.b, (self.n_samples, 1))
        if self.change_at is not None:
            weights[self.change_at :, na:] *= self.gain_change
        forcing = (_build_lag_matrix(u, u_lags) * weights[:, na:]).sum(axis=1)
        output = lfilter([1.0], [1.0, *np.negative(self.a)], forcing + self.noise * disturbance)
        u_measured = u + self.input_noise * u_error
        y_measured = output + self.output_noise * y_error
        X_clean = np.hstack([_build_lag_matrix(output, y_lags), _build_lag_matrix(u, u_lags)])
        return StreamArrays(
            features=_create_lag_names("y", y_lags) + _create_lag_names("u", u_lags),
            X=np.hstack(
                [_build_lag_matrix(y_measured, y_lags), _build_lag_matrix(u_measured, u_lags)]
            ),
            y=y_measured,
            X_clean=X_clean,
            y_clean=(X_clean * weights).sum(axis=1),
            outlier=np.zeros(self.n_samples, dtype=bool),
            weights=weights,
            intercept=np.zeros(self.n_samples),
            u=u_measured,
            switches=() if self.change_at is None else (self.change_at,),
        )


def _check_coefficients(name: str, values: Sequence[float]) -> tuple[float, ...]:
    if np.ndim(values) != 1:
        raise TypeError(f"{name} must be a sequence of numbers, not {values!r}")
    return tuple(check_real(name, value) for value in values)


def _build_lag_matrix(signal: Floats, lags: range) -> Floats:
    columns = np.zeros((len(signal), len(lags)))
    for column, lag in enumerate(lags):
        columns[lag:, column] = signal[: max(len(signal) - lag, 0)]
    return columns


def _create_lag_names(signal: str, lags: range) -> tuple[str, ...]:
    return tuple(f"{signal}[k-{lag}]" if lag else f"{signal}[k]" for lag in lags)
