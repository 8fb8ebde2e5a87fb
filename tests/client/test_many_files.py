import numpy as np

from manyclass import Client
from tests.rig import toy


def test_1200_files_on_40_shards_train_as_their_rows_do(cluster, tmp_path):
    rows = toy.make_rows(1200)
    X, y = rows.features, rows.labels.codes.values % 3
    paths = [tmp_path / f"{number:0100}.npz" for number in range(1200)]
    for number, path in enumerate(paths):
        np.savez(path, X=X[number : number + 1], y=y[number : number + 1])
    with Client(cluster) as client:
        runs = [client.train(*data, shards=40, time_limit=1e-6) for data in ([paths], [X, y])]
        assert np.array_equal(*(run.result().weights for run in runs))
