"""Park and Konishi's estimator on one batch of rows, and its compiled entry points."""

import functools
import math
from collections.abc import Callable
from typing import Any

from streamfit.numerics.vectors import copy_into, copy_vector, create_filled, scale_vector
from streamfit.robust.lts import LTSProblem
from streamfit.robust.lts_reweighting import reweight_once, reweight_subset
from streamfit.robust.quantization import QuantizationEstimator
from streamfit.runtime import jit
from streamfit.runtime.layout import Matrix, Vector
from streamfit.runtime.lowering import view_layout
from streamfit.sparse.kernels import lars
from streamfit.sparse.kernels.lts_lasso import Design, LTSLassoState, Search, TrainingRows, can_trim

_STATE_TYPE_NAME = LTSLassoState.type_name
_QUANTIZATION_TYPE_NAME = QuantizationEstimator.type_name


@jit.kernel
def _fit_initial_estimate(state: LTSLassoState, design: Design, rows: TrainingRows) -> Vector:
    """Return the residuals of the initial robust fit over σ̂."""
    search = Search(state.random_start_count, True, False, False)
    if state.basis.get_size() or state.is_wide(len(rows.inliers)) or not can_trim(design):
        for _ in range(state.prepare_cold_search(design, rows)):
            state.search_inliers(design, rows, search)
        return state.compute_robust_residuals(design, rows, False)
    problem = state.build_problem(design, rows, False)
    state.find_subset(problem, rows.inliers, search)
    return _reweight_linear_fit(state, design, rows, problem)


@jit.kernel
def _reweight_linear_fit(
    state: LTSLassoState, design: Design, rows: TrainingRows, problem: LTSProblem
) -> Vector:
    """Reweight an LTS subset to convergence for an MM estimate, or only once.

    Further steps are more efficient, but can readmit a group of moderate outliers. That shows in a
    σ̂ above that of one step by over its standard error, σ̂ / √2n. With no penalty, the result is
    always the classical one step.
    """
    n, converged = len(rows.inliers), copy_vector(rows.inliers)
    residuals, target_scale = create_filled(n, 0.0), design.scales[-1]
    min_sd = state.compute_scale_floor(design) / target_scale
    sd = max(reweight_once(problem, rows.inliers, min_sd, residuals), min_sd)
    is_penalized = state.criterion != lars.FIXED or state.alpha > 0.0
    max_sd = sd * (1.0 + 1.0 / math.sqrt(2.0 * n))
    if is_penalized and reweight_subset(problem, converged, min_sd) <= max_sd:
        copy_into(rows.inliers, converged, n)
        return state.compute_robust_residuals(design, rows, False)
    state.sd = sd * target_scale
    scale_vector(residuals, 1.0 / sd, n)
    return residuals


def _fit_batch(
    memory: Vector, values: Matrix, weights: Vector, kept: Vector, measures: Vector
) -> None:
    """Section 3.2: compute the outlier measures, keep s rows, and fit a lasso to them."""
    state = view_layout(_STATE_TYPE_NAME, memory)
    rows = TrainingRows(values, weights, create_filled(len(kept), 1.0), kept, measures)
    if state.basis.get_size():
        state.basis.fit_centers(values, False)
    design = state.build_design(values)
    residuals = _fit_initial_estimate(state, design, rows)
    if state.is_overlap_auto and state.select_overlap(rows, design, False):
        design = state.build_design(values)
        residuals = _fit_initial_estimate(state, design, rows)
    state.select_gamma(design, rows)
    state.trim_rows(design, residuals, rows)
    state.fit_penalized(design, rows)


@functools.cache
def compile_batch_fit() -> Callable[..., Any]:
    """Return `fit(memory, values, weights, kept, measures)`, which writes the last two."""
    return jit.compile_entry(_fit_batch, jit.VECTOR, jit.MATRIX, jit.VECTOR, jit.VECTOR, jit.VECTOR)


def _observe_targets(memory: Vector, targets: Vector, errors: Vector) -> None:
    estimator = view_layout(_QUANTIZATION_TYPE_NAME, memory)
    for i in range(len(targets)):
        estimator.observe(targets[i], errors[i])


@functools.cache
def compile_target_observer() -> Callable[..., Any]:
    """Return `observe(memory, targets, errors)`, which updates a `QuantizationEstimator`."""
    return jit.compile_entry(_observe_targets, jit.VECTOR, jit.VECTOR, jit.VECTOR)
