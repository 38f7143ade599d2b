"""The changes to the despiker's state since format 1."""

import numpy as np

from streamfit.checkpoint.migrations.operations import RecordEditor

# These values are permanent: the OUTLIER bit of the flags, and the median of |z| for z ~ N(0, 1).
_OUTLIER = 1
_NORMAL_MEDIAN_DEVIATION = 0.6745


def upgrade_despiker(record: RecordEditor) -> None:
    """Keep the forecast, its scale and the pending samples, and add the recurrence statistics.

    The old classifier counted outcomes by relative amplitude, which gives no absolute sizes.
    """
    channels = record.select("channels")
    channels.drop("classifier")
    channels.drop("candidates.category")
    for path in "jumps", "levels", "recent", "origin_time", "origin_value":
        channels.add(path)
    for name in "lattice", "lattice_loss", "lattice_time", "uses_lattice":
        channels.add(f"bank.{name}")
    for name in "residual", "is_level", "is_repeat":
        channels.add(f"candidates.{name}")
    channels["jumps.median_jump"] = _NORMAL_MEDIAN_DEVIATION * channels["bank.sd"]
    channels["bank.lattice_loss"] = channels["bank.losses"].max(axis=-1)
    channels["origin_time"], channels["origin_value"] = (
        channels["bank.time"],
        channels["bank.value"],
    )
    _upgrade_candidates(channels)
    _upgrade_last_outputs(record)


def _upgrade_candidates(channels: RecordEditor) -> None:
    """Compute the residuals of the candidates, and start `recent` at the last accepted value."""
    best_index, has_started = channels["bank.best_index"][..., None], channels["has_started"] > 0
    level, slope = (
        np.take_along_axis(channels[f"bank.{name}"], best_index, -1)
        for name in ("levels", "slopes")
    )
    elapsed = channels["candidates.time"] - channels["bank.time"][..., None]
    channels["candidates.residual"] = channels["candidates.value"] - level - slope * elapsed
    channels["candidates.was_passed"] = channels["candidates.was_passed"] * has_started[..., None]
    channels["recent.values"][..., 0] = channels["bank.value"]
    channels["recent.count"][...] = has_started | (channels["candidate_count"] > 0)


def _upgrade_last_outputs(record: RecordEditor) -> None:
    """Replace the delayed outputs by those of the last row."""
    samples, count = record.select("channels.queue.samples"), record["channels.queue.count"]
    outputs = np.where(samples["flags"] & _OUTLIER, samples["replacement"], samples["value"])
    newest_index = (count[..., None] - 1) % outputs.shape[-1]
    newest = np.take_along_axis(outputs, newest_index, -1)[..., 0]
    record["last_outputs"] = np.where(count > 0, newest, record["last_outputs"])


UPGRADES = {"despiker": upgrade_despiker}
