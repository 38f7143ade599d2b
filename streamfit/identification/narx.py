"""Nonlinear models of plants."""

import math
from typing import Any

from streamfit.base.regressor import Regressor
from streamfit.identification.lag_regression import LagRegression
from streamfit.identification.signals import convert_record
from streamfit.identification.structure import MAX_DEGREE, PerInput, Polynomial
from streamfit.validation import check_integer


class NARX(LagRegression):
    """`ARX` on products of its lags up to a degree, or on Gaussian bases of them.

    Parameters
    ----------
    na, nb, nk
        As for `ARX`.
    degree
        The maximum degree of a term. It is 2 by default, or 1 if `model` has Gaussian bases.
    model
        By default, the terms are selected by the error of a free run. Or a regressor:
        `RobustRLS()` for all products, `LTSLasso()` to select them by the one-step error, or
        `LTSLasso(n_basis=m)` for Gaussian bases. Only its options are used.
    cross_terms
        Whether to multiply different lags. If false, the terms are the powers of each lag,
        which are few enough for a long input history.

    Examples
    --------
    >>> import numpy as np, streamfit
    >>> u = np.random.default_rng(0).uniform(-1, 1, 500)
    >>> y = np.zeros(500)
    >>> for k in range(1, 500):
    ...     y[k] = 0.5 * y[k - 1] + u[k - 1] - 0.3 * y[k - 1] * u[k - 1]
    >>> y[50::50] += 20
    >>> plant = streamfit.NARX(1, 1, degree=2)
    >>> plant.learn_many(u, y)
    >>> {name: round(w, 3) for name, w in plant.weights.items() if abs(w) > 1e-3}
    {'y[k-1]': 0.5, 'u[k-1]': 1.0, 'y[k-1]*u[k-1]': -0.3}

    """

    def __init__(
        self,
        na: int = 2,
        nb: PerInput = 2,
        nk: PerInput = 1,
        degree: int | None = None,
        model: Regressor | None = None,
        cross_terms: bool = True,
    ) -> None:
        self.na = na
        self.nb = nb
        self.nk = nk
        self.degree = degree
        self.model = model
        self.cross_terms = cross_terms
        self.reset()

    def _learn_in_one_fit(self, u: Any, y: Any) -> None:
        """Learn a record within the window of a new default model, with one fit at its last row.

        That skips the selections of terms on the way, which take most of the time.
        """
        inputs, outputs = convert_record(u, y)

        def learn_rows(rows: slice) -> None:
            u, y = (table._replace(values=table.values[rows]) for table in (inputs, outputs))
            self._learn_tables(u, y, None)

        # The first fit is due once `row_count` is large enough, and it then counts the rows again.
        for rows, row_count in (slice(1), -math.inf), (slice(1, -1), math.inf):
            learn_rows(rows)
            for estimator in self._state.estimators:
                estimator.row_count = row_count
        learn_rows(slice(-1, None))

    def _get_polynomial(self) -> Polynomial:
        if not isinstance(self.cross_terms, bool):
            raise TypeError(f"cross_terms must be True or False, not {self.cross_terms!r:.60}")
        default_degree = 2 if getattr(self.model, "n_basis", None) is None else 1
        degree = default_degree if self.degree is None else self.degree
        return Polynomial(check_integer("degree", degree, 1, MAX_DEGREE), self.cross_terms)
