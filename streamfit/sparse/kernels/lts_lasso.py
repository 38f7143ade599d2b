"""The steps of Park and Konishi's estimator, which a batch fit and a sliding window share."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from streamfit.numerics.least_squares import compute_gram, compute_leverages, standardize_batch
from streamfit.numerics.order_statistics import compute_median_and_sd
from streamfit.numerics.rng import LehmerGenerator
from streamfit.numerics.vectors import (
    allocate_matrix,
    compute_sum,
    copy_into,
    copy_vector,
    create_filled,
    dot,
    fill_vector,
    multiply_vectors,
    scale_vector,
)
from streamfit.robust.lts import (
    LTSProblem,
    compute_subset_size,
    find_lts_subset,
    fit_subset,
    mark_lowest,
    normalize_weights,
)
from streamfit.robust.lts_clusters import exclude_clusters
from streamfit.robust.lts_reweighting import continue_reweighting, fit_bisquare, reweight_subset
from streamfit.robust.quantization import compute_min_sd
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Matrix, Vector, stored
from streamfit.runtime.state import ModelState, is_present, write_result
from streamfit.sparse.kernels import lars
from streamfit.sparse.kernels.gaussian_basis import RadialBasis
from streamfit.sparse.kernels.influence import (
    MEASURES,
    compute_cutoff,
    compute_outlier_measure,
    compute_penalized_leverages,
    select_kept_rows,
    select_ridge,
)
from streamfit.sparse.kernels.lars import Moments, compute_moments, solve_elastic_net, solve_lars

# The constants of this module are tuned on benchmarks/accuracy/papers.py.
# The geometric grid on which ν is searched, and its value before the first search.
_MIN_OVERLAP = 2.0
_MAX_OVERLAP = 128.0
_OVERLAP_GRID_RATIO = math.sqrt(2.0)
_INITIAL_OVERLAP = 16.0
# With fewer rows for each term, the initial robust fit uses only the terms that a lasso selects.
_MIN_ROWS_PER_TERM = 3
# How many times that screening and the LTS fit alternate.
SCREENING_ITERATIONS = 3
# The first screening uses this fraction of the rows: those with targets nearest the median.
_INITIAL_INLIER_FRACTION = 0.8
# A smaller batch keeps every row.
_MIN_ROWS_TO_TRIM = 4
# Prevents the initial robust fit from interpolating an outlier with a flexible basis.
_BASIS_RIDGE_PER_ROW = 1e-5
# Reweighting iterations of the MM estimate.
_BISQUARE_ITERATIONS = 20
# Where nearly every leverage is 1, as with more terms than rows, (13) inflates every residual.
_MAX_STUDENTIZATION_FACTOR = 1.5
# Numerical tolerance: a row with this leverage has a residual of 0, whatever its target.
_EXACT_FIT_LEVERAGE = 0.999
# The upper limit on the random starts of one LTS search.
MAX_RANDOM_STARTS = 500


class TrainingRows(NamedTuple):
    # Shape (inputs + 1, samples), with the target last.
    values: Matrix
    weights: Vector
    # 0/1 masks of the rows in the initial robust fit, and of the untrimmed rows.
    inliers: Vector
    kept: Vector
    measures: Vector


class Design(NamedTuple):
    """The standardized batch: a row each for the constant, the terms and the target."""

    batch: Matrix
    centers: Vector
    scales: Vector


class Search(NamedTuple):
    """The extent of an LTS search."""

    random_start_count: int
    excludes_clusters: bool
    # Whether it uses only the terms that a lasso selects, even if there are rows for all.
    is_screened: bool
    # Whether a row that alone determines a weight is removed from the subset, and tested again.
    retests_exact_rows: bool


class LTSLassoState(ModelState, schema_name="lts_lasso"):
    """The options and the fitted coefficients of the batch estimator."""

    basis: RadialBasis = stored("basis")
    generator: LehmerGenerator = stored("generator")
    # The intercept and each term's weight, in the data's units.
    coefficients: Vector = stored("coefficients")
    # The value that is imputed for each missing input.
    centers: Vector = stored("centers")
    measure: int = stored("measure", valid=lambda self: range(len(MEASURES)))
    criterion: int = stored("criterion", valid=lambda self: range(lars.CRITERION_COUNT))
    # In the target's units. It is given if the criterion is `FIXED`, and chosen otherwise.
    alpha: float = stored("alpha")
    l1_ratio: float = stored("l1_ratio")
    is_overlap_auto: bool = stored("is_overlap_auto")
    random_start_count: int = stored(
        "random_start_count", valid=lambda self: range(MAX_RANDOM_STARTS + 1)
    )
    # The quantization step of the target, or 0.
    quantization_step: float = stored("quantization_step")
    # γ of (12), divided by the row count.
    gamma_per_row: float = stored("gamma_per_row")
    # σ̂, in the target's units.
    sd: float = stored("sd")
    # The searches that left ν unchanged. Its parity is the direction of the next one.
    overlap_failure_count: int = stored("fit_count")

    @classmethod
    def create(cls, input_count: int, n_basis: int, overlap: float | None, **options: Any) -> Self:
        return cls(
            basis=RadialBasis.create(n_basis, input_count, overlap or _INITIAL_OVERLAP),
            is_overlap_auto=overlap is None and n_basis > 0,
            coefficients=np.zeros(1 + (n_basis or input_count)),
            centers=np.zeros(input_count),
            **options,
        )

    def evaluate_terms(self, row: Vector, indices: Vector, out: Vector) -> None:
        """Write the terms with these `indices`: basis functions, or inputs of a linear model."""
        if self.basis.get_size():
            self.basis.evaluate_row(row, indices, out)
        else:
            for i in range(len(indices)):
                out[i] = row[int(indices[i])]

    def compute_all_terms(self, inputs: Vector) -> Vector:
        p = len(self.coefficients) - 1
        indices, terms = create_filled(p, 0.0), create_filled(p, 0.0)
        for k in range(p):
            indices[k] = k
        self.evaluate_terms(inputs, indices, terms)
        return terms

    def impute_inputs(self, row: Vector) -> Vector:
        """Return a copy of the inputs of `row`, with `centers` for the missing ones."""
        inputs = copy_vector(self.centers)
        for j in range(len(inputs)):
            inputs[j] = row[j] if is_present(row[j]) else inputs[j]
        return inputs

    def predict_row(self, row: Vector, weight: float, out: Matrix) -> None:
        terms = self.compute_all_terms(self.impute_inputs(row))
        prediction = self.coefficients[0] + dot(self.coefficients[1:], terms, len(terms))
        write_result(out, 0, (prediction, math.nan, self.sd, 0))

    def build_design(self, values: Matrix) -> Design:
        m, n = len(self.coefficients) + 1, values.shape[1]
        batch = allocate_matrix(m, n)
        fill_vector(batch[0], 1.0)
        for k in range(m - 2):
            if self.basis.get_size():
                self.basis.evaluate_batch(values, k, batch[k + 1])
            else:
                copy_into(batch[k + 1], values[k], n)
        copy_into(batch[m - 1], values[len(values) - 1], n)
        # Basis functions are bounded and mostly near 0, so medians and MADs cannot scale them.
        centers, scales = standardize_batch(batch, m - 1 if self.basis.get_size() else 1)
        return Design(batch, centers, scales)

    def is_wide(self, row_count: int) -> bool:
        """Return whether there are too few rows for a robust fit of all terms."""
        return row_count < _MIN_ROWS_PER_TERM * (len(self.coefficients) + 1)

    def compute_scale_floor(self, design: Design) -> float:
        """Return the lower bound on `sd`, in the target's units."""
        return compute_min_sd(design.centers[-1], design.scales[-1], self.quantization_step)

    def prepare_cold_search(self, design: Design, rows: TrainingRows) -> int:
        """Set the inliers of the first screening. Return how often `search_inliers` must run."""
        batch = design.batch
        if not (self.is_wide(len(rows.inliers)) and can_trim(design)):
            return 1
        weights = normalize_weights(rows.weights, len(batch))
        size = _INITIAL_INLIER_FRACTION * compute_sum(weights) // 1.0
        mark_lowest(multiply_vectors(batch[-1], batch[-1]), weights, size, rows.inliers)
        return SCREENING_ITERATIONS

    def build_problem(self, design: Design, rows: TrainingRows, is_screened: bool) -> LTSProblem:
        """Return the LTS problem. If it is wide or `is_screened`, a lasso selects its terms."""
        batch, (m, n) = design.batch, design.batch.shape
        weights = normalize_weights(rows.weights, m)
        if is_screened or self.is_wide(n):
            batch = _screen_terms(design, multiply_vectors(rows.inliers, weights))
        ridge = _BASIS_RIDGE_PER_ROW * n if self.basis.get_size() else 0.0
        return LTSProblem(batch, weights, create_filled(0, 0.0), ridge)

    def find_subset(self, problem: LTSProblem, subset: Vector, search: Search) -> None:
        """Replace `subset` by the LTS subset. A basis is bounded, and has no leverage points."""
        size = compute_subset_size(problem)
        found = find_lts_subset(problem, size, subset, search.random_start_count, self.generator)
        copy_into(subset, found, len(subset))
        if self.basis.get_size():
            return
        if search.excludes_clusters:
            exclude_clusters(problem, subset)
        if search.retests_exact_rows:
            _remove_exact_rows(problem, subset)

    def search_inliers(self, design: Design, rows: TrainingRows, search: Search) -> None:
        """Set `rows.inliers` and `sd` by reweighted LTS, with `rows.inliers` as one start."""
        if can_trim(design):
            problem = self.build_problem(design, rows, search.is_screened)
            self.find_subset(problem, rows.inliers, search)
            min_sd, target_scale = self.compute_scale_floor(design), design.scales[-1]
            sd = reweight_subset(problem, rows.inliers, min_sd / target_scale)
            self.sd = max(sd * target_scale, min_sd)

    def compute_robust_residuals(self, design: Design, rows: TrainingRows, is_warm: bool) -> Vector:
        """Return the residuals of the initial robust fit over σ̂.

        A further reweighting step updates `rows.inliers` and `sd`. From there, a cold fit continues
        to the MM estimate.
        """
        residuals, target_scale = create_filled(len(rows.inliers), 0.0), design.scales[-1]
        min_sd = self.compute_scale_floor(design)
        if not can_trim(design):
            self.sd = max(compute_median_and_sd(design.batch[-1])[1] * target_scale, min_sd)
            fill_vector(rows.inliers, 1.0)
            return residuals
        problem = self.build_problem(design, rows, False)
        sd = continue_reweighting(problem, rows.inliers, min_sd / target_scale, residuals)
        self.sd = max(sd * target_scale, min_sd)
        if not is_warm:
            return fit_bisquare(problem, rows.inliers, self.sd / target_scale, _BISQUARE_ITERATIONS)
        scale_vector(residuals, target_scale / self.sd, len(residuals))
        return residuals

    def select_overlap(self, rows: TrainingRows, design: Design, is_warm: bool) -> bool:
        """Select ν by the lasso's GCV on the inliers, and return whether it changed.

        A warm fit tries one neighbor on the grid. After a failure, it tries the other side.
        """
        basis, previous = self.basis, self.basis.overlap
        best_overlap, best_cost = previous, self.compute_gcv(design, rows)
        overlap, max_overlap = _MIN_OVERLAP, _MAX_OVERLAP
        if is_warm:
            is_downward = self.overlap_failure_count % 2 == 1
            overlap = previous * (1.0 / _OVERLAP_GRID_RATIO if is_downward else _OVERLAP_GRID_RATIO)
            max_overlap = min(overlap, max_overlap) if overlap > 0.99 * _MIN_OVERLAP else 0.0
        while overlap < 1.01 * max_overlap:
            basis.overlap = overlap
            cost = self.compute_gcv(self.build_design(rows.values), rows)
            if cost < best_cost:
                best_overlap, best_cost = overlap, cost
            overlap *= _OVERLAP_GRID_RATIO
        basis.overlap = best_overlap
        self.overlap_failure_count += best_overlap == previous
        return best_overlap != previous

    def compute_gcv(self, design: Design, rows: TrainingRows) -> float:
        moments = _compute_subset_moments(design, rows.inliers, rows.weights)
        return solve_lars(moments, 0.0, 0.0, lars.GCV, _compute_max_terms(moments, lars.GCV)).cost

    def select_gamma(self, design: Design, rows: TrainingRows) -> None:
        """Select γ of (12) on the inliers. Once it has a value, it moves by one grid step."""
        gram = compute_gram(design.batch, rows.inliers)
        self.gamma_per_row = select_ridge(gram, self.gamma_per_row)

    def trim_rows(self, design: Design, residuals: Vector, rows: TrainingRows) -> None:
        """Write `rows.measures` and `rows.kept`: equations (12) to (15)."""
        batch, (m, n) = design.batch, design.batch.shape
        leverages = compute_penalized_leverages(batch, self.gamma_per_row * n)
        residual_dof = compute_sum(rows.inliers) - compute_sum(leverages)
        scores = create_filled(n, 0.0)
        for i in range(n):
            h = leverages[i]
            rows.measures[i] = compute_outlier_measure(
                self.measure, residuals[i], h, m - 1, residual_dof
            )
            # A row outside the robust fit has no influence on it, so it is not studentized.
            scores[i] = abs(residuals[i]) / (math.sqrt(1.0 - h) if rows.inliers[i] else 1.0)
            scores[i] = min(scores[i], _MAX_STUDENTIZATION_FACTOR * abs(residuals[i]))
        select_kept_rows(rows.measures, scores, compute_cutoff(self.measure, m - 1, n), rows.kept)

    def fit_penalized(self, design: Design, rows: TrainingRows) -> None:
        """Solve equations (16) to (18), and convert the coefficients to the data's units."""
        moments = _compute_subset_moments(design, rows.kept, rows.weights)
        p, coefficients = len(self.coefficients) - 1, self.coefficients
        target_scale = design.scales[p + 1] * moments.sds[p]
        is_fixed = self.criterion == lars.FIXED
        alpha = self.alpha / target_scale if target_scale > 0.0 else 0.0
        max_terms = p if is_fixed else _compute_max_terms(moments, self.criterion)
        solution = solve_elastic_net(moments, alpha, self.l1_ratio, self.criterion, max_terms)
        if not is_fixed:
            self.alpha = solution.alpha * target_scale
        coefficients[0] = design.centers[p + 1] + design.scales[p + 1] * moments.means[p]
        for k in range(p):
            scale, w = design.scales[k + 1], solution.weights[k]
            coefficients[k + 1] = w * target_scale / (scale * moments.sds[k]) if w != 0.0 else 0.0
            coefficients[0] -= coefficients[k + 1] * (
                design.centers[k + 1] + scale * moments.means[k]
            )


