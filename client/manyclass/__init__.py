"""Train classifiers with up to millions of classes on ordinary CPUs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from manyclass_core.errors import (
    InputError,
    ManyClassError,
    ServerError,
    TokenError,
    TrainingError,
    UnknownRunError,
    UnreachableError,
)

if TYPE_CHECKING:
    from manyclass.auditing import audit
    from manyclass.client import Client
    from manyclass.estimator import ManyClassClassifier as ManyClassClassifier
    from manyclass.local_cluster import LocalCluster
    from manyclass.run import Run
    from manyclass.sources import WorkerFiles, WorkerRows
    from manyclass_core.data.options import ReadOptions
    from manyclass_core.model.model import Model
    from manyclass_core.scoring.comparison import compare
    from manyclass_core.scoring.review import evaluate
    from manyclass_core.status import RunStatus

# Each loads on first use, with the libraries that it needs.
_MODULES = {
    "Client": "manyclass.client",
    "LocalCluster": "manyclass.local_cluster",
    "ManyClassClassifier": "manyclass.estimator",
    "Model": "manyclass_core.model.model",
    "ReadOptions": "manyclass_core.data.options",
    "Run": "manyclass.run",
    "RunStatus": "manyclass_core.status",
    "WorkerFiles": "manyclass.sources",
    "WorkerRows": "manyclass.sources",
    "audit": "manyclass.auditing",
    "compare": "manyclass_core.scoring.comparison",
    "evaluate": "manyclass_core.scoring.review",
}

# Without the estimator, which needs scikit-learn.
__all__ = [
    "Client",
    "InputError",
    "LocalCluster",
    "ManyClassError",
    "Model",
    "ReadOptions",
    "Run",
    "RunStatus",
    "ServerError",
    "TokenError",
    "TrainingError",
    "UnknownRunError",
    "UnreachableError",
    "WorkerFiles",
    "WorkerRows",
    "audit",
    "compare",
    "evaluate",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'manyclass' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted({*__all__, *_MODULES})
