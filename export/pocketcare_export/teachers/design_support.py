"""Reject a teacher that cannot honor the spec's study design."""

from typing import Any

from ..errors import SpecError
from ..spec.schema import Spec
from ..spec.teachers import NEURAL_TEACHERS

_WEIGHTED_TEACHERS = ("auto", "logistic", "survival-forest")
# The `[outcome]` keys that each library's `predict_survival_function` cannot account for.
_UNSUPPORTED_KEYS = {"sksurv": ("competing", "entry"), "lifelines": ("competing",)}


def check_design_support(spec: Spec, user_model: Any) -> None:
    """Raise `SpecError` if `user_model`, or else `spec.teacher`, would ignore part of the design."""
    if user_model is not None:
        is_pipeline = hasattr(user_model, "named_steps")
        estimator = user_model[-1] if is_pipeline else user_model
        library = type(estimator).__module__.partition(".")[0]
        for key in _UNSUPPORTED_KEYS.get(library, ()):
            if getattr(spec.outcome, key):
                raise SpecError(
                    f"outcome.{key} does not apply to a model from {library}, whose survival curves "
                    'ignore it. Use teacher = "auto" or "survival-forest"'
                )
    elif spec.weight:
        model_types = getattr(spec.settings, "models", None) or ()
        unsupported_names = [name for name in model_types if name in NEURAL_TEACHERS]
        if spec.teacher not in _WEIGHTED_TEACHERS or unsupported_names:
            raise SpecError(
                f"weight does not apply to {(*unsupported_names, spec.teacher)[0]}, which would ignore "
                f"it. These teachers take weights: {', '.join(_WEIGHTED_TEACHERS)}"
            )
