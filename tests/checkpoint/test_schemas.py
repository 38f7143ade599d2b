"""A change to the stored keys is a visible change to `schemas/v2.json`."""

import json

from tests.regression_data.schema import SCHEMA_PATH, describe_schemas


def test_state_classes_match_the_recorded_schema():
    assert describe_schemas() == json.loads(SCHEMA_PATH.read_bytes()), (
        'the stored fields have changed: follow "Changing a state" in docs/checkpoints.md'
    )
