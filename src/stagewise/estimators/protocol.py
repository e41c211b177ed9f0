"""scikit-learn's estimator protocol, met without inheriting from it.

Importing scikit-learn takes a second, which a process that only loads and predicts should not pay.
"""

import copy
import inspect
from dataclasses import dataclass, fields
from typing import Any, Self

from stagewise.vocabulary import advice

ROUTED = ("fit", "score", "predict", "predict_proba", "decision_function")
UNCHANGED = "$UNCHANGED$"


@dataclass(eq=False, repr=False)
class Protocol:
    """A subclass's fields are its parameters."""

    def __new__(cls, *_arguments: Any, **parameters: Any) -> Self:
        known = [field.name for field in fields(cls)]
        for name in parameters.keys() - known:
            raise TypeError(f"{cls.__name__} has no parameter {name!r}. {advice(name, known)}")
        return super().__new__(cls)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **parameters: Any) -> Self:
        known = self.get_params()
        for name in parameters.keys() - known.keys():
            hint = advice(name, list(known))
            raise ValueError(f"Invalid parameter {name!r} for {type(self).__name__}. {hint}")
        vars(self).update(parameters)
        return self

    def __repr__(self) -> str:
        defaults = {field.name: repr(field.default) for field in fields(self)}
        shown = {name: repr(value) for name, value in self.get_params().items()}
        changed = [f"{name}={text}" for name, text in shown.items() if text != defaults[name]]
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags

        inputs = InputTags(allow_nan=True, sparse=True)
        return Tags(estimator_type=None, target_tags=TargetTags(required=True), input_tags=inputs)

    def get_metadata_routing(self) -> Any:
        from sklearn.utils.metadata_routing import MetadataRequest

        if "_metadata_request" in vars(self):
            return copy.deepcopy(self._metadata_request)
        request = MetadataRequest(owner=type(self).__name__)
        for method in ROUTED:
            function = getattr(self, method, None)
            for name in inspect.signature(function).parameters if function else ():
                if name not in ("X", "y"):
                    getattr(request, method).add_request(param=name, alias=None)
        return request

    def set_fit_request(self, **aliases: bool | str | None) -> Self:
        """Say which of `fit`'s arguments a pipeline or a search should pass on."""
        return self._request("fit", aliases)

    def set_score_request(self, **aliases: bool | str | None) -> Self:
        """Say which of `score`'s arguments a pipeline or a search should pass on."""
        return self._request("score", aliases)

    def set_predict_request(self, **aliases: bool | str | None) -> Self:
        """Say which of `predict`'s arguments a pipeline should pass on."""
        for method in ("predict_proba", "decision_function"):
            if hasattr(self, method):
                self._request(method, aliases)
        return self._request("predict", aliases)

    def _request(self, method: str, aliases: dict[str, Any]) -> Self:
        from sklearn import get_config

        if not get_config()["enable_metadata_routing"]:
            raise RuntimeError("this needs sklearn.set_config(enable_metadata_routing=True)")
        request = self.get_metadata_routing()
        for name, alias in aliases.items():
            if name not in getattr(request, method).requests:
                raise TypeError(f"{method} has no argument {name!r} to request")
            if alias != UNCHANGED:
                getattr(request, method).add_request(param=name, alias=alias)
        self._metadata_request: Any = request
        return self
