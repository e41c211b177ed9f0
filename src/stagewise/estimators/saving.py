"""An estimator to and from a model file."""

import datetime
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise import __version__
from stagewise.estimators.base import Booster
from stagewise.estimators.classifier import StagewiseClassifier
from stagewise.estimators.regressor import StagewiseRegressor
from stagewise.model.container import (
    Arrays,
    Header,
    read_container,
    reporting_damage,
    require,
    write_container,
)
from stagewise.model.storage import model_from_parts, model_to_parts
from stagewise.params import check_parameters
from stagewise.runtime.files import PathLike
from stagewise.tables.columns import canonical

_ESTIMATORS: dict[str, type[Booster]] = {
    "regressor": StagewiseRegressor,
    "classifier": StagewiseClassifier,
}
_CURVES = ("training_loss", "validation_loss", "validation_score")
# Labels that JSON has no type for are saved as a tag and their text.
_TAGGED: dict[str, tuple[type, Callable[[str], Any]]] = {
    "datetime": (datetime.datetime, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.fromisoformat),
    "decimal": (Decimal, Decimal),
    "bytes": (bytes, bytes.fromhex),
}


def save(estimator: Booster, path: PathLike) -> None:
    write_container(path, *estimator_to_parts(estimator))


def load(path: PathLike) -> Any:
    """The estimator that was saved to `path`, ready to predict. The file runs no code."""
    header, arrays = read_container(path)
    with reporting_damage(path):
        return _estimator_from_parts(header, arrays)


def estimator_to_parts(estimator: Booster) -> tuple[Header, Arrays]:
    model_header, arrays = model_to_parts(estimator._model)
    header = {
        "release": __version__,
        "estimator": next(
            name for name, kind in _ESTIMATORS.items() if isinstance(estimator, kind)
        ),
        "parameters": _plain_parameters(estimator.get_params(), estimator),
        "resolved": _plain_parameters(estimator.params_, estimator),
        "members": estimator.members_,
        "has_feature_names": hasattr(estimator, "feature_names_in_"),
        "validation": estimator.validation_metrics_,
        "model": model_header,
    }
    if isinstance(estimator, StagewiseClassifier):
        classes = estimator.classes_
        header["classes"] = {
            "type": classes.dtype.str,
            "labels": list(map(_plain_label, classes.tolist())),
        }
    return header, arrays | {
        name: curve for name, curve in estimator.history_.items() if curve is not None
    }


def _plain_parameters(parameters: dict[str, Any], estimator: Booster) -> Header:
    """Code and random states are not saved: a function to score by gives way to the loss."""
    plain = {
        name: value.item() if isinstance(value, np.generic) else value
        for name, value in parameters.items()
    }
    if callable(plain["scoring"]):
        plain["scoring"] = "loss"
    if isinstance(plain["random_state"], np.random.RandomState):
        plain["random_state"] = estimator.params_["random_state"]
    if not isinstance(plain["categorical_features"], str | None):
        plain["categorical_features"] = list(map(canonical, plain["categorical_features"]))
    return plain


def _plain_label(label: Any) -> Any:
    label = label.item() if isinstance(label, np.generic) else label
    for tag, (kind, _) in _TAGGED.items():
        if isinstance(label, kind):
            return [tag, label.hex() if isinstance(label, bytes) else str(label)]
    if not isinstance(label, str | int | float):
        raise ValueError(
            f"a model file cannot hold the class {label!r}, a {type(label).__name__}: "
            "fit with text or numbers as classes, or use pickle"
        )
    return label


def _estimator_from_parts(header: Header, arrays: Arrays) -> Booster:
    estimator = _ESTIMATORS[header["estimator"]](**header["parameters"])
    check_parameters(estimator.get_params(), estimator._losses)
    estimator.model_ = model = model_from_parts(header["model"], arrays)
    estimator.params_, estimator.validation_metrics_ = (
        dict(header["resolved"]),
        header["validation"],
    )
    estimator.members_ = list(header["members"])
    estimator.history_ = {name: arrays.get(name) for name in _CURVES}
    if header["has_feature_names"]:
        vars(estimator)["feature_names_in_"] = np.array(model.schema.names[:], object)  # type: ignore[index]
    require(
        isinstance(estimator, StagewiseClassifier) == model.loss.is_for_classes,
        "its loss does not suit its task",
    )
    if isinstance(estimator, StagewiseClassifier):
        estimator.classes_ = _classes(header["classes"])
        require(len(estimator.classes_) == max(2, model.loss.outputs), "a bad number of classes")
    return estimator


def _classes(header: Header) -> NDArray[Any]:
    labels = [
        _TAGGED[label[0]][1](label[1]) if isinstance(label, list) else label
        for label in header["labels"]
    ]
    kind = np.dtype(str(header["type"]))
    require(kind.kind in "biufUO" and None not in labels, "bad classes")
    # The width of text follows from the labels, so that a file cannot ask for a huge one.
    return np.array(labels, str) if kind.kind == "U" else np.fromiter(labels, kind, len(labels))
