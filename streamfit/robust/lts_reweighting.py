"""The steps that follow least trimmed squares (LTS), to regain the efficiency of least squares."""

import math

from streamfit.numerics.least_squares import compute_leverages
from streamfit.numerics.order_statistics import select_rank
from streamfit.numerics.vectors import (
    compute_sum,
    copy_vector,
    create_filled,
    dot,
    multiply_vectors,
    weighted_dot,
)
from streamfit.robust.lts import MAX_OUTLYINGNESS_SD, LTSProblem, compute_outlyingness, fit_subset
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Vector

# The reweighting cutoff of Rousseeuw and Leroy (1987).
_INITIAL_CUTOFF_SD = 2.5
# The cutoff and the maximum number of the later reweighting steps. Tuned on
# benchmarks/accuracy/regression.py.
_REWEIGHTING_CUTOFF_SD = 3.0
_MAX_REWEIGHTING_STEPS = 8
# An SD with ν degrees of freedom is multiplied by 1 + this / ν, because trimming a small sample
# underestimates it. Tuned on benchmarks/accuracy/regression.py.
_SMALL_SAMPLE_COEFFICIENT = 3.0
# The search for an LTS subset of p coefficients and ν degrees of freedom underestimates the SD by
# about 1 + this × p / ν. Tuned for an unbiased SD on the normal samples of
# tests/sparse/test_batch.py.
_SELECTION_BIAS_COEFFICIENT = 2.0
# Tukey's bisquare constant for 95% efficiency under normal noise.
_BISQUARE_CUTOFF_SD = 4.685
# Numerical tolerance: the M step has converged when no weight changes by more.
_WEIGHT_TOLERANCE = 1e-3


@kernel
def compute_trimmed_variance(fraction: float) -> float:
    """Return the variance of the central `fraction` of a standard normal distribution."""
    if fraction >= 1.0:
        return 1.0
    bound = 0.0
    for _ in range(12):  # Newton's method, monotone here because erf is concave
        density = math.sqrt(2.0 / math.pi) * math.exp(-bound * bound / 2.0)
        bound += (fraction - math.erf(bound / math.sqrt(2.0))) / density
    return 1.0 - bound * math.sqrt(2.0 / math.pi) * math.exp(-bound * bound / 2.0) / fraction


@kernel
def _estimate_sd(problem: LTSProblem, subset: Vector, residuals: Vector) -> tuple[float, float]:
    """Return the SD of the residuals of a fit of `subset`, and its degrees of freedom."""
    weights = multiply_vectors(subset, problem.weights)
    degrees_of_freedom = max(compute_sum(weights) - (len(problem.batch) - 1), 1.0)
    variance = weighted_dot(residuals, weights, residuals, len(subset)) / degrees_of_freedom
    return math.sqrt(variance), degrees_of_freedom


@kernel
def _compute_initial_cutoff(problem: LTSProblem, subset: Vector, sd: float) -> float:
    """Return the cutoff for the residuals of an LTS `subset`, whose own SD is `sd`."""
    fraction = dot(subset, problem.weights, len(subset)) / compute_sum(problem.weights)
    return _INITIAL_CUTOFF_SD * sd / math.sqrt(compute_trimmed_variance(fraction))


@kernel
def _compute_later_cutoff(sd: float, degrees_of_freedom: float) -> float:
    return _REWEIGHTING_CUTOFF_SD * sd * (1.0 + _SMALL_SAMPLE_COEFFICIENT / degrees_of_freedom)


@kernel
def reweight_once(problem: LTSProblem, subset: Vector, min_sd: float, residuals: Vector) -> float:
    """Run the single reweighting step of Rousseeuw and Leroy (1987) on an LTS subset, in place.

    Write the residuals of the new fit, and return their SD. Unlike `reweight_subset`, this cannot
    readmit a group of moderate outliers one at a time. It excludes more inliers of a small sample.
    """
    fit_subset(problem, subset, residuals)
    sd, degrees_of_freedom = _estimate_sd(problem, subset, residuals)
    sd *= 1.0 + _SELECTION_BIAS_COEFFICIENT * (len(problem.batch) - 1) / degrees_of_freedom
    cutoff = max(_compute_initial_cutoff(problem, subset, sd), _REWEIGHTING_CUTOFF_SD * min_sd)
    for i in range(len(subset)):
        subset[i] = abs(residuals[i]) <= cutoff
    fit_subset(problem, subset, residuals)
    retained_fraction = math.erf(_INITIAL_CUTOFF_SD / math.sqrt(2.0))
    sd = _estimate_sd(problem, subset, residuals)[0]
    return sd / math.sqrt(compute_trimmed_variance(retained_fraction))


