import re

from manyclass import Model
from tests.rig import toy
from tests.rig.rig import ROOT, TOKEN


def test_the_client_in_the_protocols_manual_trains_a_model(rig, tmp_path):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/protocol.md").read_text(), re.DOTALL)
    exec(code, example := {})
    rig.server()
    rig.worker("only")
    model = example["train"](
        rig.address, TOKEN, toy.ROWS.features, toy.ROWS.labels.codes.values % 7
    )
    (tmp_path / "model").write_bytes(model)
    assert Model.load(tmp_path / "model").classes.tolist() == list(range(7))
