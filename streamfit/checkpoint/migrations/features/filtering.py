"""Upgrades of the adaptive filter."""

from streamfit.checkpoint.migrations.features.regression import upgrade_controller
from streamfit.checkpoint.migrations.operations import RecordEditor

# Permanent values: a guard with these CUSUMs is open, and after this many samples an offset is no
# longer provisional.
_OPEN_GUARD_CUSUM = 512.0
_OFFSET_STARTUP_SAMPLES = 16.0


def upgrade_filter(record: RecordEditor) -> None:
    """Replace the envelope by an output guard that trusts a trained filter. Offsets start at 0."""
    is_trained, peak_energy = record["n_seen"] > 0, record["envelope"] ** 2
    record.drop("envelope")
    for path in "guard", "offsets", "baseline":
        record.add(path)
    guard = record.select("guard")
    guard["is_open"][is_trained] = guard["is_validated"][is_trained] = 1
    guard["holdout_cusum"][is_trained] = guard["live_cusum"][is_trained] = _OPEN_GUARD_CUSUM
    for name in "budget", "input_power", "output_peak":
        guard[name] = peak_energy
    record["offsets.count"][is_trained] = _OFFSET_STARTUP_SAMPLES


def upgrade_nlms_filter(record: RecordEditor) -> None:
    upgrade_controller(record.select("controller"))
    upgrade_filter(record)
    record.drop("lines.has_offset")
    for path in "mixer", "has_adapted":
        record.add(path)


def upgrade_learner_filter(record: RecordEditor) -> None:
    upgrade_filter(record)
    record.add("target_bias")


UPGRADES = {"nlms_filter": upgrade_nlms_filter, "learner_filter": upgrade_learner_filter}
