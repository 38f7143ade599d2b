"""A batch prediction-error fit with SciPy, as the reference for the online estimators."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, signal


class BatchModel(NamedTuple):
    """y = Σ (B[j] / F[j]) u[j] + offset + (C / D) e. For ARMAX, each F and D are A."""

    B: list
    F: list
    C: np.ndarray
    D: np.ndarray
    offset: float

    def compute_forced_response(self, u):
        lines = zip(self.B, self.F, u.T, strict=True)
        return self.offset + sum(signal.lfilter(b, f, line) for b, f, line in lines)

    def compute_free_responses(self, sample_count):
        """Return a basis of the responses to an unknown initial state."""
        impulse = np.eye(1, sample_count)[0]
        responses = [signal.lfilter([1.0], f, impulse) for f in self.F]
        delays = [range(len(f) - 1) for f in self.F]
        return np.column_stack(
            [
                np.append(np.zeros(delay), response[: sample_count - delay])
                for response, lags in zip(responses, delays, strict=True)
                for delay in lags
            ]
        )

    def simulate(self, u, y_start):
        """Start in the steady state for `u[0]`, corrected by least squares on `y_start`."""
        gains = [b.sum() / f.sum() for b, f in zip(self.B, self.F, strict=True)]
        forced = self.compute_forced_response(u - u[0]) + u[0] @ gains
        free, given = self.compute_free_responses(len(u)), len(y_start)
        return forced + free @ linalg.lstsq(free[:given], y_start - forced[:given], 0.05)[0]


def fit_batch(u, y, *, nb, nk, nf=0, na=0, nc=0, nd=0, u_start=0.0, is_state_free=False):
    """Minimize the squared prediction errors, from a least-squares ARX start.

    With `is_state_free`, the initial state is fitted too, by variable projection. Otherwise the
    plant starts in the steady state for `u_start`.
    """
    u = u.reshape(len(y), -1)
    input_count, order = u.shape[1], max(na, nf)
    delays, u = np.broadcast_to(nk, input_count), u - u_start
    max_lag = max(order, nb + delays.max())
    lags = [-np.roll(y, lag) for lag in range(1, order + 1)]
    lags += [np.roll(u[:, j], d + i) for j, d in enumerate(delays) for i in range(nb)]
    weights = np.linalg.lstsq(np.column_stack([*lags, np.ones(len(y))])[max_lag:], y[max_lag:])[0]
    denominator_count = 1 if na else input_count
    sizes = np.cumsum([nb * input_count, order * denominator_count, nc, nd])

    def build_model(parameters):
        b, f, c, d, (level,) = np.split(parameters, sizes)
        B = [np.append(np.zeros(k), row) for k, row in zip(delays, b.reshape(-1, nb), strict=True)]
        F = [np.append(1.0, row) for row in f.reshape(denominator_count, order)]
        F *= input_count // denominator_count
        return BatchModel(B, F, np.append(1.0, c), F[0] if na else np.append(1.0, d), level)

    def compute_errors(parameters):
        model = build_model(parameters)
        if any(np.abs(np.roots(p)).max(initial=0.0) >= 1.0 for p in [*model.F, model.C]):
            return np.full(len(y), 1e3 * y.std())
        errors = y - model.compute_forced_response(u)
        if not is_state_free:
            return signal.lfilter(model.D, model.C, errors)
        free = model.compute_free_responses(len(y))
        return errors - free @ np.linalg.lstsq(free, errors, 1e-4)[0]

    feedback = np.tile(weights[:order], denominator_count)
    start = np.concatenate([weights[order:-1], feedback, np.zeros(nc + nd), [y.mean()]])
    model = build_model(optimize.least_squares(compute_errors, start, x_scale="jac").x)
    gains = [b.sum() / f.sum() for b, f in zip(model.B, model.F, strict=True)]
    return model._replace(offset=model.offset - np.sum(np.multiply(u_start, gains)))
