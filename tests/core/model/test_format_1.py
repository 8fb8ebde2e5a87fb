"""Files as the first release wrote them. Never make them anew: every release must read them."""

import json
from pathlib import Path

import numpy as np
import pytest

from manyclass_core.model.model import Model
from tests.core.fitting import fit, top1

FOLDER = Path(__file__).with_name("format_1")
ANSWERS = json.loads((FOLDER / "answers.json").read_text("utf-8"))


@pytest.mark.parametrize("name", ANSWERS)
def test_an_old_file_gives_the_answers_that_it_gave(name):
    then = ANSWERS[name]
    now = Model.load(FOLDER / f"{name}.safetensors").predict(then["rows"], 3)
    assert (now.labels.tolist(), now.rejected.tolist()) == (then["labels"], then["rejected"])
    assert now.probabilities == pytest.approx(np.array(then["probabilities"]), abs=1e-4)
    assert now.familiarity == pytest.approx(then["familiarity"], abs=1e-3)


@pytest.mark.parametrize("name", ANSWERS)
def test_an_old_file_takes_a_new_class(name):
    model, then = Model.load(FOLDER / f"{name}.safetensors"), ANSWERS[name]
    rows = ["red bus", "a bus"] if model.kind == "text" else np.eye(2, 6) + np.tile([9, -9], 3)
    for larger in (model.add_classes(rows, ["new"] * 2), fit(rows, ["new"] * 2, init=model).best):
        assert top1(larger, rows, "new") == 1
        assert top1(larger, then["rows"][:1], str(then["labels"][0][0])) == 1
