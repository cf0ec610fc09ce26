"""Convert a user model's outputs to probabilities, given evidence of their scale."""

from typing import Literal

import numpy as np
from scipy.special import expit, softmax

from ...errors import SpecError

OutputScale = Literal["probabilities", "logits", "log_probabilities"]
# What a model's last operation implies. None is no information, and "unknown" is an output that
# may be on any scale, such as that of a linear layer.
InferredScale = Literal["probabilities", "log_probabilities", "unknown"] | None

_SUM_TOLERANCE = 1e-4


def resolve_output_scale(
    outputs: np.ndarray, declared_scale: OutputScale | None, inferred_scale: InferredScale
) -> OutputScale:
    """Return the scale of a model, given a sample of its `outputs`.

    `declared_scale` is the spec's `teacher_output`. Raise SpecError if it contradicts
    `inferred_scale`, or if the scale is undetermined. The range of `outputs` is never evidence,
    because logits can lie in [0, 1] and a regression can leave it.
    """
    known_scale: OutputScale | None
    if inferred_scale != "unknown":
        known_scale = inferred_scale
    else:
        known_scale = _infer_scale_from_sums(outputs) if _has_class_columns(outputs) else None
        if not (declared_scale or known_scale):
            raise SpecError(
                "the scale of your model's output is unknown, since no final sigmoid or softmax "
                'was found. Add teacher_output = "logits" at the top of the spec if it was trained '
                'with BCEWithLogitsLoss or CrossEntropyLoss, or else "probabilities" or '
                '"log_probabilities"'
            )
    # Log-probabilities of all classes are also valid logits.
    is_equivalent = (
        declared_scale == "logits"
        and known_scale == "log_probabilities"
        and _has_class_columns(outputs)
    )
    if declared_scale and known_scale not in (None, declared_scale) and not is_equivalent:
        raise SpecError(
            f'teacher_output is "{declared_scale}", but your model gives {known_scale}: '
            "remove teacher_output"
        )
    return declared_scale or known_scale or "probabilities"


def convert_to_probabilities(outputs: np.ndarray, scale: OutputScale) -> np.ndarray:
    """Convert `outputs`, shape [rows] or [rows, columns], from `scale`, preserving the shape."""
    if scale == "logits":
        return softmax(outputs, axis=1) if _has_class_columns(outputs) else expit(outputs)
    return np.exp(outputs) if scale == "log_probabilities" else outputs


def _has_class_columns(outputs: np.ndarray) -> bool:
    return outputs.ndim == 2 and outputs.shape[1] > 1


def _infer_scale_from_sums(outputs: np.ndarray) -> OutputScale | None:
    """Return the scale on which each row of `outputs` sums to 1, or None."""
    if (abs(outputs.sum(1) - 1) <= _SUM_TOLERANCE).all() and (outputs >= 0).all():
        return "probabilities"
    if (abs(np.logaddexp.reduce(outputs, axis=1)) <= _SUM_TOLERANCE).all():
        return "log_probabilities"
    return None
