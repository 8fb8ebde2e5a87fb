"""The model file. docs/models.md describes the format; every later release must read it."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from manyclass_core.data.labels import names_from_arrays, names_to_arrays
from manyclass_core.errors import InputError
from manyclass_core.io.compression import compressed, expanded
from manyclass_core.io.tensor_file import load_metadata, load_tensors, save_tensors
from manyclass_core.model.acceptance import Acceptance
from manyclass_core.model.classifier import Classifier
from manyclass_core.model.encoders.base import Encoder
from manyclass_core.model.encoders.dense import DenseEncoder
from manyclass_core.model.enrolment import Scatter, enrolment_from_json, enrolment_to_json
from manyclass_core.model.familiarity import Familiarity
from manyclass_core.model.prototypes import Prototypes
from manyclass_core.model.quantised import QuantisedWeights
from manyclass_core.model.tags import Tagger
from manyclass_core.numerics.arrays import Array, Arrays, prefixed, under
from manyclass_core.numerics.quantisation import dequantised, quantised

FORMAT_VERSION = 2
_FORMAT = "manyclass.model"
_ROUNDED = ("weights", "landmarks.means", "encoder.table", "encoder.sparse.table")
_WORTH_COMPRESSING = 1 << 20  # bytes, in a large model
_NOISE = ("quantised.", "learned", "network.")  # which would hardly shrink


def save(model: Classifier, path: Path, int8: bool) -> None:
    arrays = to_arrays(_for_int8(model) if int8 else model)
    for name in arrays.keys() & set(_ROUNDED if int8 else ()):
        arrays[name], arrays[f"steps.{name}"] = quantised(arrays[name])
    if isinstance(model.weights, QuantisedWeights):
        large = [name for name, own in arrays.items() if own.nbytes >= _WORTH_COMPRESSING]
        chosen = {name: arrays.pop(name) for name in large if not name.startswith(_NOISE)}
        arrays |= prefixed("zstd", compressed(chosen))
    save_tensors(path, arrays, {"format": _FORMAT, "format_version": str(FORMAT_VERSION)})


def load(path: Path, mapped: bool) -> dict[str, Any]:
    """The fields of the file's Classifier."""
    arrays, _ = load_tensors(path, mapped, needs_checksum=lambda metadata: _version(metadata) > 1)
    try:
        arrays |= expanded(under("zstd", arrays))
        for array in arrays.values():
            array.flags.writeable = False
        for name, steps in under("steps", arrays).items():
            arrays[name] = dequantised((arrays[name], steps))
        return from_arrays(arrays)
    except KeyError as error:
        raise InputError(f"{path}: a damaged model ({error} is missing)") from error
    except (ValueError, TypeError, OSError) as error:
        raise InputError(f"{path}: a damaged model ({error})") from error


def format_of(path: Path) -> int:
    """The format version of a model file."""
    return _version(load_metadata(path))


def to_arrays(model: Classifier) -> Arrays:
    about = {
        "columns": model.columns,
        "encoder": model.encoder.name,
        "enrolment": enrolment_to_json(model.enrolment),
        "precision": model.precision,
        "reading": dict(model.reading),
        "reject": model.reject,
    }
    return {
        "about": np.frombuffer(json.dumps(about, sort_keys=True).encode(), np.uint8),
        **_weights_to_arrays(model.weights),
        "bias": model.bias,
        "counts": model.counts,
        **prefixed("classes", names_to_arrays(model.classes)),
        **prefixed("encoder", model.encoder.to_arrays()),
        **prefixed("familiarity", model.familiarity.to_arrays() if model.familiarity else {}),
        **prefixed("acceptance", model.acceptance.to_arrays() if model.acceptance else {}),
        **prefixed("network", model.network),
        **prefixed("tagger", model.tagger.to_arrays() if model.tagger else {}),
        **prefixed("scatter", model.scatter.to_arrays() if model.scatter else {}),
        **({} if model.learned is None else {"learned": model.learned}),
        **prefixed("landmarks", model.prototypes.to_arrays() if model.prototypes else {}),
    }


def from_arrays(arrays: Mapping[str, Array]) -> dict[str, Any]:
    """The fields of a Classifier."""
    about = json.loads(arrays["about"].tobytes())
    classes = names_from_arrays(under("classes", arrays))
    own, bias, counts = under("quantised", arrays), arrays["bias"], arrays["counts"]
    weights = QuantisedWeights.from_arrays(own) if own else arrays["weights"]
    if not classes.shape == weights.shape[:-1] == bias.shape == counts.shape:
        raise ValueError("its classes, weights, bias and counts differ in length")
    encoder = _encoder_named(about["encoder"]).from_arrays(under("encoder", arrays))
    encoder.check(*weights.shape)
    familiarity, prototypes = under("familiarity", arrays), under("landmarks", arrays)
    return {
        "classes": classes,
        "encoder": encoder,
        "weights": weights,
        "bias": bias,
        "counts": counts,
        "enrolment": enrolment_from_json(about["enrolment"]),
        "familiarity": Familiarity.from_arrays(familiarity) if familiarity else None,
        "reject": about["reject"],
        "acceptance": Acceptance.from_arrays(own) if (own := under("acceptance", arrays)) else None,
        "precision": about.get("precision"),
        "columns": tuple(about["columns"]),
        "reading": dict(about.get("reading", {})),
        "prototypes": Prototypes.from_arrays(prototypes) if prototypes else None,
        "scatter": Scatter.from_arrays(own) if (own := under("scatter", arrays)) else None,
        "tagger": Tagger.from_arrays(own) if (own := under("tagger", arrays)) else None,
        "learned": arrays.get("learned"),
        "network": under("network", arrays),
    }


def _weights_to_arrays(weights: Array | QuantisedWeights) -> Arrays:
    if isinstance(weights, QuantisedWeights):
        return prefixed("quantised", weights.to_arrays())
    return {"weights": weights}


def _for_int8(model: Classifier) -> Classifier:
    weights = model.weights
    if isinstance(weights, QuantisedWeights) and weights.bits > 8:
        weights = QuantisedWeights.of(weights[:], 8).indexed(weights.agreement)
    # Rounded weights do not tell the class means well enough to fit a basis to.
    return replace(model, weights=weights, scatter=None, learned=None)


def _version(metadata: Mapping[str, str]) -> int:
    if metadata.get("format") != _FORMAT:
        raise InputError("a safetensors file, but not a manyclass model")
    version = metadata.get("format_version", "")
    if version not in map(str, range(1, FORMAT_VERSION + 1)):
        raise InputError(
            f"a model of format {version!r}, but this release reads only formats up to "
            f"{FORMAT_VERSION}; upgrade manyclass"
        )
    return int(version)


def _encoder_named(name: str) -> type[Encoder]:
    if name == DenseEncoder.name:
        return DenseEncoder
    if name == "parts":
        from manyclass_core.model.encoders.parts import PartsEncoder

        return PartsEncoder
    if name != "sparse":
        raise ValueError(f"its encoder {name!r} is unknown")
    from manyclass_core.model.encoders.sparse import SparseEncoder

    return SparseEncoder
