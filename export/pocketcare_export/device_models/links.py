"""Link functions from a model's scores to its outputs.

The SDK's `apply_link` is the reference. Each link here has an inverse and a gradient for the student,
torch log-odds for the generator, and a lowering to graph operations. Tests compare all with it.
"""

from typing import TYPE_CHECKING, Protocol

import numpy as np

from pocketcare.core import MAX_LOG_HAZARD

from .graph import Graph, Value

if TYPE_CHECKING:
    from torch import Tensor

_MIN_PROBABILITY = 1e-4


class Link(Protocol):
    output_name: str = "probabilities"

    def add_to_graph(self, graph: Graph, scores: Value) -> None: ...


class NetLink(Link, Protocol):
    def invert_outputs(self, outputs: np.ndarray) -> np.ndarray:
        """Return the scores that the link maps to `outputs`."""

    def compute_outputs(self, scores: np.ndarray) -> np.ndarray:
        """Return the last `scores.shape[1]` columns of the link's outputs, in the same dtype."""

    def backpropagate(
        self, scores: np.ndarray, outputs: np.ndarray, output_gradient: np.ndarray
    ) -> np.ndarray:
        """Return the gradient of `scores`, given that of `outputs` from `compute_outputs`."""

    def compute_log_odds(self, scores: Tensor, signs: Tensor) -> Tensor:
        """Return the log-odds of the risk. `signs` gives each output's contribution to the risk."""


class _IdentityLink(Link):
    def add_to_graph(self, graph: Graph, scores: Value) -> None:
        pass


class _LogisticLink(NetLink):
    def invert_outputs(self, outputs: np.ndarray) -> np.ndarray:
        return np.diff(_compute_clipped_log(outputs))

    def compute_outputs(self, scores: np.ndarray) -> np.ndarray:
        return (1 + np.tanh(scores / 2)) / 2

    def backpropagate(
        self, scores: np.ndarray, outputs: np.ndarray, output_gradient: np.ndarray
    ) -> np.ndarray:
        return output_gradient * outputs * (1 - outputs)

    def compute_log_odds(self, scores: Tensor, signs: Tensor) -> Tensor:
        return scores[:, 0] * signs[1]

    def add_to_graph(self, graph: Graph, scores: Value) -> None:
        graph.add_elementwise_op("softmax", graph.add_dense_layer(scores, np.array([[0.0, 1.0]])))


class _SoftmaxLink(NetLink):
    def invert_outputs(self, outputs: np.ndarray) -> np.ndarray:
        log_probabilities = _compute_clipped_log(outputs)
        return log_probabilities - log_probabilities.mean(1, keepdims=True)

    def compute_outputs(self, scores: np.ndarray) -> np.ndarray:
        exponentials = np.exp(scores - scores.max(1, keepdims=True))
        return exponentials / exponentials.sum(1, keepdims=True)

    def backpropagate(
        self, scores: np.ndarray, outputs: np.ndarray, output_gradient: np.ndarray
    ) -> np.ndarray:
        return outputs * (output_gradient - (output_gradient * outputs).sum(1, keepdims=True))

    def compute_log_odds(self, scores: Tensor, signs: Tensor) -> Tensor:
        return scores[:, signs > 0].logsumexp(1) - scores[:, signs < 0].logsumexp(1)

    def add_to_graph(self, graph: Graph, scores: Value) -> None:
        graph.add_elementwise_op("softmax", scores)


class _HazardLink(NetLink):
    output_name = "survival"

    def invert_outputs(self, outputs: np.ndarray) -> np.ndarray:
        return np.log(
            np.maximum(-np.diff(_compute_clipped_log(outputs), prepend=0), _MIN_PROBABILITY)
        )

    def compute_outputs(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(-np.exp(np.minimum(scores, MAX_LOG_HAZARD)).cumsum(1))

    def backpropagate(
        self, scores: np.ndarray, outputs: np.ndarray, output_gradient: np.ndarray
    ) -> np.ndarray:
        hazard_gradient = -(output_gradient * outputs)[:, ::-1].cumsum(1)[:, ::-1]
        return (
            hazard_gradient
            * np.exp(np.minimum(scores, MAX_LOG_HAZARD))
            * (scores <= MAX_LOG_HAZARD)
        )

    def compute_log_odds(self, scores: Tensor, signs: Tensor) -> Tensor:
        hazard = scores.clamp(max=MAX_LOG_HAZARD).exp() @ signs
        return hazard + (-(-hazard).expm1() + 1e-12).log()

    def add_to_graph(self, graph: Graph, scores: Value) -> None:
        hazards = graph.add_elementwise_op(
            "exp", graph.add_elementwise_op("min", scores, MAX_LOG_HAZARD)
        )
        graph.add_elementwise_op("exp", graph.add_dense_layer(hazards, -np.tri(scores.width).T))


def _compute_clipped_log(outputs: np.ndarray) -> np.ndarray:
    return np.log(np.clip(outputs, _MIN_PROBABILITY, 1))


def select_link(score_count: int) -> str:
    """Return the link name for a classifier with `score_count` scores per row."""
    return "logistic" if score_count == 1 else "softmax"


NET_LINKS: dict[str, NetLink] = {
    "logistic": _LogisticLink(),
    "softmax": _SoftmaxLink(),
    "hazard": _HazardLink(),
}
LINKS: dict[str, Link] = {"identity": _IdentityLink(), **NET_LINKS}
