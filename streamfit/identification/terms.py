"""The named terms of a polynomial model, and their mapping to a prediction-error state."""

import collections
import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from streamfit.base.conversion import Array
from streamfit.identification import structure
from streamfit.identification.kernels.prediction_error.state import PredictionErrorState
from streamfit.identification.kernels.prediction_error.structure import Fit, Structure
from streamfit.identification.signals import Signals
from streamfit.identification.structure import Polynomial


class Variable(NamedTuple):
    # The letter of the polynomial that multiplies it.
    polynomial: str
    # The output for A, the input for B and F, and 0 for C and D.
    source: int
    lag: int


# A product of variables. The empty one is the constant.
type Term = tuple[Variable, ...]


class Specification(NamedTuple):
    """The orders of A y = Σ (B / F) u + (C / D) e, with `nb`, `nk` and `nf` for each input."""

    signals: Signals
    na: int
    nb: tuple[int, ...]
    nk: tuple[int, ...]
    nc: int = 0
    nd: int = 0
    # `None` if the inputs and the noise share the denominator A.
    nf: tuple[int, ...] | None = None
    polynomial: Polynomial = Polynomial()

    @property
    def output_count(self) -> int:
        return max(len(self.signals.outputs), 1)

    @property
    def is_coupled(self) -> bool:
        return self.na > 0 and self.output_count > 1


def _list_variables(polynomial: str, source: int, count: int, first_lag: int = 1) -> list[Variable]:
    return [Variable(polynomial, source, first_lag + i) for i in range(count)]


def _list_blocks(specification: Specification, output: int) -> list[list[Variable]]:
    """Return the state variables of each channel, and then those of the innovation."""
    innovations = _list_variables("C", 0, specification.nc)
    if specification.nf is None:
        return [_list_variables("A", output, specification.na), innovations]
    responses = [_list_variables("F", j, order) for j, order in enumerate(specification.nf)]
    return [*responses, _list_variables("D", 0, specification.nd), innovations]


@functools.lru_cache(maxsize=256)
def name_terms(specification: Specification) -> dict[Term, str]:
    """Return the name of each term but the constant, in the order of `weights`."""
    signals, na, nb, nk = specification[:4]
    lags = structure.list_lags(signals, na, nb, nk)
    variables = [v for i in range(len(signals.outputs)) for v in _list_variables("A", i, na)]
    variables += [v for j in range(len(nb)) for v in _list_variables("B", j, nb[j], nk[j])]
    names = {
        tuple(variables[index] for index in product): structure.format_term(product, lags)
        for product in specification.polynomial.list_products(lags)
    }
    for variable in itertools.chain(*_list_blocks(specification, 0)):
        if variable.polynomial == "A":
            continue
        stem = {"C": "e", "D": "v", "F": "x"}[variable.polynomial]
        if stem == "x" and len(nb) > 1:
            stem += f"_{signals.inputs.columns[variable.source]}"
        name = f"{stem}[k-{variable.lag}]"
        names[variable,] = f"{name}#{variable.polynomial}" if name in names.values() else name
    return names


@functools.lru_cache(maxsize=256)
def list_terms(specification: Specification, output: int) -> list[Term]:
    """Return the terms of an output, in the order of its `Structure`."""
    state = [(variable,) for variable in itertools.chain(*_list_blocks(specification, output))]
    names = name_terms(specification)
    exogenous = [
        term
        for term in names
        if len(term) == 1 and term[0].polynomial in "AB" and term not in state
    ]
    return [*state, *exogenous, (), *(term for term in names if len(term) > 1)]


def _get_signal(specification: Specification, variable: Variable) -> int:
    """Return the index of a measured variable's signal in the window."""
    return variable.source + len(specification.nb) * (variable.polynomial == "A")


def create_state(specification: Specification) -> PredictionErrorState:
    structures = []
    input_count = len(specification.nb)
    signal_count = input_count + specification.output_count * specification.is_coupled
    for output in range(specification.output_count):
        sizes = [len(block) for block in _list_blocks(specification, output)]
        terms = list_terms(specification, output)
        variables = [term[0] for term in terms[: terms.index(())]]
        exogenous = [
            (_get_signal(specification, v), v.lag, 0 if specification.nf is None else v.source)
            for v in variables[sum(sizes) :]
        ]
        products = [tuple(map(variables.index, term)) for term in terms[len(variables) + 1 :]]
        structures.append(Structure.create(sizes, exogenous, products, signal_count))
    return PredictionErrorState.create(structures, input_count)


