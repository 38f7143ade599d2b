"""Upgrades of the regressors and NMCA: the shared noise model, imputer and change detector.

Fits, scales, windows and counters are kept. The test statistics of format 1 have no counterpart,
so a burst or a change that was in progress is detected afresh.
"""

import numpy as np

from streamfit.checkpoint.migrations.operations import RecordEditor


def upgrade_change_detector(record: RecordEditor) -> None:
    cusum, run_length = record["change_detector.cusum"], record["change_detector.run_length"]
    residuals, row_count = record["change_detector.residuals"], record["change_detector.row_count"]
    record.reset("change_detector")
    detector = record.select("change_detector")
    detector["misfit.value"], detector["misfit.run_length"] = cusum, run_length
    detector["residuals"], detector["row_count"] = residuals, row_count


def add_noise_model(record: RecordEditor, has_quantization: bool = True) -> None:
    record.add("noise_model")
    record["noise_model.held_target.is_constant"] *= record["window.count"] == 0
    if has_quantization:
        record.drop("noise_model.quantization")
        record.rename("quantization", "noise_model.quantization")
        record.drop("stuck_detector")


def add_imputer(record: RecordEditor, statistics_path: str) -> None:
    """Start from independent inputs at their centers. An input with a 0 in the window is sparse."""
    for path in "imputer", "repeat_detector", "gap_timeout_rows", "is_embedded":
        record.add(path)
    statistics, imputer = record.select(statistics_path), record.select("imputer")
    rows, count, n = record["window.rows"], record["window.count"], imputer["last_values"].shape[-1]
    ages = (record["window.newest_slot"][..., None] - np.arange(rows.shape[-2])) % rows.shape[-2]
    has_zero = ((rows[..., :n] == 0.0) & (ages < count[..., None])[..., None]).any(axis=-2)
    imputer["dense_counts"] = np.where(has_zero, -1.0, count[..., None])
    imputer["last_values"] = np.where(count[..., None] > 0, statistics["center"][..., :n], np.nan)
    imputer["semivariances"] = statistics["variance"][..., :n]
    imputer["row_count"] = count.astype(float)


def extend_window(record: RecordEditor) -> None:
    """Rotate the ring so that its newest row is last, and then append empty slots."""
    window, capacity = record.select("window"), record["window.weights"].shape[-1]
    slots = (window["newest_slot"][..., None] + 1 + np.arange(capacity)) % capacity
    window["rows"] = np.take_along_axis(window["rows"], slots[..., None], axis=-2)
    window["weights"] = np.take_along_axis(window["weights"], slots, axis=-1)
    window["newest_slot"] = np.full_like(window["newest_slot"], capacity - 1)
    record.resize("window")


def upgrade_rls(record: RecordEditor) -> None:
    extend_window(record)
    upgrade_change_detector(record)
    add_noise_model(record)
    add_imputer(record, "tracker.statistics")
    record.add("tracker.experts.last_errors")
    record.rename("high_leverage_rejection_rate", "leverage_weight.remote_rejection_rate")
    record.rename("last_squared_z_score", "leverage_weight.last_squared_z_score")
    record.add("leverage_weight.central_rejection_rate")
    record.reset("previous_fit.cusum")
    record.drop("next_refit_row")


def upgrade_controller(record: RecordEditor) -> None:
    upgrade_change_detector(record)
    record.drop("mean_sample_weight")


def upgrade_nlms(record: RecordEditor) -> None:
    add_noise_model(record)
    record["noise_model.mean_sample_weight"] = record["controller.mean_sample_weight"]
    upgrade_controller(record.select("controller"))
    add_imputer(record, "statistics")
    extend_window(record)
    record.add("generator")
    record.add("next_check_row")


def upgrade_nmca(record: RecordEditor) -> None:
    upgrade_rls(record)
    record["tracker.active_metric"] = record["tracker.metric"].copy()


def upgrade_nmca_regressor(record: RecordEditor) -> None:
    upgrade_rls(record)
    record.add("tracker.metric_uncertainty")
    record["tracker.earlier_z"] = record["tracker.previous_z"].copy()
    # Independent inputs, for which the bound on the input noise is inactive.
    variances = np.insert(record["tracker.statistics.variance"], 0, 0.0, axis=-1)
    record["tracker.difference_sums"] = variances * record["tracker.fit.weight_sum"][..., None]


def upgrade_gradient(record: RecordEditor) -> None:
    """Also convert the noise scale from the unit's output to the units of the data."""
    for name in "center", "variance":
        record.rename(name, f"statistics.{name}")
    record.add("statistics.confirmation_count")
    record.add("statistics.count")
    upgrade_change_detector(record)
    add_noise_model(record, has_quantization=False)
    add_imputer(record, "statistics")
    record.add("leverage_weight")
    if record.is_expected("generator"):
        record.add("generator")
        extend_window(record)
    slopes = record["weights"] * record["gains"]
    target_slope = np.abs(slopes[..., -1:]).sum(axis=-1)
    norm = np.where(record["has_target"], target_slope, np.linalg.norm(slopes, axis=-1))
    norm = np.where(norm > 0.0, norm, 1.0)
    record["noise.variance"] = record["noise.variance"] / norm**2
    record["noise.min_scale"] = record["noise.min_scale"] / norm


def upgrade_lts_lasso(record: RecordEditor) -> None:
    upgrade_rls(record.select("rls"))
    add_imputer(record, "statistics")
    record["inliers"] = record["kept"].copy()
    refresh_paths = "refresh_count", "remaining_steps", "needs_search", "is_searching", "is_revised"
    for path in *refresh_paths, "new_level_row_count", "next_level_refresh":
        record.add(path)


UPGRADES = {
    "rls": upgrade_rls,
    "nlms": upgrade_nlms,
    "nmca": upgrade_nmca,
    "nmca_regressor": upgrade_nmca_regressor,
    "nmca_gradient": upgrade_gradient,
    "lts_lasso": upgrade_lts_lasso,
}
