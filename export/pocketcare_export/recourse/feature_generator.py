"""Train a CounteRGAN for realistic, risk-reducing feature changes, as in the recourse paper."""

from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from pocketcare.inference import to_log_odds

from ..bundling.assembly import SerializedGenerator
from ..bundling.bundle_draft import BundleDraft
from ..data.dataset import Dataset
from ..device_models.serialized_model import SerializedModel
from ..findings import Findings
from ..utils.determinism import seed_torch
from ..utils.progress import log_message, track_progress
from .countergan import LAYER_COUNT, CounteRGAN, ResidualGenerator, quantize_generator
from .torch_models import (
    ChangeConstraints,
    RiskFunction,
    TorchNet,
    build_feature_constraints,
    to_tensor,
)

MAX_DISCRIMINATOR_ACCURACY = 0.55
_ITERATION_COUNT = 600
_CHECKPOINT_INTERVAL = 20
_BATCH_SIZE = 128
_L1_PENALTY = 0.02
_L2_PENALTY = 0.02
_MAX_ROWS = 50_000
# In log-odds. The generator overshoots its target by this much, since it runs a single pass.
_TARGET_OFFSET = 0.3


@dataclass(frozen=True)
class Checkpoint:
    generator: ResidualGenerator
    variant: str
    iteration: int
    success: float
    cost: float
    discriminator_accuracy: float

    @property
    def sort_key(self) -> tuple[bool, float, float]:
        """Return the key that ranks checkpoints: acceptability, then `success`, then lower `cost`.

        A checkpoint is acceptable if `discriminator_accuracy` is at most
        `MAX_DISCRIMINATOR_ACCURACY` and `success` is at least 0.5. An untrained discriminator also
        meets the accuracy criterion, so `success` breaks ties.
        """
        is_realistic = self.discriminator_accuracy <= MAX_DISCRIMINATOR_ACCURACY
        return is_realistic and self.success >= 0.5, round(self.success, 2), -self.cost


def train_feature_generator(
    draft: BundleDraft,
    margin: float,
    variants: list[str],
    dataset: Dataset,
    predict_teacher_risk: RiskFunction,
    student: SerializedModel,
    seed: int,
    findings: Findings,
) -> tuple[SerializedGenerator | None, dict[str, Any]]:
    """Train each of `variants` and return the best on validation rows, with all their metrics."""
    train = dataset.train
    threshold = draft.scorer.threshold
    x, x_validation = (
        np.random.default_rng(seed).permutation(split.x)[:_MAX_ROWS]
        for split in (train, dataset.validation)
    )
    if (
        min(
            len(np.unique(predict_teacher_risk(rows) >= threshold))
            for rows in (x[:5000], x_validation[:5000])
        )
        < 2
    ):
        findings.add_finding(
            "no_generator",
            "the bundle has no generator, since everyone is on one side of the threshold.",
        )
        return None, {}
    constraints = build_feature_constraints(dataset.teaching)
    checkpoints = []
    target_log_odds = float(to_log_odds(threshold)) - margin - _TARGET_OFFSET
    for variant in variants:
        classifier_term = (
            (TorchNet(student, train), target_log_odds) if variant != "weighted" else None
        )
        checkpoints.append(
            _train_variant(
                constraints, x, x_validation, predict_teacher_risk, threshold, classifier_term, seed
            )
        )
    best_checkpoint = max(checkpoints, key=lambda checkpoint: checkpoint.sort_key)
    log_message(
        f"Generator: the {best_checkpoint.variant} variant, with {best_checkpoint.success:.0%} "
        "success on validation rows."
    )
    arrays, graph = quantize_generator(
        best_checkpoint.generator, "generator", draft.self_test["self_test.inputs"]
    )
    return SerializedGenerator(
        "generator", {"layers": LAYER_COUNT, "variant": best_checkpoint.variant}, arrays, graph
    ), {
        "variant": best_checkpoint.variant,
        "checkpoints": {
            checkpoint.variant: {
                key: value
                for key, value in vars(checkpoint).items()
                if key not in ("generator", "variant")
            }
            | {
                "keeps_discriminator_rule": checkpoint.discriminator_accuracy
                <= MAX_DISCRIMINATOR_ACCURACY
            }
            for checkpoint in checkpoints
        },
    }


def _train_variant(
    constraints: ChangeConstraints,
    x: np.ndarray,
    x_validation: np.ndarray,
    predict_risk: RiskFunction,
    threshold: float,
    classifier_term: tuple[TorchNet, float] | None,
    seed: int,
) -> Checkpoint:
    """Train one CounteRGAN variant and return its best checkpoint.

    The differentiable variant takes a network and a target log-odds in `classifier_term`. With
    None, the weighted variant uses only `predict_risk`: it weights each real row in the
    discriminator loss by its predicted probability of the good outcome.
    """
    risks = predict_risk(x)
    validation_risks = predict_risk(x_validation)
    real_rows = to_tensor(x)
    denied_rows = to_tensor(x[risks >= threshold])
    # Odds are relative to the threshold, so that the good class matches the decision rule.
    odds = (1 - risks + 1e-6) / (risks + 1e-6) * threshold / (1 - threshold)
    weights = to_tensor(np.ones(len(x)) if classifier_term else odds**4 / (1 + odds**4))
    validation_denied_rows = to_tensor(x_validation[validation_risks >= threshold][:1000])
    validation_real_rows = to_tensor(
        x_validation if classifier_term else x_validation[validation_risks < threshold]
    )[:1000]

    def compute_penalty(rows: Tensor, residuals: Tensor) -> Tensor:
        regularization = (
            _L1_PENALTY * (residuals * constraints.scale).abs().sum(1)
            + _L2_PENALTY * constraints.compute_cost(residuals)
        ).mean()
        if not classifier_term:
            return regularization
        net, target_log_odds = classifier_term
        return regularization + softplus(8 * (net(rows + residuals) - target_log_odds)).mean()

    checkpoints = []
    with seed_torch(seed):
        gan = CounteRGAN(
            constraints, x.shape[1], noise_scale=0.5, learning_rates=(1e-3, 3e-4), momentum=0.5
        )
        for iteration in track_progress(range(1, _ITERATION_COUNT + 1), "Training the generator"):
            rows = denied_rows[torch.randint(len(denied_rows), (_BATCH_SIZE,))]
            real_batch = real_rows[torch.multinomial(weights, _BATCH_SIZE, replacement=True)]
            gan.run_training_step(rows, real_batch, partial(compute_penalty, rows))
            if iteration % _CHECKPOINT_INTERVAL:
                continue
            with torch.no_grad():
                residuals = gan.generator(validation_denied_rows)
                counterfactuals = validation_denied_rows + residuals
                correct_masks = [
                    gan.compute_discriminator_logits(validation_real_rows, False) > 0,
                    gan.compute_discriminator_logits(counterfactuals, False) <= 0,
                ]
            checkpoints.append(
                Checkpoint(
                    deepcopy(gan.generator),
                    "differentiable" if classifier_term else "weighted",
                    iteration,
                    float(np.mean(predict_risk(counterfactuals.double().numpy()) < threshold)),
                    float(constraints.compute_cost(residuals).mean()),
                    float(np.mean([is_correct.float().mean() for is_correct in correct_masks])),
                )
            )
    return max(checkpoints, key=lambda checkpoint: checkpoint.sort_key)
