"""Selection of a model's orders and delay from a record."""

import itertools
import math
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from streamfit.base.conversion import Array
from streamfit.base.regressor import Regressor
from streamfit.identification.arx import ARX
from streamfit.identification.delay import estimate_delays
from streamfit.identification.dynamic import DynamicModel
from streamfit.identification.input_spikes import list_input_hypotheses
from streamfit.identification.kernels.prediction_error.replay import find_suspects
from streamfit.identification.kernels.prediction_error.window import WINDOW_ROWS
from streamfit.identification.narx import NARX
from streamfit.identification.polynomial_models import ARMAX, OE, BoxJenkins
from streamfit.identification.signals import convert_record, fill_forward
from streamfit.identification.simulation import DivergenceError
from streamfit.identification.structure import MAX_DELAY, MAX_TERMS, Polynomial
from streamfit.runtime.state import MAX_READING
from streamfit.validation import check_choice, check_integer, check_real

MAX_CANDIDATES = 10_000
# The classes by the value of `structure`, each taking (na or nf, nb, nk).
STRUCTURES: frozendict[str, Callable[..., DynamicModel]] = frozendict(
    arx=ARX,
    oe=lambda na, nb, nk: OE(nb, na, nk),
    armax=lambda na, nb, nk: ARMAX(na, nb, max(na, 1), nk),
    bj=lambda na, nb, nk: BoxJenkins(nb, 1, 2, na, nk),
)
# Without given values, the search tries every order up to the first, and goes on up to the second.
_INITIAL_MAX_ORDER = 4
_MAX_ORDER = 16
_PROBED_ORDERS = (6, 8, 12)
# Products of more lags than give this many terms are too slow to search.
_MAX_SEARCHED_TERMS = 400
# Each candidate learns at most this many samples, from the part where the output varies most.
_MAX_SAMPLES = 8192
_MAX_NONLINEAR_SAMPLES = WINDOW_ROWS
# A record needs this many valid samples for each term of a candidate.
_MIN_SAMPLES_PER_TERM = 10
# The free run starts from the lags and this many further outputs, or a tenth of the record.
_INITIAL_SAMPLES = 20
# Errors are winsorized at this quantile, to limit the spikes that screening has missed.
_WINSORIZATION_QUANTILE = 0.95
# Errors below this fraction of the output's spread count as equal.
_MIN_RELATIVE_ERROR = 1e-5
# A model with a larger relative error explains less than a third of the output's variance.
_MAX_RELATIVE_ERROR = 0.82


class _Orders(NamedTuple):
    na: int
    nb: int
    nk: int | tuple[int, ...]


class Orders(_Orders):
    """The tuple `(na, nb, nk)`, so that `ARX(*orders)` builds the model.

    `error` is its robust free-run error relative to the output's spread, and `errors` has that
    of every candidate, in ascending order. The error of a candidate that diverged is infinite.
    """

    __module__ = "streamfit"

    error: float
    errors: dict[tuple[Any, ...], float]


