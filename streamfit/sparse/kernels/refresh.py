"""The refresh of a sliding window: the batch estimator, in steps that can be spread over rows.

| Step | Runs | Result |
|---|---|---|
| Search | Periodically, while the window fills, and on request | The inliers, by LTS |
| Ridge | After a search | γ of the hat matrix |
| Trim | Always | The outlier measures and the kept rows |
| Select | Always, except between two searches of a basis | The terms, and an RLS over them |

Steps share nothing but the state's masks of rows. Each works on the window as it is at that row,
so the results do not depend on how the rows are split into calls.
"""

import math

from streamfit.numerics.vectors import allocate_matrix, compute_sum, fill_vector
from streamfit.regression.kernels.candidate_fit import compute_startup_rows
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Vector, stored
from streamfit.sparse.kernels.lts_lasso import SCREENING_ITERATIONS, Design, Search, TrainingRows
from streamfit.sparse.kernels.selected_terms import SelectedTermsState

# The values of `remaining_steps` at these steps. The search runs before, and the selection after.
_RIDGE_STEP = 3
_TRIM_STEP = 2
_MAX_STEP_COUNT = _RIDGE_STEP + SCREENING_ITERATIONS
# A linear model with more rows × terms² takes one step a row, and searches only the terms that a
# lasso selects. Tuned on benchmarks/speed/sparse.py.
_MAX_UNSPREAD_MULTIPLICATIONS = 1_000_000
# The period of the search of a linear model, which then also tests for a masked cluster. Tuned on
# benchmarks/accuracy/leverage.py.
_SEARCH_INTERVAL_REFRESHES = 8

# The remaining constants are tuned on benchmarks/accuracy/regression.py.
# The period of the search of a basis, which also moves its centers.
_BASIS_SEARCH_INTERVAL_REFRESHES = 3
# A window that is not yet full is refreshed whenever it has grown by this fraction.
_REFRESH_GROWTH_FRACTION = 0.25
# An input is constant if its deviations in the window are below this fraction of its running SD.
_CONSTANT_INPUT_SD_RATIO = 1e-3
# The weight of the oldest row in term selection, relative to the newest row.
_MIN_RECENCY_WEIGHT = 0.2
# While refreshes agree with `rls`, it is rebuilt only after this fraction of the window.
_MAX_REBUILD_INTERVAL_FRACTION = 0.5
# The weights are drifting when their variance is this many times that of a whole-window fit.
_DRIFT_INFLATION_THRESHOLD = 1.2
# Under drift, a term is retained while its `retention_rows` exceed this fraction of the window.
_RETENTION_THRESHOLD_FRACTION = 0.35
# `retention_rows` fall at this fraction of the rate at which they rise.
_RETENTION_DECAY_RATIO = 0.25
# With a basis, predictions may exceed the range of the kept targets by this fraction of it.
_PREDICTION_MARGIN_FRACTION = 0.5


@kernel
def _compute_kept_range(values: Vector, kept: Vector) -> tuple[float, float]:
    minimum, maximum = math.inf, -math.inf
    for i in range(len(values)):
        if kept[i]:
            minimum, maximum = min(minimum, values[i]), max(maximum, values[i])
    return minimum, maximum


@kernel
def _is_constant(values: Vector, tolerance: float) -> bool:
    count = 0
    while count < len(values) and abs(values[count] - values[0]) < tolerance:
        count += 1
    return count == len(values)


