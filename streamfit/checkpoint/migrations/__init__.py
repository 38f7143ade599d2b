"""The version of the storage format, and the migrations from each older one."""

from streamfit.runtime.serialization import Arrays
lazy from streamfit.checkpoint.migrations.v1_to_v2 import migrate_v1_arrays

FORMAT_VERSION = 2


def migrate_arrays(saved: Arrays, untrained: Arrays, version: int) -> Arrays:
    """Return `saved` in the current format. `untrained` supplies the values of new keys."""
    if version <= 1:
        saved = migrate_v1_arrays(saved, untrained)
    return saved