def select_orders(
    u: Any,
    y: Any,
    na: int | Iterable[int] | None = None,
    nb: int | Iterable[int] | None = None,
    nk: int | Iterable[int] | None = None,
    *,
    degree: int = 1,
    model: Regressor | None = None,
    structure: str = "arx",
    tolerance: float = 0.05,
) -> Orders:
    """Return the orders with the fewest terms whose simulation error is near the minimum.

    Each candidate learns the record in one pass and then simulates it. Spikes and gaps are
    excluded from its error. A `RuntimeWarning` says so if no candidate fits, or if the best one is
    at the limit of the search.

    Parameters
    ----------
    u, y
        The record, as for `ARX.process`.
    na, nb, nk
        The values to try. By default the search starts from orders up to 4 and from a delay that
        is estimated from the data, and goes on while a neighboring candidate is better. Each of
        several inputs gets a delay of its own.
    degree
        Above 1, the candidates are `NARX` models.
    model
        The `model` option of the candidates.
    structure
        The class of the candidates: "arx", "oe", "armax" (with `nc` = `na`) or "bj" (with `nc` = 1
        and `nd` = 2). For "oe" and "bj", `na` is the order `nf`.
    tolerance
        The fraction by which the error of a model with fewer terms may exceed the minimum.

    Examples
    --------
    >>> import streamfit
    >>> from streamfit import streams
    >>> data = streams.Spikes(streams.ARXPlant(1000, nk=40), rate=0.03).arrays()
    >>> streamfit.select_orders(data.u, data.y)
    Orders(na=2, nb=2, nk=40)

    """
    tolerance = check_real("tolerance", tolerance, 0.0)
    choices = (
        _check_candidates("na", na, MAX_TERMS),
        _check_candidates("nb", nb, MAX_TERMS),
        _check_candidates("nk", nk, MAX_DELAY),
    )
    if (count := math.prod(len(values or [0]) for values in choices)) > MAX_CANDIDATES:
        raise ValueError(
            f"na, nb and nk give {count:,} candidates, and the maximum is {MAX_CANDIDATES:,}"
        )
    create_model = _get_model_factory(structure, degree, model)
    search = _OrderSearch(u, y, create_model, Polynomial(degree), *choices)
    best = search.find_best(tolerance)
    if search.errors[best] == math.inf:
        raise ValueError("every candidate diverged in simulation: is the plant stable?")
    if message := search.describe_problem(best):
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    ranked = sorted(search.errors, key=search.errors.__getitem__)
    selected = Orders(*search.format_orders(best))
    selected.error = search.errors[best]
    selected.errors = {tuple(search.format_orders(item)): search.errors[item] for item in ranked}
    return selected


def _get_model_factory(
    structure: str, degree: int, model: Regressor | None
) -> Callable[..., DynamicModel]:
    if check_choice("structure", structure, STRUCTURES) != "arx":
        if degree != 1 or model is not None:
            raise ValueError(f'degree and model apply only to structure="arx", not {structure!r}')
        return STRUCTURES[structure]
    if check_integer("degree", degree, 1) == 1 and getattr(model, "n_basis", None) is None:
        return lambda *orders: ARX(*orders, model=model)  # type: ignore[misc]
    return lambda *orders: NARX(*orders, degree=degree, model=model)  # type: ignore[misc]


def _check_candidates(name: str, option: Any, maximum: int) -> list[int] | None:
    if option is None:
        return None
    values = itertools.islice(option, MAX_CANDIDATES + 1) if np.iterable(option) else [option]
    choices = sorted({check_integer(name, value, 0, maximum) for value in values})
    if not choices:
        raise ValueError(f"{name} has no values to try")
    return choices


# (na, nb, and then the delay of each input)
type Candidate = tuple[int, ...]


