"""The losses by the names under which they are saved."""

from typing import Any

from stagewise.losses import classification, ranking, regression, survival
from stagewise.losses.base import Loss
from stagewise.losses.user import UserLoss

LOSSES: dict[str, type[Loss]] = {
    loss.name: loss
    for loss in (
        regression.SquaredError,
        regression.AbsoluteError,
        regression.Huber,
        regression.Quantile,
        regression.Quantiles,
        regression.Poisson,
        regression.Gamma,
        regression.Tweedie,
        regression.Fraction,
        classification.BinaryLogLoss,
        classification.MulticlassLogLoss,
        classification.MultilabelLogLoss,
        classification.Ordinal,
        ranking.Ndcg,
        ranking.Pairwise,
        survival.Cox,
        survival.AcceleratedFailureTime,
    )
}


_FIELDS = ("parameters", "widths", "shares")


def loss_to_header(loss: Loss) -> dict[str, Any]:
    header = {"loss": loss.name} | {f"loss_{name}": getattr(loss, name) for name in _FIELDS}
    return header | ({"base_loss": loss.base.name} if isinstance(loss, UserLoss) else {})


def loss_from_header(header: dict[str, Any], outputs: int) -> Loss:
    fields = [tuple(map(float, header.get(f"loss_{name}", ()))) for name in _FIELDS]
    if any(len(each) not in (0, outputs) for each in fields):
        raise ValueError("a bad loss")
    if header["loss"] == UserLoss.name:
        return UserLoss(outputs, fields[0], base=LOSSES[header["base_loss"]](outputs))
    return LOSSES[header["loss"]](outputs, *fields)