@kernel
def can_trim(design: Design) -> bool:
    """Return whether there are enough rows, and a varying target, for a robust fit."""
    return bool(design.batch.shape[1] >= _MIN_ROWS_TO_TRIM and design.scales[-1] != 0.0)


@kernel
def _remove_exact_rows(problem: LTSProblem, subset: Vector) -> None:
    """Unmark the rows of leverage 1.

    Of the few rows at a rare input level, LTS can take any one, even an outlier, and fit it
    exactly. With none in the subset, `reweight_subset` starts from their median.
    """
    lower = fit_subset(problem, subset, create_filled(len(subset), 0.0))
    leverages = compute_leverages(problem.batch, lower)
    for i in range(len(subset)):
        subset[i] *= problem.weights[i] * leverages[i] < _EXACT_FIT_LEVERAGE


@kernel
def _compute_subset_moments(design: Design, subset: Vector, sample_weights: Vector) -> Moments:
    weights = multiply_vectors(subset, sample_weights)
    row_count = compute_sum(weights) ** 2 / dot(weights, weights, len(weights))
    return compute_moments(compute_gram(design.batch, weights), row_count)


@kernel
def _compute_max_terms(moments: Moments, criterion: int) -> int:
    """Return the largest active set that leaves `criterion` enough degrees of freedom.

    GCV has a lower limit than BIC, because it overfits when there are few rows for each term.
    """
    p = len(moments.means) - 1
    if criterion == lars.GCV:
        return min(p, int(moments.effective_row_count / _MIN_ROWS_PER_TERM))
    return p if p + 3 <= moments.effective_row_count else int(moments.effective_row_count / 2.0)


@kernel
def _screen_terms(design: Design, inliers: Vector) -> Matrix:
    """Return the batch with only the terms that a lasso on the inliers selects.

    A term that varies only outside the inliers stays too, if there are rows to spare. The lasso has
    no evidence about it, and it may explain the other rows.
    """
    batch, (m, n) = design.batch, design.batch.shape
    moments = compute_moments(compute_gram(batch, inliers), compute_sum(inliers))
    spare_count = n // _MIN_ROWS_PER_TERM
    weights = solve_lars(moments, 0.0, 0.0, lars.RELAXED_BIC, spare_count).weights
    for k in range(m - 2):
        spare_count -= weights[k] != 0.0
    screened, size = allocate_matrix(m, n), 0
    for j in range(m):
        is_included = j == 0 or j == m - 1 or weights[j - 1] != 0.0
        if not is_included and moments.sds[j - 1] == 0.0 and design.scales[j] > 0.0:
            is_included, spare_count = spare_count > 0, spare_count - 1
        if is_included:
            copy_into(screened[size], batch[j], n)
            size += 1
    return screened[:size]