class _OrderSearch:
    """A record with its spikes masked, and the errors of the candidates tried on it."""

    def __init__(
        self,
        u: Any,
        y: Any,
        create_model: Callable[..., DynamicModel],
        polynomial: Polynomial,
        na: list[int] | None,
        nb: list[int] | None,
        nk: list[int] | None,
    ) -> None:
        inputs, outputs = (table.values for table in convert_record(u, y))
        outputs = np.where(np.abs(outputs) <= MAX_READING, outputs, math.nan)
        targets = np.where(find_suspects(outputs), math.nan, outputs)
        rows = _select_rows(
            targets, _MAX_SAMPLES if polynomial.degree == 1 else _MAX_NONLINEAR_SAMPLES
        )
        # Named signals can have options by name, such as a regressor's noise levels.
        self.u, self.y = (data if rows is None or data is None else data[rows] for data in (u, y))
        self.inputs, self.targets = inputs[rows or slice(None)], targets[rows or slice(None)]
        self.create_model, self.polynomial = create_model, polynomial
        self.input_count, self.errors = int(inputs.shape[1]), dict[Candidate, float]()
        self.sample_count = int(np.isfinite(self.targets).sum(axis=0).min(initial=len(outputs)))
        self.is_automatic = na is None, nb is None and self.input_count > 0
        orders = list(range(1, _MAX_ORDER + 1))
        self.choices = [na or orders, (nb or orders) if self.input_count else [0]]
        self._check_record()
        self.hypotheses = list_input_hypotheses(self.inputs)
        self.spread = _compute_winsorized_rms(self.targets - np.nanmedian(self.targets, axis=0))
        if not self.spread.all():
            raise ValueError("y is constant, so all orders fit it equally well")
        self.choices += [nk or list(range(self.sample_count // 2))] * self.input_count
        self.given_delays, self.unstable = nk, set[Candidate]()

    def _check_record(self) -> None:
        smallest = self.choices[0][0], self.choices[1][0]
        if self.sample_count < (minimum := _MIN_SAMPLES_PER_TERM * self.count_terms(smallest)):
            raise ValueError(
                f"too few samples: the smallest orders need {minimum:,} valid samples, "
                f"but y has {self.sample_count:,}"
            )
        self.inputs = fill_forward(self.inputs, "u")
        if self.input_count and not np.ptp(self.inputs, axis=0).any():
            raise ValueError("u is constant, so the record does not show the plant's response")

    def count_lags(self, candidate: Candidate) -> int:
        return candidate[0] * int(self.targets.shape[1]) + candidate[1] * self.input_count

    def count_terms(self, candidate: Candidate) -> int:
        return self.count_lags(candidate) + 1

    def format_orders(self, candidate: Candidate) -> _Orders:
        na, nb, *delays = candidate
        return _Orders(na, nb, tuple(delays) if len(delays) > 1 else (*delays, 1)[0])

    def is_allowed(self, candidate: Candidate) -> bool:
        lag_count, degree = self.count_lags(candidate), self.polynomial.degree
        is_smallest = candidate[:2] == (self.choices[0][0], self.choices[1][0])
        is_too_slow = (
            any(self.is_automatic) and math.comb(lag_count + degree, degree) > _MAX_SEARCHED_TERMS
        )
        return (
            all(value in values for value, values in zip(candidate, self.choices, strict=True))
            and lag_count > 0
            and _MIN_SAMPLES_PER_TERM * self.count_terms(candidate) <= self.sample_count
            and (is_smallest or not is_too_slow)
        )

    def find_best(self, tolerance: float) -> Candidate:
        """Try a grid of orders at the likeliest delays, and then descend from the best points."""
        orders = [
            values[:_INITIAL_MAX_ORDER] if is_automatic else values
            for values, is_automatic in zip(self.choices, self.is_automatic, strict=False)
        ]
        if not any(map(any, orders)):
            raise ValueError("na and nb are both 0, which leaves nothing to predict from")
        estimates = [
            delays
            for inputs in self.hypotheses
            for delays in estimate_delays(inputs, self.targets, self.given_delays)
        ]
        if self.given_delays and self.input_count == 1:
            estimates = [(delay,) for delay in self.given_delays]
        grid = itertools.product(orders[0], orders[1], estimates)
        self.evaluate_candidates((na, nb, *delays) for na, nb, delays in grid)
        if self.is_automatic[0]:
            # The error can stay flat until the order is high enough for every resonance.
            delays = self.select_simplest(tolerance)[2:]
            probes = itertools.product(_PROBED_ORDERS, (orders[1][0], orders[1][-1]))
            self.evaluate_candidates((na, nb, *delays) for na, nb in probes)
            self.evaluate_candidates((order, order, *delays) for order in _PROBED_ORDERS)
        tried_count = 0
        while tried_count < len(self.errors):
            tried_count = len(self.errors)
            for margin in tolerance / 5.0, tolerance:
                self.evaluate_candidates(self.list_neighbors(self.select_simplest(margin)))
        return self.select_simplest(tolerance)

    def list_neighbors(self, candidate: Candidate) -> Iterable[Candidate]:
        na, nb, *delays = candidate
        for na_step, nb_step in itertools.product((-1, 0, 1, 2), repeat=2):
            yield na + na_step, nb + nb_step, *delays
        # A longer delay with fewer lags drops the leading ones, and the reverse adds some.
        for shift in -1, 1:
            for shifted in {tuple(range(len(delays))), *((j,) for j in range(len(delays)))}:
                new_delays = [delay + shift * (j in shifted) for j, delay in enumerate(delays)]
                yield from ((na, nb, *new_delays), (na, nb - shift, *new_delays))

    def evaluate_candidates(self, candidates: Iterable[Candidate]) -> None:
        for candidate in candidates:
            if candidate not in self.errors and self.is_allowed(candidate):
                self.errors[candidate] = self.compute_error(candidate)

    def compute_error(self, candidate: Candidate) -> float:
        """Return the error of a free run, or of one-step predictions if no input drives one."""
        plant = self.create_model(*self.format_orders(candidate))
        if isinstance(plant, NARX) and plant.model is None:
            plant._learn_in_one_fit(self.u, self.y)
        else:
            plant.learn_many(self.u, self.y)
        if not plant._is_trained():
            return math.inf
        if self.input_count and not getattr(plant, "is_stable", True):
            # It may diverge only on a longer record. A stable candidate is always preferred.
            self.unstable.add(candidate)
        return min(self.compute_run_error(plant, inputs) for inputs in self.hypotheses)

    def compute_run_error(self, plant: DynamicModel, inputs: Array) -> float:
        first_row = int(np.isfinite(self.targets).argmax(axis=0).max())
        given = first_row + min(_INITIAL_SAMPLES, len(self.targets) // 10)
        if self.input_count:
            try:
                errors = plant.simulate(inputs, self.targets[:given]).reshape(self.targets.shape)
            except DivergenceError:
                return math.inf
            errors -= self.targets
        else:
            errors = plant.validate(None, self.y, 1).residuals.reshape(self.targets.shape)
            errors[np.isnan(self.targets)] = math.nan
        return float(np.mean(_compute_winsorized_rms(errors[given:]) / self.spread))

    def select_simplest(self, tolerance: float) -> Candidate:
        """Return the candidate with the fewest terms within `tolerance` of the minimum error."""
        fitting = {
            c: e
            for c, e in self.errors.items()
            if c not in self.unstable and e < _MAX_RELATIVE_ERROR
        }
        errors = fitting or self.errors
        max_error = max(min(errors.values()) * (1.0 + tolerance), _MIN_RELATIVE_ERROR)
        return min(
            (candidate for candidate, error in errors.items() if error <= max_error),
            key=lambda candidate: (self.count_lags(candidate), errors[candidate]),
        )

    def describe_problem(self, best: Candidate) -> str | None:
        if self.errors[best] > _MAX_RELATIVE_ERROR:
            return (
                f"no model fits: the least error is {self.errors[best]:.0%} of the output's "
                "spread. The output may depend on other inputs, or be mostly noise"
            )
        if best in self.unstable:
            return "no stable model fits: the plant may be unstable, or have an integrator"
        for name, order, is_automatic in zip(("na", "nb"), best, self.is_automatic, strict=False):
            if is_automatic and order == _MAX_ORDER:
                return f"the best {name} is the largest that was tried, {order}: give larger values"
        return None


def _select_rows(targets: Array, count: int) -> slice | None:
    """Return the `count` consecutive rows that vary most, or `None` for all."""
    if len(targets) <= count:
        return None
    starts = np.linspace(0, len(targets) - count, 2 * len(targets) // count, dtype=int)
    filled = fill_forward(targets, "y")
    start = max(starts, key=lambda row: filled[row : row + count].std(axis=0).prod())
    return slice(int(start), int(start) + count)


def _compute_winsorized_rms(errors: Array) -> Array:
    """Return the RMS of each column, with magnitudes limited to `_WINSORIZATION_QUANTILE`.

    If that quantile is 0, as for a short transient in a long noise-free steady state, the column is
    not limited.
    """
    magnitudes = np.abs(errors)
    limit = np.nanquantile(magnitudes, _WINSORIZATION_QUANTILE, axis=0)
    limit = np.where(limit > 0.0, limit, np.nanmax(magnitudes, axis=0))
    return np.sqrt(np.nanmean(np.minimum(magnitudes, limit) ** 2, axis=0))
