"""TabNet (Arik and Pfister, 2021), with a leading axis for ensemble members."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import glu

from ...data.design_matrix import DesignMatrix
from .ensemble import MEMBER_COUNT
from .torch_ensemble import BatchedLinear

_EMBEDDING_WIDTH = 3


def compute_sparsemax(scores: Tensor) -> Tensor:
    """Project `scores` onto the probability simplex (Martins and Astudillo, 2016)."""
    sorted_scores = scores.sort(-1, descending=True).values
    thresholds = (sorted_scores.cumsum(-1) - 1) / torch.arange(1, scores.shape[-1] + 1)
    return (scores - thresholds.amax(-1, keepdim=True)).relu()


def compute_entmax(scores: Tensor) -> Tensor:
    """Apply 1.5-entmax (Peters, Niculae and Martins, 2019) to the last axis of `scores`.

    The result is less sparse than that of sparsemax.
    """
    half_scores = (scores - scores.amax(-1, keepdim=True).detach()) / 2
    sorted_scores = half_scores.sort(-1, descending=True).values
    counts = torch.arange(1, half_scores.shape[-1] + 1)
    means = sorted_scores.cumsum(-1) / counts
    slack = 1 / counts - (sorted_scores.square().cumsum(-1) / counts - means.square())
    thresholds = means - slack.clamp(min=1e-12).sqrt()
    support_size = (thresholds < sorted_scores - 1e-5).sum(-1, keepdim=True).clamp(min=1)
    return (half_scores - thresholds.gather(-1, support_size - 1)).relu().square()


@dataclass(frozen=True)
class TabNetConfig:
    """TabNet architecture hyperparameters.

    `relaxation` is the paper's gamma: at 1, each field can be used by only one decision step.
    """

    decision_width: int = 8
    attention_width: int = 8
    steps: int = 2
    relaxation: float = 1.5
    shared_layers: int = 1
    own_layers: int = 1
    momentum: float = 0.1
    virtual_batch: int = 128
    sparsity: float = 1e-3
    mask: str = "entmax"


class GhostBatchNorm(nn.Module):
    """Batch normalization over small virtual batches."""

    def __init__(self, feature_count: int, config: TabNetConfig) -> None:
        super().__init__()
        self.config = config
        self.gain = nn.Parameter(torch.ones(MEMBER_COUNT, 1, feature_count))
        self.shift = nn.Parameter(torch.zeros(MEMBER_COUNT, 1, feature_count))
        self.mean = nn.Buffer(torch.zeros(MEMBER_COUNT, 1, feature_count))
        self.variance = nn.Buffer(torch.ones(MEMBER_COUNT, 1, feature_count))

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return torch.addcmul(
                self.shift, x - self.mean, (self.variance + 1e-3).rsqrt() * self.gain
            )
        batch_count = max(x.shape[1] // self.config.virtual_batch, 1)
        virtual_batches = x.view(
            MEMBER_COUNT, 1 if x.shape[1] % batch_count else batch_count, -1, x.shape[2]
        )
        mean = virtual_batches.mean(2, keepdim=True)
        deviations = virtual_batches - mean
        variance = deviations.square().mean(2, keepdim=True)
        self.mean.lerp_(mean.detach().mean(1), self.config.momentum)
        self.variance.lerp_(variance.detach().mean(1), self.config.momentum)
        return torch.addcmul(
            self.shift, (deviations * (variance + 1e-3).rsqrt()).view_as(x), self.gain
        )


class TabNet(nn.Module):
    """TabNet with one embedding per field, so that attention masks select whole fields."""

    def __init__(self, design_matrix: DesignMatrix, class_count: int, config: TabNetConfig) -> None:
        super().__init__()
        self.config = config
        field_count = int(design_matrix.field_indexes.max()) + 1
        width = config.decision_width + config.attention_width
        field_mask = design_matrix.field_indexes[:, None] == np.arange(field_count).repeat(
            _EMBEDDING_WIDTH
        )
        self.embedding_mask = torch.tensor(field_mask).float()
        self.embedding = nn.Parameter(
            torch.randn(MEMBER_COUNT, *field_mask.shape) * _EMBEDDING_WIDTH**-0.5
        )
        sizes = [field_count * _EMBEDDING_WIDTH] + [width] * (
            config.shared_layers + config.own_layers - 1
        )
        self.shared_layers = nn.ModuleList(
            BatchedLinear(size, 2 * width) for size in sizes[: config.shared_layers]
        )
        transformer_indexes = range(config.steps + 1)
        self.step_layers = nn.ModuleList(
            BatchedLinear(size, 2 * width)
            for _ in transformer_indexes
            for size in sizes[config.shared_layers :]
        )
        self.norms = nn.ModuleList(
            GhostBatchNorm(2 * width, config) for _ in transformer_indexes for _ in sizes
        )
        self.attention = nn.ModuleList(
            nn.Sequential(
                BatchedLinear(config.attention_width, field_count),
                GhostBatchNorm(field_count, config),
            )
            for _ in range(config.steps)
        )
        # Near-uniform initial masks let every field receive gradients before any is masked out.
        for name, parameter in self.attention.named_parameters():
            if name.endswith("gain"):
                nn.init.constant_(parameter, 0.1)
        self.classifier = BatchedLinear(config.decision_width, class_count)

    def _transform_features(self, x: Tensor, step_index: int) -> Tensor:
        layer_count = self.config.own_layers
        layers = [
            *self.shared_layers,
            *(self.step_layers[step_index * layer_count + index] for index in range(layer_count)),
        ]
        for index, layer in enumerate(layers):
            gated_output = glu(self.norms[step_index * len(layers) + index](layer(x)))
            x = (x + gated_output) * 0.5**0.5 if index else gated_output
        return x

    def run_decision_steps(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return each decision step's attention mask and decision output for `x`."""
        embeddings = torch.bmm(x, self.embedding * self.embedding_mask)
        mask_function = compute_sparsemax if self.config.mask == "sparsemax" else compute_entmax
        hidden = self._transform_features(embeddings, 0)
        prior = torch.ones(1)
        masks = []
        decisions = []
        for step, attention in enumerate(self.attention, 1):
            masks.append(
                mask_function(attention(hidden[..., self.config.decision_width :]) * prior)
            )
            prior = prior * (self.config.relaxation - masks[-1])
            masked_embeddings = (
                embeddings.unflatten(-1, (-1, _EMBEDDING_WIDTH)) * masks[-1][..., None]
            )
            hidden = self._transform_features(masked_embeddings.flatten(-2), step)
            decisions.append(hidden[..., : self.config.decision_width].relu())
        return torch.stack(masks), torch.stack(decisions)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        masks, decisions = self.run_decision_steps(x)
        entropy = -(masks * (masks + 1e-10).log()).sum(-1).mean((0, 2))
        return self.classifier(decisions.sum(0)), self.config.sparsity * entropy

    def compute_feature_importance(self, x: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Return each step's mean attention mask on `x`, and the decision-weighted aggregate mask."""
        with torch.no_grad():
            masks, decisions = self.run_decision_steps(x.expand(MEMBER_COUNT, -1, -1))
        weighted_masks = (masks * (decisions.sum(-1, keepdim=True) + 1e-9)).sum(0)
        aggregate = weighted_masks / weighted_masks.sum(-1, keepdim=True)
        return masks.mean((1, 2)).numpy(), aggregate.mean((0, 1)).numpy()