@kernel
def reweight_subset(problem: LTSProblem, subset: Vector, min_sd: float) -> float:
    """Extend an LTS subset in place to all inliers of its fit. Return their residual SD."""
    n = len(subset)
    residuals = create_filled(n, 0.0)
    sd, outlyingness = 0.0, compute_outlyingness(problem.batch)
    for step in range(_MAX_REWEIGHTING_STEPS + 1):
        lower = fit_subset(problem, subset, residuals)
        sd, degrees_of_freedom = _estimate_sd(problem, subset, residuals)
        if step == _MAX_REWEIGHTING_STEPS:
            break
        if step == 0:
            cutoff = _compute_initial_cutoff(problem, subset, sd)
        else:
            cutoff = _compute_later_cutoff(sd, degrees_of_freedom)
        cutoff = max(cutoff, _REWEIGHTING_CUTOFF_SD * min_sd)
        leverages = (
            create_filled(n, 0.0)
            if len(problem.metric)
            else compute_leverages(problem.batch, lower)
        )
        has_changed = _update_inliers(residuals, leverages, outlyingness, cutoff, subset)
        if step > 0 and not has_changed:
            break
    return sd


@kernel
def continue_reweighting(
    problem: LTSProblem, inliers: Vector, min_sd: float, residuals: Vector
) -> float:
    """Run one more step of `reweight_subset`, without leverages, on `inliers` in place.

    Write the residuals of the fit of the given inliers, and return their SD.
    """
    fit_subset(problem, inliers, residuals)
    sd, degrees_of_freedom = _estimate_sd(problem, inliers, residuals)
    cutoff = max(_compute_later_cutoff(sd, degrees_of_freedom), _REWEIGHTING_CUTOFF_SD * min_sd)
    for i in range(len(inliers)):
        inliers[i] = abs(residuals[i]) <= cutoff
    return sd


@kernel
def fit_bisquare(problem: LTSProblem, inliers: Vector, sd: float, step_count: int) -> Vector:
    """Run the M step of an MM estimate from the fit of `inliers`. Return residuals / `sd`."""
    n = len(inliers)
    weights, residuals = copy_vector(inliers), create_filled(n, 0.0)
    for _ in range(step_count + 1):
        fit_subset(problem, weights, residuals)
        max_weight_change = 0.0
        for i in range(n):
            residuals[i] /= sd
            weight = max(1.0 - (residuals[i] / _BISQUARE_CUTOFF_SD) ** 2, 0.0) ** 2
            max_weight_change, weights[i] = max(max_weight_change, abs(weight - weights[i])), weight
        if max_weight_change < _WEIGHT_TOLERANCE or compute_sum(weights) == 0.0:
            break
    return residuals


@kernel
def _update_inliers(
    residuals: Vector, leverages: Vector, outlyingness: Vector, cutoff: float, subset: Vector
) -> bool:
    """Mark the rows whose studentized residual is within `cutoff`. Return whether any changed.

    Rows in a direction that the subset does not span cannot be tested. The one with the median
    residual is included, so that the next step can test the others.
    """
    n, unresolved_count, has_changed = len(subset), 0, False
    unresolved_residuals = create_filled(n, 0.0)
    for i in range(n):
        if (
            not subset[i]
            and leverages[i] > MAX_OUTLYINGNESS_SD**2
            and outlyingness[i] <= MAX_OUTLYINGNESS_SD
        ):
            unresolved_residuals[unresolved_count] = residuals[i]
            unresolved_count += 1
            continue
        variance_factor = 1.0 if subset[i] else 1.0 + min(leverages[i], MAX_OUTLYINGNESS_SD**2)
        is_inlier = residuals[i] ** 2 <= cutoff * cutoff * variance_factor
        has_changed |= is_inlier != (subset[i] > 0.0)
        subset[i] = is_inlier
    if unresolved_count > 1:
        median = select_rank(unresolved_residuals[:unresolved_count], unresolved_count // 2)
        for i in range(n):
            if residuals[i] == median and leverages[i] > MAX_OUTLYINGNESS_SD**2:
                subset[i] = 1.0
                return True
    return has_changed
