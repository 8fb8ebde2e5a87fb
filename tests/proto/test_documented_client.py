from manyclass import Model
from tests.proto.plain_client import train
from tests.rig import toy
from tests.rig.rig import TOKEN


def test_the_client_that_the_protocols_manual_shows_trains_a_model(rig, tmp_path):
    rig.server()
    rig.worker("only")
    model = train(rig.address, TOKEN, toy.ROWS.features, toy.ROWS.labels.codes.values % 7)
    (tmp_path / "model").write_bytes(model)
    assert Model.load(tmp_path / "model").classes.tolist() == list(range(7))
