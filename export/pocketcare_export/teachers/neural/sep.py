"""SEP, the spatially explicit predictor of the SpaCE method.

A frozen location encoder and a health MLP feed a variational autoencoder, and a classifier reads
its latent mean.
"""

import numpy as np

from ...data.cohort import Cohort
from ...data.columns import get_location_columns
from ...data.design_matrix import DesignMatrix
from ...spec.teachers import SepSettings
from ...utils.chunks import apply_in_chunks
from ...utils.determinism import limit_blas_threads
from ..teacher import Teacher
from .ensemble import MonotoneSplines, TrainingConfig, train_ensemble
from .location_encoders import ENCODERS, load_geoclip_weights
from .sep_network import SepNetwork, SepTrainer

# At full scale, hundreds of location inputs overfit to villages before the health inputs are learned.
_LOCATION_WEIGHT = 0.5
# These reach the held-out loss of the default batch size and rate in 60% of the time. A rate
# of 0.005 already raises the loss on some small tables.
_TRAINING_CONFIG = TrainingConfig(learning_rate=4e-3, batch_size=128)


def _fit_sep(cohort: Cohort, settings: SepSettings, seed: int) -> Teacher:
    """Fit the SEP ensemble on `cohort`. The teacher's embedding is the first member's latent mean."""
    design_matrix = DesignMatrix(cohort)
    locations = get_location_columns(cohort.fields)
    encoders = [
        (ENCODERS[settings.encoder](location, cohort.x[:, columns], seed), columns)
        for location, columns in locations
    ]

    def encode_inputs(x: np.ndarray) -> np.ndarray:
        embeddings = [encode(x[:, columns]) for encode, columns in encoders]
        embeddings = [
            embedding * (_LOCATION_WEIGHT / embedding.shape[1] ** 0.5) for embedding in embeddings
        ]
        return np.concatenate([design_matrix(x), *embeddings], 1, dtype=np.float32)

    # Raw coordinates are reconstruction targets, but enter the network only through their encoder.
    health_mask = design_matrix.is_indicator | [
        not cohort.fields[field_index].axes for field_index in design_matrix.field_indexes
    ]
    x = encode_inputs(cohort.x)
    splines = MonotoneSplines(design_matrix, x.shape[1], cohort.class_signs)
    config = _TRAINING_CONFIG
    # `train_ensemble` draws its batches from `seed` itself, so use an independent stream.
    (rng,) = np.random.default_rng(seed).spawn(1)
    network = SepNetwork(health_mask, splines, settings, rng)
    with limit_blas_threads():
        ensemble = train_ensemble(SepTrainer(network, config, rng), x, cohort, config, seed)

    return Teacher(
        "sep",
        lambda x: apply_in_chunks(lambda rows: ensemble(encode_inputs(rows)), x, 1 << 17),
        lambda rows, seed: _fit_sep(rows, settings, seed).predict,
        refits_in_parallel=True,
        embed_rows=lambda x: network.compute_latent_means(encode_inputs(x)[None])[0].T,
        held_out_outputs=ensemble.held_out_outputs,
    )


def fit_teacher(cohort: Cohort, settings: SepSettings, seed: int) -> Teacher:
    if settings.encoder == "geoclip":
        load_geoclip_weights()
    return _fit_sep(cohort, settings, seed)
