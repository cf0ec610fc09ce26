"""The TabNet teacher, tuned by Bayesian optimization and calibrated."""

from dataclasses import asdict, fields
from typing import Any

import numpy as np
import optuna
import torch
from joblib import delayed

from ...data.cohort import Cohort, Predictor
from ...data.design_matrix import DesignMatrix
from ...spec.teachers import TabNetSettings
from ...utils.parallel import run_parallel_tasks
from ...utils.progress import log_message
from ..teacher import MAX_TUNING_ROWS, Teacher
from .ensemble import CrossValidationEnsemble, TrainingConfig
from .rebalancing import resample_smote_enn
from .tabnet_network import TabNet, TabNetConfig
from .torch_ensemble import MonotoneNetwork, train_torch_ensemble

_RANDOM_TRIALS = _TPE_ROUNDS = 4
_INITIAL_PARAMS = asdict(TabNetConfig()) | {"batch": 128, "patience": 10, "learning_rate": 0.01}
# The search ranges of the HAE-TabNet study, except for gamma, which must be at least 1.
_PAPER_LIMITS = {"width": 128, "steps": 10, "layers": 10, "batch": 16, "patience": 25}
_COMPACT_LIMITS = {"width": 24, "steps": 4, "layers": 2, "batch": 64, "patience": 12}


def _suggest_hyperparameters(trial: optuna.Trial, settings: TabNetSettings) -> dict[str, Any]:
    limits = _PAPER_LIMITS if settings.ranges == "paper" else _COMPACT_LIMITS
    for name in ("decision_width", "attention_width"):
        trial.suggest_int(name, 4, limits["width"], log=True)
    for name in ("shared_layers", "own_layers"):
        trial.suggest_int(name, 1, limits["layers"])
    for name in ("batch", "virtual_batch"):
        trial.suggest_categorical(
            name, [size for size in (16, 32, 64, 128, 256) if size >= limits["batch"]]
        )
    trial.suggest_int("steps", 1, limits["steps"])
    trial.suggest_int("patience", 5, limits["patience"])
    trial.suggest_float("relaxation", 1, 2)
    trial.suggest_float("momentum", 0.02, 0.3)
    trial.suggest_float("sparsity", 1e-5, 1e-2, log=True)
    trial.suggest_float("learning_rate", 3e-3, 3e-2, log=True)
    trial.suggest_categorical("mask", [settings.mask] if settings.mask else ["entmax", "sparsemax"])
    return trial.params


def _train_tabnet(
    cohort: Cohort,
    design_matrix: DesignMatrix,
    hyperparameters: dict[str, Any],
    settings: TabNetSettings,
    seed: int,
) -> CrossValidationEnsemble[MonotoneNetwork]:
    def rebalance_rows(row_indexes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y = resample_smote_enn(cohort.select_rows(row_indexes), design_matrix, seed)
        return design_matrix(x), y

    config = TabNetConfig(
        **{setting.name: hyperparameters[setting.name] for setting in fields(TabNetConfig)}
    )
    return train_torch_ensemble(
        lambda: TabNet(design_matrix, len(cohort.classes), config),
        design_matrix,
        cohort,
        TrainingConfig(
            learning_rate=hyperparameters["learning_rate"],
            batch_size=hyperparameters["batch"],
            early_stopping_rounds=hyperparameters["patience"],
        ),
        seed,
        rebalance_rows if settings.smote_enn else None,
    )


def fit_teacher(cohort: Cohort, settings: TabNetSettings, seed: int) -> Teacher:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    design_matrix = DesignMatrix(cohort)
    tuning_cohort = cohort.sample_enriched_rows(MAX_TUNING_ROWS)
    study = optuna.create_study(
        sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
    )
    study.enqueue_trial(_INITIAL_PARAMS | {"mask": settings.mask or _INITIAL_PARAMS["mask"]})
    best_ensemble = None
    completed_count = 0
    # Trials in a round run in parallel. Round sizes, and so the result, are independent of the
    # worker count.
    trials_per_round = max(1, -(-(settings.trials - _RANDOM_TRIALS) // _TPE_ROUNDS))
    while completed_count < settings.trials:
        trials = [
            study.ask()
            for _ in range(
                min(
                    trials_per_round if completed_count else _RANDOM_TRIALS,
                    settings.trials - completed_count,
                )
            )
        ]
        tasks = [
            delayed(_train_tabnet)(
                tuning_cohort,
                design_matrix,
                _suggest_hyperparameters(trial, settings),
                settings,
                seed,
            )
            for trial in trials
        ]
        for trial, ensemble in zip(
            trials, run_parallel_tasks(tasks, "Tuning", settings.jobs or -1), strict=True
        ):
            study.tell(trial, ensemble.held_out_loss)
            best_ensemble = (
                ensemble
                if best_ensemble is None or ensemble.held_out_loss < best_ensemble.held_out_loss
                else best_ensemble
            )
        completed_count += len(trials)
        log_message(f"Tried {completed_count} of {settings.trials} settings.")
    assert best_ensemble is not None
    if tuning_cohort is not cohort:
        best_ensemble = _train_tabnet(cohort, design_matrix, study.best_params, settings, seed)

    def create_predictor(ensemble: CrossValidationEnsemble[MonotoneNetwork]) -> Predictor:
        return lambda x: ensemble(design_matrix(x))

    network = best_ensemble.model.network
    names = [field.name for field in cohort.fields]
    assert isinstance(network, TabNet)
    masks, importance = network.compute_feature_importance(
        torch.tensor(design_matrix(cohort.x[:5000])).float() * best_ensemble.model.input_mask
    )
    return Teacher(
        "tabnet",
        create_predictor(best_ensemble),
        lambda train_cohort, seed: create_predictor(
            _train_tabnet(train_cohort, design_matrix, study.best_params, settings, seed)
        ),
        refits_in_parallel=True,
        held_out_outputs=best_ensemble.held_out_outputs,
        details={
            "choices": study.best_params,
            "step_masks": [dict(zip(names, mask, strict=True)) for mask in masks.tolist()],
            "importance": dict(zip(names, importance.tolist(), strict=True)),
        },
    )
