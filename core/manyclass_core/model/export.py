"""A dense model in forms that other libraries run."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np

from manyclass_core.errors import InputError
from manyclass_core.io.replacing import replacing
from manyclass_core.model.classifier import Classifier
from manyclass_core.model.encoders.dense import DenseEncoder, no_bounds
from manyclass_core.numerics.arrays import Array, blocks

# An ONNX file is one protobuf message, which cannot pass 2 GiB.
MOST_INLINE_BYTES = 1 << 30


def to_linear(model: Classifier) -> tuple[Array, Array]:
    encoder = _dense_encoder(model)
    weights, bias = model.weights[:] @ encoder.basis.T, model.bias.copy()
    for block in blocks(len(bias), 4096):
        bias[block] -= weights[block] @ encoder.centre
    return weights, bias


def bounds_of(model: Classifier) -> Array:
    encoder = _dense_encoder(model)
    return no_bounds(len(encoder.centre)) if encoder.bounds is None else encoder.bounds


def save_onnx(model: Classifier, path: Path, k: int) -> None:
    encoder = _dense_encoder(model)
    if k < 1:
        raise InputError(f"the number of classes to return must be at least 1, not {k}")
    try:
        from onnx import TensorProto, helper, numpy_helper
    except ImportError as error:
        raise InputError("export to ONNX needs: pip install 'manyclass[onnx]'") from error

    k = min(k, len(model.classes))
    constants = {
        "centre": encoder.centre.astype(np.float32),
        "basis": encoder.basis,
        "bias": model.bias,
        "classes": model.classes,
        "k": np.array([k], np.int64),
    }
    constants["low"], constants["high"] = bounds_of(model).astype(np.float32)
    nodes = [
        helper.make_node("Max", ["features", "low"], ["raised"]),
        helper.make_node("Min", ["raised", "high"], ["clipped"]),
        helper.make_node("Sub", ["clipped", "centre"], ["centred"]),
        helper.make_node("MatMul", ["centred", "basis"], ["encoded"]),
        helper.make_node("Gemm", ["encoded", "weights", "bias"], ["logits"], transB=1),
        helper.make_node("TopK", ["logits", "k"], ["top_logits", "positions"]),
        helper.make_node("Softmax", ["logits"], ["softmax"]),
        helper.make_node("GatherElements", ["softmax", "positions"], ["probabilities"], axis=1),
        helper.make_node("Gather", ["classes", "positions"], ["labels"]),
    ]
    label_type = helper.np_dtype_to_tensor_dtype(model.classes.dtype)
    graph = helper.make_graph(
        nodes,
        "manyclass",
        [
            helper.make_tensor_value_info(
                "features", TensorProto.FLOAT, ["rows", len(encoder.basis)]
            )
        ],
        [
            helper.make_tensor_value_info("labels", label_type, ["rows", k]),
            helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["rows", k]),
        ],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    # The oldest operator set that will do, so that old runtimes load the file too.
    onnx_model = helper.make_model_gen_version(
        graph, producer_name="manyclass", opset_imports=[helper.make_opsetid("", 13)]
    )
    weights = onnx_model.graph.initializer.add(
        name="weights", data_type=TensorProto.FLOAT, dims=model.weights.shape
    )
    with ExitStack() as drafts:
        draft = drafts.enter_context(replacing(path))
        if (matrix := model.weights[:]).nbytes <= MOST_INLINE_BYTES:
            weights.raw_data = matrix.tobytes()
        else:
            beside = path.with_name(f"{path.name}.data")
            matrix.tofile(drafts.enter_context(replacing(beside)))
            weights.data_location = TensorProto.EXTERNAL
            weights.external_data.add(key="location", value=beside.name)
        draft.write_bytes(onnx_model.SerializeToString())


def _dense_encoder(model: Classifier) -> DenseEncoder:
    if model.inputs:
        raise InputError(
            "a model of mixed columns or with a pretrained encoder needs manyclass to encode its "
            "rows, which neither ONNX nor plain arrays can hold; it does export as int8"
        )
    if not isinstance(model.encoder, DenseEncoder):
        raise InputError(
            "only a model of dense rows exports to ONNX or plain arrays; "
            "this one needs manyclass to encode its text or sparse rows"
        )
    return model.encoder
