import numpy as np
import pytest

from streamfit.streams import SensorFault, SensorPlant


def test_clean_readings_have_the_rank_of_the_factors():
    clean = SensorPlant(500, 9, n_factors=2).arrays().X_clean
    assert np.linalg.matrix_rank(np.corrcoef(clean.T), tol=1e-9) == 2


def test_labels_mark_exactly_the_readings_that_faults_change():
    plant = SensorPlant()
    data, fault_free = plant.arrays(), SensorPlant(faults=()).arrays()
    assert [fault.kind for fault in plant.faults] == ["bias", "drift", "stuck", "noise"]
    is_changed = data.X != fault_free.X
    np.testing.assert_array_equal(is_changed, data.faulty_sensor[:, None] == np.arange(8))
    np.testing.assert_array_equal(is_changed.any(axis=1), data.outlier)


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ([SensorFault("leak", 0, 10, 20)], "kind must be one of"),
        ([SensorFault("bias", 8, 10, 20)], "sensor must be from 0 to 7"),
        ([SensorFault("bias", 0, 10, 5000)], "stop must be from 11 to 4,000"),
        ([("bias", 0, 10, 20), ("stuck", 1, 15, 30)], "start must be at least 20"),
    ],
)
def test_invalid_fault_raises_an_error_that_names_the_field(faults, message):
    with pytest.raises(ValueError, match=message):
        SensorPlant(faults=faults)
