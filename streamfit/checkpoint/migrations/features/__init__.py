"""The changes to each feature's states since format 1, in one module for each feature.

A module defines `UPGRADES`, a dict from the name of a root state in `schemas/v1_to_v2.json` to a
function of a `RecordEditor`. The function runs after the keys have been renamed by that table, and
also where the state is the nested learner of another model::

    def upgrade_rls(record: RecordEditor) -> None:
        record.add("noise_model")

    UPGRADES = {"rls": upgrade_rls}

These modules import no state class, because a migration must outlive the classes.
"""
