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
from stagewise.estimators.ranker import StagewiseRanker
from stagewise.estimators.regressor import StagewiseRegressor
from stagewise.estimators.survival import StagewiseSurvival
from stagewise.losses.classification import Classification
from stagewise.losses.ranking import Pairwise
from stagewise.losses.regression import Regression
from stagewise.losses.survival import Survival
from stagewise.losses.user import SAVED_NAME
from stagewise.model.container import (
    Arrays,
    Header,
    read_container,
    reporting_damage,
    require,
    write_container,
)
from stagewise.model.storage import model_from_parts, model_to_parts
from stagewise.params import check_parameters, is_auto
from stagewise.runtime.files import PathLike

_ESTIMATORS: dict[str, type[Booster]] = {
    "regressor": StagewiseRegressor,
    "classifier": StagewiseClassifier,
    "ranker": StagewiseRanker,
    "survival": StagewiseSurvival,
}
_FAMILIES = {
    StagewiseRegressor: Regression,
    StagewiseClassifier: Classification,
    StagewiseRanker: Pairwise,
    StagewiseSurvival: Survival,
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
        "argument_names": estimator.argument_names_,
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
    stand_ins = {"scoring": "loss", "loss": SAVED_NAME}
    plain = parameters | {
        name: each for name, each in stand_ins.items() if callable(parameters[name])
    }
    if isinstance(plain["random_state"], np.random.RandomState):
        plain["random_state"] = estimator.params_["random_state"]
    return {name: _plain_value(value) for name, value in plain.items()}


def _plain_value(value: Any) -> Any:
    """JSON's keys are text, so a dict is saved as its pairs."""
    if hasattr(value, "items"):
        return {"pairs": [[_plain_label(key), _plain_value(each)] for key, each in value.items()]}
    if np.iterable(value) and not isinstance(value, str):
        return list(map(_plain_value, value))
    return value.item() if isinstance(value, np.generic) else value


def _parameters_from(header: Header) -> dict[str, Any]:
    return {
        name: {_label(key): each for key, each in value["pairs"]}
        if isinstance(value, dict)
        else value
        for name, value in header.items()
    }


def _label(saved: Any) -> Any:
    return _TAGGED[saved[0]][1](saved[1]) if isinstance(saved, list) else saved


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
    estimator = _ESTIMATORS[header["estimator"]](**_parameters_from(header["parameters"]))
    check_parameters(estimator.get_params(), (*estimator._losses, SAVED_NAME))
    if "rates" not in arrays:  # Format 1.
        rate = header["resolved"]["learning_rate"]
        arrays["rates"] = np.full(
            len(arrays["split_counts"]), 0.1 if is_auto(rate) else float(rate)
        )
    estimator.model_ = model = model_from_parts(header["model"], arrays)
    # A file may be older than some of the parameters.
    estimator.params_ = estimator.get_params() | _parameters_from(header["resolved"])
    estimator.validation_metrics_ = header["validation"]
    estimator.argument_names_ = {
        name: list(map(str, each)) for name, each in header.get("argument_names", {}).items()
    }
    estimator.members_ = list(header["members"])
    estimator.history_ = {name: arrays.get(name) for name in _CURVES}
    if header["has_feature_names"]:
        vars(estimator)["feature_names_in_"] = np.array(model.schema.names[:], object)  # type: ignore[index]
    kind = getattr(model.loss, "base", model.loss)
    require(isinstance(kind, _FAMILIES[type(estimator)]), "its loss does not suit its task")
    if isinstance(estimator, StagewiseClassifier):
        estimator.classes_ = _classes(header["classes"])
        classes = model.loss.outputs + (model.loss.link_name in ("logistic", "ordinal"))
        require(len(estimator.classes_) == classes, "a bad number of classes")
    return estimator


def _classes(header: Header) -> NDArray[Any]:
    labels = list(map(_label, header["labels"]))
    kind = np.dtype(str(header["type"]))
    require(kind.kind in "biufUO" and None not in labels, "bad classes")
    # The width of text follows from the labels, so that a file cannot ask for a huge one.
    return np.array(labels, str) if kind.kind == "U" else np.fromiter(labels, kind, len(labels))
