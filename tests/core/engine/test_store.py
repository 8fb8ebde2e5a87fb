import numpy as np

from manyclass_core.engine.store import ParameterStore


def test_a_worker_is_sent_only_the_rows_that_changed_since_its_version():
    store, z, versions = ParameterStore(), np.zeros((4, 2), np.float32), []
    for rows in ([], [2], [0]):
        z = z.copy()
        z[rows] += 1
        store.publish({"z": z})
        versions.append(store.versions["z"])
    assert store.news("z", 0).rows is None
    assert store.news("z", versions[0]).rows.tolist() == [0, 2]
    assert store.news("z", versions[1]).rows.tolist() == [0]
    store.publish({"z": z.copy()})
    assert store.news("z", versions[2]) is None
    store.publish({"z": z + 1})
    assert store.news("z", versions[2]).rows is None


def test_an_array_keeps_its_name_until_another_takes_it():
    store, (old, new) = ParameterStore(), np.eye(2)
    store.publish({"z": old})
    assert store.publish({"anchor": old}) == {"anchor": "z"}
    assert store.publish({"anchor": old, "z": new}) == {"anchor": "anchor", "z": "z"}
    assert store.arrays["anchor"] is old and store.arrays["z"] is new