class RefreshState(SelectedTermsState, schema_name="refresh"):
    # By window slot: whether the row is in the initial robust fit.
    inliers: Vector = stored("inliers")
    # By window slot. A row since the last refresh has a NaN measure, and is kept unless flagged.
    measures: Vector = stored("measures")
    kept: Vector = stored("kept")
    # By term: a counter that rises while the lasso selects the term, and decays otherwise.
    retention_rows: Vector = stored("retention_rows")
    refresh_every: int = stored("refresh_every")
    rows_until_refresh: int = stored("rows_until_refresh")
    # The rows that changes have dropped from the window since the last refresh, for a rollback.
    dropped_row_count: int = stored("dropped_row_count", valid=lambda self: range(2**62))
    refresh_count: int = stored("refresh_count")
    # Of the refresh in progress, or 0.
    remaining_steps: int = stored("remaining_steps", valid=lambda self: range(_MAX_STEP_COUNT + 1))
    # Whether the next refresh must search, and whether the current one does.
    needs_search: bool = stored("needs_search")
    is_searching: bool = stored("is_searching")
    # Whether the kept rows differ from those that `rls` has learned.
    is_revised: bool = stored("is_revised")

    def advance_refresh(self) -> None:
        """Start a refresh or continue one. Run all its steps, or one if they are expensive.

        A basis is never spread, because `rls` must be rebuilt as soon as the centers move.
        """
        batch, is_start = self.batch, self.remaining_steps == 0
        rows = self.build_training_rows(is_start and not self.is_warm)
        if is_start:
            self.start_refresh(rows)
        design = batch.build_design(rows.values)
        if is_start and not self.is_warm:
            self.remaining_steps = _RIDGE_STEP + batch.prepare_cold_search(design, rows)
        m, n = design.batch.shape
        is_large = n * m * m > _MAX_UNSPREAD_MULTIPLICATIONS and not batch.basis.get_size()
        while self.remaining_steps > 0:
            if self.remaining_steps > _RIDGE_STEP:
                design = self.run_search(design, rows, is_large)
            elif self.remaining_steps == _RIDGE_STEP:
                batch.select_gamma(design, rows)
            elif self.remaining_steps == _TRIM_STEP:
                self.trim_window(design, rows)
            else:
                self.select_terms(design, rows)
            self.remaining_steps -= 1
            if is_large and self.refresh_every >= _MAX_STEP_COUNT:
                break
        for i in range(n):
            self.inliers[self.window.get_slot(n - 1 - i)] = rows.inliers[i]

    def is_search_periodic(self) -> bool:
        has_basis = self.batch.basis.get_size() > 0
        interval = _BASIS_SEARCH_INTERVAL_REFRESHES if has_basis else _SEARCH_INTERVAL_REFRESHES
        return self.refresh_count % interval == 0

    def start_refresh(self, rows: TrainingRows) -> None:
        """Decide whether this refresh searches, move a basis if so, and schedule the next one."""
        batch, n = self.batch, self.window.count
        self.refresh_count += 1
        is_full = n == self.window.get_capacity()
        inlier_count = compute_sum(rows.inliers)
        if inlier_count == 0.0:
            fill_vector(rows.inliers, 1.0)
        is_steady = is_full and self.is_warm and inlier_count > n / 2 and not self.needs_search
        self.is_searching, self.needs_search = self.is_search_periodic() or not is_steady, False
        self.remaining_steps = _RIDGE_STEP + 1 if self.is_searching else _TRIM_STEP
        growth_rows = max(1, int(_REFRESH_GROWTH_FRACTION * n))
        self.rows_until_refresh = (
            self.refresh_every if is_full else min(growth_rows, self.refresh_every)
        )
        batch.quantization_step = self.rls.noise_model.get_target_step()
        if self.is_searching and batch.basis.get_size():
            batch.basis.fit_centers(rows.values, self.is_warm)

    def run_search(self, design: Design, rows: TrainingRows, is_screened: bool) -> Design:
        """Search for the inliers, and then for ν. Return the design for that ν."""
        batch, is_warm = self.batch, self.is_warm
        start_count = 1 if is_warm else batch.random_start_count
        excludes_clusters = self.is_search_periodic() or not is_warm
        search = Search(start_count, excludes_clusters, is_screened, is_warm)
        batch.search_inliers(design, rows, search)
        is_last = self.remaining_steps == _RIDGE_STEP + 1
        if is_last and batch.is_overlap_auto and batch.select_overlap(rows, design, is_warm):
            design = batch.build_design(rows.values)
            if not is_warm:
                for _ in range(batch.prepare_cold_search(design, rows)):
                    batch.search_inliers(design, rows, search)
        return design

    def trim_window(self, design: Design, rows: TrainingRows) -> None:
        batch, n = self.batch, self.window.count
        residuals = batch.compute_robust_residuals(design, rows, self.is_warm)
        batch.trim_rows(design, residuals, rows)
        for i in range(n):
            slot = self.window.get_slot(n - 1 - i)
            self.is_revised |= self.kept[slot] != rows.kept[i]
            self.kept[slot], self.measures[slot] = rows.kept[i], rows.measures[i]

    def select_terms(self, design: Design, rows: TrainingRows) -> None:
        """Fit the lasso, and rebuild `rls` if it is out of date.

        Basis functions are nearly collinear, so the lasso would exchange some at every refresh for
        no gain. They are selected again only when `rls` is rebuilt anyway.
        """
        batch, has_basis = self.batch, self.batch.basis.get_size() > 0
        needs_rebuild = not self.is_up_to_date()
        if needs_rebuild or not has_basis:
            batch.fit_penalized(design, rows)
            if self.rls.tracker.experts.are_enabled() and not has_basis:
                self.retain_unobserved_terms(rows)
            needs_rebuild |= self.update_selection(design)
        if needs_rebuild:
            self.rebuild_rls(design, rows.kept)
        if has_basis:
            self.set_prediction_bounds(rows.values[-1], rows.kept)
        self.is_warm = self.window.count >= compute_startup_rows(self.get_selected_count())
        self.dropped_row_count, self.is_revised = 0, False

    def is_up_to_date(self) -> bool:
        """Return whether `rls` needs no rebuild, given unchanged terms."""
        rls = self.rls
        is_stable = self.is_warm and self.dropped_row_count == 0 and rls.previous_fit.rows_left == 0
        has_moved = self.is_searching and self.batch.basis.get_size() > 0
        is_outdated = self.is_revised or has_moved or self.has_noise_decreased()
        is_recent = self.rows_since_rebuild < _MAX_REBUILD_INTERVAL_FRACTION * self.window.count
        return is_stable and is_recent and rls.tracker.experts.are_enabled() and not is_outdated

    def set_prediction_bounds(self, targets: Vector, kept: Vector) -> None:
        minimum, maximum = _compute_kept_range(targets, kept)
        margin = _PREDICTION_MARGIN_FRACTION * (maximum - minimum)
        self.min_prediction, self.max_prediction = minimum - margin, maximum + margin

    def build_training_rows(self, restarts_statistics: bool) -> TrainingRows:
        """Return the window, oldest first. Nearly constant inputs are made exactly constant."""
        window, n, width = self.window, self.window.count, self.window.rows.shape[1]
        values, masks = allocate_matrix(width, n), allocate_matrix(4, n)
        rows = TrainingRows(values, masks[0], masks[1], masks[2], masks[3])
        is_adaptive = self.rls.tracker.experts.are_enabled()
        decay = is_adaptive * (1.0 - _MIN_RECENCY_WEIGHT) / window.get_capacity()
        for i in range(n):
            slot = window.get_slot(n - 1 - i)
            for j in range(width):
                values[j, i] = window.rows[slot, j]
            rows.weights[i] = window.weights[slot] * (1.0 - decay * (n - 1 - i))
            rows.inliers[i], rows.kept[i] = self.inliers[slot], self.kept[slot]
        for j in range(width - 1):
            if restarts_statistics:
                self.statistics.restart(j, values[j])
            tolerance = _CONSTANT_INPUT_SD_RATIO * math.sqrt(self.statistics.variance[j])
            if self.statistics.is_confirmed(j) and _is_constant(values[j], tolerance):
                fill_vector(values[j], values[j, 0])
        return rows

    def retain_unobserved_terms(self, rows: TrainingRows) -> None:
        """Keep the weight of each selected input that is constant in the kept rows.

        The window has no evidence about it: it is a rare flag, or a frozen sensor.
        """
        coefficients, plane = self.batch.coefficients, self.rls.tracker.fit.plane
        for k in range(self.get_selected_count()):
            j = int(self.selected[k])
            if coefficients[j + 1] == 0.0:
                minimum, maximum = _compute_kept_range(rows.values[j], rows.kept)
                if minimum == maximum:
                    coefficients[j + 1] = -plane[k + 1]
                    coefficients[0] += plane[k + 1] * minimum

    def update_selection(self, design: Design) -> bool:
        """Set `selected` to the terms with nonzero lasso weights. Return whether it changed.

        Under drift, an established term is retained for some more refreshes. Its weight may be
        crossing zero, and its average over the window is then zero too.
        """
        tracker, size, has_changed = self.rls.tracker, 0, False
        is_drifting = tracker.experts.variance_inflation > _DRIFT_INFLATION_THRESHOLD
        for k in range(len(self.retention_rows)):
            is_nonzero = self.batch.coefficients[k + 1] != 0.0
            if is_nonzero:
                self.retention_rows[k] = min(
                    self.retention_rows[k] + self.refresh_every, self.window.get_capacity()
                )
            elif is_drifting and self.is_warm and design.scales[k + 1] > 0.0:
                self.retention_rows[k] = max(
                    self.retention_rows[k] - _RETENTION_DECAY_RATIO * self.refresh_every, 0.0
                )
            else:
                self.retention_rows[k] = 0.0
            is_established = (
                self.retention_rows[k] > _RETENTION_THRESHOLD_FRACTION * self.window.get_capacity()
            )
            is_retained = is_established and not self.batch.basis.get_size()
            if (is_nonzero or is_retained) and size < len(self.selected):
                has_changed |= self.selected[size] != k
                self.selected[size] = k
                size += 1
        has_changed |= size != self.get_selected_count()
        tracker.fit.size = size + 2
        return has_changed
