from dataclasses import replace

import numpy as np
import onnx
import pytest

from manyclass_core.errors import InputError
from manyclass_core.model import export

X = np.random.default_rng(1).standard_normal((200, 12), np.float32)


def run_onnx(path):
    onnx.checker.check_model(path, full_check=True)
    return (
        pytest.importorskip("onnxruntime")
        .InferenceSession(path)
        .run(["labels", "probabilities"], {"features": X})
    )


@pytest.mark.parametrize(
    "classes",
    [np.arange(300) + 2**53, np.array([f"字 {n}" for n in range(300)], object), np.arange(3)],
    ids=["integers", "strings", "fewer than k"],
)
def test_onnxruntime_gives_the_same_top_five(random_model, tmp_path, classes):
    model = replace(random_model(classes=len(classes)), classes=classes)
    model.save_onnx(tmp_path / "model.onnx")
    labels, probabilities = run_onnx(tmp_path / "model.onnx")
    assert labels.tolist() == model.top_k(X)[0].tolist()
    assert probabilities == pytest.approx(model.top_k(X)[1], abs=1e-5)


def test_weights_too_large_for_one_onnx_file_go_beside_it(random_model, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "MOST_INLINE_BYTES", 100)
    model = random_model()
    model.save_onnx(tmp_path / "model.onnx", k=2)
    assert (tmp_path / "model.onnx.data").read_bytes() == model.weights.tobytes()
    assert (run_onnx(tmp_path / "model.onnx")[0] == model.top_k(X, 2)[0]).all()


def test_onnx_holds_stray_values_to_the_models_bounds(random_model, tmp_path):
    loose = random_model()
    model = replace(loose, encoder=replace(loose.encoder, bounds=np.outer([-0.5, 1], np.ones(12))))
    model.save_onnx(tmp_path / "model.onnx")
    labels = run_onnx(tmp_path / "model.onnx")[0]
    assert labels.tolist() == model.top_k(X)[0].tolist() != loose.top_k(X)[0].tolist()


def test_the_linear_form_takes_raw_features(random_model):
    model = random_model()
    weights, bias = model.to_linear()
    assert X @ weights.T + bias == pytest.approx(model.logits(X), abs=1e-4)


def test_only_dense_models_have_a_linear_form(random_model):
    with pytest.raises(InputError, match="only a model of dense rows"):
        replace(random_model(), encoder=object()).to_linear()
