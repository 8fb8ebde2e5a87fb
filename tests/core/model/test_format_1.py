"""Files as the first release wrote them. Never make them anew: every release must read them."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import csr_array

from manyclass_core.model.model import Model
from tests.core.fitting import fit, top1

FOLDER = Path(__file__).with_name("format_1")
ANSWERS = json.loads((FOLDER / "answers.json").read_text("utf-8"))


def for_model(model, rows):
    return csr_array(np.array(rows, np.float32)) if model.kind == "sparse" else rows


@pytest.mark.parametrize("name", ANSWERS)
def test_an_old_file_gives_the_answers_that_it_gave(name):
    model, then = Model.load(FOLDER / f"{name}.safetensors"), ANSWERS[name]
    now = model.predict(for_model(model, then["rows"]), 3)
    assert (now.labels.tolist(), now.rejected.tolist()) == (then["labels"], then["rejected"])
    assert now.probabilities == pytest.approx(np.array(then["probabilities"]), abs=1e-4)
    assert now.familiarity == pytest.approx(then["familiarity"], abs=1e-3)


@pytest.mark.parametrize("name", ANSWERS)
def test_an_old_file_takes_a_new_class(name):
    model, then = Model.load(FOLDER / f"{name}.safetensors"), ANSWERS[name]
    if model.kind == "text":
        rows = ["red bus", "a bus"]
    elif model.kind == "sparse":
        rows = for_model(model, np.eye(2, 24) + 3 * (np.arange(24) >= 20))
    else:
        width = len(then["rows"][0])
        rows = np.eye(2, width) + np.resize([9, -9], width)
    old_row = for_model(model, then["rows"][:1])
    for larger in (model.add_classes(rows, ["new"] * 2), fit(rows, ["new"] * 2, init=model).best):
        assert top1(larger, rows, "new") == 1
        assert top1(larger, old_row, str(then["labels"][0][0])) == 1