def compute_uncentering_matrix(specification: Specification, output: int, fit: Fit) -> Array:
    """Return the map from the coefficients of Π (variable − origin) to those of Π variable.

    It applies to models with the denominator A, whose variables are all measured or innovations.
    """
    terms = list_terms(specification, output)
    indices = {term: index for index, term in enumerate(terms)}
    matrix = np.zeros((len(terms), len(terms)))

    def get_origin(variable: Variable) -> float:
        if variable.polynomial == "C":
            return 0.0
        is_own = variable[:2] == ("A", output)
        return fit.output_origin if is_own else fit.origins[_get_signal(specification, variable)]

    for column, term in enumerate(terms):
        powers = collections.Counter(term)
        for kept in itertools.product(*(range(power + 1) for power in powers.values())):
            factor, remaining = 1.0, []
            for (variable, power), count in zip(powers.items(), kept, strict=True):
                factor *= math.comb(power, count) * (-get_origin(variable)) ** (power - count)
                remaining += [variable] * count
            matrix[indices[tuple(remaining)], column] += factor
    return matrix


def compute_weights(specification: Specification, output: int, fit: Fit) -> dict[Term, float]:
    """Return each term's coefficient in the units of the data, with the intercept under `()`."""
    terms = list_terms(specification, output)
    if specification.nf is None:
        values = compute_uncentering_matrix(specification, output, fit) @ fit.coefficients
        weights = dict(zip(terms, values.tolist(), strict=True))
        weights[()] += fit.output_origin
        return weights
    weights = dict(zip(terms, fit.coefficients.tolist(), strict=True))
    sums: dict[tuple[str, int], float] = collections.defaultdict(float)
    for term in filter(None, terms):
        sums[term[0][:2]] += weights[term]
    # The constant drives the first channel, and each input is measured from its origin.
    weights[()] /= (1.0 - sums["F" if specification.nf else "D", 0]) or math.nan
    weights[()] += fit.output_origin - sum(
        fit.origins[j] * sums["B", j] / (1.0 - sums["F", j]) for j in range(len(specification.nf))
    )
    return weights


def copy_into_wider_state(
    new: PredictionErrorState,
    old: PredictionErrorState,
    new_specification: Specification,
    old_specification: Specification,
) -> None:
    """Copy `old` into an untrained state, as if the added inputs had always been 0."""
    for name in "n_seen", "n_skipped", "n_outliers", "n_changes", "last_flags":
        setattr(new, name, getattr(old, name))
    old_count, new_count = len(old_specification.nb), len(new_specification.nb)
    signals = [
        j + (new_count - old_count) * (j >= old_count) for j in range(len(old.window.values))
    ]
    _copy_window(new, old, signals)
    for output, (target, source) in enumerate(zip(new.estimators, old.estimators, strict=True)):
        for name, field in source.fields.items():
            if field.annotation in (int, float, bool):
                setattr(target, name, getattr(source, name))
        for name in "quantization", "steady_state":
            getattr(target, name).memory[:] = getattr(source, name).memory
        terms = list_terms(new_specification, output)
        indices = [terms.index(term) for term in list_terms(old_specification, output)]
        target.inverse[np.ix_(indices, indices)] = source.inverse
        prior, predictor, fit = target.prior, target.predictor, source.predictor.fit
        prior.gram[np.ix_([*indices, -1], [*indices, -1])] = source.prior.gram
        prior.center[indices] = source.prior.center
        prior.row_count, prior.output_sd = source.prior.row_count, source.prior.output_sd
        predictor.fit.coefficients[indices] = fit.coefficients
        predictor.fit.is_selected[indices] = fit.is_selected
        predictor.fit.origins[signals] = fit.origins
        for name in "output_origin", "noise_sd", "output_sd", "step_sd", "mean_weight":
            setattr(predictor.fit, name, getattr(fit, name))
        state_size = len(source.predictor.structure.sources)
        predictor.mean[indices[:state_size]] = source.predictor.mean[:state_size]
        predictor.accepted_reading = source.predictor.accepted_reading


def _copy_window(new: PredictionErrorState, old: PredictionErrorState, signals: list[int]) -> None:
    target, source = new.window, old.window
    padding = target.max_lag - source.max_lag
    target.count = source.count + padding
    for name in "values", "variances", "spikes", "readings", "weights":
        lines = np.pad(getattr(source, name)[:, : source.count], ((0, 0), (padding, 0)), "edge")
        rows = signals if name in ("values", "variances") else slice(len(lines))
        getattr(target, name)[rows, : target.count] = lines
    input_count = source.get_input_count()
    target.reading_counts[:] = 1.0
    target.reading_counts[:input_count] = source.reading_counts
    target.step_variances[:input_count] = source.step_variances
