"""SEP's two frozen encoders, which map latitude and longitude to an embedding."""

from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pocketcare import Field

from ...data.locations import StudyArea, sample_frequencies
from ...errors import ExportError
from ...utils.chunks import apply_in_chunks

if TYPE_CHECKING:
    from torch import Tensor

Encoder = Callable[[np.ndarray], np.ndarray]

_FREQUENCIES_PER_SCALE = 32
# The Equal Earth polynomial (Savric, Patterson and Jenny, 2018), and GeoCLIP's scaling of it.
_A1 = 1.340264
_A2 = -0.081106
_A3 = 0.000893
_A4 = 0.003796
_GEOCLIP_SCALE = 66.50336 / 180


def create_fourier_encoder(location_field: Field, coordinates: np.ndarray, seed: int) -> Encoder:
    """Create an encoder of random Fourier features at four scales of the study area.

    The study area is derived from `location_field` and `coordinates`, of shape [rows, 2].
    """
    area = StudyArea(location_field, coordinates)
    frequency_matrix = sample_frequencies(_FREQUENCIES_PER_SCALE, np.random.default_rng(seed))

    def encode_coordinates(coordinates: np.ndarray) -> np.ndarray:
        angles = (area.compute_offsets(coordinates) @ frequency_matrix).astype(np.float32)
        return np.concatenate([np.cos(angles), np.sin(angles)], 1)

    return encode_coordinates


def create_geoclip_encoder(location_field: Field, coordinates: np.ndarray, seed: int) -> Encoder:
    """Create a pretrained GeoCLIP encoder, standardized over `coordinates`.

    The raw embedding has low variance within one study area.
    """
    center = StudyArea(location_field, coordinates).center

    def embed_coordinates(coordinates: np.ndarray) -> np.ndarray:
        coordinates = np.where(np.isnan(coordinates), center, coordinates)
        unique_points, inverse_indexes = np.unique(coordinates, axis=0, return_inverse=True)
        return apply_in_chunks(compute_geoclip_embedding, unique_points, 1024)[
            inverse_indexes.ravel()
        ]

    train_embeddings = embed_coordinates(coordinates)
    mean = train_embeddings.mean(0)
    std = train_embeddings.std(0) + 1e-6
    return lambda coordinates: np.tanh((embed_coordinates(coordinates) - mean) / std / 3) * 2


@cache
def load_geoclip_weights() -> dict[str, Tensor]:
    import torch

    # Read without importing the package, which would need torchvision and transformers.
    package = find_spec("geoclip")
    directories = package.submodule_search_locations or [] if package else []
    for directory in directories:
        weights_path = Path(directory, "model", "weights", "location_encoder_weights.pth")
        if weights_path.exists():
            return torch.load(weights_path, map_location="cpu", weights_only=True)
    raise ExportError("the GeoCLIP encoder needs its weights: pip install --no-deps geoclip==1.3.0")


def compute_geoclip_embedding(coordinates: np.ndarray) -> np.ndarray:
    import torch

    weights = load_geoclip_weights()
    latitude = np.radians(coordinates[:, 0])
    longitude = np.radians((coordinates[:, 1] + 180) % 360 - 180)
    theta = np.arcsin(np.sqrt(3) / 2 * np.sin(latitude))
    slope = 9 * _A4 * theta**8 + 7 * _A3 * theta**6 + 3 * _A2 * theta**2 + _A1
    east = 2 * np.sqrt(3) * longitude * np.cos(theta) / (3 * slope)
    north = _A4 * theta**9 + _A3 * theta**7 + _A2 * theta**3 + _A1 * theta
    projected_points = torch.tensor(np.stack([east, north], 1) * _GEOCLIP_SCALE)
    embedding = torch.zeros(len(coordinates), 512)
    for branch in ("LocEnc0", "LocEnc1", "LocEnc2"):
        angles = 2 * torch.pi * projected_points @ weights[f"{branch}.capsule.0.b"].double().T
        hidden = torch.cat([angles.cos(), angles.sin()], 1).float()
        for layer in ("capsule.1", "capsule.3", "capsule.5", "head.0"):
            key = f"{branch}.{layer}"
            hidden = torch.addmm(weights[f"{key}.bias"], hidden, weights[f"{key}.weight"].T)
            hidden = hidden if layer == "head.0" else hidden.relu()
        embedding += hidden
    return embedding.numpy()


ENCODERS = {"fourier": create_fourier_encoder, "geoclip": create_geoclip_encoder}
